"""BasicSR's builders, and the training script that projects on it call with no loader of their own."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import NONE, UNKNOWN, Const, External, Unknown, Value
from torchmp_lint.analysis.models.frameworks.registries import shared
from torchmp_lint.analysis.models.torch import loaders
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site


@function("basicsr_dataset")
def _build_dataset(m: Machine, fact: Fact, call: Call) -> Value:
    return _dataset(m, call.first, call.site)


@function("basicsr_loader")
def _build_loader(m: Machine, fact: Fact, call: Call) -> Value:
    """Only the loader for training has workers, and only that one is given a sampler."""
    given = call.named(fact)
    is_for_training = given.get("sampler", NONE) != NONE
    return _loader(m, given.get("dataset", UNKNOWN), call.site, has_workers=is_for_training)


@function("basicsr_pipeline")
def _train(m: Machine, fact: Fact, call: Call) -> Value:
    loader = _loader(m, _dataset(m, Unknown("opt"), call.site), call.site, has_workers=True)
    loaders.consume(m, loader, call.site)
    return NONE


def _dataset(m: Machine, settings: Value, site: Site) -> Value:
    name = m.item(settings, Const("type"), site)
    return m.call(m.invoke(shared(m, "DATASET_REGISTRY", site), "get", site, name), Call(site, settings))


def _loader(m: Machine, dataset: Value, site: Site, *, has_workers: bool) -> Value:
    workers = Unknown("num_workers") if has_workers else Const(0)
    call = Call(site, dataset, keywords={"num_workers": workers})
    return m.call(External("torch.utils.data.DataLoader"), call)
