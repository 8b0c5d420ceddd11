"""Overrides of `_apply`, `to` and `cuda` that move a module's plain attributes along with it."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core.definitions import defines, find
from torchmp_lint.analysis.core.events import Access
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import targets_in
from torchmp_lint.analysis.core.values import UNKNOWN, Function, Instance, Slot
from torchmp_lint.syntax import ir

MOVERS = ("_apply", "to", "cuda")


def movers_of(m: Machine, slot: Slot) -> tuple[str, ...]:
    """Those that touch this attribute, in its own module or in one that holds it."""
    modules = [each for each in m.log.made if each.is_module and defines(each.cls, *MOVERS)]
    # Blocks of one class are alike, so besides the owner one of each class is tried.
    tried = [slot.owner, *{each.cls: each for each in modules if each.cls is not slot.owner.cls}.values()]
    return tuple(
        name
        for name in MOVERS
        if any(defines(module.cls, name) and _touches(m, module, name, slot) for module in tried)
    )


def _touches(m: Machine, module: Instance, name: str, slot: Slot) -> bool:
    attribute = slot.name.partition(".")[0]  # the helper object, if the tensor is in one
    override = find(module.cls, name) if module is slot.owner and module.cls else None
    # Its code says so even where a large run has no room left to follow it.
    if isinstance(override, Function) and any(
        isinstance(each, ir.Attribute) and each.name == attribute for each in targets_in(override.node.body)
    ):
        return True
    with m.unrecorded(), m.within(forward=None), m.policy.for_lazy_value(m):
        m.aside(partial(m.call_method, module, name, Call(slot.target, UNKNOWN)))
        return any(
            isinstance(event, Access) and event.owner.cls is slot.owner.cls and event.name == attribute
            for event in m.log.events
        )
