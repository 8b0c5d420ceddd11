"""Find the methods of a module or a callback that a library's trainer calls by name."""

from __future__ import annotations

from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import NONE, Instance
from torchmp_lint.knowledge import suggests


def hooks_with(m: Machine, owner: Instance, effects: int) -> list[str]:
    """The hooks that the project defines for this object, and that may have one of these effects."""
    cls = owner.cls
    if cls is None:
        return []
    names = dict.fromkeys(name for base in cls.order for name in base.cell if isinstance(name, str))
    return [
        name
        for name in names
        if suggests("lightning_hook", name) and m.policy.effects_of(m, find(cls, name) or NONE) & effects
    ]
