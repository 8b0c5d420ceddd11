"""The class methods, such as `from_pretrained`, with which a library builds a project's own model."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.values import Class, Instance, Tensor, Unknown, Value, instances
from torchmp_lint.analysis.models.torch import autograd
from torchmp_lint.knowledge import Fact, suggests


@hooks.inherited_by_class.model
def _builder(m: Machine, cls: Class, name: str) -> Value:
    if cls.fact and cls.fact.kind == "module" and suggests("builds_its_class", name):
        return m.new_instance(cls.site, Fact("model_builder"), builds=cls)
    return autograd.inherited(m, cls, name) or Unknown(name)


@method("model_builder", "__call__")
def _build(m: Machine, builder: Instance, call: Call) -> Value:
    """The constructor's arguments come from the saved files, so none of them is known."""
    model = m.call(builder.cell["builds"], Call.from_outside(call.site))
    placed = hooks.call_unknown.run(m, Unknown(), call)  # as by `device_map="cuda"`
    if isinstance(placed, Tensor) and instances(model):
        m.invoke(model, "to", call.site, placed.device)
    return model
