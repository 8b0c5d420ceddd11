"""What a rule yields, before the engine gives it positions and merges the environments it occurs in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torchmp_lint.analysis.core.events import Boundary, Parcel, Send, Start
from torchmp_lint.analysis.core.values import Slot
from torchmp_lint.finding import Role, Severity
from torchmp_lint.syntax.places import Site


class Note(NamedTuple):
    site: Site
    message: str
    role: Role = "step"


@dataclass
class Hazard:
    site: Site
    message: str
    notes: list[Note] = field(default_factory=list)
    method: str | None = None
    """The start method that brings it about, if one does."""
    outcome: str | None = None
    """What the program does if it does not simply fail, to stand before "under spawn ..."."""
    says_where: bool = False
    """Whether the outcome names its platform itself."""
    severity: Severity = "error"
    """A warning if the code holds the hazard, but nothing in sight meets it or the last step was lost."""
    error: str = ""
    help: str = ""
    """In place of the rule's `REPAIR`."""
    unless: str = ""
    """A fact that drops it when another entry shows it to hold."""
    needs: tuple[str, ...] = ()
    """Facts of which some entry must show one, with its place. If that is not the first, it is a warning."""
    hints: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    marks: Mapping[str, tuple[Site, ...]] = field(default_factory=dict)


def boundary_note(boundary: Boundary, message: str = "") -> Note:
    if not message and boundary.kind == "loader":
        count = boundary.workers
        message = "the loader may have workers" if count is None else f"the loader has num_workers={count}"
    return Note(boundary.site, message or f"{boundary.label} starts processes here", "boundary")


def start_notes(start: Start) -> list[Note]:
    notes = [boundary_note(start.boundary)]
    if start.chosen_at and start.chosen_at != start.boundary.site:
        notes.append(Note(start.chosen_at, f"{start.method} is chosen here"))
    return notes


def send_notes(send: Send, route: str, slot: Slot | None) -> list[Note]:
    steps = [Note(slot.target, f"it is kept in `{slot.name}`")] if slot else []
    if send.purpose == "start":
        note = boundary_note(send.boundary)
        return [*steps, note._replace(message=f"{note.message}; it is sent as `{route}`")]
    return [*steps, Note(send.site, f"it is sent here, as `{route}`", "boundary")]


def when(send: Send) -> str:
    """The moment of pickling, to end a message with."""
    boundary = send.boundary
    started = "workers" if boundary.kind in ("loader", "pool", "executor") else "child"
    return {
        "start": f"when {boundary.label} starts its {started}",
        "task": f"with each task of {boundary.label}",
        "result": f"as the result of a task of {boundary.label}",
        "batch": "with each batch that a loader's worker returns",
        "item": f"on its way through {boundary.label}",
    }[send.purpose]


def method_of(send: Send) -> str | None:
    """Only what is sent at the start depends on the start method."""
    return send.method if send.purpose == "start" else None


def if_sent(hazard: Hazard, parcel: Parcel) -> Hazard:
    """Only a warning, if a step on the way to the boundary was assumed."""
    if not parcel.doubt:
        return hazard
    return replace(hazard, message=f"{hazard.message}, if {parcel.doubt}", severity="warning")
