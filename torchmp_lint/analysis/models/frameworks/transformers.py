"""The `Trainer` of transformers, and those that derive from it."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Const,
    Instance,
    Value,
)
from torchmp_lint.analysis.models.torch import loaders


@initialiser("hf_trainer hf_arguments")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)


@method("hf_trainer", "train evaluate predict get_train_dataloader")
def _hugging_face_run(m: Machine, trainer: Instance, call: Call) -> Value:
    if call.name == "train" and defines(trainer.cls, "get_train_dataloader"):
        loaders.consume(m, m.invoke(trainer, "get_train_dataloader", call.site), call.site)
        return UNKNOWN
    given = trainer.cell.get("args", NONE)
    settings = given.cell if isinstance(given, Instance) else {}
    is_known = given == NONE or (
        isinstance(given, Instance) and given.kind == "hf_arguments" and not given.notes.open
    )
    keywords = {
        option: settings[f"dataloader_{option}"]
        for option in ("num_workers", "pin_memory", "persistent_workers", "multiprocessing_context")
        if f"dataloader_{option}" in settings
    }
    keywords.setdefault("num_workers", Const(0) if is_known else UNKNOWN)
    keywords.setdefault("pin_memory", FALSE if truth(settings.get("use_cpu", FALSE)) else TRUE)
    keywords["collate_fn"] = trainer.cell.get("data_collator", NONE)
    own = trainer.cell.get("eval_dataset" if call.name == "evaluate" else "train_dataset", UNKNOWN)
    dataset = call.first if call.name in ("evaluate", "predict") and call.args else own
    loader = m.call(
        names.external(m, "torch.utils.data.DataLoader"), Call(trainer.site, dataset, keywords=keywords)
    )
    if call.name == "get_train_dataloader":
        return loader
    loaders.consume(m, loader, call.site)
    return UNKNOWN
