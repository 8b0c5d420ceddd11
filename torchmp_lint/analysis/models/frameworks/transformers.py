"""The `Trainer` of transformers, and those that derive from it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import ALL_RANKS
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import IS_FIRST_RANK
from torchmp_lint.analysis.core.readings import is_filled_by_rank
from torchmp_lint.analysis.core.registry import finisher, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Const,
    Instance,
    Unknown,
    Value,
    instances,
    integer,
)
from torchmp_lint.analysis.models.frameworks.trainer_hooks import hooks_with
from torchmp_lint.analysis.models.torch import collectives, cuda, loaders, wrappers
from torchmp_lint.analysis.models.torch.modules import hand_to_framework
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.syntax.places import Site

FOR_RANKS = ("deepspeed", "fsdp", "ddp_backend", "local_rank", "parallelism_config")
"""Options that show the program to be started by a launcher, with one GPU for each process."""
_FORWARDING = ("deepspeed", "fsdp")
"""Options whose wrappers hand attributes on to the model."""
_STEPS = ("training_step", "compute_loss", "prediction_step")
_LOOPS = ("evaluation_loop", "prediction_loop")
"""These wrap the model for themselves."""


@initialiser("hf_trainer hf_arguments")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)
    if instance.kind == "hf_trainer":
        if (
            instance.cell.get("model", NONE) == NONE
            and (maker := call.keywords.get("model_init", NONE)) != NONE
        ):
            m.store.write(instance, "model", m.call(maker, Call(call.site)))
        instance.notes.ready = m.ranks == ALL_RANKS  # one that only some ranks build waits for no others


@method("hf_trainer", "is_world_process_zero is_local_process_zero")
def _is_first_rank(m: Machine, trainer: Instance, call: Call) -> Value:
    return IS_FIRST_RANK


def _settings(trainer: Instance) -> Mapping[Hashable, Value]:
    given = trainer.cell.get("args")
    return given.cell if isinstance(given, Instance) else {}


def _may_set(trainer: Instance, options: tuple[str, ...]) -> bool:
    return any(truth(_settings(trainer).get(name, FALSE)) is not False for name in options)


def is_launched(trainer: Instance) -> bool:
    """Whether the program sets an option that only has a meaning with several ranks."""
    return _may_set(trainer, (*FOR_RANKS, "ddp_find_unused_parameters"))


def run_callbacks(m: Machine, trainer: Instance, site: Site, effects: Effect) -> None:
    """Every rank calls every hook. Only those that may have one of these effects are run."""
    given = trainer.cell.get("callbacks", NONE)
    if given == NONE or is_filled_by_rank(given):
        return
    for callback in instances(m.iterate(given, site).element):
        for name in hooks_with(m, callback, int(effects)):
            call = Call.from_outside(site, Unknown("args"), Unknown("state"), Unknown("control"))
            m.aside(partial(m.call_method, callback, name, call))


def _start_processes_in_callbacks(m: Machine, trainer: Instance, site: Site) -> None:
    if m.host.has_cuda and not _is_on_cpu(trainer):
        cuda.start(m, trainer.site, "the trainer")
    run_callbacks(m, trainer, site, Effect.STARTS)


def _is_on_cpu(trainer: Instance) -> bool:
    return any(truth(_settings(trainer).get(name, FALSE)) for name in ("use_cpu", "no_cuda"))


def _take_model(m: Machine, trainer: Instance, *, is_known: bool) -> None:
    """Started by plain `python` on several GPUs, the trainer wraps its model in `DataParallel`."""
    model = trainer.cell.get("model", UNKNOWN)
    hand_to_framework(model, uses_gpu=not _is_on_cpu(trainer))
    if instances(model) and not _is_on_cpu(trainer) and not _may_set(trainer, FOR_RANKS):
        wrappers.replicate(m, model, trainer.site, is_sure=is_known)
    _call_steps(m, trainer)


def _as_wrapped(m: Machine, trainer: Instance, model: Value) -> Value:
    if _is_on_cpu(trainer) or _may_set(trainer, _FORWARDING):
        return model
    wrapper = "DistributedDataParallel" if _may_set(trainer, FOR_RANKS) else "DataParallel"
    return wrappers.perhaps_wrapped(m, model, f"torch.nn.{wrapper}", trainer.site)


@method("hf_trainer", "_wrap_model")
def _wrap_model(m: Machine, trainer: Instance, call: Call) -> Value:
    return _as_wrapped(m, trainer, call.first)


@finisher("hf_trainer")
def _call_steps(m: Machine, trainer: Instance) -> None:
    """The steps that a subclass overrides are handed the wrapper, while `self.model` stays bare."""
    for step in (*_STEPS, *_LOOPS):
        if defines(trainer.cls, step) and m.first_time("step", trainer, step):
            given = [_as_wrapped(m, trainer, trainer.cell.get("model", UNKNOWN))] if step in _STEPS else []
            m.aside(partial(m.call_method, trainer, step, Call.from_outside(trainer.site, *given)))


@method("hf_trainer", "train evaluate predict get_train_dataloader")
def _hugging_face_run(m: Machine, trainer: Instance, call: Call) -> Value:
    given, settings = trainer.cell.get("args", NONE), _settings(trainer)
    is_known = given == NONE or (
        isinstance(given, Instance) and given.kind == "hf_arguments" and not given.notes.open
    )
    if call.name != "get_train_dataloader":
        _take_model(m, trainer, is_known=is_known)
        if trainer.notes.ready:
            collectives.emit(m, call.site, f"the trainer's `{call.name}`")
    if call.name == "train" and trainer.cell.get("callbacks", NONE) != NONE:
        m.aside(partial(_start_processes_in_callbacks, m, trainer, call.site))
    if call.name == "train" and defines(trainer.cls, "get_train_dataloader"):
        loaders.consume(m, m.invoke(trainer, "get_train_dataloader", call.site), call.site)
        return UNKNOWN
    keywords = {
        option: settings[f"dataloader_{option}"]
        for option in ("num_workers", "pin_memory", "persistent_workers", "multiprocessing_context")
        if f"dataloader_{option}" in settings
    }
    keywords.setdefault("num_workers", Const(0) if is_known else UNKNOWN)
    keywords.setdefault("pin_memory", FALSE if truth(settings.get("use_cpu", FALSE)) else TRUE)
    is_left_to_it = keywords.get("multiprocessing_context", NONE) == NONE
    if is_left_to_it and (integer(keywords["num_workers"]) or 0) > 1 and m.host.has_mps:
        keywords["multiprocessing_context"] = Const("fork")  # its default wherever MPS is available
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
