"""accelerate's `Accelerator`, and Lightning's `Fabric`, which works the same way."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    Instance,
    Value,
    instances,
    join_all,
)


@initialiser("accelerator")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)


@method("accelerator", "prepare prepare_data_loader prepare_model setup setup_dataloaders")
def _prepare(m: Machine, accelerator: Instance, call: Call) -> Value:
    for loader in instances(join_all(call.args), "loader"):
        loader.notes.managed = True
    return call.args[0] if len(call.args) == 1 else m.new_tuple(call.site, *call.args)
