"""Names for definitions and nodes that stay the same through edits elsewhere in the file."""

from __future__ import annotations

from typing import NamedTuple

TOP_LEVEL = ""
"""The name of the chunk that holds a file's code outside its definitions."""
CONFIG = "<config>"
"""The chunk of a site in a config file. Its `at` is the line."""
NOWHERE = -2
"""The `at` of a site that stands for no node."""
DEFINED_NAME = -1
"""The `at` of the name that a chunk defines, which is numbered last."""

Span = tuple[int, int, int, int]
"""First line, first column, last line and the column after the end, all from 1."""


class DefId(NamedTuple):
    """A function, class or method, or a file's top level."""

    file: str
    chunk: str
    """Its qualified name, such as `Net.forward`. A second definition of one name ends in `#1`."""


class Site(NamedTuple):
    """A node, as yet without a position."""

    file: str
    chunk: str
    at: int
    """Its number within the chunk."""

    @property
    def definition(self) -> DefId:
        return DefId(self.file, self.chunk)


def own_name(chunk: str) -> str:
    """`forward` for `Net.forward#1`."""
    return chunk.rpartition(".")[2].partition("#")[0]


def owner_of(chunk: str) -> str:
    """The class that a chunk stands in, or else the top level."""
    return chunk.rpartition(".")[0]


def mangled(name: str, cls: str) -> str:
    """A name as Python stores it when it is written in the class `cls`: `__lock` is `_Index__lock`."""
    if cls and name.startswith("__") and not name.endswith("__") and cls.lstrip("_"):
        return f"_{cls.lstrip('_')}{name}"
    return name
