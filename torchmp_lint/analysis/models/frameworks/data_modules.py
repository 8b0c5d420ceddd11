"""Lightning's data modules, and those of libraries that build the loaders themselves."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import NONE, TRUE, UNKNOWN, Instance, Value

_DATASETS = {
    "train_dataloader": "train_dataset",
    "val_dataloader": "val_dataset",
    "test_dataloader": "test_dataset",
    "predict_dataloader": "pred_dataset",
}


def has_hook(owner: Instance, hook: str) -> bool:
    """Whether a model or a data module gives a loader under this name."""
    is_inherited = bool(owner.option("loader")) and owner.cell.get(_DATASETS[hook], NONE) != NONE
    return is_inherited or defines(owner.cls, hook) or hook in owner.cell


@initialiser("data_module")
def _set_up(m: Machine, module: Instance, call: Call) -> None:
    if module.option("loader"):
        keep_arguments(m, module, call)
        module.notes.arguments = call.keywords


@method("data_module", " ".join(_DATASETS))
def _loader(m: Machine, module: Instance, call: Call) -> Value:
    if not module.option("loader"):
        return UNKNOWN
    given = {name: value for name, value in module.notes.arguments.items() if name not in _DATASETS.values()}
    given = dict.fromkeys(module.option("switched_on") or (), TRUE) | given
    arguments = Call(call.site, module.cell.get(_DATASETS[call.name], UNKNOWN), keywords=given)
    arguments.open = module.notes.open
    return m.call(names.external(m, module.option("loader")), arguments)
