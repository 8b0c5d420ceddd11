"""The built-in functions that look into objects and classes."""

from __future__ import annotations

from torchmp_lint.analysis.core import attributes, by_name, containers, twins
from torchmp_lint.analysis.core.constants import as_flag
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import (
    BUFFER,
    DELETED,
    EMPTY,
    INHERITED,
    MAYBE_MODULE,
    NONE,
    NUMBER,
    OTHERS,
    PARAMETER,
    TRUE,
    UNKNOWN,
    Bound,
    Class,
    Const,
    Container,
    Descriptor,
    ExactType,
    External,
    Function,
    Instance,
    Items,
    Module,
    PerRank,
    Sequence,
    SomeModule,
    Super,
    Tensor,
    Text,
    Unknown,
    Value,
    constant,
    instances,
    join_all,
    member_of,
    options,
    overridable,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.python import records
from torchmp_lint.analysis.models.python.builtins import builtin
from torchmp_lint.analysis.models.torch import unwrapping, wrappers
from torchmp_lint.analysis.models.torch.datasets import INDEX
from torchmp_lint.knowledge import suggests


@builtin("property staticmethod classmethod")
def _descriptor(m: Machine, call: Call) -> Value:
    return Descriptor(call.name, call.first, call.get(1))


@builtin("super")
def _super(m: Machine, call: Call) -> Value:
    after = call.get(0) or m.frame.defining
    receiver = call.get(1) or m.frame.receiver
    after = after if isinstance(after, Class) else m.frame.defining
    return join_all(Super(after, option) for option in options(receiver)) if after and receiver else UNKNOWN


@builtin("type")
def _type(m: Machine, call: Call) -> Value:
    if len(call.args) != 1:
        return records.made_by_type(m, call) if len(call.args) == 3 else UNKNOWN
    if isinstance(call.first, Instance):
        return call.first.cls or UNKNOWN
    return join_all(map(_exact_type, options(call.first)))


def _exact_type(value: Value) -> Value:
    """A number may have been computed in another type, and a dictionary may be of a library's subclass."""
    if isinstance(value, Tensor) and not value.traits & (MAYBE_MODULE | PARAMETER):
        return ExactType("torch.Tensor")
    if isinstance(value, Sequence) and value.kind in ("list", "tuple"):
        return ExactType(f"builtins.{value.kind}")
    is_text = isinstance(value, Const) and type(value.value) is str
    return ExactType("builtins.str") if is_text and type(value) is Const else UNKNOWN


@builtin("vars globals")
def _namespace(m: Machine, call: Call) -> Value:
    owner = m.frame.module if call.name == "globals" else call.first
    if isinstance(owner, SomeModule):
        return by_name.namespace_of(m, owner, call.site)
    return attributes.attributes_of(m, owner, call.site) if isinstance(owner, (Instance, Module)) else UNKNOWN


@builtin("locals")
def _locals(m: Machine, call: Call) -> Value:
    scope = m.frame.scope
    if isinstance(scope, Module):
        return attributes.attributes_of(m, scope, call.site)
    return m.new_dictionary(call.site, scope.cell)


@builtin("getattr")
def _getattr(m: Machine, call: Call) -> Value:
    owner, default = call.first, call.get(2)
    found = []
    for key in options(call.get(1) or UNKNOWN):
        name = constant(key)
        if not isinstance(name, str) and any(isinstance(o, (Module, SomeModule)) for o in options(owner)):
            found.append(by_name.any_member(m, owner, key, call.site))
        elif isinstance(owner, Instance) and _pattern(key) in owner.cell:
            found.append(m.attribute(owner, _pattern(key), call.site))
        elif not isinstance(name, str):
            for each in options(owner):
                found += by_name.methods_that_fit(m, each, key, call.site)
            others = owner.cell.get(OTHERS) if isinstance(owner, Instance) else None
            found.append(
                others.element if isinstance(others, Items) else Unknown(traits=traits_of(owner) & INHERITED)
            )
            if isinstance(owner, External):
                found.append(External(f"{owner.name}.<any>"))
        elif default == owner and instances(owner, "data_parallel", "ddp"):
            # In `getattr(model, "module", model)`, each that the model may be is its own default.
            found += [
                m.attribute(each, name, call.site) if _has(each, name) else each for each in options(owner)
            ]
        elif default and (present := _has(owner, name)) is not True:
            found += [default] if present is False else [default, m.attribute(owner, name, call.site)]
        else:
            found.append(m.attribute(owner, name, call.site))
    return join_all(found)


@builtin("setattr delattr")
def _setattr(m: Machine, call: Call) -> Value:
    value = DELETED if call.name == "delattr" else call.get(2) or UNKNOWN
    if isinstance(name := constant(call.get(1)), str):
        m.set_attribute(call.first, name, value, call.site, call.site)
        return NONE
    for owner in options(call.first):
        if isinstance(owner, Class) and owner.is_record:
            _open_defaults(m, owner)
        elif isinstance(owner, Module) or (isinstance(owner, Instance) and not owner.is_module):
            twins.note_override(m, owner, call.site)
    for instance in instances(call.first):
        if value is DELETED or value == NONE:
            continue
        for module in instances(value):
            module.registered = module.registered or instance.is_module
        if instance.is_module and isinstance(value, Tensor):
            if (pattern := _pattern(call.get(1))) and not value.traits & (PARAMETER | BUFFER):
                m.set_attribute(instance, pattern, value, call.site, call.site)
            else:
                instance.notes.parameter_origins |= {value.origin}
            value = UNKNOWN
        others = instance.cell.get(OTHERS, EMPTY)
        m.store.write(
            instance, OTHERS, some_of([*(others.values if isinstance(others, Items) else ()), value])
        )
    return NONE


def _open_defaults(m: Machine, cls: Class) -> None:
    """A dataclass that is itself used as the settings may have any of its fields overridden."""
    for name in cls.fields:
        if isinstance(default := cls.cell.get(name), Const):
            m.store.write(cls, name, overridable(default, name))


def _pattern(name: Value | None) -> str:
    """One name for all the attributes that `f"table_{level}"` may mean."""
    return f"{name.prefix}*{name.suffix}" if isinstance(name, Text) else ""


@builtin("hasattr")
def _hasattr(m: Machine, call: Call) -> Value:
    name = constant(call.get(1))
    if isinstance(call.first, External) and suggests("in_every_torch", f"{call.first.name}.{name}"):
        return TRUE
    return as_flag(_has(call.first, name) if isinstance(name, str) else None)


def _has(owner: Value, name: str) -> bool | None:
    if not isinstance(owner, Instance):
        return None
    if DELETED not in options(owner.cell.get(name, DELETED)) or defines(owner.cls, name):
        return True
    if unwrapping.lacks(owner, name):
        return False
    is_whole = (
        owner.cls
        and not owner.cls.has_unknown_base
        and owner.kind in ("", "dataset")
        and OTHERS not in owner.cell
    )
    return False if is_whole and not defines(owner.cls, "__getattr__") and name not in owner.cell else None


@builtin("callable")
def _callable(m: Machine, call: Call) -> Value:
    def is_callable(value: Value) -> bool | None:
        if isinstance(value, (Function, Bound, Class)) or (
            isinstance(value, Instance) and defines(value.cls, "__call__")
        ):
            return True
        return False if isinstance(value, (Const, Container)) else None

    return _agreed(set(map(is_callable, options(call.first))))


@builtin("isgeneratorfunction isasyncgenfunction")
def _is_generator_function(m: Machine, call: Call) -> Value:
    """Whether one is asynchronous is not kept, so only a function that yields nothing gets an answer."""
    functions = (each.function if isinstance(each, Bound) else each for each in options(call.first))
    return _agreed(
        {None if not isinstance(each, Function) or each.is_generator else False for each in functions}
    )


@builtin("issubclass")
def _issubclass(m: Machine, call: Call) -> Value:
    return NUMBER


@builtin("isinstance")
def _isinstance(m: Machine, call: Call) -> Value:
    wanted = call.get(1) or UNKNOWN
    types = containers.stored(wanted).values if isinstance(wanted, Sequence) else (wanted,)
    wrappers.note_type_test(m, types, call.site)
    outcomes = set()
    for value in options(call.first):
        each = {_is_a(m, value, kind) for kind in types}
        outcomes.add(True if True in each else False if each == {False} else None)
    return _agreed(outcomes)


def _agreed(outcomes: set[bool | None]) -> Value:
    return as_flag(outcomes.pop() if len(outcomes) == 1 else None)


_CONCRETE_TYPES = {
    f"builtins.{name}" for name in ("str", "int", "float", "bool", "list", "tuple", "dict", "set")
} | {"torch.Tensor", "torch.device", "numpy.ndarray", "PIL.Image.Image"}
_ABSTRACT_TYPES = {
    f"{module}.{name}": kinds
    for module in ("collections.abc", "typing")
    for name, kinds in (("Sequence", ("list", "tuple")), ("Mapping", ("dict", "keywords")))
}


def _is_a(m: Machine, value: Value, kind: Value) -> bool | None:
    if value == INDEX and kind == External("builtins.int"):
        return True
    if isinstance(value, (Unknown, External, PerRank)) or traits_of(value) & MAYBE_MODULE:
        return None
    member = member_of(value)
    cls = value.cls if isinstance(value, Instance) else None if member is None else member.cls
    if isinstance(kind, Class):
        return cls is not None and any(base.site == kind.site for base in cls.order)
    if not isinstance(kind, External):
        return None
    if kind.name in ("typing.List", "typing.Tuple", "typing.Dict", "typing.Set"):
        kind = External(kind.name.lower().replace("typing", "builtins"))
    if kind.name in _ABSTRACT_TYPES and isinstance(value, Container):
        return value.kind in _ABSTRACT_TYPES[kind.name] or None
    if kind.name in _ABSTRACT_TYPES and isinstance(value, Instance) and value.kind == "dataset":
        return None if cls and cls.has_unknown_base else False
    if isinstance(value, Instance):
        fact = m.knowledge.fact(kind.name)
        if value.fact and (
            value.fact.name == kind.name or (value.is_module and kind.name == "torch.nn.Module")
        ):
            return True
        is_doubtful = (cls and (cls.has_unknown_base or cls.is_record)) or value.kind in (
            "resource",
            "namespace",
        )
        is_other = kind.name in _CONCRETE_TYPES or (
            fact and fact.kind in ("data_parallel", "ddp", "loader") and fact.kind != value.kind
        )
        return False if is_other and not is_doubtful else None
    if isinstance(value, (Container, Const)) and kind.name.endswith(".Callable"):
        return False
    if isinstance(value, Container) and kind.name.startswith(("torch.nn.", "torch.utils.data.")):
        return False
    if member is not None:
        return None
    if isinstance(value, Const):
        if kind.name.startswith("builtins."):
            return kind.name[9:] in (base.__name__ for base in type(value.value).__mro__)
        return False if value == NONE or kind.name.startswith("torch.") else None
    own = (
        f"builtins.{value.kind.replace('keywords', 'dict')}"
        if isinstance(value, Container)
        else "torch.Tensor"
        if isinstance(value, Tensor)
        else ""
    )
    if kind.name in _CONCRETE_TYPES and (own or isinstance(value, (Function, Bound))):
        return own == kind.name
    return None
