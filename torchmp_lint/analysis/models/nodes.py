"""Look through lowered code, for the few models that must know what stands around a call."""

from __future__ import annotations

from collections.abc import Iterator


def walk(node: object) -> Iterator[object]:
    """A node or block, and everything in it."""
    waiting = [node]
    while waiting:
        yield (current := waiting.pop())
        if isinstance(current, tuple):
            waiting.extend(current)
