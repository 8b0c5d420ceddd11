"""Lightning's `Trainer`."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core.constants import text_ends
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    NONE,
    NUMBER,
    UNKNOWN,
    Instance,
    Mark,
    Value,
    constant,
    instances,
    join_all,
)
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of
from torchmp_lint.analysis.models.torch import cuda, loaders
from torchmp_lint.analysis.processes import children
from torchmp_lint.source.file import is_notebook_name
from torchmp_lint.syntax.places import Site


@initialiser("lightning_trainer")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)


@method("lightning_trainer", "fit validate test predict")
def _lightning_run(m: Machine, trainer: Instance, call: Call) -> Value:
    site, hooks = call.site, trainer.option("loaders")[call.name]

    def run() -> Value:
        owners = [
            owner for value in reversed(call.values) for owner in instances(value, "module", "data_module")
        ]
        for owner in owners:
            for hook in owner.option("setup_hooks") or ():
                if defines(owner.cls, hook):
                    with m.policy.for_configured(m):
                        m.invoke(owner, hook, site, *([NUMBER] if hook == "setup" else []))
        for value in call.values:
            loaders.consume(m, value, site)
        for hook in hooks:
            # The data module goes before the model, and each may be one of several.
            for value in reversed(call.values):
                candidates = instances(value, "module", "data_module")
                if sources := [each for each in candidates if defines(each.cls, hook) or hook in each.cell]:
                    paths = [partial(_consume_hook, m, source, hook, site) for source in sources]
                    m.policy.each_alternative(m, paths, site)
                    break
        return UNKNOWN

    strategy = trainer.cell.get("strategy", NONE)
    name = text_ends(strategy)[0]
    if name == "ddp" and is_notebook_name(m.entry.file):
        # Lightning refuses this strategy in a notebook, before any worker starts.
        for loader in loaders.held_in(join_all(call.values)):
            loader.notes.used = True
        return UNKNOWN
    start_method = next(
        (way for prefix, way in trainer.option("strategies").items() if name.startswith(prefix)), None
    )
    choice = Mark(trainer.site, start_method) if start_method else None
    if isinstance(strategy, Instance) and constant(strategy.cell.get("start_method")) != "popen":
        choice = children.chosen_method(strategy.cell.get("start_method"), strategy.site)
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
    if "cpu" not in text_ends(trainer.cell.get("accelerator", NONE))[0]:
        children.run_in_child(m, started, lambda: _use_gpu(m, site))
    return children.run_in_child(m, started, run)


def _consume_hook(m: Machine, source: Instance, hook: str, site: Site) -> Value:
    loaders.consume(m, m.invoke(source, hook, site), site)
    return NONE


def _use_gpu(m: Machine, site: Site) -> Value:
    cuda.use(m, site, "training on the GPU")
    return NONE
