"""Note each entry's boundaries and skips as it is checked, so that `boundaries` describes that same run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from torchmp_lint.analysis.core.events import Action, Boundary, Parcel, Reason, Send, Start
from torchmp_lint.analysis.core.values import Function, Instance, Tensor, Unknown, instances
from torchmp_lint.analysis.processes.unpicklable import why_unpicklable
from torchmp_lint.analysis.program import Program
from torchmp_lint.engine.results import Place, StoredBoundary
from torchmp_lint.syntax.places import NOWHERE, Site

_MOST_CROSSINGS = 30
_MOST_SKIPS = 8
_CODE_ROUTES = ("dataset", "collate_fn", "worker_init_fn", "target", "fn", "function", "initializer")


@dataclass
class _Seen:
    label: str
    methods: dict[str, None] = field(default_factory=dict)
    crossings: dict[str, Site | None] = field(default_factory=dict)
    lost: dict[str, Site | None] = field(default_factory=dict)


class BoundaryNotes:
    def __init__(self) -> None:
        self._seen: dict[Site, _Seen] = {}
        self._skips: dict[str, Site | None] = {}

    def add(self, program: Program) -> None:
        _collect(program, self._seen)
        # Those that may have hidden the most come first.
        for skip in sorted(program.skips, key=lambda skip: -skip.effects.bit_count()):
            if skip.reason not in (Reason.REPEAT, Reason.RECURSION):  # their code was followed before
                subject = skip.subject if skip.reason is Reason.ENVIRONMENT else f"`{skip.subject}`"
                self._skips.setdefault(f"{subject} was not followed: {skip.reason.value}", skip.site)

    def boundaries(self) -> list[StoredBoundary]:
        return [
            StoredBoundary(
                label=seen.label,
                place=list(site),
                methods=list(seen.methods),
                crossings=_listed(seen.crossings, _MOST_CROSSINGS),
                lost=_listed(seen.lost, _MOST_CROSSINGS),
            )
            for site, seen in self._seen.items()
        ]

    def skips(self) -> list[tuple[str, Place | None]]:
        return _listed(self._skips, _MOST_SKIPS)


def _collect(program: Program, seen: dict[Site, _Seen]) -> None:
    def record(boundary: Boundary, parcels: list[Parcel]) -> _Seen:
        label = boundary.label.replace("`", "").removeprefix("the ")
        if boundary.kind == "loader":
            label = f"loader with num_workers={boundary.workers or 'unknown'}"
        found = seen.setdefault(boundary.site, _Seen(label))
        for parcel in parcels:
            if isinstance(parcel.value, Unknown) and (
                parcel.route in _CODE_ROUTES or parcel.route.endswith("transform")
            ):
                found.lost[f"{parcel.route} is unknown"] = parcel.slot.target if parcel.slot else None
            found.crossings.update(_describe(parcel))
        return found

    for start in program.events(Start):
        found = record(start.boundary, start.held)
        found.methods[start.method or "unknown"] = None
        if not start.method:
            found.lost["the start method is unknown"] = start.chosen_at
    for send in program.events(Send):
        if send.purpose in ("task", "item"):
            record(send.boundary, send.parcels)
    for signal in program.signals(Action.LOADER):
        for loader in instances(signal.subject):
            seen.setdefault(loader.site, _Seen("loader without workers"))


def _describe(parcel: Parcel) -> Iterator[tuple[str, Site | None]]:
    value, route = parcel.value, parcel.route
    if refusal := why_unpicklable(value, "start"):
        yield f"{route}: {refusal.label}", getattr(value, "site", None)
    elif isinstance(value, Function):
        yield f"{route}: function {value.qualname}", value.site
    elif isinstance(value, Instance) and (value.cls or value.fact):
        yield (
            f"{route}: {value.cls.qualname if value.cls else value.fact.short_name if value.fact else ''}",
            value.site,
        )
    elif isinstance(value, Tensor):
        yield f"{route}: {'CUDA ' if value.device.may_be_cuda else ''}tensor", value.origin


def _listed(items: Mapping[str, Site | None], most: int) -> list[tuple[str, Place | None]]:
    kept: list[tuple[str, Place | None]] = [
        (text, list(site) if site and site.at != NOWHERE else None)
        for text, site in list(items.items())[:most]
    ]
    return [*kept, (f"and {len(items) - most} more", None)] if len(items) > most else kept
