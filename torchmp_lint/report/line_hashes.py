"""The fingerprint by which GitHub follows a line. Its upload action warns of any value but its own."""

from __future__ import annotations

from collections import Counter
from itertools import islice
from pathlib import Path

_WINDOW, _BASE, _END_OF_FILE = 100, 37, 0xFFFF
_NEWLINE = ord("\n")


def line_hashes(path: Path, last_line: int) -> list[str]:
    """For each line: a hash of the next hundred UTF-16 units but for blanks, and a count of repeats."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            text = "".join(islice(file, last_line + _WINDOW))
    except OSError:
        return []
    units = [
        *memoryview(text.replace(" ", "").replace("\t", "").encode("utf-16"))[2:].cast("H"),
        _END_OF_FILE,
    ]
    starts = [0, *(place + 1 for place, unit in enumerate(units) if unit == _NEWLINE)]
    units += [0] * _WINDOW
    repeats: Counter[int] = Counter()
    hashes = []
    for start in starts[:last_line]:
        value = 0
        for unit in units[start : start + _WINDOW]:
            value = (value * _BASE + unit) % 2**64
        repeats[value] += 1
        hashes.append(f"{value:x}:{repeats[value]}")
    return hashes
