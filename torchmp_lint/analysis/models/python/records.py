"""Namespaces, dataclasses, and the classes that calls make: named tuples, enums and those of `type`."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers, enums
from torchmp_lint.analysis.core.definitions import base_lists, complete, derive
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    AUTO,
    UNKNOWN,
    Class,
    Dictionary,
    Instance,
    Sequence,
    Value,
    constant,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.python.builtins import make_dictionary
from torchmp_lint.knowledge import Fact


@initialiser("namespace")
def _namespace(m: Machine, instance: Instance, call: Call) -> None:
    for key, value in make_dictionary(m, call).cell.items():
        m.store.write(instance, key, value)


@function("namedtuple")
def _namedtuple(m: Machine, fact: Fact, call: Call) -> Value:
    given = call.get(1, "field_names")
    spelled = (
        map(constant, containers.stored(given).values) if isinstance(given, Sequence) else [constant(given)]
    )
    cls = derive(m, call.site, str(constant(call.first)), ())
    cls.is_record = cls.is_tuple = cls.is_made_by_a_call = True
    cls.fields = tuple(name for text in spelled for name in str(text).replace(",", " ").split())
    return cls


def made_by_type(m: Machine, call: Call) -> Value:
    """`type(name, bases, members)`. Where a base is one of several, there is a class for each."""
    name, bases, members = constant(call.first), m.iterate(call.args[1], call.site), call.args[2]
    if not (bases.exact and isinstance(members, Dictionary) and (isinstance(name, str) or m.frame.function)):
        return UNKNOWN
    made = []
    for chosen in base_lists([list(options(each)) for each in bases.values]):
        cls = derive(m, call.site, name or "<name>", chosen)
        cls.cell.update({key.value: value for key, value in containers.entries(members)})
        cls.is_made_by_a_call = True
        complete(m, cls)
        made.append(cls)
    return join_all(made)


@function("enum")
def _enum(m: Machine, fact: Fact, call: Call) -> Value:
    """`Enum("Mode", "FAST SLOW")`. The names may also be a list, or the keys of a dictionary."""
    given = call.get(1, "names") or UNKNOWN
    members: dict[object, Value] = {None: AUTO}
    if isinstance(text := constant(given), str):
        members = dict.fromkeys(text.replace(",", " ").split(), AUTO)
    elif isinstance(given, Dictionary) and containers.stored(given).exact:
        members = {key.value: value for key, value in containers.entries(given)}
    elif isinstance(given, Sequence) and containers.stored(given).exact:
        members = dict.fromkeys(map(constant, containers.stored(given).values), AUTO)
    if None in members or call.keywords.keys() - {"names", "module"}:
        return UNKNOWN
    cls = m.new(Class, call.site)
    cls.qualname, cls.order, cls.library_bases = str(constant(call.first)), (cls,), frozenset({fact.name})
    cls.cell.update(members)
    enums.make_members(m, cls)
    return cls


@function("dataclass")
def _dataclass(m: Machine, fact: Fact, call: Call) -> Value:
    decorator = m.new_instance(call.site, fact)
    return _mark_record(m, decorator, call) if call.args else decorator


@method("dataclass", "__call__")
def _mark_record(m: Machine, decorator: Instance, call: Call) -> Value:
    if isinstance(cls := call.first, Class):
        cls.is_record = True
        # attrs needs no annotation on a field.
        cls.fields += tuple(str(name) for name, value in cls.cell.items() if instances(value, "field"))
    return cls


@function("field")
def _field(m: Machine, fact: Fact, call: Call) -> Value:
    given = call.named(fact).items()
    kept = {key: value for key, value in given if key in ("default", "default_factory", "factory")}
    return m.new_instance(call.site, fact, **kept)


@function("asdict")
def _asdict(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_dictionary(call.site, call.first.cell) if isinstance(call.first, Instance) else UNKNOWN
