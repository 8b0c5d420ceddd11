"""Under `DataParallel`, `forward` stores something on `self` that is needed later.

Every call makes new replicas and throws them away. What `forward` assigns goes to a replica, so the caller,
and the next call, still see the old value or none.

It is an error when the wrapper is called with a batch that it may split, and the call gets there. It is a
warning without such a call, or if the only sign of a wrapper is an `isinstance` test. It is not reported when
the value is read only within the same call, for a cache that is merely made again, or with no sign of a
wrapper (`--strict` reports that too).
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Access
from torchmp_lint.analysis.core.values import (
    FROM_INPUT,
    MOVED,
    NONE,
    PARAMETER,
    RANDOM,
    Sequence,
    Value,
    constant,
    instances,
    options,
    traits_of,
)
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.replicas import as_reached, under_data_parallel

SYMPTOM = (
    "No error, and a value that never changes; or: AttributeError: 'Model' object has no attribute "
    "'attention'"
)
REPAIR = "return the value from `forward`, and pass state back in as an argument"
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True, gpus=2)


def check(program: Program) -> Iterator[Hazard]:
    by_attribute: dict[tuple[object, str], list[Access]] = {}
    for access in program.events(Access):
        if access.owner.is_module:
            by_attribute.setdefault((access.owner, access.name), []).append(access)
    passes = ((each.owner, each.context.forward) for each in program.events(Access))
    replicated = {owner for owner, forward in passes if forward and forward.is_split}
    for (owner, _), accesses in by_attribute.items():
        # The first write, and the first that replicas make.
        writes = {
            forward.is_split: access
            for access in reversed(accesses)
            if access.written is not None and not access.in_place
            if (forward := access.context.forward) and not forward.stored
            # Where replicas were seen to run, a write in a call of the bare module is not theirs.
            if forward.is_split or forward.is_assumed or owner not in replicated
            # A constructor that was not followed may have made it a buffer, which `+=` changes in place.
            if not (access.accumulates and access.owner.notes.half_built)
        }
        yield from (hazard for write in writes.values() for hazard in _judge(program, write, accesses))


def _judge(program: Program, write: Access, accesses: list[Access]) -> Iterator[Hazard]:
    if read := _read_afterwards(program, write, accesses) or _read_by_next_call(program, write, accesses):
        notes = [
            Note(
                read.site,
                f"it is read here, {'in the next call' if read.context.forward else 'after the call'}",
            )
        ]
        hazard = Hazard(
            write.site,
            f"`{write.name}` is assigned in `forward`, and DataParallel throws its replicas away after "
            "each call",
            notes,
            outcome="loses the value on two or more GPUs",
        )
        yield from as_reached(
            write, under_data_parallel(program, write, write.owner, hazard, would="would lose the value")
        )


def _read_afterwards(program: Program, write: Access, accesses: list[Access]) -> Access | None:
    if traits_of(write.written or NONE) & MOVED and not _is_state(program, write.written):
        return None
    outside = (access for access in accesses if not access.context.forward and access.order > write.order)
    first = next(outside, None)
    return first if first and first.written is None else None


def _read_by_next_call(program: Program, write: Access, accesses: list[Access]) -> Access | None:
    began = write.context.forward and write.context.forward.began
    first = next(each for each in accesses if each.context.forward and each.context.forward.began == began)
    if suggests("size", write.name) and not write.accumulates and write.name in program.names_tested(write):
        return None  # the size for which a table was made, which each replica merely makes again
    is_flag = isinstance(constant(write.written), bool) and not _guards_a_cache(program, write)
    # A lazy cache or a moved tensor is merely made again; state depends on the input or on itself.
    return (
        first
        if first.written is None and (_is_state(program, write.written) or write.accumulates or is_flag)
        else None
    )


def _guards_a_cache(program: Program, flag: Access) -> bool:
    """Whether the call that sets a flag also keeps values, all of which come out the same the next time."""
    kept = [
        each
        for each in program.events(Access)
        if each.context.caller is flag.context.caller and each.written is not None and each.name != flag.name
    ]
    return bool(kept) and not any(
        each.in_place
        or each.accumulates
        or instances(each.written)
        or traits_of(each.written or NONE) & (RANDOM | PARAMETER)
        or _is_state(program, each.written)
        for each in kept
    )


def _is_state(program: Program, value: Value | None) -> bool:
    parts = [
        part
        for option in options(value or NONE)
        for part in (program.stored(option).values if isinstance(option, Sequence) else (option,))
    ]
    return any(traits_of(part) & FROM_INPUT for part in parts)
