"""What is different inside a replica: it lists no parameters, and stored code still runs on the original."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.events import Action, StoredCall
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.traces import Step, Trace
from torchmp_lint.analysis.core.values import (
    BUFFER,
    MOVED,
    ON_REPLICA,
    PARAMETER,
    Bound,
    Function,
    Instance,
    Method,
    Slot,
    Tensor,
    Value,
    integer,
    is_local,
    options,
)
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


@dataclass(frozen=True)
class NoParameters(Trace):
    """What `parameters()` gives in `forward`, or a list of that."""

    module: Instance

    def after(self, m: Machine, value: Value, step: Step) -> Trace | None:
        forward = m.context.forward
        if step.kind == "argument" and step.name in ("list", "tuple"):
            return self
        takes_next = (
            step.kind == "argument" and step.name == "next" and step.call and len(step.call.args) == 1
        )
        if forward and (takes_next or (step.kind == "item" and integer(step.other) is not None)):
            exception = "StopIteration" if takes_next else "IndexError"
            is_caught = m.context._replace(caught=m.context.caught[forward.handlers :]).catches(exception)
            if not is_caught and not _is_tested(m, step.site):
                m.signal(step.site, Action.FIRST_PARAMETER, self.module, exception)
        return None


def _is_tested(m: Machine, site: Site) -> bool:
    """Whether a condition on the way asks if there are any parameters, or if this is a replica."""
    taking = surroundings.node_at(m, site)
    listed = surroundings.names_in(taking.base) if isinstance(taking, ir.Subscript) else set()
    guards = surroundings.guards_on(m, surroundings.route_to(m, site)[:2])
    tested = surroundings.names_in(tuple(guard.test for guard in guards))
    return not tested.isdisjoint({*listed, "parameters", "named_parameters", "_parameters", "_is_replica"})


def as_stored(m: Machine, slot: Slot | None, value: Value) -> Value:
    """Code that `forward` takes from an attribute. Replicas copy the attribute, not what it refers to."""
    if slot is None or not (m.context.forward and m.passes.follows_every_pass and holds_objects(value)):
        return value
    if slot.name in slot.owner.notes.set_in_passes:
        return value
    stored = m.new_instance(slot.target, Fact("stored_code"))
    stored.notes.target, stored.slots["code"] = value, slot
    return stored


def holds_objects(code: Value) -> bool:
    if isinstance(code, Function):
        return is_local(code)
    return isinstance(code, (Bound, Method)) or (isinstance(code, Instance) and code.kind == "partial")


def holds_code(slot: Slot) -> bool:
    return slot.name in slot.owner.notes.stored_code


@method("stored_code", "__call__")
def _call(m: Machine, stored: Instance, call: Call) -> Value:
    forward = m.context.forward
    if forward and forward.stored is None:
        forward = forward._replace(stored=StoredCall(stored.slots["code"], tuple(call.values)))
    with m.within(forward=forward):
        return m.call(stored.notes.target or stored, call)


def original_slot(m: Machine) -> Slot | None:
    """The attribute through whose code the running pass has left the replica, if it has."""
    stored = m.context.forward.stored if m.context.forward else None
    if stored is None:
        return None
    given = (option for value in stored.given for option in options(value))
    owners = (each.receiver if isinstance(each, Bound) else each for each in given)
    return None if any(isinstance(each, Instance) and each.is_module for each in owners) else stored.slot


def of_the_original(weight: Tensor, slot: Slot) -> Tensor:
    """A parameter or buffer that stays on the first GPU, as a plain attribute would."""
    slot.owner.notes.stored_code |= {slot.name}
    traits = weight.traits & ~(PARAMETER | BUFFER | ON_REPLICA | MOVED)
    return replace(weight, device=cuda.ONE_GPU, traits=traits, stray=slot)
