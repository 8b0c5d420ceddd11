"""mmengine's `Runner`, which builds its loaders from a config."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.containers import spread_out
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Config,
    Const,
    Dictionary,
    Instance,
    Sequence,
    Unknown,
    Value,
    instances,
    join_all,
)
from torchmp_lint.analysis.models.configs import building, trees
from torchmp_lint.analysis.models.frameworks import registries
from torchmp_lint.analysis.models.torch import loaders
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

_LOADERS = {
    "train": ("train_dataloader", "val_dataloader"),
    "val": ("val_dataloader",),
    "test": ("test_dataloader",),
}


@initialiser("mmengine_runner")
def _configure(m: Machine, runner: Instance, call: Call) -> None:
    given = trees.dictionaries(call.first) if runner.option("from_config") else []
    m.store.write(
        runner, "cfg", join_all(given) if given else m.new_dictionary(call.site, call.named(runner.fact))
    )


@initialiser("mmengine_hook")
def _set_hook_up(m: Machine, hook: Instance, call: Call) -> None:
    """It keeps nothing. Its stages are entries, to which `frameworks/parameters.py` hands a runner."""


@method("mmengine_runner", "train val test")
def _run(m: Machine, runner: Instance, call: Call) -> Value:
    config, site = runner.cell.get("cfg"), call.site
    # The runner sets the start method everywhere but on Windows, to fork unless the config names another.
    chosen = trees.texts(trees.entry(config, "env_cfg", "mp_cfg", "mp_start_method"))
    context = NONE if m.host.is_on("windows") else Const(chosen[0] if len(chosen) == 1 else "fork")
    for key in _LOADERS[call.name]:
        given = trees.entry(config, key) or NONE
        loaders.consume(m, building.each(m, given, partial(_loader, m, site, context), site), site)
    return UNKNOWN


@function("mmengine_loader")
def _build_dataloader(m: Machine, fact: Fact, call: Call) -> Value:
    return building.each(m, call.first, partial(_loader, m, call.site, NONE), call.site)


@function("mmcv_loader")
def _build_older_dataloader(m: Machine, fact: Fact, call: Call) -> Value:
    given = call.named(fact)
    arguments = {
        "dataset": given.get("dataset", UNKNOWN),
        "num_workers": given.get("workers_per_gpu", UNKNOWN),
    }
    return m.call(names.external(m, "torch.utils.data.DataLoader"), Call(call.site, keywords=arguments))


@function("mmcv_training")
def _train(m: Machine, fact: Fact, call: Call) -> Value:
    """It is given one dataset or a list of them, and builds a loader for each."""
    dataset = spread_out(call.named(fact).get("dataset", UNKNOWN), Sequence)
    arguments = Call(call.site, keywords={"dataset": dataset})
    loaders.consume(m, _build_older_dataloader(m, fact, arguments), call.site)
    return NONE


def _loader(m: Machine, site: Site, context: Value, config: Dictionary) -> Value:
    given = trees.keywords(config, "sampler", "batch_sampler", "worker_init_fn")
    given["dataset"] = building.each(m, given.get("dataset", UNKNOWN), partial(_dataset, m, site), site)
    if collate := given.pop("collate_fn", None):
        given["collate_fn"] = building.each(m, collate, partial(_collate, m, site), site)
    given.setdefault("multiprocessing_context", context)
    if isinstance(config, Config):
        # A base that is out of sight may give it, and so may the command line.
        given.setdefault("num_workers", Unknown("num_workers"))
    return m.call(names.external(m, "torch.utils.data.DataLoader"), Call(site, keywords=given))


def _collate(m: Machine, site: Site, config: Dictionary) -> Value:
    return m.invoke(
        registries.shared(m, "FUNCTIONS", site), "get", site, trees.entry(config, "type") or UNKNOWN
    )


def _dataset(m: Machine, site: Site, config: Dictionary) -> Value:
    with m.policy.for_configured(m):
        dataset = registries.build(m, registries.shared(m, "DATASETS", site), config, site)
        parts = {
            key: part for key in ("pipeline", "dataset", "datasets") if (part := trees.entry(config, key))
        }
        # A base class from one of OpenMMLab's other libraries builds these parts out of sight.
        if any(each.cls and each.cls.has_unknown_base and not each.fact for each in instances(dataset)):
            base = names.external(m, "mmengine.dataset.BaseDataset")
            return m.call(base, Call(site, keywords={"source": dataset, **parts}))
        return dataset
