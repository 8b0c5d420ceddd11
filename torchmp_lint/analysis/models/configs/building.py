"""Build the object that a config names by a dotted path."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torchmp_lint.analysis.core import containers, imports, names
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Dictionary,
    External,
    Items,
    Sequence,
    Value,
    join_all,
    options,
)
from torchmp_lint.project.modules import target_of
from torchmp_lint.syntax.places import Site


def locate(m: Machine, dotted: str, site: Site) -> Value:
    parts = dotted.replace(":", ".").split(".")
    if not all(part.isidentifier() for part in parts):
        return UNKNOWN
    if parts[0] == "__main__":
        return _attributes(m, m.imports.modules.get(m.entry.file, UNKNOWN), parts[1:], site)
    for length in range(len(parts) - 1, 0, -1):
        module = imports.import_module(m, ".".join(parts[:length]), site)
        if not isinstance(module, External):
            return _attributes(m, module, parts[length:], site)
    return names.external(m, m.knowledge.canonical_path(".".join(parts)))


def by_name(m: Machine, name: str, site: Site) -> Value:
    """The project's classes and functions of this name, wherever they are defined."""
    modules = [imports.load(m, target_of(file), site) for file in m.code.files_defining(name)]
    return join_all(_attributes(m, module, [name], site) for module in modules)


def _attributes(m: Machine, found: Value, path: list[str], site: Site) -> Value:
    for name in path:
        found = names.settle(m.attribute(found, name, site))
    return found


def each(m: Machine, value: Value, build: Callable[[Dictionary], Value], site: Site) -> Value:
    """`value` with each dictionary in it built: every alternative, and the items of a list."""

    def one(option: Value) -> Value:
        if isinstance(option, Dictionary):
            return build(option)
        if not isinstance(option, Sequence):
            return option
        items = containers.stored(option)
        built = tuple(each(m, item, build, site) for item in items.values)
        return m.new_sequence(site, Items(built, items.exact, items.length), option.kind)

    choices = options(names.settle(value))
    if not any(isinstance(choice, (Dictionary, Sequence)) for choice in choices):
        return value
    return m.policy.each_alternative(m, [partial(one, choice) for choice in choices], site)
