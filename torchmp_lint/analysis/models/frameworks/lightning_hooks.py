"""The hooks of Lightning's modules and callbacks, and the collectives that they can reach."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Iteration
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.readings import is_filled_by_rank
from torchmp_lint.analysis.core.registry import attribute, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    FALSE,
    NONE,
    Instance,
    Key,
    Method,
    Unknown,
    Value,
    instances,
)
from torchmp_lint.analysis.models.frameworks import lightning_strategies as strategies
from torchmp_lint.analysis.models.frameworks.trainer_hooks import hooks_with
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.analysis.models.torch.modules import keeping_unused
from torchmp_lint.knowledge import Fact
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.syntax.places import Site

TRAINER = Key("trainer")
_MAY_WAIT = int(Effect.COLLECTIVE | Effect.RANK)
"""A hook that tests its rank may go on to a collective whose name is too common to be a sign."""
_STAGES = {
    "fit": ("fit", "train", "training", "validation", "sanity"),
    "validate": ("validation",),
    "test": ("test",),
    "predict": ("predict",),
}
"""The words in the names of the hooks that each of the trainer's methods calls."""
_BETWEEN_EPOCHS = ("on_train_epoch_end", "on_epoch_end", "on_epoch_start", "on_train_epoch_start")
_STAGE_WORDS = frozenset(word for words in _STAGES.values() for word in words)


def unseen_trainer(m: Machine, site: Site) -> Instance:
    return m.new_instance(site, m.knowledge.fact("lightning.pytorch.Trainer"))


@initialiser("lightning_callback")
def _callback(m: Machine, callback: Instance, call: Call) -> None:
    keep_arguments(m, callback, call)


def run_hooks(m: Machine, trainer: Instance, model: Value, site: Site, stage: str) -> None:
    """Run the hooks of the model and the callbacks that may wait, save on every rank or start a process."""
    listed = trainer.cell.get("callbacks", NONE)
    is_on_all = strategies.surely_has_ranks(trainer) and not is_filled_by_rank(listed)
    wanted = _MAY_WAIT | Effect.STARTS.value | Effect.TRAINS.value * is_on_all
    others = _STAGE_WORDS.difference(_STAGES[stage])

    def of_this_stage(owner: Instance) -> list[str]:
        return [name for name in hooks_with(m, owner, wanted) if others.isdisjoint(name.split("_"))]

    def call_on_the_device() -> None:
        if strategies.may_use_gpu(trainer):
            cuda.start(m, trainer.site, "Lightning's `Trainer`")
        _call_hooks(m, trainer, model, site, of_this_stage)

    m.aside(call_on_the_device)


def go_to_next_epoch(m: Machine, trainer: Instance, model: Value, used: list[Instance], site: Site) -> None:
    """Run the hooks between two epochs, if workers outlive the first. A hook may change their dataset."""
    kept = [each for each in used if truth(each.cell.get("persistent_workers", FALSE))]
    reloads = (value for name, value in trainer.notes.arguments.items() if name.startswith("reload_"))
    if not kept or any(truth(each) is not False for each in reloads):
        return
    m.store.write(trainer, "train_dataloader", used[-1])
    _call_hooks(m, trainer, model, site, _hooks_between_epochs)
    for loader in kept:
        m.emit(Iteration(site, loader, None, True))


def _hooks_between_epochs(owner: Instance) -> list[str]:
    return [name for name in _BETWEEN_EPOCHS if defines(owner.cls, name)]


def _call_hooks(
    m: Machine, trainer: Instance, model: Value, site: Site, chosen: Callable[[Instance], list[str]]
) -> None:
    """Call the chosen hooks of the model, and then those of each callback."""
    modules = instances(model, "module")
    callbacks = instances(containers.spread_out(trainer.cell.get("callbacks", NONE)), "lightning_callback")
    with keeping_unused(modules):
        for owner in (*modules, *callbacks):
            given = () if owner.is_module else (trainer, model)
            for name in chosen(owner):
                m.aside(partial(m.call_method, owner, name, Call.from_outside(site, *given)))


@attribute("module data_module", "trainer")
def _trainer(m: Machine, owner: Instance, site: Site) -> Value:
    if owner.is_module and not owner.option("lightning"):
        return Unknown("trainer")
    return owner.cell.get(TRAINER) or unseen_trainer(m, site)


def _own_method(name: str, m: Machine, module: Instance, site: Site) -> Value:
    """Other modules share the kind, and have no such method."""
    if not module.option("lightning"):
        return Unknown(name)
    return Method(
        m.new_instance(site, Fact("lightning_module"), trainer=module.cell.get(TRAINER, NONE)), name
    )


for _name in ("all_gather", "log", "log_dict"):
    attribute("module", _name)(partial(_own_method, _name))


@method("lightning_module", "all_gather")
def _all_gather(m: Machine, module: Instance, call: Call) -> Value:
    return strategies.wait(m, module.cell["trainer"], call)


@method("lightning_module", "log log_dict")
def _log(m: Machine, module: Instance, call: Call) -> Value:
    is_alone = call.open or truth(call.keywords.get("rank_zero_only", FALSE)) is not False
    if truth(call.keywords.get("sync_dist", FALSE)) and not is_alone:
        call.name = f"{call.name}(sync_dist=True)"
        strategies.wait(m, module.cell["trainer"], call, "all_reduce")
    return NONE
