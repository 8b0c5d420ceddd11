"""What the rules that are repaired by a `spawn` context share."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import Start
from torchmp_lint.analysis.core.values import Bound, Class, Function, Instance, is_local, options
from torchmp_lint.analysis.program import Program
from torchmp_lint.syntax.places import Site


def hints(program: Program, start: Start) -> dict[str, tuple[str, ...]]:
    values = [parcel.value for parcel in start.held]
    has_local = any(isinstance(value, Function | Class) and is_local(value) for value in values)
    is_picklable = not has_local and not any(program.why_unpicklable(value, "start") for value in values)
    return {"kind": (start.boundary.kind,), "picklable": ("yes" if is_picklable else "no",)}


def marks(start: Start) -> dict[str, tuple[Site, ...]]:
    held = [parcel.value for parcel in start.held if isinstance(parcel.value, Instance)]
    targets = [
        option.function if isinstance(option, Bound) else option
        for t in start.targets
        for option in options(t)
    ]
    return {
        "primitives": tuple(dict.fromkeys(value.site for value in held if value.notes.method is not None)),
        "context": (start.chosen_at,) if start.chosen_at else (),
        "target": tuple(dict.fromkeys(target.site for target in targets if isinstance(target, Function))),
    }
