"""Collect garbage only between runs.

Automatic collection halves the speed of libcst and of JSON, and keeps walking what will stay.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_ALLOWED = 500_000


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
    if gc.get_count()[0] > _OBJECTS_ALLOWED:
        # The second generation holds what was still in use at earlier collections, such as set-ups.
        gc.collect(int(gc.get_count()[1] >= 4))
