"""Lightning's `Trainer`."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import ALL_RANKS, FIRST_RANK, Iteration
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import only_on
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.values import (
    NONE,
    NUMBER,
    UNKNOWN,
    Instance,
    Value,
    instances,
    join_all,
)
from torchmp_lint.analysis.models.frameworks import lightning_strategies as strategies
from torchmp_lint.analysis.models.frameworks.data_modules import has_hook
from torchmp_lint.analysis.models.frameworks.lightning_hooks import TRAINER, go_to_next_epoch, run_hooks
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of
from torchmp_lint.analysis.models.torch import cuda, loaders
from torchmp_lint.analysis.models.torch.modules import hand_to_framework
from torchmp_lint.analysis.processes import children
from torchmp_lint.source.file import is_notebook_name
from torchmp_lint.syntax.places import Site


@method("lightning_trainer", "fit validate test predict")
def _lightning_run(m: Machine, trainer: Instance, call: Call) -> Value:
    site, stage = call.site, call.name
    hooks = trainer.option("loaders")[stage]

    def run() -> Value:
        owners = [
            owner for value in reversed(call.values) for owner in instances(value, "module", "data_module")
        ]
        for owner in owners:
            m.store.write(owner, TRAINER, trainer)
            if defines(owner.cls, "prepare_data"):
                with only_on(m, FIRST_RANK if strategies.has_ranks(m, trainer) else 0):
                    m.invoke(owner, "prepare_data", site)
            if defines(owner.cls, "setup"):
                with m.policy.for_configured(m):
                    m.invoke(owner, "setup", site, NUMBER)
        if modules := instances(join_all(call.values), "data_module"):
            m.store.write(trainer, "datamodule", join_all(modules))
        began = len(m.log.events)
        for value in call.values:
            loaders.consume(m, value, site)
        for hook in hooks:
            # The data module goes before the model, and each may be one of several.
            for value in reversed(call.values):
                candidates = instances(value, "module", "data_module")
                if sources := [each for each in candidates if has_hook(each, hook)]:
                    paths = [partial(_consume_hook, m, source, hook, site) for source in sources]
                    m.policy.each_alternative(m, paths, site)
                    break
        if stage == "fit":
            used = [each.loader for each in m.log.events[began:] if isinstance(each, Iteration)]
            go_to_next_epoch(m, trainer, model, used, site)
        with only_on(m, ALL_RANKS if strategies.has_ranks(m, trainer) and m.ranks == ALL_RANKS else 0):
            run_hooks(m, trainer, model, site, stage)
        return UNKNOWN

    model = call.get(0, "model") or UNKNOWN
    hand_to_framework(model, uses_gpu=strategies.may_use_gpu(trainer))
    strategies.note_replication(m, trainer, model)
    strategies.wait(m, trainer, call)
    if strategies.strategy_name(trainer) == "ddp" and is_notebook_name(m.entry.file):
        # Lightning refuses this strategy in a notebook, before any worker starts.
        for loader in loaders.held_in(join_all(call.values)):
            loader.notes.used = True
        return UNKNOWN
    choice = strategies.start_method(m, trainer)
    if choice is None:
        return run()
    payload = {
        "model": call.first,
        "arguments": m.new_tuple(site, *call.values[1:]),
        "callbacks": trainer.cell.get("callbacks"),
    }
    started = children.start(
        m, boundary_of(trainer, "framework", "Lightning's `Trainer`"), site, choice, payload
    )
    if strategies.may_use_gpu(trainer):
        children.run_in_child(m, started, lambda: _use_gpu(m, site))
    return children.run_in_child(m, started, run)


def _consume_hook(m: Machine, source: Instance, hook: str, site: Site) -> Value:
    loaders.consume(m, m.invoke(source, hook, site), site)
    return NONE


@method("lightning_trainer", "save_checkpoint")
def _save_checkpoint(m: Machine, trainer: Instance, call: Call) -> Value:
    return strategies.wait(m, trainer, call)


def _use_gpu(m: Machine, site: Site) -> Value:
    cuda.use(m, site, "training on the GPU")
    return NONE
