"""ultralytics' models, whose `train` and `val` build a loader with workers whenever they run on one GPU."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, method
from torchmp_lint.analysis.core.values import NONE, UNKNOWN, Const, Instance, Sequence, Value, integer
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of
from torchmp_lint.analysis.processes import children
from torchmp_lint.knowledge import Fact

_NO_WORKERS_ON = ("cpu", "mps")


@initialiser("yolo")
def _load(m: Machine, model: Instance, call: Call) -> None:
    """It stays on the CPU until it is used."""


@method("yolo", "train val")
def _run(m: Machine, model: Instance, call: Call) -> Value:
    device = call.keywords.get("device", NONE)
    workers = integer(call.keywords.get("workers", Const(model.option("workers"))))
    if workers == 0 or not m.host.has_cuda or str(getattr(device, "value", "")).lower() in _NO_WORKERS_ON:
        return UNKNOWN
    if call.name == "train" and _names_several(device):
        return UNKNOWN  # it writes a script of its own, and runs that with torchrun
    is_unsaid = "workers" not in call.keywords and (call.open or "cfg" in call.keywords)
    options = {"only_if": "its settings leave `workers` above 0"} if is_unsaid else {}
    run = m.new_instance(call.site, Fact("yolo", options=options))
    children.start(m, boundary_of(run, "framework", f"`{call.name}`", workers), call.site, None, {})
    return UNKNOWN


def _names_several(device: Value) -> bool:
    if isinstance(device, Sequence):
        return containers.stored(device).count != 1
    return isinstance(device, Const) and "," in str(device.value)
