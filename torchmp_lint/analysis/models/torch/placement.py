"""What a module's attributes are to `.to()` and DataParallel: registered, or left where they were made."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import containers, hooks, surroundings
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.values import (
    BUFFER,
    DEVICE,
    ITEMS,
    MOVED,
    NEEDS_GRAD,
    ON_REPLICA,
    PARAMETER,
    Container,
    Device,
    Instance,
    Items,
    Sequence,
    Slot,
    Tensor,
    Union,
    Value,
    one_for_each,
)
from torchmp_lint.analysis.models.torch import code_shapes, cuda, replicas
from torchmp_lint.analysis.models.torch.overrides import MOVERS
from torchmp_lint.analysis.models.torch.tensor_math import is_left_behind
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir


@hooks.stored_in_module.model
def stored(m: Machine, slot: Slot, value: Value) -> Value:
    if isinstance(value, Union):
        return one_for_each(value, (stored(m, slot, option) for option in value.options))
    if isinstance(value, Instance):
        _register(value)
        is_its_own = value.kind == "distribution" or (value.cls and value.born > slot.owner.born)
        if slot.owner.notes.constructing and is_its_own and not value.is_module:
            value.notes.helps = value.notes.helps or slot
    notes = slot.owner.notes
    if not isinstance(value, Tensor):
        if m.context.forward and replicas.holds_objects(value):
            notes.set_in_passes |= {slot.name}
        return value
    if value.traits & PARAMETER:
        m.passes.weights_frozen = m.passes.weights_frozen or (
            slot.owner.kind == "layer" and not value.traits & NEEDS_GRAD
        )
        notes.parameter_origins |= {value.origin}
        notes.constant_origins |= set() if value.traits & NEEDS_GRAD else {value.origin}
        return value
    if value.traits & BUFFER and notes.constructing:
        notes.buffers |= {slot.name}  # whatever is assigned to a buffer's name later is a buffer too
    if value.traits & BUFFER or slot.name in notes.buffers or _is_inherited_buffer(slot):
        return replace(value, traits=value.traits | BUFFER, stray=None)
    if m.context.forward or (m.context.serving and not notes.constructing):
        return value
    # What is set from outside, such as a hidden state before each epoch, is the caller's to place.
    earlier = slot.owner.cell.get(slot.name)
    if isinstance(earlier, Tensor) and earlier.stray and m.frame.function and m.frame.function.name in MOVERS:
        # It stays a plain attribute, because replicas are made without calling the override.
        return replace(value, stray=earlier.stray)
    is_made_here = m.frame.receiver is slot.owner and value.origin[:2] == slot.target[:2]
    is_its_own = notes.constructing or (is_made_here and not _keeps_an_input(m, slot))
    return replace(value, stray=slot if is_its_own else None)


def _keeps_an_input(m: Machine, slot: Slot) -> bool:
    """As `set_input` does with `self.image = batch["image"].to(device)`, and what later rescales that."""
    function, written = m.frame.function, list(walk(surroundings.node_at(m, slot.source)))
    given = {parameter.name for parameter in function.node.parameters[1:]} if function else set()
    moved = (node.base for node in written if isinstance(node, ir.Attribute) and node.name in MOVERS)
    if any(_variable_behind(each) in given for each in moved):
        slot.owner.notes.inputs |= {slot.name}
    return slot.name in slot.owner.notes.inputs


def _variable_behind(node: ir.Expr) -> str:
    while isinstance(node, (ir.Attribute, ir.Subscript, ir.Call)):
        node = node.callee if isinstance(node, ir.Call) else node.base
    return node.name if isinstance(node, ir.Name) else ""


def _register(kept: Instance) -> None:
    """The parts that were taken out of a library's model earlier are registered with it."""
    kept.registered = True
    for part in kept.cell.values() if kept.kind == "layer" else ():
        if isinstance(part, Instance) and part.option("is_part") and not part.registered:
            _register(part)


def _is_inherited_buffer(slot: Slot) -> bool:
    """Torch's norms and losses register these names even when they hold `None`."""
    base = slot.owner.fact.short_name if slot.owner.fact and slot.owner.kind == "layer" else ""
    is_of_a_norm = "Norm" in base and suggests("buffer_of_a_norm", slot.name)
    return is_of_a_norm or ("Loss" in base and suggests("buffer_of_a_loss", slot.name))


@hooks.is_handed_in.model
def is_handed_in(m: Machine, slot: Slot, container: Container) -> bool:
    """Whether code outside a module gives it tensors, which, like a single one, are that code's to place."""
    items = container.cell.get(ITEMS)
    is_outside = m.frame.receiver is not slot.owner and not slot.owner.notes.constructing
    holds_tensors = isinstance(items, Items) and any(isinstance(item, Tensor) for item in items.values)
    return slot.owner.is_module and is_outside and holds_tensors


@hooks.read_from_module.model
def read(m: Machine, module: Instance, value: Value, name: str) -> Value:
    if isinstance(value, Union):
        return one_for_each(value, (read(m, module, option, name) for option in value.options))
    if not isinstance(value, Tensor):
        return replicas.as_stored(m, module.slots.get(name), value)
    if not value.traits & (PARAMETER | BUFFER):
        return value
    if slot := replicas.original_slot(m):
        return replicas.of_the_original(value, slot)
    device = module.cell.get(DEVICE)
    traits = value.traits | ON_REPLICA if m.context.forward else value.traits
    traits &= ~NEEDS_GRAD if m.passes.weights_frozen else traits
    return replace(value, device=device if isinstance(device, Device) else value.device, traits=traits)


@hooks.taken_from.model
def taken_from(m: Machine, container: Container, value: Value) -> Value:
    """`value` as it comes out of a container, which may be a plain attribute of some object."""
    slot = container.holder
    if slot is None:
        return value
    if isinstance(value, Union):
        return one_for_each(value, (taken_from(m, container, option) for option in value.options))
    if isinstance(value, Container):
        value.holder = value.holder or slot
    elif m.context.forward and slot.owner.is_module:
        if isinstance(value, Instance) and value.is_module:
            m.passes.fetched[value] = slot, container
        elif isinstance(value, Tensor) and is_left_behind(value, slot) and not value.traits & BUFFER:
            is_registered = value.origin in slot.owner.notes.parameter_origins
            return value if is_registered else replace(value, stray=slot)
        elif isinstance(value, Tensor) and value.traits & ON_REPLICA and _is_shared_memo(m, value):
            # Whichever replica came first has put it there, on its own GPU.
            slot.owner.notes.memos |= {slot.name}
            traits = value.traits & ~(ON_REPLICA | MOVED)
            return replace(value, device=cuda.ONE_GPU, traits=traits, stray=slot)
        else:
            return replicas.as_stored(m, slot, value)
    return value


def _is_shared_memo(m: Machine, kept: Tensor) -> bool:
    """Whether replicas may read each other's entries, because the key does not hold the device."""
    if not m.passes.follows_every_pass or m.frame.function is None or kept.traits & (PARAMETER | BUFFER):
        return False
    tuples = (value for value in m.frame.scope.cell.values() if isinstance(value, Sequence))
    has_key = any(isinstance(item, Device) for each in tuples for item in containers.stored(each).values)
    return not has_key and not code_shapes.tells_devices_apart(m.frame.function.node)
