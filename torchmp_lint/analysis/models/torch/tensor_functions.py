"""torch's functions: those that make tensors, those that compute with them, and the gradient switches."""

from __future__ import annotations

import math
from dataclasses import replace

from torchmp_lint.analysis.core import containers, hooks
from torchmp_lint.analysis.core.constants import as_flag, truth
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.process_state import GRAD_ENABLED
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    ARRAY,
    BUFFER,
    CPU,
    CUDA,
    FALSE,
    FROM_INDEX,
    FROM_INPUT,
    LISTED,
    MAYBE_MODULE,
    NEEDS_GRAD,
    NON_LEAF,
    NONE,
    ON_REPLICA,
    PARAMETER,
    RANDOM,
    SMALL,
    SOME_DIMENSIONS,
    TRUE,
    UNKNOWN,
    UNSEEN,
    Const,
    Dictionary,
    External,
    Function,
    Instance,
    Sequence,
    Tensor,
    Unknown,
    Value,
    all_traits,
    constant,
    has_tensor,
    integer,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.python import resources
from torchmp_lint.analysis.models.torch import batches, checkpoints, cuda, gathering, threads
from torchmp_lint.analysis.models.torch.tensor_math import as_tensor, combine
from torchmp_lint.analysis.models.torch.tensor_methods import NOT_DIFFERENTIABLE, placed, reduced
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir


def _operands(call: Call) -> list[Value]:
    """Its values, less the factors that torch takes as plain numbers."""
    factors = [value for name, value in call.keywords.items() if name in ("alpha", "beta")]
    if not factors:
        return call.values
    return [each for each in call.values if not any(each is factor for factor in factors)]


@function("tensor_function")
def _compute(m: Machine, fact: Fact, call: Call) -> Value:
    name = fact.short_name
    if name[0].isupper():
        return UNKNOWN
    if m.passes.wrappers:
        gathering.note_reduction(m, name, call.keywords)
    parallel, needs_dimensions = fact.options.get("parallel"), bool(fact.options.get("needs_dimensions"))
    result = combine(
        m,
        call.site,
        _operands(call),
        parallel=parallel,
        needs_dimensions=needs_dimensions,
        differentiable=name not in NOT_DIFFERENTIABLE,
    )
    if name.endswith(("_loss", "entropy")):
        return replace(result, ndim=0, size=1)
    if name == "meshgrid":
        return m.new_sequence(call.site, some_of([replace(result, ndim=SOME_DIMENSIONS, size=None)]), "tuple")
    return reduced(m, name, result, call.values[1:])


@function("factory")
def _make(m: Machine, fact: Fact, call: Call) -> Value:
    takes, source = fact.options["takes"], as_tensor(call.first)
    traits = all_traits(call.args) & (RANDOM | FROM_INDEX | FROM_INPUT) if takes != "shape" else 0
    if fact.options.get("random"):
        traits |= RANDOM
        resources.note_draw(m, call)
    if truth(call.keywords.get("requires_grad", FALSE)):
        traits |= NEEDS_GRAD
    ndim, size = _shape(m, takes, fact, call)
    made = Tensor(call.site, CPU, traits, ndim, size, _is_floating(m, fact, call))
    if takes == "shape" and len(call.args) > 1 and call.first == Const(1):
        made = replace(made, trace=batches.one_sample(m))
    device = cuda.as_device(m, call.keywords.get("device"), certain=True)
    if fact.options.get("cuda") or (device is None and call.open):
        device = CUDA if fact.options.get("cuda") else UNSEEN
    if device:
        text = "`device=`" if "device" in call.keywords else f"`{fact.name}()`"
        return placed(m, made, device, call, text, names_cuda=bool(fact.options.get("cuda")))
    if takes == "tensor" or (takes != "shape" and (source or traits_of(call.first) & ON_REPLICA)):
        copy = combine(m, call.site, [call.first], differentiable=False)
        return replace(copy, traits=copy.traits | traits, floating=made.floating)
    default = CPU if takes == "array" or fact.options.get("on_cpu") else cuda.default_device(m)
    if default != CPU and m.context.device:
        return placed(m, made, default, call, "making a tensor under `with torch.device(...)`")
    if default.may_be_cuda:
        cuda.use(m, call.site, "making a tensor on the default device")
        return replace(made, device=default)
    if fact.options.get("fills") and (size or 0) > threads.PARALLEL_ELEMENTS:
        threads.note_work(m, call.site, "torch", "filling a large tensor")
    return made


