"""PyTorch Geometric's `MessagePassing`, whose `propagate` calls back into the layer."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import attribute, method
from torchmp_lint.analysis.core.values import Function, Instance, Method, Unknown, Value
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site


@attribute("module", "propagate")
def _own_method(m: Machine, layer: Instance, site: Site) -> Value:
    if not layer.option("propagates"):
        return Unknown("propagate")
    return Method(m.new_instance(site, Fact("message_passing"), layer=layer), "propagate")


@method("message_passing", "propagate")
def _propagate(m: Machine, passing: Instance, call: Call) -> Value:
    """Each step gets the keywords that it names. Others, such as `x_j`, are computed from them."""
    layer, result = passing.cell["layer"], hooks.call_unknown.run(m, Unknown(), call)
    for name in layer.option("propagates") if isinstance(layer, Instance) else ():
        step = find(layer.cls, name) if isinstance(layer, Instance) and layer.cls else None
        if isinstance(step, Function):
            wanted = (each.name for each in step.node.parameters[1:] if each.kind in ("plain", "keyword"))
            given = {each: call.keywords.get(each, result) for each in wanted}
            m.call_method(layer, name, Call(call.site, keywords=given))
    return result
