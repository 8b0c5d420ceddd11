"""Methods of tensors, and of unknown values, which may be tensors or modules."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.constants import text_ends, truth
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.traces import attach
from torchmp_lint.analysis.core.values import (
    ARRAY,
    BUFFER,
    CPU,
    CUDA,
    FROM_INDEX,
    FROM_INPUT,
    INHERITED,
    KEPT_ON_CPU,
    LENGTH,
    MAYBE_MODULE,
    MOVED,
    NEEDS_GRAD,
    NON_LEAF,
    NONE,
    ON_REPLICA,
    OPTIONAL,
    PARAMETER,
    REPLICA,
    SMALL,
    SOME_DIMENSIONS,
    TRUE,
    UNKNOWN,
    UNSEEN,
    VIEW,
    WAS_PARAMETER,
    Const,
    Device,
    External,
    Items,
    Tensor,
    Unknown,
    Value,
    constant,
    has_tensor,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.python import unknown_calls
from torchmp_lint.analysis.models.torch import (
    batches,
    checkpoints,
    collectives,
    cuda,
    gathering,
    loaders,
    tensor_attributes,
)
from torchmp_lint.analysis.models.torch.tensor_math import as_tensor, combine, grad_enabled, update_in_place
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _words("to cuda cpu type_as type")
_MEASURES = _words("size dim numel nelement ndimension element_size stride __len__ is_floating_point")
_CASTS = {
    "float": True,
    "double": True,
    "half": True,
    "bfloat16": True,
    "long": False,
    "int": False,
    "bool": False,
    "byte": False,
}
_SAME_OBJECT = _words("contiguous share_memory_ share_memory eval train coalesce retain_grad")
_RESHAPES = _words(
    "view reshape unsqueeze unsqueeze_ expand repeat flatten unflatten tile view_as expand_as reshape_as"
)
_VIEWS = _words("squeeze t transpose permute split chunk unbind narrow select movedim") | _RESHAPES - {
    "repeat",
    "tile",
}
REDUCTIONS = _words(
    "sum mean std var norm prod max min amax amin argmax argmin median any all dot trace det logsumexp"
)
NOT_DIFFERENTIABLE = _words(
    "argmax argmin argsort eq ne gt ge lt le any all nonzero multinomial isnan bernoulli one_hot"
)
_PRODUCTS = _words("matmul mm bmm mv")
_NEED_DIMENSIONS = _PRODUCTS | _words("index_select gather scatter scatter_ scatter_add index_add")
_ONLY_TENSORS_HAVE = _words(
    "unsqueeze squeeze view detach clone permute masked_fill expand contiguous float long"
)


@hooks.method_of_other.model
def call(m: Machine, receiver: Value, call: Call) -> Value:
    result = _call(m, receiver, call)
    if m.passes.wrappers:
        gathering.note_reduction(m, call.name, call.keywords)
    is_batched = call.name == "unsqueeze" and call.first == Const(0)
    return attach(result, batches.one_sample(m)) if is_batched else result


def _call(m: Machine, receiver: Value, call: Call) -> Value:
    name, tensor, traits = call.name, as_tensor(receiver), traits_of(receiver)
    if name == "type" and not call.values:
        return Unknown(traits=SMALL)
    if name == "unique" and tensor:
        return m.call(External("torch.unique"), call.with_args(receiver))
    if name in _MOVES:
        return _move(m, receiver, call)
    if name in ("get_device", "device") and not call.values:
        return tensor_attributes.attribute(m, receiver, "device")
    if name in _MEASURES:
        return Unknown(traits=SMALL | LENGTH)
    if name == "astype" and tensor:  # a tensor has none, so this is an array that was blurred with one
        return Unknown(traits=traits & INHERITED & ~ON_REPLICA | ARRAY)
    if name in ("item", "tolist", "numpy"):
        if tensor and tensor.device.may_be_cuda:
            cuda.use(m, call.site, "reading a CUDA tensor")
        return Unknown(traits=traits & INHERITED & ~ON_REPLICA | (SMALL if name == "item" else ARRAY))
    if name == "backward":
        m.signal(call.site, Action.BACKWARD)
        return NONE
    if isinstance(receiver, Unknown) and (guessed := collectives.guess(m, receiver, call)):
        return guessed
    if name == "state_dict" and not (call.values or receiver.trace):
        return attach(
            unknown_calls.call(m, tensor or receiver, call), checkpoints.state_of(m, UNKNOWN, call.site)
        )
    if name == "pin_memory":
        cuda.use(m, call.site, "`.pin_memory()`")
    if name == "requires_grad_":
        tensor_attributes.set_attribute(m, "requires_grad", call.first if call.values else TRUE)
    is_a_trainers = name == "train" and any(map(loaders.held_in, call.values))
    if (name in _SAME_OBJECT and not is_a_trainers) or name == "pin_memory":
        return receiver
    if name.startswith("new"):
        return _new_like(m, receiver, call)
    is_doubtful = tensor is None or tensor.traits & MAYBE_MODULE
    if tensor is None or (is_doubtful and name not in _ONLY_TENSORS_HAVE | _VIEWS | REDUCTIONS | _PRODUCTS):
        if (
            tensor is None
            and traits & ON_REPLICA
            and any(map(has_tensor, call.values))
            and not name.endswith(("_as", "copy_"))
            and name not in _VIEWS | _RESHAPES
        ):
            return combine(m, call.site, [receiver, *call.values], needs_dimensions=name in _NEED_DIMENSIONS)
        return unknown_calls.call(m, tensor or Unknown(traits=traits), call)
    return _of_tensor(m, tensor, call)


def _of_tensor(m: Machine, tensor: Tensor, call: Call) -> Value:
    name, site = call.name, call.site
    if name in _CASTS:
        keeps_grad = tensor.traits if _CASTS[name] else tensor.traits & ~(NEEDS_GRAD | NON_LEAF)
        # A module has `float()` and `half()` too.
        is_model = suggests("model", getattr(call.before_dot, "name", ""))
        return replace(
            tensor, traits=keeps_grad if is_model else keeps_grad & ~MAYBE_MODULE, floating=_CASTS[name]
        )
    if name == "detach_":
        m.signal(site, Action.DETACHED, tensor)
    if name in ("detach", "detach_"):
        return replace(
            tensor, traits=tensor.traits & ~(NEEDS_GRAD | NON_LEAF | PARAMETER | BUFFER | MAYBE_MODULE)
        )
    if name == "requires_grad_":
        wanted = not call.values or truth(call.first)
        return replace(tensor, traits=tensor.traits | NEEDS_GRAD if wanted else tensor.traits & ~NEEDS_GRAD)
    if name in _VIEWS or name in _RESHAPES:
        result = combine(m, site, [replace(tensor, size=None)])
        shares = VIEW if tensor.traits & VIEW or name in ("split", "chunk", "unbind") else 0
        ndim = tensor.ndim if name in ("t", "transpose", "permute") else None
        if name in ("view", "reshape", "expand") and len(call.args) > 1:
            ndim = len(call.args)
        elif name in _RESHAPES:
            ndim = SOME_DIMENSIONS
        return replace(result, traits=result.traits | shares, ndim=ndim, size=tensor.size)
    operands: list[Value] = [tensor] if name in ("copy_", "fill_") else [tensor, *call.values]
    parallel = "large" if name in _PRODUCTS else "always" if name.endswith("softmax") else None
    result = combine(
        m,
        site,
        operands,
        parallel=parallel,
        needs_dimensions=name in _NEED_DIMENSIONS,
        differentiable=name not in NOT_DIFFERENTIABLE,
    )
    if name.endswith("_") and not name.startswith("_"):
        for operand in operands[1:]:
            update_in_place(m, tensor, operand, site)
        return tensor
    return reduced(m, name, result, call.values)


def reduced(m: Machine, name: str, result: Tensor, further_arguments: list[Value]) -> Value:
    """Adjust the result of an operation that may drop dimensions, or give indices too."""
    is_elementwise = any(map(has_tensor, further_arguments))
    if name in REDUCTIONS and not is_elementwise:
        result = replace(result, ndim=None if further_arguments else 0, size=None if further_arguments else 1)
    if name in ("topk", "sort", "kthvalue") or (
        name in ("max", "min", "median")
        and further_arguments
        and all(constant(a) is not None for a in further_arguments)
    ):
        indices = replace(result, traits=result.traits & ~NON_LEAF, floating=False)
        return m.new_sequence(result.origin, Items((result, indices)), "values and indices")
    return result


def _new_like(m: Machine, receiver: Value, call: Call) -> Value:
    tensor, traits = as_tensor(receiver), traits_of(receiver)
    if (
        tensor is None
        and not traits & ON_REPLICA
        and call.name not in ("new_zeros", "new_ones", "new_tensor", "new_full", "new_empty")
    ):
        return unknown_calls.call(m, receiver, call)
    made = Tensor(call.site, tensor.device if tensor else UNSEEN, traits & (ON_REPLICA | MOVED))
    device = cuda.as_device(m, call.keywords.get("device"), certain=True)
    return placed(m, made, device, call, "`device=`") if device else made


def _move(m: Machine, receiver: Value, call: Call) -> Value:
    device, tensor = _destination(m, call), as_tensor(receiver)
    if tensor is None:
        traits = traits_of(receiver) & INHERITED
        if device is None or not (device.may_be_cuda or device == cuda.MPS):
            return Unknown(
                traits=traits | ON_REPLICA
                if device == REPLICA
                else traits & ~ON_REPLICA
                if device == CPU
                else traits
            )
        tensor = Tensor(call.site, traits=traits | MAYBE_MODULE)
    if device is None:
        return replace(tensor, floating=None) if call.values else tensor
    if tensor.device.may_be_cuda and device == CPU:
        cuda.use(m, call.site, "reading a CUDA tensor")
    if call.name == "cpu" and not m.context.forward:
        tensor = replace(tensor, traits=tensor.traits | KEPT_ON_CPU)
    return placed(m, tensor, device, call, f"`.{call.name}()`")


def placed(
    m: Machine, tensor: Tensor, device: Device, call: Call, text: str, *, names_cuda: bool = False
) -> Tensor:
    """`tensor` after the call has put it on `device`."""
    if m.context.follows_a_tensor and device == CUDA:
        device = REPLICA if m.context.forward else UNSEEN  # it goes to a GPU only if the other is there
    cuda.transfer(m, call.site, device, text, names_cuda=names_cuda or call.name == "cuda")
    traits = tensor.traits
    if device.may_be_cuda:
        traits &= ~(VIEW | FROM_INDEX | BUFFER | KEPT_ON_CPU)
        # A tensor that is there already comes back as it is.
        if traits & PARAMETER and (m.context.forward or not tensor.device.may_be_cuda):
            traits = (
                traits & ~(PARAMETER | NEEDS_GRAD)
                | WAS_PARAMETER
                | NON_LEAF * bool(traits & NEEDS_GRAD and grad_enabled(m))
            )
    if m.context.forward:
        follows = device.kind in ("replica", "cuda", "chosen")
        traits = (traits | ON_REPLICA if follows else traits & ~ON_REPLICA) | MOVED
    kept_device = tensor.device if device.kind in ("replica", "unseen") and tensor.device != CPU else device
    return replace(tensor, device=UNSEEN if device == REPLICA else kept_device, traits=traits, stray=None)


def _destination(m: Machine, call: Call) -> Device | None:
    if call.name == "cpu":
        return CPU
    if call.name == "cuda":
        device = cuda.as_device(m, call.get(0, "device"), certain=True) or CUDA
        if device.kind in ("cuda", "replica"):
            return device
        return cuda.ONE_GPU if _is_a_gpu_number(call.get(0, "device")) else CUDA
    if call.name == "type_as":
        if (other := as_tensor(call.first)) and other.stray:
            return CPU  # the input is brought to the plain attribute, wherever that is
        return REPLICA if m.context.forward else UNSEEN
    if call.name == "type":
        spellings = [o.name if isinstance(o, External) else text_ends(o)[0] for o in options(call.first)]
        if any("cuda" in spelling for spelling in spellings):
            return CUDA
        return UNSEEN if call.values and not any(spellings) else None
    return destination(m, call)


def _is_a_gpu_number(given: Value | None) -> bool:
    """Whether the unknown argument of `.cuda()` is a number of the program's, rather than the input's own."""
    return (
        isinstance(given, Unknown)
        and not given.traits & (OPTIONAL | LENGTH | FROM_INPUT)
        and not suggests("device_itself", given.hint)
    )


def destination(m: Machine, call: Call) -> Device | None:
    """Where `.to(...)` moves to, or `None` if it only casts."""
    if "device" in call.keywords:
        return cuda.as_device(m, call.keywords["device"], certain=True)
    if not call.args:
        # Whatever `**options` was seen to hold, it is there to carry a device.
        is_spread = call.node is not None and any(name is None for name, _ in call.node.keywords)
        return UNSEEN if call.open or call.extra or is_spread else None
    written = call.node.args[0] if call.node and call.node.args else None
    spelled = written.name if isinstance(written, (ir.Name, ir.Attribute)) else ""
    return cuda.as_device(m, call.args[0], certain=False, spelled=spelled)
