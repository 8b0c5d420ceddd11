"""Lightning's `save_hyperparameters`, which keeps a constructor's arguments in `hparams`."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import attribute, method
from torchmp_lint.analysis.core.values import (
    NONE,
    Config,
    Dictionary,
    Instance,
    Key,
    Method,
    Unknown,
    Value,
    constant,
    options,
)
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

_SAVED = Key("hyperparameters")


@attribute("module data_module", "hparams")
def _hparams(m: Machine, owner: Instance, site: Site) -> Value:
    return owner.cell.get(_SAVED) or Unknown("hparams")


@attribute("module data_module", "save_hyperparameters")
def _saver(m: Machine, owner: Instance, site: Site) -> Value:
    return Method(m.new_instance(site, Fact("hyperparameters"), owner=owner), "save")


@method("hyperparameters", "save")
def _save(m: Machine, saver: Instance, call: Call) -> Value:
    owner, function = saver.cell["owner"], m.frame.function
    chosen = set(map(constant, call.args))
    ignored = set(map(constant, options(containers.spread_out(call.keywords.get("ignore", NONE)))))
    is_clear = None not in chosen and (None not in ignored or call.keywords.get("ignore", NONE) == NONE)
    if not (isinstance(owner, Instance) and function and function.name == "__init__" and is_clear):
        return NONE
    given: dict[object, Value] = {}
    for parameter in function.node.parameters[1:]:
        value = m.frame.scope.cell.get(parameter.name, Unknown(parameter.name))
        if parameter.kind == "**" and isinstance(value, Dictionary):
            given.update((key.value, each) for key, each in containers.entries(value))
        elif parameter.kind != "*":
            given[parameter.name] = value
    saved = m.new(Config, call.site)
    wanted = (chosen or given.keys()) - ignored
    saved.cell.update((name, value) for name, value in given.items() if name in wanted)
    m.store.write(owner, _SAVED, saved)
    return NONE
