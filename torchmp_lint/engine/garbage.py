"""Collect garbage only between runs.

Automatic collection halves the speed of libcst and of JSON, and keeps walking what will stay.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_ALLOWED = 500_000
_ROUNDS = 3


@contextmanager
def collecting_by_hand() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_if_due() -> None:
    young, middle, old = gc.get_count()
    if young > _OBJECTS_ALLOWED:
        # What was still in use at earlier collections, such as a set-up, has moved to the older generations.
        gc.collect(0 if middle < _ROUNDS else 1 if old < _ROUNDS else 2)


def collect_all() -> None:
    """For the end of a project. Its machines may have grown old, and they hold on to its code."""
    gc.collect()
