"""What computing with tensors gives: a device, a gradient, a rough shape, and any clash of devices."""

from __future__ import annotations

from collections import abc
from dataclasses import replace

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.events import Mix, Transfer
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import GRAD_ENABLED
from torchmp_lint.analysis.core.values import (
    ARRAY,
    BUFFER,
    CPU,
    FALSE,
    FOREIGN,
    INHERITED,
    ITEMS,
    KEPT_ON_CPU,
    MAYBE_MODULE,
    MOVED,
    NEEDS_GRAD,
    NON_LEAF,
    NONE,
    ON_REPLICA,
    OUTPUT,
    PARAMETER,
    SMALL,
    SOME_DIMENSIONS,
    UNKNOWN,
    UNSEEN,
    VIEW,
    WAS_PARAMETER,
    Const,
    External,
    Items,
    Sequence,
    SliceValue,
    Slot,
    Tensor,
    Union,
    Unknown,
    Value,
    all_traits,
    constant,
    has_tensor,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.torch import cuda, overrides, threads
from torchmp_lint.syntax.places import TOP_LEVEL, Site


def as_tensor(value: Value) -> Tensor | None:
    """The one tensor that stands for all that a value may be."""
    if isinstance(value, Tensor):
        return value
    tensors = [each for each in value.options if type(each) is Tensor] if type(value) is Union else None
    if not tensors:
        return None
    chosen = next((tensor for tensor in tensors if tensor.stray), tensors[0])
    traits, device = traits_of(value), cuda.worst([tensor.device for tensor in tensors])
    if chosen.stray and chosen.stray.name in chosen.stray.owner.notes.memos:
        return chosen
    # Moved on one path means moved where needed. A CPU tensor beside a registered one is a stand-in for it,
    # unless it is the same table, which an option makes trainable.
    is_same_table = chosen.size != 1 and any(
        each.traits & PARAMETER and (each.ndim, each.size) == (chosen.ndim, chosen.size) for each in tensors
    )
    is_stand_in = traits & (PARAMETER | BUFFER) and not chosen.device.may_be_cuda and not is_same_table
    is_placed = traits & MOVED or is_stand_in or (traits & ON_REPLICA and not traits & PARAMETER)
    if chosen.stray and (not is_placed or _stands_in_for_an_argument(chosen.stray, value)):
        return chosen
    return replace(chosen, device=device, traits=traits, stray=None)


def _stands_in_for_an_argument(slot: Slot, value: Value) -> bool:
    """As in `if ids is None: ids = self.ids`. What a caller may pass instead does not move the attribute."""
    others = [each for each in options(value) if each != NONE and getattr(each, "stray", None) != slot]
    is_passed = all(isinstance(each, Unknown) and each.hint and not each.traits & MOVED for each in others)
    return is_passed and len(options(slot.owner.cell.get(slot.name, NONE))) == 1


def grad_enabled(m: Machine) -> bool:
    if m.context.grad_enabled is not None:
        return m.context.grad_enabled
    return FALSE not in options(m.state.cell.get(GRAD_ENABLED, NONE))


def is_left_behind(tensor: Tensor, slot: Slot) -> bool:
    """Whether an item of a module's plain container stays put. What other code derives and adds may not."""
    is_derived = tensor.device == UNSEEN and tensor.origin[:2] != slot.target[:2]
    return not (is_derived or tensor.traits & (ON_REPLICA | MOVED))


def _may_be_a_parameter(tensor: Tensor) -> bool:
    slot = tensor.stray
    return slot is not None and bool(traits_of(slot.owner.cell.get(slot.name, NONE)) & PARAMETER)


def _flattened(values: list[Value]) -> list[Value]:
    flat: list[Value] = []
    for value in values:
        items = value.cell.get(ITEMS) if isinstance(value, Sequence) else None
        if isinstance(value, Sequence) and isinstance(items, Items):
            slot = value.holder if value.holder and value.holder.owner.is_module else None
            flat += [
                replace(v, stray=slot)
                if slot and isinstance(v, Tensor) and is_left_behind(v, slot) and not v.traits & PARAMETER
                else v
                for v in items.values
            ]
        else:
            flat.append(value)
    return flat


def combine(
    m: Machine,
    site: Site,
    values: list[Value],
    *,
    parallel: str | None = None,
    needs_dimensions: bool = False,
    differentiable: bool = True,
) -> Tensor:
    """The result of an operation on `values`, taken to keep their broadcast shape."""
    operands = _flattened(values)
    tensors = [tensor for value in operands if (tensor := as_tensor(value))]
    unknowns = [
        value for value in operands if not has_tensor(value) and not isinstance(value, (Const, External))
    ]
    traits = all_traits((*tensors, *unknowns))
    device = cuda.worst([tensor.device for tensor in tensors])
    if device.may_be_cuda:
        cuda.use(m, site, "computing with a CUDA tensor")
    size = max((tensor.size or 0 for tensor in tensors), default=0) or None
    if device == CPU and _is_parallel(parallel, size):
        threads.note_work(
            m,
            site,
            "torch",
            "a matrix product"
            if parallel == "large"
            else "work on a large tensor"
            if not parallel
            else "this call",
        )
    strays = [tensor for tensor in tensors if tensor.stray]
    if len(strays) > 1:
        strays.sort(key=lambda tensor: tensor.ndim == 0)  # a 0-dim one may stay on the CPU
    placed = [
        value for value in (*tensors, *unknowns) if traits_of(value) & ON_REPLICA and value not in strays
    ]
    # A table that an option makes trainable moves with the module then, and leaves the others behind.
    partners = placed or [tensor for tensor in strays if _may_be_a_parameter(tensor)]
    for tensor in strays:
        has_dimensions = tensor.ndim or (needs_dimensions and tensor.ndim is None)
        if tensor in partners or not (tensor.device.may_be_cuda or has_dimensions):
            continue
        if not m.context.forward:
            _report_clash(m, site, tensor, tensors)
        elif partners:
            report_mix(m, site, tensor, partners)
        elif (first := strays[0].stray) and tensor.stray != first:
            m.passes.companions.setdefault(first, {})[tensor.stray] = tensor
    if placed and m.context.forward and any(map(_is_a_global_on_a_gpu, tensors)):
        m.emit(Transfer(site, cuda.ONE_GPU, is_of_a_global=True))
    result_traits = traits & (INHERITED | MOVED | WAS_PARAMETER)
    if differentiable and traits & (NEEDS_GRAD | NON_LEAF) and grad_enabled(m):
        result_traits |= NON_LEAF
    dimensions = [tensor.ndim for tensor in tensors]
    ndim = (
        SOME_DIMENSIONS if needs_dimensions else max((n for n in dimensions if n is not None), default=None)
    )
    if None in dimensions or any(not traits_of(value) & SMALL for value in unknowns):
        ndim = SOME_DIMENSIONS if ndim else None
    floating = (
        next((tensor.floating for tensor in tensors if tensor.floating is not None), None)
        if differentiable
        else False
    )
    # A scalar on the CPU follows the tensor that it is computed with, wherever that is.
    follows = not any(each.ndim or each.device.may_be_cuda for each in strays) and any(
        each.ndim and each.device != CPU for each in tensors
    )
    stray = strays[0].stray if strays and not (placed or follows) else None
    return Tensor(site, device, result_traits, ndim, size, floating, stray)


def _is_a_global_on_a_gpu(tensor: Tensor) -> bool:
    """Whether a file's top level has made it there, and no module keeps it or was called with it."""
    is_placed = tensor.stray or tensor.traits & (INHERITED | MOVED | MAYBE_MODULE | PARAMETER | BUFFER)
    return tensor.origin.chunk == TOP_LEVEL and tensor.device.kind == "cuda" and not is_placed


@hooks.operate_on_tensors.model
def _operate(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    if operator == "@":
        return combine(m, site, [left, right], parallel="large", needs_dimensions=True)
    return combine(m, site, [left, right], differentiable=operator not in ("==", "!=", "<", "<=", ">", ">="))


@hooks.update_in_place.model
def update_in_place(m: Machine, target: Value, operand: Value, site: Site) -> None:
    """A 0-dim CPU tensor may be an operand of work on a GPU, but cannot take its result."""
    traits = traits_of(operand)
    if traits & ON_REPLICA and not traits & SMALL and (tensor := as_tensor(target)):
        report_mix(m, site, tensor, [operand])


def report_mix(m: Machine, site: Site, tensor: Tensor, others: abc.Sequence[Value]) -> None:
    if not (m.context.forward and tensor.stray and _may_clash(m, tensor)):
        return
    meets_gpu = any(other.device.may_be_cuda for other in map(as_tensor, others) if other)
    if m.first_time("mix", tensor.stray.target, m.context.forward.module, meets_gpu):
        m.emit(Mix(site, tensor, tensor.stray, meets_gpu, overrides.movers_of(m, tensor.stray)))
        for companion in list(m.passes.companions.get(tensor.stray, {}).values()):
            report_mix(m, site, companion, others)


def _may_clash(m: Machine, tensor: Tensor) -> bool:
    """An empty tensor only holds the place of one that is set later."""
    return not (tensor.size == 0 or tensor.traits & (OUTPUT | KEPT_ON_CPU) or m.context.on_cpu)


def _report_clash(m: Machine, site: Site, tensor: Tensor, operands: list[Tensor]) -> None:
    """A method other than `forward` has no input to go by, so both devices must be known."""
    slot = tensor.stray
    if not slot or tensor.device != CPU or not _may_clash(m, tensor):
        return
    is_own = (
        m.frame.receiver is slot.owner and slot.owner.notes.reaches_gpu and not slot.owner.notes.constructing
    )
    meets_gpu = any(each.device.may_be_cuda for each in operands)
    if is_own and meets_gpu and m.first_time("mix", slot.target, None, True):
        m.emit(Mix(site, tensor, slot, True, overrides.movers_of(m, slot)))


def _is_parallel(parallel: str | None, size: int | None) -> bool:
    if parallel == "large":
        return size is None or size >= threads.PARALLEL_PRODUCT
    return parallel == "always" or (size or 0) > threads.PARALLEL_ELEMENTS


@hooks.item_of_other.model
def index(m: Machine, base: Value, key: Value, site: Site) -> Value:
    items = key.cell.get(ITEMS) if isinstance(key, Sequence) and key.kind == "tuple" else None
    keys = items.values if isinstance(items, Items) else (key,)
    for part in keys:
        stray = as_tensor(part)
        # An index on the CPU suits any tensor; one on a GPU suits only that GPU's.
        if stray and stray.device.may_be_cuda and traits_of(base) & ON_REPLICA:
            report_mix(m, site, stray, [base])
    tensor = as_tensor(base)
    if tensor is None or (isinstance(constant(key), str) and _stands_for_a_table(m, tensor)):
        traits = traits_of(base) & (INHERITED | ARRAY | SMALL | FOREIGN) | traits_of(key) & INHERITED
        return Unknown(name if isinstance(name := constant(key), str) else "", traits)
    if tensor.device.may_be_cuda:
        cuda.use(m, site, "indexing a CUDA tensor")
    if tensor.ndim == 0 and constant(key) == 0:
        return Unknown(traits=SMALL | tensor.traits & INHERITED)  # before torch 0.4, this gave the number
    # An index without dimensions is read as a number, wherever it is.
    on_gpu = (part for part in keys if traits_of(part) & ON_REPLICA and not traits_of(part) & SMALL)
    by_input = any(getattr(part, "ndim", None) != 0 for part in on_gpu)
    if by_input and not tensor.traits & MAYBE_MODULE:
        report_mix(m, site, tensor, keys)
    dropped = sum(map(_may_drop_a_dimension, keys))
    ndim = tensor.ndim - dropped if tensor.ndim and tensor.ndim != SOME_DIMENSIONS else None
    if dropped < len(keys) or (len(keys) > 1 and UNKNOWN in keys) or (ndim or 0) < 0:
        ndim = SOME_DIMENSIONS if dropped < len(keys) else None
    grad = NON_LEAF if tensor.traits & (NEEDS_GRAD | NON_LEAF) and grad_enabled(m) else 0
    traits = tensor.traits & (INHERITED | MOVED | MAYBE_MODULE) | all_traits(keys) & INHERITED & ~ON_REPLICA
    size = 0 if tensor.size == 0 else None
    return replace(tensor, origin=site, traits=traits | VIEW | grad, ndim=ndim, size=size)


def _stands_for_a_table(m: Machine, tensor: Tensor) -> bool:
    """For a tensor that is asked for a key. A parameter has none, so it was blurred with a group of them."""
    may_be_anything = tensor.traits & MAYBE_MODULE and tensor.stray is None and not m.context.serving
    return bool(may_be_anything or tensor.traits & PARAMETER)


def _may_drop_a_dimension(key: Value) -> bool:
    """A tensor as an index keeps the dimension only if it has some itself."""
    if tensor := as_tensor(key):
        return not tensor.ndim
    return not isinstance(key, SliceValue) and key != NONE
