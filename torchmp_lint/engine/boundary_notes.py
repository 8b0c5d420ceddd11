"""Note each entry's boundaries and skips as it is checked, so that `boundaries` describes that same run."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from torchmp_lint.analysis.core.events import Action, Boundary, Parcel, Reason, Send, Skip, Start
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    SKIPPED,
    Class,
    Function,
    Instance,
    Tensor,
    Unknown,
    instances,
    is_local,
)
from torchmp_lint.analysis.processes.unpicklable import why_unpicklable
from torchmp_lint.analysis.program import Program
from torchmp_lint.engine.results import Place, StoredBoundary
from torchmp_lint.finding import Environment
from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import BOUNDARY, Effect
from torchmp_lint.settings import START_METHODS
from torchmp_lint.syntax.places import NOWHERE, Site

_MOST_CROSSINGS = 30
_MOST_SKIPS = 8
_FOLLOWED_BEFORE = (Reason.REPEAT, Reason.RECURSION, Reason.EARLIER_RUN)
_MAY_FAIL_IN_A_CHILD = int(Effect.CUDA | Effect.EXONERATES)
_CODE_ROUTES = ("dataset", "collate_fn", "worker_init_fn", "target", "fn", "function", "initializer")


@dataclass
class _Seen:
    label: str
    methods: dict[str, None] = field(default_factory=dict)
    crossings: dict[str, Site | None] = field(default_factory=dict)
    lost: dict[str, Site | None] = field(default_factory=dict)
    from_callers: set[str] = field(default_factory=set)
    """Those of `lost` that a caller would have given."""
    skipped: list[str] = field(default_factory=list)
    homes: set[str] = field(default_factory=set)
    suspects: set[str] = field(default_factory=set)
    """The crossings that may not survive pickling. A long list keeps these."""


class BoundaryNotes:
    def __init__(self) -> None:
        self._seen: dict[Site, _Seen] = {}
        self._skips: dict[str, Site | None] = {}

    def add(self, program: Program, environments: Sequence[Environment]) -> None:
        """`environments` are those that the run stands for, starting with its own."""
        _collect(program, [each.start_method for each in environments], self._seen)
        # Those that may have hidden the most come first.
        for skip in sorted(program.skips, key=lambda skip: -skip.effects.bit_count()):
            if skip.reason not in _FOLLOWED_BEFORE and (self._seen or skip.reason is not Reason.ENVIRONMENT):
                self._skips.setdefault(_skipped(skip), skip.site)

    def boundaries(self, with_span: Callable[[Site], Place]) -> list[StoredBoundary]:
        """Every check shows those that were not followed, so their spans are worked out now."""
        return [
            StoredBoundary(
                label=seen.label,
                place=with_span(site) if seen.lost else list(site),
                methods=[each for each in (*START_METHODS, "unknown") if each in seen.methods],
                crossings=_listed(seen.crossings, _MOST_CROSSINGS, seen.suspects),
                lost=_listed(seen.lost, _MOST_CROSSINGS),
                only_lacks_a_caller=bool(seen.lost) and seen.from_callers.issuperset(seen.lost),
                skipped=[] if seen.methods else sorted(set(seen.skipped)),
                homes=sorted(seen.homes),
            )
            for site, seen in self._seen.items()
        ]

    def skips(self) -> list[tuple[str, Place | None]]:
        return _listed(self._skips, _MOST_SKIPS)


def _collect(program: Program, defaults: list[str], seen: dict[Site, _Seen]) -> None:
    def record(boundary: Boundary, parcels: list[Parcel]) -> _Seen:
        label = boundary.label.replace("`", "").removeprefix("the ")
        if boundary.kind == "loader":
            label = f"loader with num_workers={boundary.workers or 'unknown'}"
        found = seen.setdefault(boundary.site, _Seen(label))
        for parcel in parcels:
            if reason := _why_lost(parcel):
                if _is_from_a_caller(parcel):
                    reason += ": its caller is out of sight"
                    found.from_callers.add(reason)
                found.lost[reason] = parcel.slot.target if parcel.slot else None
            if refusal := why_unpicklable(parcel.value, "start"):
                described = {f"{parcel.route}: {refusal.label}": getattr(parcel.value, "site", None)}
                found.suspects.update(described)
            else:
                described = dict(_describe(parcel))
            found.crossings.update(described)
            code = parcel.value.cls if isinstance(parcel.value, Instance) else parcel.value
            if isinstance(code, (Class, Function)):
                found.homes.add(code.site.file)
                found.suspects.update(described if is_local(code) else ())
        return found

    for start in program.events(Start):
        found = record(start.boundary, start.held)
        is_default = not start.chosen_at and start.method == defaults[0]
        found.methods.update(dict.fromkeys(defaults if is_default else [start.method or "unknown"]))
        if not start.method:
            found.lost["the start method is unknown"] = start.chosen_at
        for skip in program.skips:
            if skip.process is start.child and skip.effects & _MAY_FAIL_IN_A_CHILD:
                found.lost[_skipped(skip)] = skip.site
    for send in program.events(Send):
        if send.purpose in ("task", "item"):
            record(send.boundary, send.parcels)
    for signal in program.signals(Action.LOADER):
        for loader in instances(signal.subject):
            seen.setdefault(loader.site, _Seen("loader without workers"))
    for signal in program.signals(Action.REPLICATE):
        found = seen.setdefault(signal.site, _Seen("DataParallel"))
        if not instances(signal.subject):
            found.lost["the model is unknown"] = None
    for skip in program.skips:
        if skip.effects & BOUNDARY or skip.reason is Reason.SIZE:
            found = seen.setdefault(skip.site, _Seen("possible boundary"))
            found.lost[_skipped(skip)] = None
            found.skipped.append(skip.subject)


def _skipped(skip: Skip) -> str:
    if skip.reason is Reason.ENVIRONMENT:
        return f"{skip.subject} was not run separately: {skip.reason.value}"
    subject = skip.subject if " " in skip.subject else f"`{skip.subject}`"
    return f"{subject} was not followed: {skip.reason.value}"


def _why_lost(parcel: Parcel) -> str:
    value, route = parcel.value, parcel.route
    if isinstance(value, Instance):
        if value.notes.may_hide_a_cause:
            return f"{route} was only partly built: a call in its constructor was not followed"
        is_guessed = value.fact is not None and value.fact.name == "unknown.dataset"
        return f"{route} is of an unknown class" if is_guessed else ""
    if not isinstance(value, Unknown):
        return ""
    if value.traits & SKIPPED:
        return f"{route} comes from a call that was not followed"
    # A library's own transforms are unknown values too, and hold nothing of the project's.
    is_given_transform = value.traits & FOREIGN and suggests("transform", route.rpartition(".")[2])
    is_wrapped_dataset = all(part.partition("[")[0] in ("dataset", "datasets") for part in route.split("."))
    if route in _CODE_ROUTES or is_given_transform or is_wrapped_dataset:
        return f"{route} is unknown"
    return ""


def _is_from_a_caller(parcel: Parcel) -> bool:
    return isinstance(parcel.value, Unknown) and parcel.value.traits & (FOREIGN | SKIPPED) == FOREIGN


def _describe(parcel: Parcel) -> Iterator[tuple[str, Site | None]]:
    value, route = parcel.value, parcel.route
    if isinstance(value, Function):
        yield f"{route}: function {value.qualname}", value.site
    elif isinstance(value, Instance) and (value.cls or value.fact):
        yield (
            f"{route}: {value.cls.qualname if value.cls else value.fact.short_name if value.fact else ''}",
            value.site,
        )
    elif isinstance(value, Tensor):
        yield f"{route}: {'CUDA ' if value.device.may_be_cuda else ''}tensor", value.origin


def _listed(
    items: Mapping[str, Site | None], most: int, needed: Container[str] = ()
) -> list[tuple[str, Place | None]]:
    kept: list[tuple[str, Place | None]] = [
        (text, list(site) if site and site.at != NOWHERE else None)
        for number, (text, site) in enumerate(items.items())
        if number < most or text in needed
    ]
    return [*kept, (f"and {len(items) - len(kept)} more", None)] if len(items) > len(kept) else kept
