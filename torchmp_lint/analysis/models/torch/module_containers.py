"""`Sequential`, `ModuleList`, `ModuleDict` and their like for parameters."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, method
from torchmp_lint.analysis.core.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    Container,
    Dictionary,
    Instance,
    Items,
    SliceValue,
    Value,
    instances,
    some_of,
)
from torchmp_lint.analysis.models.torch.modules import CHILDREN, weight_of


@initialiser("module_container")
def _container(m: Machine, module: Instance, call: Call) -> None:
    name = module.fact.short_name if module.fact else ""
    children = m.new_dictionary(call.site, {}) if name.endswith("Dict") else m.new_sequence(call.site, EMPTY)
    children.born = module.born
    m.store.write(module, CHILDREN, children)
    if name != "Sequential":
        given = call.first if call.values else NONE
    elif isinstance(call.first, Dictionary):
        given = m.new_sequence(call.site, containers.stored(call.first))
    else:
        given = m.new_sequence(
            call.site, some_of([*call.args, call.extra]) if call.extra else Items(call.args)
        )
    if given != NONE:
        fill = Call(call.site, given)
        fill.name = "update" if isinstance(children, Dictionary) else "extend"
        _as_container(m, module, fill)


@method(
    "module_container",
    "append extend insert update __setitem__ __getitem__ __iter__ __len__ items keys values pop",
)
def _as_container(m: Machine, module: Instance, call: Call) -> Value:
    children = module.cell.get(CHILDREN)
    if not isinstance(children, Container):
        return UNKNOWN
    result = m.call_method(children, call.name, call)
    if call.name in ("append", "extend", "insert", "update", "__setitem__"):
        for child in instances(containers.stored(children).element):
            child.registered = True
        for name, part in containers.entries(children) if isinstance(children, Dictionary) else ():
            if isinstance(part, Instance):
                m.store.write(module, name.value, part)  # a key is an attribute too
        if module.fact and module.fact.short_name.startswith("Parameter"):
            module.notes.parameter_origins = frozenset({module.site})
        return module
    if loose := m.passes.fetched.get(module):
        # The layers of a `ModuleList` that came out of a plain list are as loose as that.
        for child in instances(containers.stored(children).element):
            m.passes.fetched[child], child.registered = loose, module.registered
    if call.name == "__getitem__" and isinstance(call.first, SliceValue) and isinstance(result, Container):
        part = m.new_instance(call.site, module.fact)
        part.cell[CHILDREN], part.notes.parameter_origins = result, module.notes.parameter_origins
        return part
    if module.notes.parameter_origins and call.name in ("__getitem__", "__iter__", "values"):
        weight = weight_of(m, module, call.site)
        return weight if call.name == "__getitem__" else m.new_sequence(call.site, some_of([weight]))
    return result


@method("module_container", "forward")
def _in_sequence(m: Machine, module: Instance, call: Call) -> Value:
    children = module.cell.get(CHILDREN)
    flowing = call.first
    for child in containers.stored(children).values if isinstance(children, Container) else ():
        flowing = m.call(child, Call(call.site, flowing))
    return flowing


@method("module_container", "__add__")
def _concatenate(m: Machine, module: Instance, call: Call) -> Value:
    return m.invoke(module, "extend", call.site, call.first)
