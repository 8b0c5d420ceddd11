"""The tables that tie each kind of fact to its model."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import Instance, Value
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

FunctionModel = Callable[[Machine, Fact, Call], Value]
MethodModel = Callable[[Machine, Instance, Call], Value]
Initialiser = Callable[[Machine, Instance, Call], None]
AttributeModel = Callable[[Machine, Instance, Site], Value]
Finisher = Callable[[Machine, Instance], None]
Model = TypeVar("Model")

FUNCTIONS: dict[str, FunctionModel] = {}
INITIALISERS: dict[str, Initialiser] = {}
"""For library classes, which a project's classes can also derive from."""
METHODS: dict[tuple[str, str], MethodModel] = {}
"""By kind and name. The name "*" stands for every other method."""
ATTRIBUTES: dict[tuple[str, str], AttributeModel] = {}
FINISHERS: dict[str, Finisher] = {}
"""What to do with an object that was built and not seen in use."""


def _into(table: dict[Any, Any], keys: list[Hashable]) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        table.update(dict.fromkeys(keys, model))
        return model

    return register


def function(kinds: str) -> Callable[[FunctionModel], FunctionModel]:
    return _into(FUNCTIONS, list(kinds.split()))


def initialiser(kinds: str) -> Callable[[Initialiser], Initialiser]:
    return _into(INITIALISERS, list(kinds.split()))


def finisher(kinds: str) -> Callable[[Finisher], Finisher]:
    return _into(FINISHERS, list(kinds.split()))


def method(kinds: str, names: str) -> Callable[[MethodModel], MethodModel]:
    return _into(METHODS, [(kind, name) for kind in kinds.split() for name in names.split()])


def attribute(kinds: str, names: str) -> Callable[[AttributeModel], AttributeModel]:
    return _into(ATTRIBUTES, [(kind, name) for kind in kinds.split() for name in names.split()])


def method_model(instance: Instance, name: str) -> MethodModel | None:
    return METHODS.get((instance.kind, name)) or METHODS.get((instance.kind, "*"))


def has_method(instance: Instance, name: str) -> bool:
    return method_model(instance, name) is not None


def keep_arguments(m: Machine, instance: Instance, call: Call) -> None:
    """Store a constructor's arguments as attributes, as most library classes do."""
    fact, instance.notes.open = instance.fact, call.open
    unnamed = call.args[len(fact.parameters) if fact else 0 :] + ((call.extra,) if call.extra else ())
    kept = call.named(fact) | {f"<argument {index + 1}>": value for index, value in enumerate(unnamed)}
    for name, value in kept.items():
        if name not in (instance.option("drops") or ()):
            m.store.write(instance, name, value)
