"""Look through lowered code, for the few questions that running it cannot answer."""

from __future__ import annotations

from collections.abc import Iterator


def walk(node: object) -> Iterator[object]:
    """A node or block, and everything in it."""
    waiting = [node]
    while waiting:
        yield (current := waiting.pop())
        if isinstance(current, tuple):
            waiting.extend(current)
