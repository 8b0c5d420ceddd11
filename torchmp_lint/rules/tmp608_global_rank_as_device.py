"""The rank among all machines is used as the number of a GPU.

On one machine the global rank equals the local one, so the mistake goes unnoticed. On the second of two
machines with eight GPUs each, the ranks are 8 to 15, and no such GPU exists.

It is a warning, unless the program has an option for the number of machines or works its rank out from one.
It is not reported when the rank is taken modulo the number of GPUs, when it is only the fallback for the
local rank, or when the program starts the whole group itself or can only meet at `localhost`.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import OTHER_RANK
from torchmp_lint.analysis.core.rank_events import Joining, RankAsDevice, Sign
from torchmp_lint.analysis.core.values import BY_RANK, GLOBAL_RANK, PerRank, Unknown, options
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.guards import Guard, checks_before, guards_of
from torchmp_lint.rules.hazard import Hazard
from torchmp_lint.rules.ranks import joining_notes

SYMPTOM = "On the second machine: RuntimeError: CUDA error: invalid device ordinal"
REPAIR = 'use `int(os.environ["LOCAL_RANK"])`, or `rank % torch.cuda.device_count()`'
PROFILE = Profile(errors=("invalid device ordinal",), gpus=1)


def check(program: Program) -> Iterator[Hazard]:
    uses = [] if program.signals(Sign.ONE_MACHINE) else program.events(RankAsDevice)
    for process in dict.fromkeys(use.process for use in uses):
        ranks = [
            rank for each in program.events(Joining, process) if each.rank for rank in options(each.rank)
        ]
        is_worked_out = any(isinstance(each, Unknown) and each.traits & BY_RANK for each in ranks)
        is_local = any(isinstance(each, PerRank) and not each.traits & GLOBAL_RANK for each in ranks)
        if process.start and (is_local or not is_worked_out):
            continue
        for use in uses:
            if use.process is not process or not use.ranks & OTHER_RANK:
                continue
            guards = (
                each
                for each in (*guards_of(program, use), *checks_before(program, use))
                if each.decision.process is process
            )
            if any(map(_may_mean_one_machine, guards)):
                continue
            is_shown = use.has_machines or bool(process.start)
            yield Hazard(
                use.site,
                f"{use.text} gets the global rank, which on a second machine is not the number of a GPU",
                joining_notes(program, use),
                outcome="fails on every machine but the first"
                if is_shown
                else "would fail on a second machine",
                severity="error" if is_shown else "warning",
                error="RuntimeError: CUDA error: invalid device ordinal",
            )
            break  # the others have the same cause


def _may_mean_one_machine(guard: Guard) -> bool:
    """A test that only finds several ranks, or a local rank from a launcher, holds on every machine."""
    return guard.mentions("about_machines") and not (guard.is_for_launched or guard.means_ranks)
