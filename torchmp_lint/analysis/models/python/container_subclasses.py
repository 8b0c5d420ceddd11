"""What a project's class inherits from `dict` or `list`. Each object has a plain container inside it."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks, twins
from torchmp_lint.analysis.core.attributes import attributes_of
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser, method
from torchmp_lint.analysis.core.values import CONTENTS, FACTORY, Container, Instance, Value


def _contents(m: Machine, instance: Instance, call: Call) -> Container:
    inner = instance.cell[CONTENTS]
    if not isinstance(inner, Container):
        return attributes_of(m, instance, call.site)  # after `self.__dict__ = self`
    if m.imports.parent:
        twins.read_contents(m, instance, call.site)
    return inner


@initialiser("dict_subclass")
def _fill_dictionary(m: Machine, instance: Instance, call: Call) -> None:
    if call.args and instance.fact and instance.fact.short_name == "defaultdict":
        m.store.write(_contents(m, instance, call), FACTORY, call.first)
        call = call.with_args(*call.args[1:])
    _as_container(m, instance, _renamed(call, "update"))


@initialiser("list_subclass")
def _fill_list(m: Machine, instance: Instance, call: Call) -> None:
    if call.values:
        _as_container(m, instance, _renamed(call, "extend"))


def _renamed(call: Call, name: str) -> Call:
    renamed = call.with_args(*call.args)
    renamed.name = name
    return renamed


@method("dict_subclass", "get setdefault update keys values items")
@method("list_subclass", "append extend insert")
@method("dict_subclass list_subclass", "__getitem__ __setitem__ __iter__ pop clear")
def _as_container(m: Machine, instance: Instance, call: Call) -> Value:
    return hooks.method_of_builtin.run(m, _contents(m, instance, call), call)
