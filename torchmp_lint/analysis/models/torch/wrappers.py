"""`DataParallel` and `DistributedDataParallel`."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.events import Action, Collective
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Instance,
    Sequence,
    Value,
    instances,
)
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.analysis.models.torch.modules import tree
from torchmp_lint.analysis.models.torch.tensor_math import grad_enabled
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site


@initialiser("data_parallel ddp")
def _wrapper(m: Machine, wrapper: Instance, call: Call) -> None:
    arguments = call.named(wrapper.fact)
    wrapped = arguments.get("module", UNKNOWN)
    m.store.write(wrapper, "module", wrapped)
    if wrapper.kind == "ddp" and "process_group" not in arguments and not call.open:
        m.emit(Collective(call.site, "building the DistributedDataParallel model"))
    if wrapper.kind == "data_parallel":
        if m.host.has_cuda:
            cuda.start(m, call.site, "`DataParallel`")
        _note_replication(m, wrapped, arguments.get("device_ids"), call.site)


def _note_replication(m: Machine, wrapped: Value, device_ids: Value | None, site: Site) -> None:
    if not (isinstance(device_ids, Sequence) and containers.stored(device_ids).count == 1):
        m.signal(site, Action.REPLICATE, wrapped)
        m.passes.follows_every_pass = True


@function("data_parallel_call")
def _data_parallel(m: Machine, fact: Fact, call: Call) -> Value:
    arguments = call.named(fact)
    _note_replication(m, call.first, arguments.get("device_ids"), call.site)
    return m.call(call.first, Call(call.site, arguments.get("inputs", UNKNOWN)))


@method("data_parallel ddp", "forward")
def _wrapped_forward(m: Machine, wrapper: Instance, call: Call) -> Value:
    has_buffers = any(
        part.notes.buffers or (part.fact and "BatchNorm" in part.fact.name) for part in tree(wrapper)
    )
    if wrapper.kind == "ddp" and (grad_enabled(m) or has_buffers):
        m.emit(Collective(call.site, "a pass through the DistributedDataParallel model"))
    wrapped, forward = wrapper.cell.get("module", UNKNOWN), m.context.forward
    inner = next(iter(instances(wrapped)), wrapper)
    with m.within(forward=forward and forward._replace(module=inner)):
        return m.call(wrapped, call.with_args(*call.args))
