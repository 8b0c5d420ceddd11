"""Read and bind variables."""

from __future__ import annotations

import builtins

from torchmp_lint.analysis.core import twins
from torchmp_lint.analysis.core.events import GlobalRead, MissingName
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.ranks import RANK, as_raised
from torchmp_lint.analysis.core.values import (
    DELETED,
    NONE,
    OTHERS,
    UNKNOWN,
    Const,
    Dictionary,
    External,
    Instance,
    Lazy,
    Module,
    Scope,
    Sequence,
    Tensor,
    Union,
    Unknown,
    Unset,
    Value,
    join_all,
    named,
    options,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import TOP_LEVEL, Site

_BUILTINS = {name: External(f"builtins.{name}") for name in (*dir(builtins), "exit", "quit")}
_SETTLED = frozenset({Unknown, Instance, Tensor, Sequence, Dictionary})


def settle(value: Value) -> Value:
    """Carry out what was put off, and drop the paths on which the name is deleted."""
    if type(value) is Union:
        if not value.is_settled and any(each is DELETED or isinstance(each, Lazy) for each in value.options):
            return join_all(settle(option) for option in value.options if option is not DELETED)
        value.is_settled = True
    elif isinstance(value, Lazy):
        if value.value is None:
            # `class Dataset(Dataset)` reads the name while it is being defined, and means the earlier one.
            value.value = value.previous or UNKNOWN
            value.value = value.compute()
        if not isinstance(found := value.value, (Union, Lazy)):
            return UNKNOWN if found is DELETED else found
        # Imports in a circle can make it one of its own alternatives.
        value.value = UNKNOWN
        try:
            return settle(found)
        finally:
            value.value = found
    return UNKNOWN if value is DELETED else value


def external(m: Machine, name: str, parent: External | None = None) -> Value:
    name = m.knowledge.canonical(name)
    fact = m.knowledge.fact(name)
    if fact and fact.kind == "platform_value":
        return Const(fact.options["values"][m.host.platform])
    if fact and fact.kind == "rank_value":
        return RANK
    if fact and fact.kind == "constant":
        return Const(fact.options["value"])
    is_module = fact is not None and fact.kind == "module_object"
    return External(name, is_module, parent.method, parent.site) if parent else External(name, is_module)


def lookup(m: Machine, node: ir.Name) -> Value:
    name = node.name
    scope: Scope | None = m.frame.scope
    while type(scope) is Scope:
        value = scope.cell.get(name)
        if value is not None:
            return value if type(value) in _SETTLED else settle(value)
        scope = scope.parent
    module = m.frame.module
    value = module.cell.get(name)
    if value is None and name in _BUILTINS:
        return _BUILTINS[name]
    if value is not None and m.imports.parent is None:
        return settle(value)
    return read_global(m, module, name, m.site(node.at)) or Unknown(name)


def read_global(m: Machine, module: Module, name: str, site: Site) -> Value | None:
    value = module.cell.get(name)
    if value is None:
        value = from_stars(m, module, name, set())
    if m.imports.parent is None:
        if value is None and m.frame.scope is module:
            m.interpreters.unbound.add(site)
        return value and settle(value)
    if value is None and site in m.interpreters.unbound:
        return None  # the parent lacked it there too
    if (
        value is not None
        and m.context.process.kind != "reimport"
        and m.first_time("global", module.file, name)
    ):
        m.emit(GlobalRead(Site(module.file, TOP_LEVEL, 0), name))
    in_parent = m.imports.parent.modules.get(module.file)
    expected = in_parent.cell.get(name, DELETED) if in_parent else DELETED
    definition = m.interpreters.global_sites.get((module.file, name))
    if module.is_loading and value is None and expected is not DELETED:
        # Imports that were put off may meet in another order than in the parent, where this one worked.
        return settle(expected)
    if definition and expected is not DELETED:
        if value is None and OTHERS in module.cell:
            # The import wrote globals under names that are not known, and this may be one of them.
            return settle(expected)
        if value is None and not m.context.catches("NameError"):
            m.emit(MissingName(site, name, definition))
            return settle(expected)
        if value == NONE and expected != NONE:
            twins.read_global(m, module, name, value, expected, site)
            return Unset(None, name, definition)
    if value is not None:
        if isinstance(settle(value), (Instance, Sequence, Dictionary)):
            if in_parent and name not in in_parent.cell:
                expected = from_stars(m, in_parent, name, set()) or DELETED
            settle(expected)  # the parent may have changed it under another module's name
        twins.read_global(m, module, name, settle(value), expected, site)
    return value and settle(value)


def dereference(m: Machine, value: Value, site: Site) -> None:
    """Note the use, as an object, of a global that a spawned child sees only as `None`."""
    if type(value) is Unset:
        m.emit(MissingName(site, value.name, value.site))


def from_stars(m: Machine, module: Module, name: str, visited: set[Module]) -> Value | None:
    if not module.stars or module in visited or name.startswith("__"):
        return None
    visited.add(module)
    for star in reversed(module.stars):
        for source in options(settle(star)):
            if isinstance(source, Module):
                found = source.cell.get(name) or from_stars(m, source, name, visited)
                if found is not None:
                    return settle(found)
            elif isinstance(source, External):
                dotted = m.knowledge.canonical(f"{source.name}.{name}")
                if dotted in m.knowledge.facts:
                    return external(m, dotted)
    return None


def scope_for(m: Machine, name: str) -> Scope:
    """Where an assignment to `name` goes."""
    frame = m.frame
    if frame.function is not None:
        node = frame.function.node
        if name in node.global_names:
            return frame.module
        if name in node.nonlocal_names:
            return holder_of(m, name)
    return frame.scope


def holder_of(m: Machine, name: str) -> Scope:
    scope: Scope | None = m.frame.scope
    while scope is not None and name not in scope.cell:
        scope = scope.parent
    return scope or m.frame.module


def bind(m: Machine, name: str, value: Value, at: int) -> None:
    scope = scope_for(m, name)
    if m.ranks != m.frame.ranks:
        value = as_raised(m, scope.cell.get(name), value)
    if isinstance(scope, Module):
        bind_global(m, scope, name, value, m.site(at))
    else:
        m.store.write(scope, name, named(value, name))


def bind_global(m: Machine, module: Module, name: str, value: Value, site: Site) -> None:
    if m.imports.parent is None and value != NONE:
        m.interpreters.global_sites.setdefault((module.file, name), site)
    twins.note_write(m, module, name, site)
    m.store.write(module, name, named(value, name))
