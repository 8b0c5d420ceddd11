"""Parse one chunk with libcst. Importing this module costs a fifth of a second, so it is put off."""

from __future__ import annotations

import libcst as cst
from libcst.metadata import PositionProvider

from torchmp_lint.syntax import ir
from torchmp_lint.syntax.lower_statements import Lowering
from torchmp_lint.syntax.places import Span


class ChunkSyntaxError(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def _parse(text: str) -> cst.Module:
    try:
        return cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        raise ChunkSyntaxError(error.raw_line) from error
    except Exception as error:  # libcst raises several unrelated types, which differ between its versions
        raise ChunkSyntaxError(1) from error


def lower(text: str, cls: str = "") -> ir.Block:
    """`cls` is the class that the text stands in, if any."""
    return Lowering(cls).block(_parse(text))


def spans(text: str) -> list[Span]:
    """The line and column, from 1, at which each numbered node starts and ends."""
    module = _parse(text)
    lowering = Lowering("")
    lowering.block(module)
    positions = cst.MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    ranges = (positions[node] for node in lowering.nodes)
    return [(at.start.line, at.start.column + 1, at.end.line, at.end.column + 1) for at in ranges]
