"""Enums. A member is a constant, so that it can be compared, matched and used as a key."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import (
    AUTO,
    UNKNOWN,
    Class,
    Const,
    Descriptor,
    Function,
    Items,
    Lazy,
    Member,
    Sequence,
    Value,
    constant,
    integer,
    join_all,
    options,
)

_FLAGS = {"enum.Flag", "enum.IntFlag"}
_MIXINS = {"builtins.str", "builtins.int", "enum.StrEnum", "enum.IntEnum", *_FLAGS}
"""Their members count as their values. For `Flag` that is not so in Python, but lets members combine."""


def make_members(m: Machine, cls: Class) -> None:
    """Turn the plain attributes of a class that derives from `Enum` into its members."""
    members: dict[str, Const] = {}
    count = 0
    for name, value in list(cls.cell.items()):
        if not isinstance(name, str) or name[0] == "_" or isinstance(value, (Lazy, Function, Descriptor)):
            continue
        following = count + 1 if _FLAGS.isdisjoint(cls.library_bases) else 1 << count.bit_length()
        count = (integer(value) or count) if value is not AUTO else following
        if value is AUTO and (generate := _method(cls, "_generate_next_value_")):
            value = m.call(generate, Call(cls.site, Const(name), Const(1), Const(len(members)), UNKNOWN))
        elif value is AUTO:
            value = Const(name.lower() if "enum.StrEnum" in cls.library_bases else count)
        # A second name for one value is an alias.
        same = (each for each in members.values() if isinstance(value, Const) and each.value.value == value)
        is_plain = isinstance(value, Const) and not _MIXINS.isdisjoint(cls.library_bases)
        members[name] = next(same, None) or Const(Member(cls, name, value, is_plain))
    cls.cell.update(members.items())
    cls.members = tuple(dict.fromkeys(members.values()))
    if initialiser := _method(cls, "__init__"):
        for member in cls.members:
            _initialise(m, member.value, initialiser)


def _method(cls: Class, name: str) -> Value | None:
    found = next((names.settle(base.cell[name]) for base in cls.order if name in base.cell), None)
    return found.function if isinstance(found, Descriptor) else found


def _initialise(m: Machine, member: Member, initialiser: Value) -> None:
    """A constant cannot change, so the constructor fills an object that stands in for the member."""
    site, value = member.cls.site, member.value
    stand_in = m.new_instance(site, None, name=Const(member.name), value=value)
    is_tuple = isinstance(value, Sequence) and value.kind == "tuple"
    m.call(initialiser, Call(site, stand_in).spread(m.iterate(value, site) if is_tuple else Items((value,))))
    member.attributes = stand_in.cell


def by_value(cls: Class, wanted: Value) -> Value:
    """`Mode("fast")`. An unknown value may stand for any member."""
    found = [each for each in cls.members if each in options(wanted) or each.value.value in options(wanted)]
    if not found and not _FLAGS.isdisjoint(cls.library_bases):
        return wanted  # several flags, or none
    return join_all(found if found and all(isinstance(o, Const) for o in options(wanted)) else cls.members)


def by_name(cls: Class, name: Value) -> Value:
    """`Mode["FAST"]`."""
    return names.settle(cls.cell[constant(name)]) if constant(name) in cls.cell else join_all(cls.members)
