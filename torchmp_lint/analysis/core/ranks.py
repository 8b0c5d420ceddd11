"""A program is followed on two ranks at once: 0, and 1, which stands for all the others."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torchmp_lint.analysis.core.events import FIRST_RANK, OTHER_RANK
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    FALSE,
    GLOBAL_RANK,
    NUMBER,
    SMALL,
    TRUE,
    Const,
    PerRank,
    Tensor,
    Union,
    Unknown,
    Value,
    instances,
    join_all,
    options,
)
from torchmp_lint.knowledge import suggests

RANK = PerRank(Const(0), Const(1))
RANK_AMONG_MACHINES = PerRank(Const(0), Const(1), BY_RANK | GLOBAL_RANK)
IS_FIRST_RANK = PerRank(TRUE, FALSE)
UNCOUNTED = Unknown("<uncounted>", SMALL)
"""In a loop, a count that began at zero and grows in one place. On a rank that skips that, it is zero."""


def by_name(name: str) -> Value | None:
    """What an unknown setting with this name must be."""
    return RANK if suggests("rank", name) else IS_FIRST_RANK if suggests("is_first_rank", name) else None


@contextmanager
def only_on(m: Machine, ranks: int) -> Iterator[None]:
    """The other ranks skip this block."""
    outer = m.ranks
    m.ranks &= ranks
    try:
        yield
    finally:
        m.ranks = outer


def as_seen(m: Machine, value: Value) -> Value:
    """On a path that no rank takes, a model that is wrapped only for distributed runs is the bare one."""
    if m.ranks or not isinstance(value, Union):
        return value
    return join_all(option for option in value.options if not instances(option, "ddp"))


def as_raised(m: Machine, old: Value | None, new: Value) -> Value:
    """A flag that one rank raises or works out is still down on the other, and a count is still zero."""
    if old not in (FALSE, UNCOUNTED) or new == FALSE or m.ranks not in (FIRST_RANK, OTHER_RANK):
        return new
    if not all(each in (TRUE, FALSE) or isinstance(each, (Unknown, Tensor)) for each in options(new)):
        return new
    return PerRank(NUMBER, FALSE) if m.ranks == FIRST_RANK else PerRank(FALSE, NUMBER)
