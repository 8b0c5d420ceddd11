"""Enums. A member is a constant, so that it can be compared, matched and used as a key."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.values import (
    AUTO,
    Class,
    Const,
    Descriptor,
    Function,
    Lazy,
    Member,
    Value,
    constant,
    integer,
    join_all,
    options,
)

_FLAGS = {"enum.Flag", "enum.IntFlag"}
_MIXINS = {"builtins.str", "builtins.int", "enum.StrEnum", "enum.IntEnum", *_FLAGS}
"""Their members count as their values. For `Flag` that is not so in Python, but lets members combine."""


def make_members(cls: Class) -> None:
    """Turn the plain attributes of a class that derives from `Enum` into its members."""
    members: dict[str, Const] = {}
    count = 0
    for name, value in cls.cell.items():
        if not isinstance(name, str) or name[0] == "_" or isinstance(value, (Lazy, Function, Descriptor)):
            continue
        following = count + 1 if _FLAGS.isdisjoint(cls.library_bases) else 1 << count.bit_length()
        count = (integer(value) or count) if value is not AUTO else following
        if value is AUTO:
            value = Const(name.lower() if "enum.StrEnum" in cls.library_bases else count)
        # A second name for one value is an alias.
        same = (each for each in members.values() if isinstance(value, Const) and each.value.value == value)
        is_plain = isinstance(value, Const) and not _MIXINS.isdisjoint(cls.library_bases)
        members[name] = next(same, None) or Const(Member(cls, name, value, is_plain))
    cls.cell.update(members.items())
    cls.members = tuple(dict.fromkeys(members.values()))


def by_value(cls: Class, wanted: Value) -> Value:
    """`Mode("fast")`. An unknown value may stand for any member."""
    found = [each for each in cls.members if each in options(wanted) or each.value.value in options(wanted)]
    if not found and not _FLAGS.isdisjoint(cls.library_bases):
        return wanted  # several flags, or none
    return join_all(found if found and all(isinstance(o, Const) for o in options(wanted)) else cls.members)


def by_name(cls: Class, name: Value) -> Value:
    """`Mode["FAST"]`."""
    return names.settle(cls.cell[constant(name)]) if constant(name) in cls.cell else join_all(cls.members)
