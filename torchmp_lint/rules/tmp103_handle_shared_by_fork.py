"""A file or connection is opened in the parent and used in forked children.

Forked children share one read position, or one socket, with each other and with the parent. One child seeks
and another reads, so some reads return another sample's bytes, often with no error at all.

It is not reported for a handle that the child opens, for one that is safe to share (`mmap`, h5py by path,
lmdb with `lock=False`, an archive in memory), for an HTTP client that the parent has not used yet, or when a
single child is its only user.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Action, Start
from torchmp_lint.analysis.core.values import Instance
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile, forking
from torchmp_lint.rules.hazard import Hazard, Note, boundary_note

SYMPTOM = (
    "Some samples are silently wrong, or: BadZipFile: Bad CRC-32 for file; lmdb.ReadersFullError: "
    "MDB_READERS_FULL"
)
REPAIR = (
    "open it in each process, on first use or in `worker_init_fn`, and close the parent's before the fork"
)
PROFILE = Profile(
    fixes=("open_lazily", "reopen_in_child"),
    fix_order=40,
    may_print_nothing=True,
    gives_wrong_results=True,
    hang_order=4,
    is_inherited=True,
)


def check(program: Program) -> Iterator[Hazard]:
    uses = program.signals(Action.USE)
    # What goes to a child with a task is pickled, and so is not the parent's own.
    sent = {
        (send.boundary.site, parcel.value) for send, parcel in program.pickled() if send.purpose == "task"
    }
    for use in uses:
        handle, start = use.subject, use.process.start
        if start and (start.boundary.site, handle) in sent:
            continue
        if not (
            isinstance(handle, Instance) and handle.fact and start and _is_inherited(program, handle, start)
        ):
            continue
        others = [other for other in uses if other.subject is handle and other.process is not use.process]
        if handle.option("connects_late") and not any(
            other.process is handle.process and (other.order < start.order or start.method != "fork")
            for other in others
        ):
            continue
        has_rival = any(
            other.process.boundary.site != start.boundary.site
            if other.process.boundary
            else other.order > start.order
            for other in others
        )
        if _has_one_child(start, handle) and not has_rival and not handle.option("safe_without"):
            continue
        slots = [parcel.slot for parcel in start.held if parcel.value is handle and parcel.slot]
        hazard = Hazard(
            handle.site,
            f"{handle.option('label')} is opened in the parent and shared by forked children, which "
            "disturb each other's reads",
            [boundary_note(start.boundary), Note(use.site, "the children use it here")],
            start.method,
            outcome="reads wrong data or fails",
            hints={"resource": (handle.fact.name.removeprefix("builtins."),)},
            marks={"holder": tuple(slot.target for slot in slots[:1])},
        )
        yield forking.hedged(hazard, start.boundary)


def _has_one_child(start: Start, handle: Instance) -> bool:
    """A server's loop may start many processes, and yet open a connection for each."""
    loops = start.context.loops
    is_own = start.boundary.kind.startswith("process") and all(each.began < handle.born for each in loops)
    return start.boundary.workers == 1 or (is_own and bool(loops))


def _is_inherited(program: Program, handle: Instance, start: Start) -> bool:
    if handle.notes.safe_to_share or handle.notes.is_array:
        return False
    if start.method == "forkserver":
        # The server imports the script once, and every child is forked from it.
        return handle.process.kind == "reimport" and program.is_shared_by_server(start, handle.site)
    # What one child has opened, only its own children inherit.
    opener = start.process
    while opener.start and opener is not handle.process:
        opener = opener.start.process
    is_forebear = handle.process is opener or not handle.process.start
    return start.method == "fork" and is_forebear and handle.born < start.order
