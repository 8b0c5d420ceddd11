"""Look through lowered code, for the few questions that running it cannot answer."""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.syntax import ir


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
