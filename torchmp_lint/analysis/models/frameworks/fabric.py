"""Lightning's `Fabric`."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.values import CHOSEN, CPU, UNKNOWN, Instance, Value
from torchmp_lint.analysis.models.frameworks import lightning_strategies as strategies
from torchmp_lint.analysis.models.frameworks.accelerate import take_over
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.analysis.processes import children


@method("fabric", "setup setup_module setup_dataloaders")
def _set_up(m: Machine, fabric: Instance, call: Call) -> Value:
    if call.name != "setup_dataloaders":
        strategies.note_replication(m, fabric, call.first)
    return take_over(m, call, uses_gpu=strategies.may_use_gpu(fabric))


@method("fabric", "barrier broadcast all_gather all_reduce save load rank_zero_first backward")
def _wait(m: Machine, fabric: Instance, call: Call) -> Value:
    if call.name == "backward":
        m.signal(call.site, Action.BACKWARD)
    return strategies.wait(m, fabric, call)


@method("fabric", "seed_everything")
def _seed(m: Machine, fabric: Instance, call: Call) -> Value:
    return m.call(names.external(m, "lightning.seed_everything"), call.with_args(*call.args))


@method("fabric", "init_module init_tensor")
def _on_own_device(m: Machine, fabric: Instance, call: Call) -> Value:
    """As a context manager, it does what `with torch.device(...)` does."""
    return CHOSEN if strategies.may_use_gpu(fabric) else CPU


@method("fabric", "launch")
def _launch(m: Machine, fabric: Instance, call: Call) -> Value:
    target = call.get(0, "function")
    arguments = call.with_args(fabric, *call.args[1:])
    arguments.keywords.pop("function", None)
    choice = strategies.start_method(m, fabric)

    def run() -> Value:
        m.signal(call.site, Action.JOINS_GROUP)
        if choice and strategies.may_use_gpu(fabric) and m.host.has_cuda:
            cuda.use(m, call.site, "setting up the GPU")
        return m.call(target, arguments) if target else UNKNOWN

    if choice is None or target is None:
        choice = None
        return run()
    payload = {"function": target, "arguments": m.new_tuple(call.site, *arguments.values[1:])}
    started = children.start(m, boundary_of(fabric, "framework", "`Fabric`"), call.site, choice, payload)
    return children.run_in_child(m, started, run)
