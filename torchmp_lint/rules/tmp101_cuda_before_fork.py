"""A process touches CUDA, then forks a child that uses CUDA.

CUDA's state cannot be copied into a forked child, so torch refuses to use it there. Asking
`torch.cuda.is_available()` is enough to start it, and nothing undoes that. Under `forkserver`, children are
forked from a server that has imported the script, so what happens at module level counts there too, unless
`set_forkserver_preload` leaves the script out or it is run with `-m`.

It is not reported when `spawn` is pinned, when CUDA is first touched after the fork, or when the child stays
on the CPU (`--strict` reports that too). It is a warning when the child's code is out of sight.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import CudaUse, Start, Transfer
from torchmp_lint.analysis.core.process_state import CUDA_STARTED
from torchmp_lint.analysis.core.values import Mark, Unknown
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile, forking, respawning
from torchmp_lint.rules.hazard import Hazard, Note, start_notes

SYMPTOM = (
    "RuntimeError: Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing, you "
    "must use the 'spawn' start method"
)
REPAIR = (
    'start these processes from `multiprocessing.get_context("spawn")`, or leave CUDA alone until they '
    "have started"
)
PROFILE = Profile(fixes=("spawn_context",), fix_order=140, hang_order=6, gpus=1, is_inherited=True)


def check(program: Program) -> Iterator[Hazard]:
    for start in program.events(Start):
        touch = start.inherited.get(CUDA_STARTED)
        if not isinstance(touch, Mark) or start.boundary.kind == "manager":
            continue
        if program.switches_workers_off(start.boundary.subject) and not program.strict:
            continue
        if any(transfer.context.serving for transfer in program.events(Transfer, start.child)):
            continue  # TMP301 reports the transfer itself
        notes = [
            Note(touch.site, f"{touch.text} starts CUDA in {forking.forker(start)}", "cause"),
            *start_notes(start)[1:],
        ]
        if uses := program.events(CudaUse, start.child):
            child = "which then use it"
            notes.append(Note(uses[0].site, f"{uses[0].text} fails in the child"))
        elif any(isinstance(target, Unknown) for target in start.targets):
            child = "whose code is out of sight and fails if it uses CUDA"
        elif program.strict:
            child = "which will fail as soon as they use it"
        else:
            continue
        hazard = Hazard(
            start.boundary.site,
            f"CUDA is already started when {start.boundary.label} forks its children, {child}",
            notes,
            start.method,
            severity="error" if uses else "warning",
            help=forking.advice(start),
            error="Cannot re-initialize CUDA in forked subprocess",
            hints=respawning.hints(program, start),
            marks=respawning.marks(start),
        )
        yield forking.hedged(hazard, start.boundary)
