"""Attributes of tensors, devices and unknown values."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.constants import as_flag
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.ranks import by_name
from torchmp_lint.analysis.core.values import (
    ARRAY,
    CHOSEN,
    CPU,
    FALSE,
    FOREIGN,
    FROM_INDEX,
    INHERITED,
    LENGTH,
    MAYBE_MODULE,
    MOVED,
    NEEDS_GRAD,
    NON_LEAF,
    NUMBER,
    OF_THE_MOMENT,
    ON_REPLICA,
    OPTIONAL,
    PARAMETER,
    REPLICA,
    SMALL,
    UNSEEN,
    Const,
    Device,
    External,
    Method,
    Tensor,
    Unknown,
    Value,
    traits_of,
)
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax.places import TOP_LEVEL

_DESCRIPTIONS = frozenset({"shape", "ndim", "requires_grad", "is_cuda", "is_leaf", "layout", "size"})


@hooks.attribute_of_other.model
def attribute(m: Machine, base: Value, name: str) -> Value:
    if isinstance(base, Device):
        return (
            Const(base.kind)
            if name == "type" and base.kind in ("cpu", "cuda", "mps")
            else base
            if name == "index"
            else NUMBER
        )
    if not isinstance(base, (Tensor, Unknown)):
        # A text or a method has no device. It only stands beside a tensor, where paths were joined.
        return UNSEEN if name == "device" else Unknown(name)
    if name in ("year", "month", "day") and traits_of(base) & OF_THE_MOMENT:
        return NUMBER
    if name == "device":
        return _device_of(m, base)
    if name == "dtype":
        return External("torch.dtype")
    if (
        name == "requires_grad"
        and isinstance(base, Tensor)
        and base.stray
        and not base.traits & (NEEDS_GRAD | NON_LEAF)
    ):
        return FALSE
    if name in _DESCRIPTIONS:
        is_known = (
            name == "is_cuda" and isinstance(base, Tensor) and base.device == CPU and not m.context.forward
        )
        return as_flag(False) if is_known else Unknown(name, SMALL | LENGTH)
    if isinstance(base, Unknown):
        return by_name(name) or Unknown(name, base.traits & (INHERITED | ARRAY | FOREIGN))
    if name == "data" and base.size == 1 and not base.stray:
        base = replace(base, ndim=0)  # so that `loss.data[0]` counts as the older spelling of `loss.item()`
    if name in ("data", "grad"):
        return replace(base, traits=base.traits & ~(NEEDS_GRAD | NON_LEAF | PARAMETER))
    if name in ("T", "mT", "real", "imag", "values", "indices"):
        return replace(base, traits=base.traits & ~PARAMETER)
    return Unknown(name, base.traits & INHERITED) if base.traits & MAYBE_MODULE else Method(base, name)


def _device_of(m: Machine, base: Tensor | Unknown) -> Device:
    if base.traits & (ON_REPLICA | MOVED) or (
        m.context.forward and isinstance(base, Unknown) and not base.hint
    ):
        return REPLICA
    if isinstance(base, Tensor):
        if base.traits & FROM_INDEX or (m.context.serving and not base.traits & PARAMETER):
            return UNSEEN
        if m.context.forward and not base.stray and base.origin.chunk != TOP_LEVEL:
            return UNSEEN  # it was made or handed in on the way, and may be on the replica's own GPU
        return cuda.ONE_GPU if base.device.kind == "cuda" else base.device
    is_choice = suggests("settings", base.hint) and not base.traits & (ARRAY | FROM_INDEX | OPTIONAL)
    return CHOSEN if is_choice else UNSEEN


@hooks.set_attribute_of_other.model
def set_attribute(m: Machine, name: str, value: Value) -> None:
    if name == "requires_grad" and value == FALSE:
        m.passes.weights_frozen = True
