"""Passes through a module: those that the program makes, and one for a module that it never calls."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.definitions import defines, find
from torchmp_lint.analysis.core.events import Access, LooseCall, Pass
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import finisher, method
from torchmp_lint.analysis.core.values import (
    CHOSEN,
    CPU,
    FROM_INPUT,
    NONE,
    ON_REPLICA,
    OTHERS,
    OUTPUT,
    REPLICA,
    SMALL,
    Container,
    Dictionary,
    Function,
    Instance,
    Sequence,
    Tensor,
    Unknown,
    Value,
    join,
    join_all,
    options,
    traits_of,
)
from torchmp_lint.analysis.core.work import Detail
from torchmp_lint.analysis.models.torch import batches, collectives, gathering, threads
from torchmp_lint.analysis.models.torch.loose_values import holds_loose_values
from torchmp_lint.analysis.models.torch.modules import ANY_MODULE, device_of, is_on_cuda, tree, weight_of
from torchmp_lint.analysis.models.torch.tensor_math import as_tensor, combine
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir

INPUT = ON_REPLICA | FROM_INPUT


@method(ANY_MODULE, "__call__")
def _call(m: Machine, module: Instance, call: Call) -> Value:
    context = m.context
    if module.notes.sharded:
        collectives.emit(m, call.site, "a pass through the FSDP model")
    fetched = m.passes.fetched.pop(module, None)
    if fetched and context.forward and call.node:
        m.emit(LooseCall(call.site, module, *fetched))
    if context.forward or context.serving:
        # If the input was lost on the way here, the module still gets a pass of its own at the end.
        if (
            context.serving
            or not call.values
            or any(traits_of(v) & ON_REPLICA or isinstance(v, Container) for v in call.values)
        ):
            module.notes.used = True
        return _run(m, module, "forward", call)
    module.notes.used = True
    # An import that has failed only repeats the passes that the parent makes.
    is_a_repeat = m.imports.has_failed and context.process.kind == "reimport"
    if (is_a_repeat or m.passes.detail >= Detail.NO_PASSES) and module.cls:
        return Tensor(call.site, device_of(module), OUTPUT)
    inputs = call.with_args(*(_as_input(m, value) for value in call.args))
    inputs.keywords = {name: _as_input(m, value) for name, value in call.keywords.items()}
    inputs.extra = call.extra and _as_input(m, call.extra)
    with m.within(forward=Pass(module, m.store.tick(), handlers=len(context.caught))):
        result = _make_pass(m, module, "forward", inputs)
    return join_all(_as_output(option, module) for option in options(result))


def _make_pass(m: Machine, module: Instance, name: str, call: Call) -> Value:
    """A pass that leaves tensors in a plain container is made again, as the next replica would find it."""
    began = len(m.log.events)
    result = _run(m, module, name, call)
    if m.passes.follows_every_pass and any(
        isinstance(event, Access) and event.in_place and traits_of(event.written or NONE) & ON_REPLICA
        for event in m.log.events[began:]
    ):
        m.aside(partial(_run, m, module, name, call))
    return result


def _run(m: Machine, module: Instance, name: str, call: Call) -> Value:
    """A pre-hook may compute a weight anew for each pass, as a weight norm does."""
    for hook in module.notes.pre_hooks if name == "forward" else ():
        m.call(hook.cell["function"], Call(call.site, module, m.new_tuple(call.site, *call.args)))
    return m.call_method(module, name, call)


def _as_input(m: Machine, value: Value, depth: int = 0) -> Value:
    def convert(option: Value) -> Value:
        if isinstance(option, Tensor):
            return replace(option, traits=option.traits | INPUT, stray=None, trace=batches.size_of(option))
        if (
            isinstance(option, Unknown)
            and not option.traits & SMALL
            and not suggests("plain_parameter", option.hint)
        ):
            return Unknown(option.hint, option.traits | INPUT, trace=batches.size_of(option))
        if isinstance(option, Sequence) and depth < 2 and not option.produce:
            items = containers.stored(option)
            return m.new_sequence(
                option.site,
                replace(items, values=tuple(_as_input(m, item, depth + 1) for item in items.values)),
                option.kind,
            )
        if isinstance(option, Dictionary) and depth < 2 and OTHERS not in option.cell:
            return m.new_dictionary(
                option.site,
                {key.value: _as_input(m, item, depth + 1) for key, item in containers.entries(option)},
            )
        return option

    return join_all(map(convert, options(value)))


def _as_output(value: Value, module: Instance) -> Value:
    if isinstance(value, Tensor):
        device = device_of(module) if is_on_cuda(module) and value.traits & ON_REPLICA else value.device
        return replace(value, device=device, traits=value.traits & ~INPUT | OUTPUT, stray=None)
    if isinstance(value, Unknown):
        return Unknown(traits=value.traits & ~INPUT | OUTPUT, trace=value.trace)
    return value


@finisher("module module_container layer")
def _assume_a_pass(m: Machine, module: Instance) -> None:
    if not (m.passes.follows_every_pass or any(map(holds_loose_values, tree(module)))):
        return
    # A deep model has hundreds of blocks of one class, and they are all alike.
    if m.passes.detail >= Detail.NO_PASSES or not any(
        m.first_time("assumed pass", module.cls, turn) for turn in range(m.policy.assumed_passes)
    ):
        return
    m.aside(partial(_start_and_pass, m, module))


def _start_and_pass(m: Machine, module: Instance) -> None:
    """A trainer calls the module's `to` and then some hooks, and these may move what it keeps."""
    if module.option("lightning") and defines(module.cls, "to") and not module.registered:
        m.invoke(module, "to", module.site, CHOSEN)
    for name in module.option("start_hooks") or ():
        if defines(module.cls, name):
            m.invoke(module, name, module.site)
    for name in ("forward", "__call__", *(module.option("hooks") or ()), *_in_place_of_forward(module)):
        body = find(module.cls, name) if module.cls else None
        if body is None:
            continue
        call = Call(module.site)
        if isinstance(body, Function):
            call.keywords = {
                p.name: _assumed_input(p, body)
                for p in body.node.parameters[1:]
                if p.kind in ("plain", "keyword")
            }
        if not isinstance(body, Function) or any(parameter.kind == "*" for parameter in body.node.parameters):
            call = Call(module.site)
            call.extra = Unknown(traits=INPUT)
        with m.within(forward=Pass(module, m.store.tick(), is_assumed=True)):
            m.aside(partial(_make_pass, m, module, name, call))


