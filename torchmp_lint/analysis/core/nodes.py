"""Look through lowered code, for the few questions that running it cannot answer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from torchmp_lint.analysis.core.work import Work
from torchmp_lint.syntax import ir

Answer = TypeVar("Answer")
Code = TypeVar("Code")


def walk(node: object) -> Iterator[object]:
    """A node or block, and everything in it."""
    waiting = [node]
    while waiting:
        yield (current := waiting.pop())
        if isinstance(current, tuple):
            waiting.extend(current)


def targets_in(code: object) -> Iterator[ir.Expr]:
    """Each variable, attribute and item that code assigns."""
    for node in walk(code):
        if isinstance(node, ir.Assign):
            yield from (part for each in node.targets for part in getattr(each, "items", (each,)))
        elif isinstance(node, (ir.Update, ir.For, ir.Walrus)):
            yield node.target


def once(work: Work, read: Callable[[Code], Answer], code: Code) -> Answer:
    """`read(code)`, worked out once in a run. Code goes by its identity, since hashing it walks it too."""
    key = read, id(code)
    if key not in work.readings:
        work.readings[key] = code, read(code)
    return cast("Answer", work.readings[key][1])
