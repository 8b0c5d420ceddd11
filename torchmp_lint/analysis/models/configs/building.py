"""Build the object that a config names by a dotted path."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torchmp_lint.analysis.core import by_name, containers, names
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Dictionary,
    Items,
    Sequence,
    Value,
    join_all,
    options,
)
from torchmp_lint.analysis.models.python.reflection import locate
from torchmp_lint.project import plan
from torchmp_lint.syntax.places import Site


def named(m: Machine, dotted: str, site: Site) -> Value:
    """What a dotted path means. A bare name is any of the project's classes that has it."""
    module, _, name = dotted.rpartition(".")
    if module == "__main__":
        return m.attribute(m.imports.modules.get(m.entry.file, UNKNOWN), name, site)
    if module:
        return locate(m, dotted, site)
    return join_all(by_name.definition(m, each) for each in by_name.in_sight(m, plan.class_named(name)))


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
