"""What a module holds outside its registered parts: in plain containers, helper objects and its class."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchmp_lint.analysis.core import containers, hooks
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    BUFFER,
    CPU,
    NON_LEAF,
    PARAMETER,
    WAS_PARAMETER,
    Container,
    Instance,
    Slot,
    Tensor,
    Value,
    instances,
    one_for_each,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.torch.modules import has_parameters, tree
from torchmp_lint.analysis.models.torch.overrides import MOVERS
from torchmp_lint.analysis.models.torch.tensor_math import is_left_behind

_DEPTH = 3


def _held(module: Instance) -> Iterator[tuple[Value, int]]:
    """Each value in an attribute, with the number of plain containers around it."""
    waiting = [(value, 0) for name, value in module.cell.items() if isinstance(name, str)]
    while waiting:
        value, depth = waiting.pop()
        for option in options(value):
            if not isinstance(option, Container):
                yield option, depth
            elif depth < _DEPTH:
                waiting.append((containers.stored(option).element, depth + 1))


def holds_loose_values(module: Instance) -> bool:
    """Whether a plain attribute holds a tensor, a helper with one, or a container of tensors or modules."""
    for value, depth in _held(module):
        if isinstance(value, Tensor) and (depth or value.stray):
            return True
        if isinstance(value, Instance) and (depth if value.is_module else _keeps_a_tensor(value)):
            return True
    return False


def _keeps_a_tensor(helper: Instance) -> bool:
    return helper.notes.helps is not None and any(
        isinstance(option, Tensor) for value in helper.cell.values() for option in options(value)
    )


def has_weights(module: Instance) -> bool:
    """Whether it has parameters, or would have if it registered all that it holds."""
    waiting, seen = [module], {module}
    while waiting:
        if has_parameters(current := waiting.pop()):
            return True
        for part in tree(current):
            for value, depth in _held(part):
                if traits_of(value) & (WAS_PARAMETER | PARAMETER):
                    return True
                found = [each for each in instances(value) if depth and each.is_module and each not in seen]
                seen.update(found)
                waiting += found
    return False


@hooks.read_from_helper.model
def _read_from_helper(m: Machine, helper: Instance, value: Value, name: str) -> Value:
    """A CPU tensor in an object that a module has made stays behind, unless the object can move it."""
    holder, own = helper.notes.helps, helper.slots.get(name)
    if holder is None or own is None or defines(helper.cls, *MOVERS):
        return value
    slot = Slot(holder.owner, f"{holder.name}.{name}", own.target, own.source)
    return _left_in(slot, value) if all(map(_is_on_cpu, options(value))) else value


@hooks.read_from_class.model
def _read_from_class(m: Machine, module: Instance, value: Value, name: str) -> Value:
    if not (isinstance(value, Tensor) and _is_on_cpu(value)):
        return value
    return _left_in(Slot(module, name, value.origin, value.origin), value)


def _is_on_cpu(value: Value) -> bool:
    """What is computed from parameters does not count, since it must be made anew for each step anyway."""
    return not isinstance(value, Tensor) or (value.device == CPU and not value.traits & (BUFFER | NON_LEAF))


def _left_in(slot: Slot, value: Value) -> Value:
    marked = (
        replace(each, stray=slot)
        if isinstance(each, Tensor) and is_left_behind(each, slot) and not each.traits & PARAMETER
        else each
        for each in options(value)
    )
    return one_for_each(value, marked)
