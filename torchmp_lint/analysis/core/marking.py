"""Add traits to values that have already been computed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from operator import is_

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    NEVER,
    Container,
    Heap,
    Instance,
    Items,
    PerRank,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    one_for_each,
    options,
)

_DEPTH = 3


def with_traits(value: Value, added: int, removed: int = 0) -> Value:
    """The same object if nothing changes."""
    if isinstance(value, (Union, Items)):
        old = value.options if isinstance(value, Union) else value.values
        new = tuple([with_traits(each, added, removed) for each in old])
        if all(map(is_, new, old)):
            return value
        return one_for_each(value, new) if isinstance(value, Union) else replace(value, values=new)
    if value is NEVER or not isinstance(value, (Unknown, Tensor, Text, PerRank)):
        return value
    traits = value.traits & ~removed | added
    return value if traits == value.traits else replace(value, traits=traits)


def marked(m: Machine, value: Value, traits: int, since: int) -> Value:
    """`value` with these traits, as is all that it holds in containers and records made after `since`."""
    level, seen = [value], set[Value]()
    for _ in range(_DEPTH):
        holders = [each for held in level for each in _open_parts(held, since)]
        level = []
        for holder in holders:
            if holder in seen:
                continue
            seen.add(holder)
            for key, part in list(holder.cell.items()):
                level += part.values if isinstance(part, Items) else (part,)
                if (new := with_traits(part, traits)) is not part:
                    m.store.write(holder, key, new)
    return with_traits(value, traits)


def _open_parts(value: Value, since: int) -> Iterator[Heap]:
    for each in options(value):
        is_record = isinstance(each, Instance) and each.kind in ("", "namespace")
        if isinstance(each, Heap) and each.born > since and (is_record or isinstance(each, Container)):
            yield each
