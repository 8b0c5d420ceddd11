"""mmengine's `Runner`, which builds its loaders from a config."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Const,
    Dictionary,
    Instance,
    Unknown,
    Value,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.configs import building, trees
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
    m.store.write(runner, "cfg", join_all(given) if given else m.new_dictionary(call.site, call.named(runner.fact)))


@method("mmengine_runner", "train val test")
def _run(m: Machine, runner: Instance, call: Call) -> Value:
    config, site = runner.cell.get("cfg"), call.site
    # The runner sets the start method everywhere but on Windows, to fork unless the config names another.
    chosen = trees.texts(trees.entry(config, "env_cfg", "mp_cfg", "mp_start_method"))
    context = NONE if m.host.platform == "windows" else Const(chosen[0] if len(chosen) == 1 else "fork")
    for key in _LOADERS[call.name]:
        given = trees.entry(config, key) or NONE
        loaders.consume(m, building.each(m, given, partial(_loader, m, site, context), site), site)
    return UNKNOWN


@function("mmengine_loader")
def _build_dataloader(m: Machine, fact: Fact, call: Call) -> Value:
    return building.each(m, call.first, partial(_loader, m, call.site, NONE), call.site)


def _loader(m: Machine, site: Site, context: Value, config: Dictionary) -> Value:
    given = trees.keywords(config, "sampler", "batch_sampler", "worker_init_fn")
    given["dataset"] = building.each(m, given.get("dataset", UNKNOWN), partial(_dataset, m, site), site)
    if collate := given.pop("collate_fn", None):
        given["collate_fn"] = building.each(m, collate, lambda node: _named(m, node, site), site)
    given.setdefault("multiprocessing_context", context)
    return m.call(names.external(m, "torch.utils.data.DataLoader"), Call(site, keywords=given))


def _named(m: Machine, config: Dictionary, site: Site) -> Value:
    """The class that `type` names: one that is registered under its own name, or a dotted path."""
    given = trees.entry(config, "type") or UNKNOWN
    found: list[Value] = [each for each in options(given) if not isinstance(each, Const)]
    for text in trees.texts(given):
        scope, _, name = text.rpartition(".")
        located = building.locate(m, text, site) if scope else building.by_name(m, name, site)
        found.append(building.by_name(m, name, site) if scope and isinstance(located, Unknown) else located)
    return join_all(found)


def _step(m: Machine, site: Site, config: Dictionary) -> Value:
    """A library's step that wraps others, such as `RandomChoice`, is known only by those."""
    given = trees.keywords(config, "type", "_scope_")
    step = m.call(_named(m, config, site), Call(site, keywords=given))
    if instances(step) or "transforms" not in given:
        return step
    inner = building.each(m, given["transforms"], partial(_step, m, site), site)
    return m.call(names.external(m, "torchvision.transforms.Compose"), Call(site, inner))


def _dataset(m: Machine, site: Site, config: Dictionary) -> Value:
    """The base class that builds the pipeline is often a library's, so the steps are put beside the dataset."""
    given = trees.keywords(config, "type", "_scope_")
    wrapped = {
        key: building.each(m, given[key], partial(_dataset, m, site), site)
        for key in ("dataset", "datasets")
        if key in given
    }
    own = m.call(_named(m, config, site), Call(site, keywords=given | wrapped))
    for instance in instances(own):
        if instance.cls and instance.fact is None and not defines(instance.cls, "__getitem__"):
            instance.fact = m.knowledge.fact("mmengine.dataset.BaseDataset")
    parts = wrapped | {"source": own}
    if "pipeline" in given:
        parts["transforms"] = building.each(m, given["pipeline"], partial(_step, m, site), site)
    if len(parts) == 1 and instances(own):
        return own
    return m.call(names.external(m, "mmengine.dataset.BaseDataset"), Call(site, keywords=parts))
