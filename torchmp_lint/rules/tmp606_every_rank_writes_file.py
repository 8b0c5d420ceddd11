"""Several ranks save to the same file at once.

Every rank runs the whole script, so each opens the file, empties it and writes its own copy. The writes
interleave. What is left may fail to load, or load without an error and mix the values of several ranks.
That goes for `torch.save`, safetensors' `save_file` and a scripted model's `save`.

It is a warning inside `forward`, where a save is mostly a dump for debugging. It is not reported when a test
of the rank, or a condition that may be one, guards the call; when the rank, the process id or a temporary
name is in the path; when the path is unknown; under a file lock; or when a framework does the saving.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchmp_lint.analysis.core.events import ALL_RANKS, FIRST_RANK, OTHER_RANK, Collective, Reason
from torchmp_lint.analysis.core.rank_events import Joining, Save, Sign
from torchmp_lint.analysis.core.values import LABELS, PerRank
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.rules import Profile
from torchmp_lint.rules.guards import guards_of
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.ranks import SEVERAL, is_reached_by_several, is_shared_file, joining_notes

SYMPTOM = (
    "Often no error, and a checkpoint that mixes two ranks' values. Or on loading: PytorchStreamReader failed"
    " reading file, or failed reading zip archive"
)
REPAIR = (
    "save on rank 0 only, with a `barrier` after it if other ranks read the file; or put the rank in the path"
)
PROFILE = Profile(
    fixes=("save_on_first_rank",), fix_order=130, may_print_nothing=True, gives_wrong_results=True
)


def check(program: Program) -> Iterator[Hazard]:
    saves = [each for each in program.events(Save) if is_shared_file(program, each)]
    for save in saves:
        if any(guard.mentions("file_exists") for guard in guards_of(program, save)):
            continue  # the other ranks may wait until the first has filled a cache
        notes = joining_notes(program, save)
        if is_reached_by_several(program, save):
            message = "every rank writes this file, under the same name"
        elif (first := _by_first_rank(save, saves)) and is_reached_by_several(program, save, OTHER_RANK):
            message = "the other ranks write the file that rank 0 writes too"
            notes.append(Note(first.site, "rank 0 writes it here"))
        else:
            continue
        outcome = f"may leave a damaged or mixed file, {SEVERAL}"
        hazard = Hazard(save.site, message, notes, outcome=outcome, hints=_for_the_fix(program, save))
        yield replace(hazard, severity="warning") if save.context.forward else hazard


def _for_the_fix(program: Program, save: Save) -> dict[str, tuple[str, ...]]:
    """What the other ranks do with the file, which they would no longer have written themselves."""
    if save.is_open:
        return {"obstacle": ("every rank has already opened the file, which empties it",)}
    uses = [
        use
        for use in program.signals(Sign.FILE_USED, process=save.process)
        if use.ranks & OTHER_RANK
        and (use.order > save.order or set(use.context.loops) & set(save.context.loops))
    ]
    if moved := next((use.text for use in uses if suggests("moves_a_file", use.text)), ""):
        return {"obstacle": (f"every rank goes on to call `{moved}` on the file",)}
    waits = [each for each in program.events(Collective, save.process) if each.operation == "barrier"]
    waits = [each for each in waits if each.context.caller is save.context.caller and each.ranks == ALL_RANKS]
    if not all(any(save.order < wait.order < use.order for wait in waits) for use in uses):
        if save.ranks != ALL_RANKS or any(
            each.decision.reading.traits & LABELS for each in guards_of(program, save)
        ):
            return {"obstacle": ("other ranks read the file, and may not all come here to wait for it",)}
        return {"is_read": ()}
    # Ranks on other machines may need a copy on their own disks, and code that was skipped may read it.
    ranks = [each.rank for each in program.events(Joining, save.process)]
    is_spawned = save.process.start and ranks and all(isinstance(rank, PerRank) for rank in ranks)
    is_whole = all(skip.reason is not Reason.BUDGET for skip in program.skips)
    return {"is_all_in_sight": ()} if is_spawned and is_whole else {}


def _by_first_rank(save: Save, saves: list[Save]) -> Save | None:
    """The save of rank 0 in the same function, or in another call of this one."""
    near = (each for each in saves if each.context.caller is save.context.caller or each.site == save.site)
    return next((each for each in near if each.path == save.path and each.ranks == FIRST_RANK), None)
