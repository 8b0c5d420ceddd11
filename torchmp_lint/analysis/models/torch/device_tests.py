"""What a program has found out when it compares two devices."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.marking import with_traits
from torchmp_lint.analysis.core.readings import peek
from torchmp_lint.analysis.core.values import (
    FROM_INDEX,
    FROM_INPUT,
    MOVED,
    NONE,
    ON_REPLICA,
    Instance,
    traits_of,
)
from torchmp_lint.analysis.models.torch.tensor_math import as_tensor
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir


@hooks.assume_equal.model
def _narrow_device(m: Machine, left: ir.Expr, right: ir.Expr) -> None:
    """What it means that the two are equal, if they are devices."""
    if isinstance(right, ir.Literal):
        asked = left.base if isinstance(left, ir.Attribute) and left.name == "type" else left
        if (
            right.value == "cpu"
            and isinstance(asked, (ir.Name, ir.Attribute))
            and suggests("device_itself", asked.name)
        ):
            m.context = m.context._replace(on_cpu=True)
    elif m.context.forward:
        for subject in filter(None, map(_whose_device, (left, right))):
            owner = m.evaluate(subject.base)
            if isinstance(owner, Instance) and (tensor := as_tensor(owner.cell.get(subject.name, NONE))):
                m.store.write(owner, subject.name, replace(tensor, traits=tensor.traits | MOVED, stray=None))


@hooks.assume_flag.model
def _narrow_by_is_cuda(m: Machine, test: ir.Expr, outcome: bool) -> None:
    if not (isinstance(test, ir.Attribute) and test.name == "is_cuda"):
        return
    asked = peek(m, test.base)
    if outcome:
        tensor = as_tensor(asked)
        is_data = tensor or traits_of(asked) & (FROM_INPUT | FROM_INDEX)  # and no flag of that name
        if is_data and not (tensor and tensor.device.may_be_cuda):
            m.context = m.context._replace(follows_a_tensor=True)
    elif m.context.forward and traits_of(asked) & ON_REPLICA:
        # With the input on the CPU, a tensor that was left there meets no GPU.
        m.context = m.context._replace(on_cpu=True)
        if isinstance(test.base, ir.Name):
            # What is computed from it on this side stays on the CPU after the `if`, too.
            m.assign(test.base, with_traits(asked, 0, ON_REPLICA), m.nowhere)


def _whose_device(node: ir.Expr) -> ir.Attribute | None:
    """The `self.name` in `self.name.device` or `self.name.data.type()`."""
    node = node.callee if isinstance(node, ir.Call) and not node.args else node
    if not (isinstance(node, ir.Attribute) and node.name in ("device", "type", "get_device")):
        return None
    node = node.base.base if isinstance(node.base, ir.Attribute) and node.base.name == "data" else node.base
    return node if isinstance(node, ir.Attribute) and isinstance(node.base, ir.Name) else None
