"""`nn.Module` and torch's layers: their weights, their device and what they register."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import attribute, function, initialiser, method
from torchmp_lint.analysis.core.values import (
    BUFFER,
    CPU,
    CUDA,
    DEVICE,
    FALSE,
    NEEDS_GRAD,
    NON_LEAF,
    NONE,
    NUMBER,
    OTHERS,
    PARAMETER,
    REPLICA,
    SOME_DIMENSIONS,
    TRUE,
    UNKNOWN,
    Container,
    Device,
    External,
    Instance,
    Items,
    Key,
    Sequence,
    Tensor,
    Union,
    Unknown,
    Value,
    constant,
    instances,
    integer,
    join_all,
    options,
    some_of,
)
from torchmp_lint.analysis.models.torch import (
    checkpoints,
    collectives,
    cuda,
    placement,
    replicas,
    tensor_attributes,
    threads,
    unwrapping,
)
from torchmp_lint.analysis.models.torch.tensor_math import as_tensor
from torchmp_lint.analysis.models.torch.tensor_methods import destination
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site

ANY_MODULE = "module layer module_container data_parallel ddp"
CHILDREN, HOOKS = Key("children"), Key("hooks")


def tree(module: Instance) -> Iterator[Instance]:
    """A module and those registered under it."""
    waiting, seen = [module], {module}
    while waiting:
        yield (current := waiting.pop())
        for key, value in current.cell.items():
            if type(value) is Items:
                held = value.values
            elif type(value) is Instance or type(value) is Union:
                held = (value,)
            elif key is CHILDREN and isinstance(value, Container):
                held = containers.stored(value).values
            else:
                continue
            for each in held:
                for child in each.options if type(each) is Union else (each,):
                    if type(child) is Instance and child not in seen and child.is_module:
                        seen.add(child)
                        waiting.append(child)


@contextmanager
def keeping_unused(modules: Iterable[Instance]) -> Iterator[None]:
    """For passes on a batch that is unknown, after which each module still needs a pass of its own."""
    unused = [part for module in modules for part in tree(module) if not part.notes.used]
    yield
    for part in unused:
        part.notes.used = False


def has_parameters(module: Instance) -> bool:
    return any(part.option("weights") or part.notes.parameter_origins for part in tree(module))


def device_of(module: Instance) -> Device:
    devices = [option for option in options(module.cell.get(DEVICE, CPU)) if isinstance(option, Device)]
    return cuda.worst(devices)


def is_on_cuda(module: Instance) -> bool:
    return device_of(module).may_be_cuda


def hand_to_framework(models: Value, *, uses_gpu: bool) -> None:
    """A framework trains these models, and moves them to a GPU if it may use one."""
    for model in instances(models):
        for part in tree(model) if model.is_module else ():
            part.notes.listed = True
            part.notes.reaches_gpu |= uses_gpu
            part.notes.is_moved_as_a_part |= part is not model


@initialiser("module")
def _module(m: Machine, module: Instance, call: Call) -> None:
    """`nn.Module.__init__` sets up nothing that the analysis keeps."""


@initialiser("layer")
def _layer(m: Machine, layer: Instance, call: Call) -> None:
    layer.notes.arguments = call.keywords
    sides = [integer(side) for side in call.args[:2]]
    if layer.fact and layer.fact.short_name == "from_pretrained":
        tensor_attributes.set_attribute(
            m, "requires_grad", TRUE if call.keywords.get("freeze") == FALSE else FALSE
        )
    if layer.fact and (switches := layer.option("weights_if")):
        arguments = call.named(layer.fact)
        chosen = [truth(arguments[name]) for name in switches if name in arguments]
        if True in chosen or False in chosen:
            layer.set_option("weights", True in chosen)
    if layer.fact and layer.fact.short_name.endswith("Loss") and not layer.option("weights"):
        reduction = constant(call.keywords["reduction"]) if "reduction" in call.keywords else "mean"
        if reduction in ("mean", "sum") and "reduce" not in call.keywords and not call.open:
            layer.set_option("reduces", True)
    known = [side for side in sides if side]
    layer.notes.size = math.prod(known) if known and len(known) == len(sides) else None
    device = cuda.as_device(m, call.keywords.get("device"), certain=True) or cuda.default_device(m)
    if device.may_be_cuda and layer.option("weights"):
        m.store.write(layer, DEVICE, device)
        cuda.use(m, call.site, "building a layer on the GPU")
    if defines(layer.cls, "reset_parameters"):
        m.invoke(layer, "reset_parameters", call.site)  # as torch's constructor does


@attribute("layer", "weight bias")
def weight_of(m: Machine, module: Instance, site: Site) -> Value:
    return _weight_among(m, module, tree(module), site)


def _weight_among(m: Machine, module: Instance, parts: Iterable[Instance], site: Site) -> Value:
    size = max((part.notes.size or 0 for part in parts), default=0) or None
    weight = Tensor(site, device_of(module), PARAMETER | BUFFER | NEEDS_GRAD, SOME_DIMENSIONS, size, True)
    return placement.read(m, module, weight, "")


@attribute(ANY_MODULE, "device")
def _device_attribute(m: Machine, module: Instance, site: Site) -> Value:
    unwrapping.note_missing(m, module, "device", site)
    return REPLICA if m.context.forward else tensor_attributes.attribute(m, Unknown("model"), "device")


@method(ANY_MODULE, "to cuda cpu")
def _move(m: Machine, module: Instance, call: Call) -> Value:
    device = CPU if call.name == "cpu" else destination(m, call)
    if call.name == "cuda":
        device = device if device and device.kind == "cuda" else CUDA
    if device and module.kind == "layer":
        # The weights that a loss was given move with it.
        given = module.notes.arguments.items()
        module.notes.arguments = {
            name: each for name, each in given if not suggests("buffer_of_a_loss", name)
        }
    module.notes.follows_the_input |= device == REPLICA
    if device and device != REPLICA:
        for part in tree(module):
            m.store.write(part, DEVICE, device)
            part.notes.reaches_gpu |= device.may_be_cuda or device == cuda.MPS
            part.notes.is_moved_as_a_part |= part is not module
        if module.kind != "layer" or module.option("weights"):
            cuda.transfer(m, call.site, device, f"`.{call.name}()`", names_cuda=call.name == "cuda")
    return module


@method(ANY_MODULE, "half float double bfloat16 share_memory apply type to_empty")
def _same_module(m: Machine, module: Instance, call: Call) -> Value:
    return module


@method(ANY_MODULE, "eval train")
def _set_mode(m: Machine, module: Instance, call: Call) -> Value:
    mode = FALSE if call.name == "eval" else call.get(0, "mode") or TRUE
    parts = list(tree(module))
    for part in parts:
        if part.cls:
            m.store.write(part, "training", mode)
    # A module's own `train` has been called already, if that is how its base's was reached.
    for part in _overriding_train(parts[call.name == "train" :]):
        m.invoke(part, "train", call.site, mode)
    return module


def _overriding_train(parts: list[Instance]) -> list[Instance]:
    """The outermost parts with a `train` of their own, one of each class. Torch calls these in turn."""
    overriding = [each for each in parts if defines(each.cls, "train")]
    inner = {part for each in overriding for part in tree(each) if part is not each}
    return list({each.cls: each for each in reversed(overriding) if each not in inner}.values())


@method(ANY_MODULE, "requires_grad_")
def _freeze(m: Machine, module: Instance, call: Call) -> Value:
    tensor_attributes.set_attribute(m, "requires_grad", call.first if call.values else TRUE)
    return module


@method(ANY_MODULE, "parameters buffers named_parameters named_buffers state_dict")
def _weights(m: Machine, module: Instance, call: Call) -> Value:
    parts = list(tree(module))
    weight = _weight_among(m, module, parts, call.site)
    for part in parts if not m.context.forward else ():
        part.notes.listed = True
    if call.name == "state_dict":
        if any(part.kind == "ddp" and part.notes.sharded for part in parts):
            collectives.emit(m, call.site, "the FSDP model's `state_dict`")
        state = m.new_dictionary(call.site, {OTHERS: some_of([m.attribute(weight, "data", call.site)], 1)})
        if not call.values:
            state.trace = checkpoints.state_of(m, module, call.site)
        return state
    element = m.new_tuple(call.site, NUMBER, weight) if call.name.startswith("named") else weight
    listed = m.new_sequence(call.site, some_of([element], 2), "generator")
    if m.context.forward and call.name.endswith("parameters") and not replicas.original_slot(m):
        listed.trace = replicas.NoParameters(module)
    return listed


@method(ANY_MODULE, "modules named_modules")
def _parts(m: Machine, module: Instance, call: Call) -> Value:
    """One part stands for each of the project's classes, and an unknown for torch's own layers.

    A constructor walks its parts only to initialise their weights, so it is spared them.
    """
    if module.notes.constructing:
        return UNKNOWN
    part = join_all([*{each.cls: each for each in tree(module) if each.cls}.values(), UNKNOWN])
    element = m.new_tuple(call.site, NUMBER, part) if call.name.startswith("named") else part
    return m.new_sequence(call.site, some_of([element], 2), "generator")


@method(ANY_MODULE, "load_state_dict")
def _load_state(m: Machine, module: Instance, call: Call) -> Value:
    checkpoints.note_load(m, module, call)
    weighty = (part for part in tree(module) if part.option("weights") and device_of(part) == CPU)
    copies = truth(call.get(2, "assign") or FALSE) is False
    if copies and any(
        (part.notes.size or 0) > threads.PARALLEL_ELEMENTS or part.option("parts") for part in weighty
    ):
        threads.note_work(m, call.site, "torch", "copying in large weights")
    return UNKNOWN


@method(ANY_MODULE, "register_buffer register_parameter add_module register_module")
def _register(m: Machine, module: Instance, call: Call) -> Value:
    name, value = (
        call.get(0, "name") or UNKNOWN,
        call.get(1) or call.keywords.get("tensor") or call.keywords.get("module") or UNKNOWN,
    )
    if call.name == "register_buffer":
        module.notes.buffers |= {constant(name)}
        tensor = as_tensor(value) or Tensor(call.site, CPU)
        value = value if value == NONE else replace(tensor, traits=tensor.traits | BUFFER, stray=None)
    if isinstance(children := module.cell.get(CHILDREN), Sequence) and instances(value):
        containers.append(m, children, Items((value,)), call.site)
    m.call(External("builtins.setattr"), Call(call.site, module, name, value))
    return NONE


@method("module", "add_state")
def _add_state(m: Machine, metric: Instance, call: Call) -> Value:
    """A metric of torchmetrics moves its states as a module does its buffers."""
    metric.notes.buffers |= {constant(call.get(0, "name"))}
    return NONE


@method(
    ANY_MODULE,
    "register_forward_hook register_forward_pre_hook register_backward_hook register_full_backward_hook",
)
def _add_hook(m: Machine, module: Instance, call: Call) -> Value:
    hook = m.new_instance(call.site, Fact("hook"), function=call.first)
    if call.name == "register_forward_pre_hook":
        module.notes.pre_hooks += (hook,)
    earlier = [module.cell[HOOKS]] if HOOKS in module.cell else []
    m.store.write(module, HOOKS, m.new_tuple(call.site, hook, *earlier))
    return hook


@method("hook", "remove __exit__")
def _remove_hook(m: Machine, hook: Instance, call: Call) -> Value:
    m.store.write(hook, "function", NONE)
    return NONE


@function("weight_norm")
def _weight_norm(m: Machine, fact: Fact, call: Call) -> Value:
    # The weight becomes a plain attribute that is computed from two parameters.
    for layer in instances(call.first, "layer"):
        m.store.write(layer, "weight", Tensor(call.site, CPU, NON_LEAF | BUFFER, SOME_DIMENSIONS))
    return call.first
