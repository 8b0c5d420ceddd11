"""What every format needs besides the results."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torchmp_lint.finding import Location
from torchmp_lint.report.text import printable

_STYLES = {
    "bold": "1",
    "dim": "2",
    "red": "1;31",
    "green": "32",
    "yellow": "1;33",
    "blue": "1;34",
    "cyan": "36",
}


class RuleText(NamedTuple):
    summary: str
    explanation: str
    repair: str


@dataclass(frozen=True)
class Context:
    folder: Path
    """Paths are shown relative to this."""
    colour: bool = False
    unicode: bool = True
    """Whether the output can carry box-drawing characters."""
    describe: Callable[[str], RuleText] | None = None
    """A rule's documentation by its code."""
    width: int = 0
    """The terminal's, at which prose is wrapped. 0 if the output goes elsewhere."""

    def paint(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.colour and text else text

    def relative(self, path: Path) -> str:
        try:
            return os.path.relpath(path, self.folder)
        except ValueError:  # on another Windows drive
            return str(path)

    def path(self, path: Path) -> str:
        return printable(self.relative(path))

    def place(self, location: Location) -> str:
        """`train.py:3:9`, or `train.ipynb:cell 2:3:9`."""
        cell = "" if location.cell is None else f"cell {location.cell}:"
        return f"{self.path(location.path)}:{cell}{location.line}:{location.column}"