def _is_a_number(m: Machine, written: ir.Expr | None, given: Value) -> bool:
    """An unknown argument for a parameter whose default is a number is taken for one."""
    if not (isinstance(written, ir.Name) and isinstance(given, Unknown) and m.frame.function):
        return False
    default = constant(m.frame.function.defaults.get(written.name))
    return type(default) in (int, float) and not given.traits & ARRAY


def _shape(m: Machine, takes: str, fact: Fact, call: Call) -> tuple[int | None, int | None]:
    first = call.first
    if takes == "line":
        return 1, integer(first) if len(call.args) == 1 else None
    if takes == "data":
        written = call.node.args[0] if call.node and call.node.args else None
        if _is_a_number(m, written, first):
            return 0, 1
        is_empty = isinstance(written, ir.Display) and not written.items
        return _nesting(first), 0 if is_empty else None
    if takes != "shape":
        return SOME_DIMENSIONS, None
    sides: tuple[Value, ...] = call.args[:1] if fact.short_name == "full" else call.args
    if isinstance(first, Sequence) and containers.stored(first).exact:
        sides = containers.stored(first).values
    elif not sides or call.extra or not all(isinstance(side, Const) for side in sides):
        return (len(sides) if len(sides) > 1 else SOME_DIMENSIONS), None
    sides = (sides * 2)[:2] if fact.short_name == "eye" else sides
    known = [length for side in sides if (length := integer(side)) is not None]
    return len(sides), math.prod(known) if len(known) == len(sides) else None


def _nesting(data: Value, depth: int = 0) -> int | None:
    for option in options(data):
        if isinstance(option, Sequence):
            inner = _nesting(containers.stored(option).element, depth + 1) if depth < 6 else None
            return SOME_DIMENSIONS if inner in (None, SOME_DIMENSIONS) else (inner or 0) + 1
        if isinstance(option, Tensor):
            return option.ndim
    if all(isinstance(option, Const) or traits_of(option) & SMALL for option in options(data)):
        return 0
    return SOME_DIMENSIONS if traits_of(data) & (ARRAY | LISTED) else None


def _is_floating(m: Machine, fact: Fact, call: Call) -> bool | None:
    dtype = call.keywords.get("dtype")
    if dtype is not None:
        known = m.knowledge.fact(dtype.name) if isinstance(dtype, External) else None
        return known.options.get("floating") if known else None
    floating: bool | None = fact.options.get("floating")
    numbers = containers.stored(call.first).values if isinstance(call.first, Sequence) else call.args
    if floating is None and numbers and all(isinstance(number, Const) for number in numbers):
        return any(integer(number) is None for number in numbers)
    return floating


@function("parameter buffer variable")
def _wrap(m: Machine, fact: Fact, call: Call) -> Value:
    tensor = as_tensor(call.first)
    if tensor is None and fact.kind == "variable":
        return call.first
    tensor = tensor or Tensor(call.site, CPU, ndim=SOME_DIMENSIONS)
    is_parameter = fact.kind == "parameter"
    wants_grad = truth(call.named(fact).get("requires_grad", TRUE if is_parameter else FALSE)) is not False
    traits = tensor.traits & ~(NON_LEAF | NEEDS_GRAD | MAYBE_MODULE) | NEEDS_GRAD * wants_grad
    if fact.kind == "variable":
        return replace(tensor, traits=traits | tensor.traits & NON_LEAF)
    return replace(
        tensor, origin=call.site, traits=traits | (PARAMETER if is_parameter else BUFFER), stray=None
    )


