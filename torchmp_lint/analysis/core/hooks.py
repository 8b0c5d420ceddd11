"""Where the core hands over to a library model. Models fill these in, so the core imports none of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, ParamSpec, TypeVar

from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Class,
    Config,
    Container,
    External,
    Function,
    Instance,
    Items,
    Slot,
    Union,
    Unknown,
    Value,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

if TYPE_CHECKING:
    from torchmp_lint.analysis.core.machine import Call, Machine, Path

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Hook(Generic[Arguments, Result]):
    """The decorated function gives the signature, and what happens without a model."""

    def __init__(self, default: Callable[Arguments, Result]) -> None:
        self.run = default

    def model(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        self.run = function
        return function


@Hook
def call_unknown(m: Machine, callee: Value, call: Call) -> Value:
    return UNKNOWN


@Hook
def call_compiled(m: Machine, function: Function, call: Call) -> Value:
    """A function that a decorator has compiled to run in parallel."""
    return UNKNOWN


@Hook
def located_by(m: Machine, function: Function, call: Call, result: Value) -> Value:
    """What a function of one argument has returned, which may be the code that this argument names."""
    return result


@Hook
def method_of_builtin(m: Machine, receiver: Value, call: Call) -> Value:
    """Of a container, a string, a function or a class."""
    return UNKNOWN


@Hook
def method_of_config(m: Machine, config: Config, call: Call) -> Value | None:
    """`None` for a method that it has as any dictionary does."""
    return None


@Hook
def method_of_other(m: Machine, receiver: Value, call: Call) -> Value:
    """Here and below, "other" is a tensor, a device or an unknown value."""
    return UNKNOWN


@Hook
def inherited_by_class(m: Machine, cls: Class, name: str) -> Value:
    """What a class of the project has from a library's base, under a name that it does not define."""
    return Unknown(name)


@Hook
def attribute_of_other(m: Machine, base: Value, name: str) -> Value:
    return Unknown(name)


@Hook
def set_attribute_of_other(m: Machine, name: str, value: Value) -> None:
    pass


@Hook
def identify_by_attribute(m: Machine, name: str, value: Value, site: Site) -> Instance | None:
    """What an unknown object must be, if it is given this attribute."""
    return None


@Hook
def identify_parameter(m: Machine, function: Function, parameter: ir.Parameter) -> Value | None:
    """What a caller that is out of sight must hand to this parameter."""
    return None


@Hook
def item_of_other(m: Machine, base: Value, key: Value, site: Site) -> Value:
    return UNKNOWN


@Hook
def operate_on_tensors(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    return UNKNOWN


@Hook
def update_in_place(m: Machine, target: Value, operand: Value, site: Site) -> None:
    """`target += operand`, or the like."""


@Hook
def assume_equal(m: Machine, left: ir.Expr, right: ir.Expr) -> None:
    """A branch is taken on which these two are equal."""


@Hook
def assume_flag(m: Machine, test: ir.Expr, outcome: bool) -> None:
    """A branch is taken on which this variable or attribute has that truth."""


@Hook
def stored_in_module(m: Machine, slot: Slot, value: Value) -> Value:
    """`value` as it stands once it is assigned to an attribute of an `nn.Module`."""
    return value


@Hook
def read_from_module(m: Machine, module: Instance, value: Value, name: str) -> Value:
    return value


@Hook
def read_from_class(m: Machine, module: Instance, value: Value, name: str) -> Value:
    """An `nn.Module` is asked for what only its class has."""
    return value


@Hook
def read_from_helper(m: Machine, helper: Instance, value: Value, name: str) -> Value:
    return value


@Hook
def read_from_library(m: Machine, owner: External, name: str, site: Site) -> None:
    """A child reads an attribute of a library's module or object."""


@Hook
def missing_from_module(m: Machine, module: Instance, name: str, site: Site) -> None:
    """An `nn.Module` is asked for an attribute that it was not seen to get."""


@Hook
def part_of_model(m: Machine, model: Instance, name: str, site: Site) -> Value | None:
    """A layer of a library's model, which the program was not seen to build."""
    return None


@Hook
def asked_for_module(m: Machine, model: Value, site: Site) -> Value:
    """Those of a union's options that can answer for `.module`."""
    return model


@Hook
def sides_of(m: Machine, choice: ir.If | ir.Conditional, then: Path, otherwise: Path) -> tuple[Path, Path]:
    """The two sides of a condition, each knowing whether its models are wrapped."""
    return then, otherwise


@Hook
def arguments_for(m: Machine, receiver: Value, choices: Union, call: Call) -> Call:
    """What a method's arguments must be, if the object turns out to be this one of the choices."""
    return call


@Hook
def is_handed_in(m: Machine, slot: Slot, container: Container) -> bool:
    """Whether a container stays its giver's concern when it is assigned to an attribute."""
    return False


@Hook
def iterate_subclass(m: Machine, source: Instance, site: Site, run: Callable[[], Items]) -> Items:
    """`run` iterates an object that derives from a library's class and has an `__iter__` of its own."""
    return run()


@Hook
def taken_from(m: Machine, container: Container, value: Value) -> Value:
    return value


@Hook
def library_imported(m: Machine, dotted: str, site: Site) -> None:
    pass


@Hook
def initialise_unknown_base(m: Machine, instance: Instance, call: Call) -> None:
    """The constructor of a library class that no fact describes runs for a class of the project."""


@Hook
def environment_variable(name: Value) -> Value:
    return UNKNOWN


@Hook
def set_environment_variable(m: Machine, name: Value, value: Value, site: Site) -> None:
    pass


@Hook
def build_parts(m: Machine, owner: Instance, site: Site) -> None:
    """A library's object turns the settings that it was given into objects."""


@Hook
def decorated(m: Machine, decorator: ir.Expr, function: Function) -> None:
    pass
