"""Scripted and parametrized modules. They run as before, and carry something that pickle refuses."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Class,
    External,
    Function,
    Instance,
    Tensor,
    Value,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.processes.pickling import BAGGAGE
from torchmp_lint.knowledge import Fact


@function("scripted")
def _script(m: Machine, fact: Fact, call: Call) -> Value:
    compiled = m.new_instance(call.site, fact)

    def scripted(original: Value) -> Value:
        # The original is left as it is, and can still be sent.
        if isinstance(original, Function):
            twin = m.new(type(original), original.site)
            vars(twin).update(vars(original), cell={BAGGAGE: compiled}, by_value=True)
            return twin
        if isinstance(original, Instance) and original.is_module:
            copied = m.call(External("copy.copy"), Call(call.site, original))
            for module in instances(copied):
                module.cell[BAGGAGE] = compiled
            return copied
        return original if isinstance(original, (Class, Tensor)) else compiled

    return join_all(map(scripted, options(call.first)))


def is_scripted(model: Value) -> bool:
    return any(instances(each.cell.get(BAGGAGE, each), "scripted") for each in instances(model))


@method("scripted", "eval train float half cpu")
def _same(m: Machine, compiled: Instance, call: Call) -> Value:
    return compiled


@method("scripted", "to cuda")
def _move(m: Machine, compiled: Instance, call: Call) -> Value:
    moved = m.call_method(UNKNOWN, call.name, call)
    compiled.notes.target = moved
    return compiled


@method("scripted", "__call__ forward")
def _run(m: Machine, compiled: Instance, call: Call) -> Value:
    return m.call(compiled.notes.target or UNKNOWN, call.with_args(*call.args))


@function("parametrize")
def _parametrize(m: Machine, fact: Fact, call: Call) -> Value:
    for module in instances(call.first):
        m.store.write(module, BAGGAGE, m.new_instance(call.site, fact))
    return call.first


@function("unparametrize")
def _remove(m: Machine, fact: Fact, call: Call) -> Value:
    # One that is not known, as in a loop over a model's layers, may be any of them.
    is_known = isinstance(call.first, Instance)
    for module in instances(call.first) if is_known else m.log.made:
        if BAGGAGE in module.cell:
            m.store.write(module, BAGGAGE, NONE)
    return call.first