@function("load")
def _load(m: Machine, fact: Fact, call: Call) -> Value:
    place = call.named(fact).get("map_location")
    content: Value = Unknown(traits=traits_of(call.first) & FROM_INDEX)
    if isinstance(place, Function):
        # It is handed each storage, and returns that where it should be.
        moved = m.call(place, Call(call.site, Unknown("storage"), Unknown(traits=SMALL)))
        if isinstance(moved, Tensor) and moved.device.may_be_cuda:
            content = Tensor(call.site, moved.device, MAYBE_MODULE)
    elif (device := cuda.as_device(m, place, certain=False)) and device.may_be_cuda:
        content = placed(
            m, Tensor(call.site, traits=MAYBE_MODULE), device, call, "`torch.load(map_location=)`"
        )
    return checkpoints.loaded(m, content, call)


@function("tensor_method")
def _unbound_method(m: Machine, fact: Fact, call: Call) -> Value:
    return m.call_method(call.first, fact.short_name, call.with_args(*call.args[1:]))


@function("is_tensor")
def _is_tensor(m: Machine, fact: Fact, call: Call) -> Value:
    outcomes = {
        None if isinstance(each, Unknown) or traits_of(each) & MAYBE_MODULE else has_tensor(each)
        for each in options(call.first)
    }
    return as_flag(outcomes.pop() if len(outcomes) == 1 else None)


@function("checkpoint")
def _checkpoint(m: Machine, fact: Fact, call: Call) -> Value:
    inner = Call(call.site, *call.args[1:])
    inner.extra, inner.node = call.extra, call.node
    return m.call(call.first, inner)


@function("grad_mode")
def _grad_mode(m: Machine, fact: Fact, call: Call) -> Value:
    switch = m.new_instance(call.site, fact)
    switch.notes.context = {"grad_enabled": fact.options["enabled"]}
    return _decorate(m, switch, call) if isinstance(call.get(0), Function) else switch


@method("grad_mode", "__call__")
def _decorate(m: Machine, switch: Instance, call: Call) -> Value:
    if isinstance(decorated := call.first, Function):
        decorated.grad_enabled = switch.option("enabled")
    return decorated


@function("set_grad_enabled")
def _set_grad_enabled(m: Machine, fact: Fact, call: Call) -> Value:
    switch = m.new_instance(call.site, fact, previous=m.state.cell.get(GRAD_ENABLED, TRUE))
    m.store.write(m.state, GRAD_ENABLED, as_flag(bool(truth(call.first))))
    return switch


@method("set_grad_enabled", "__exit__")
def _restore_grad_mode(m: Machine, switch: Instance, call: Call) -> Value:
    m.store.write(m.state, GRAD_ENABLED, switch.cell["previous"])
    return NONE


@initialiser("optimizer")
def _optimizer(m: Machine, optimizer: Instance, call: Call) -> None:
    """torch puts a list in the place of a generator, also in each group of weights."""
    given = m.iterate(call.first, call.site)
    for group in (each for item in given.values for each in options(item) if isinstance(each, Dictionary)):
        weights = group.cell.get("params", UNKNOWN)
        if any(isinstance(each, Sequence) for each in options(weights)):
            m.store.write(group, "params", m.new_sequence(call.site, m.iterate(weights, call.site)))
    m.store.write(optimizer, "params", m.new_sequence(call.site, given))


@method("optimizer", "step")
def _step(m: Machine, optimizer: Instance, call: Call) -> Value:
    if optimizer.option("asks_cuda") and optimizer.fact and m.host.has_cuda:
        cuda.start(m, call.site, f"`{optimizer.fact.short_name}.step()`, even on CPU parameters,")
    return hooks.call_unknown.run(m, UNKNOWN, call)  # which runs a closure
