"""A dataset is changed in one process, and another process expects to see the change.

Each worker has its own copy of the dataset. What it writes there never reaches the parent, and is gone when
the epoch ends. The other way round, persistent workers keep the copy that they were given at the start, and
never see what the parent changes later. That is a warning if a setting decides whether they persist.

It is not reported for a cache or lazy handle that only the workers' own code reads, for state in shared
memory, or when the loader is built anew after the change.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from torchmp_lint.analysis.core.events import Access, Iteration, Start
from torchmp_lint.analysis.core.values import DELETED, NONE, Instance, instances, options
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note, boundary_note

SYMPTOM = (
    "No error: a list, counter or cache that the dataset fills is empty in the parent, or a change "
    "between epochs has no effect."
)
REPAIR = "return the value with the sample and collect it in the loop, or keep it in shared memory"
_PERSISTENT_REPAIR = (
    "turn `persistent_workers` off, or keep the value in shared memory, such as a `multiprocessing.Value`"
)
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True)


def check(program: Program) -> Iterator[Hazard]:
    for start, loader in program.loader_starts:
        in_worker = [
            access
            for access in program.events(Access, start.child)
            if access.owner.born < start.order and not _may_be_shared(access)
        ]
        later = [access for access in program.events(Access, start.process) if access.order > start.order]
        yield from _lost_in_worker(start, in_worker, later)
        if program.may(loader, "persistent_workers"):
            yield from _unseen_by_worker(program, start, loader, in_worker, later)


def _may_be_shared(access: Access) -> bool:
    """A program that keeps a manager's container on one path does so on the one with workers."""
    if access.changes_a_tensor:
        return True
    held = options(access.owner.cell.get(access.name, NONE))
    return len(held) > 1 and any(instances(each, "proxy", "shared_memory", "primitive") for each in held)


def _lost_in_worker(start: Start, in_worker: list[Access], later: list[Access]) -> Iterator[Hazard]:
    worker_code = {access.function.site for access in in_worker if access.function}
    writes = [access for access in in_worker if access.written is not None]
    assigned = {(each.owner, each.name) for each in writes if each.written is not DELETED}
    for write in writes:
        if write.written is DELETED and (write.owner, write.name) in assigned:
            continue  # `del` only frees the old value, and the assignment is reported
        same = [access for access in later if access.owner is write.owner and access.name == write.name]
        # A function that also writes it, or that the workers run too, is filling its own copy.
        writers = {
            access.function
            for access in same
            if access.written is not None
            and not access.in_place
            and access.function
            and access.function.owner
        }
        for read, following in zip_longest(same, same[1:]):
            if read.written is not None and not read.in_place:
                break
            if following and following.in_place and following.order == read.order + 1:
                continue  # it is read only to be changed
            is_own = read.function and (
                read.function.site in worker_code
                or read.function in writers
                or read.function.name in ("__del__", "__len__")
            )
            if (
                read.written is None
                and not is_own
                and not read.context.serving
                and not _is_lazy_handle(write)
            ):
                yield Hazard(
                    write.site,
                    f"this changes `{write.name}` in a worker's copy of the dataset, and the parent "
                    "reads its own",
                    [boundary_note(start.boundary), Note(read.site, "the parent reads it here, unchanged")],
                    outcome="loses the change without an error",
                )
                break


def _is_lazy_handle(write: Access) -> bool:
    return isinstance(write.written, Instance) and not write.in_place


def _opens_a_handle(program: Program, write: Access) -> bool:
    """Unlike a new transform, a handle that the parent opens for itself is not meant for the workers."""
    return _is_lazy_handle(write) and not any(
        each.kind == "transform" or program.defines(each.cls, "__call__") for each in instances(write.written)
    )


def _unseen_by_worker(
    program: Program, start: Start, loader: Instance, in_worker: list[Access], later: list[Access]
) -> Iterator[Hazard]:
    iterations = program.iterations(loader)
    is_optional = program.is_left_to_the_user(loader, "persistent_workers")
    for write in (access for access in later if access.written is not None and not access.context.serving):
        same = [access for access in in_worker if access.owner is write.owner and access.name == write.name]
        runs_again = any(
            it.order > write.order
            or any(loop.began > loader.born and loop in it.context.loops for loop in write.context.loops)
            for it in iterations
        )
        is_cache = any(access.site == write.site for access in same)  # the workers fill their own
        is_harmless = is_cache or write.changes_a_tensor or _opens_a_handle(program, write)
        is_harmless = is_harmless or _is_built_anew(program, iterations, write)
        if same and same[0].written is None and runs_again and not is_harmless:
            yield Hazard(
                write.site,
                f"this changes `{write.name}` in the parent, after persistent workers have copied "
                f"the dataset{', if `persistent_workers` is turned on' * is_optional}",
                [
                    boundary_note(
                        start.boundary, f"the loader {'may keep' if is_optional else 'keeps'} its workers"
                    ),
                    Note(same[0].site, "they go on reading the old value here"),
                ],
                outcome="ignores the change without an error",
                severity="warning" if is_optional else "error",
                help=_PERSISTENT_REPAIR,
            )


def _is_built_anew(program: Program, iterations: list[Iteration], write: Access) -> bool:
    """Whether a loader that was built after the change takes this one's place in its loop."""
    places = {each.site for each in iterations}
    return any(each.site in places and each.loader.born > write.order for each in program.events(Iteration))
