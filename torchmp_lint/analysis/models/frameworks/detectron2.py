"""detectron2's trainers, which build a model and a loader through methods that a subclass may override."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import attribute, function, initialiser, method
from torchmp_lint.analysis.core.values import NONE, UNKNOWN, Instance, Unknown, Value, instances
from torchmp_lint.analysis.models.frameworks import registries
from torchmp_lint.analysis.models.torch import loaders, wrappers
from torchmp_lint.analysis.models.torch.modules import hand_to_framework
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

_BUILDERS = {
    "build_model": "detectron2.modeling.build_model",
    "build_train_loader": "detectron2.data.build_detection_train_loader",
}


@function("detectron2_model")
def _build_model(m: Machine, fact: Fact, call: Call) -> Value:
    """A config names the class, and `@configurable` works its arguments out from that config."""
    member = m.invoke(registries.shared(m, "META_ARCH_REGISTRY", call.site), "get", call.site, UNKNOWN)
    model = m.call(member, Call.from_outside(call.site))
    hand_to_framework(model, uses_gpu=True)
    return model


@function("wraps_for_ranks")
def _create_ddp_model(m: Machine, fact: Fact, call: Call) -> Value:
    return _wrapped(m, call.first, call.site)


def _wrapped(m: Machine, model: Value, site: Site) -> Value:
    return wrappers.perhaps_wrapped(m, model, "torch.nn.DistributedDataParallel", site)


@initialiser("detectron2_trainer")
def _set_up(m: Machine, trainer: Instance, call: Call) -> None:
    """A subclass that calls this without arguments goes past it, to the base of all trainers."""
    given, site = call.named(trainer.fact), call.site
    if "cfg" in given:
        model = _wrapped(m, m.invoke(trainer, "build_model", site, given["cfg"]), site)
        given |= {"model": model, "data_loader": m.invoke(trainer, "build_train_loader", site, given["cfg"])}
        given["_trainer"] = trainer  # the inner one that makes the steps has the same model and loader
    for name, value in given.items():
        m.store.write(trainer, name, value)


@method("detectron2_trainer", " ".join(_BUILDERS))
def _build(m: Machine, trainer: Instance, call: Call) -> Value:
    return m.call(names.external(m, _BUILDERS[call.name]), call.with_args(*call.args))


@attribute("detectron2_trainer", "model")
def _inner_model(m: Machine, trainer: Instance, site: Site) -> Value:
    inner = instances(trainer.cell.get("_trainer"))
    return inner[0].cell.get("model", Unknown("model")) if inner else Unknown("model")


@method("detectron2_trainer", "train")
def _train(m: Machine, trainer: Instance, call: Call) -> Value:
    for each in dict.fromkeys([trainer, *instances(trainer.cell.get("_trainer"))]):
        loaders.consume(m, each.cell.get("data_loader", NONE), call.site)
        if defines(each.cls, "run_step"):
            m.invoke(each, "run_step", call.site)
        elif each.cell.get("_trainer", each) is each:
            m.call(each.cell.get("model", UNKNOWN), Call(call.site, UNKNOWN))
    return UNKNOWN