def _in_place_of_forward(module: Instance) -> list[str]:
    """Some toolkits call a model's `calculate_loss` or `predict`, and it has no `forward`."""
    if module.cls is None or defines(module.cls, "forward", "__call__") or module.option("hooks"):
        return []
    return [name for name in module.cls.cell if isinstance(name, str) and suggests("makes_a_pass", name)]


def _assumed_input(parameter: ir.Parameter, body: Function) -> Value:
    default = body.defaults.get(parameter.name)
    is_plain = suggests("plain_type", parameter.annotation) or suggests("plain_parameter", parameter.name)
    given: Value
    if default not in (None, NONE) or (is_plain and not suggests("tensor_type", parameter.annotation)):
        given = Unknown(parameter.name, SMALL)
    else:
        given = REPLICA if suggests("device_itself", parameter.name) else Unknown(parameter.name, INPUT)
    return join(default, given) if default else given


@method("layer", "forward")
def _layer_forward(m: Machine, layer: Instance, call: Call) -> Value:
    if m.passes.wrappers and layer.fact:
        gathering.note_reduction(m, layer.fact.name, layer.notes.arguments)
    parallel, size = layer.option("parallel"), layer.notes.size
    weights = (
        [replace(weight, size=None)]
        if layer.option("weights") and (weight := as_tensor(weight_of(m, layer, call.site)))
        else []
    )
    if m.context.forward and layer.born > m.context.forward.began:
        # A loss that is built in the pass has not moved with the model, and neither have its weights.
        given = (value for name, value in layer.notes.arguments.items() if suggests("buffer_of_a_loss", name))
        weights += filter(None, map(as_tensor, given))
    result = combine(m, call.site, [*call.values, *weights], needs_dimensions=bool(weights))
    is_large = (
        size is None or size >= threads.PARALLEL_PRODUCT or (result.size or 0) >= threads.PARALLEL_PRODUCT
    )
    if result.device == CPU and (parallel == "always" or (parallel and is_large)):
        threads.note_work(m, call.site, "torch", "a forward pass")
    if layer.option("reduces"):
        return replace(result, ndim=0, size=1)
    return replace(result, size=None) if weights else result


@method("module", "forward")
def _inherited_forward(m: Machine, module: Instance, call: Call) -> Value:
    return Unknown(traits=INPUT if m.context.forward else 0)
