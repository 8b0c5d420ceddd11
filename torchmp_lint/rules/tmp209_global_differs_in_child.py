"""A spawned child reads module-level state that is not what its parent has.

A spawned child imports every module afresh. It does not see what the parent changed after that import: a
global, an imported settings object, a class attribute or a container. It also computes each global again, and
comes to another value if that depends on the order of a set of strings, the clock, a temporary name or a
draw without a seed. Forked children inherit all of these, so the program changes when `fork` stops being the
default, and nothing fails.

It is not reported when `fork` is pinned, when the value is passed as an argument or set by an initializer, or
for a memo, counter or logger that each process fills for itself. A name that the child lacks altogether is
TMP205.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial

from torchmp_lint.analysis.core.events import Difference, MissingName, Reason, Start
from torchmp_lint.analysis.core.values import HASH_ORDER, OF_THE_MOMENT, RANDOM, instances
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note, boundary_note

SYMPTOM = "No error: workers use a default setting, other class numbers or another folder than their parent."
REPAIR = "pass the value as an argument or an attribute of the dataset, or set it in an initializer"
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True)

_OUTCOME = "uses another value without an error"
_CAUSES = {
    HASH_ORDER: ("the order of a set of strings", "use `sorted()` on the set"),
    OF_THE_MOMENT: ("the clock or a unique name", ""),
    RANDOM: ("a random draw without a seed", "seed the generator first, or " + REPAIR),
}


def check(program: Program) -> Iterator[Hazard]:
    if any(start.seen for start in program.reimported(Start)):
        return  # no child gets past its import, which is TMP201
    missing = {event.name for event in program.events(MissingName)}
    restores_state = cache(partial(_may_restore_state, program))
    for read in program.events(Difference):
        start = read.process.start
        if start is None or read.route in missing or suggests("logger", read.route):
            continue
        if program.is_set_by_a_child(read) or restores_state(start) or _follows_a_skip(program, read):
            continue
        method = _spawning_method(read)
        notes = [boundary_note(start.boundary), Note(read.site, "the child reads its own here")]
        if read.differs and (changes := program.changes_after_import(read)):
            yield Hazard(
                changes[-1].site,
                f"this changes `{read.route}` in the parent only, and a spawned child imports its own",
                notes,
                method,
                outcome=_OUTCOME,
                severity="error" if read.is_sure else "warning",
            )
        varies = read.varies & ~RANDOM if program.import_seeds else read.varies
        for trait, (cause, repair) in _CAUSES.items():
            if varies & trait:
                yield Hazard(
                    read.definition,
                    f"`{read.route}` depends on {cause}, so each import of this file gives another value",
                    notes,
                    method,
                    outcome=_OUTCOME,
                    severity="error" if trait == HASH_ORDER else "warning",
                    help=repair,
                )
                break


def _spawning_method(read: Difference) -> str:
    """That of the nearest spawned process: a forked child of one reads the same import."""
    start = read.process.start
    while start and start.method == "fork":
        start = start.process.start
    return start.method if start else "spawn"


def _may_restore_state(program: Program, start: Start) -> bool:
    """Whether unpickling what the child is sent may give it the parent's values."""
    sent = (each for parcel in start.held for each in instances(parcel.value))
    return any(program.may_do(each, Effect.REGISTERS, "__setstate__") for each in sent)


def _follows_a_skip(program: Program, read: Difference) -> bool:
    """Whether code that was not run may have given the child the parent's value before the read."""
    return any(
        skip.process.start and skip.order < read.order and skip.reason in (Reason.BUDGET, Reason.OFTEN)
        for skip in program.skips
    )
