"""Decode a script or notebook into the text that is analysed, and map positions back."""

from __future__ import annotations

import codecs
import errno
import os
import re
import stat
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from torchmp_lint.finding import Location
from torchmp_lint.source.errors import SourceError

if TYPE_CHECKING:
    from torchmp_lint.source.notebook import Cell

__all__ = [
    "SourceError",
    "SourceFile",
    "is_notebook_name",
    "read_bytes",
    "read_source",
    "source_from_bytes",
    "source_from_text",
]

MEGABYTE = 1024 * 1024
MAX_CODE_SIZE = 16 * MEGABYTE
MAX_NOTEBOOK_SIZE = 128 * MEGABYTE
"""A notebook is mostly outputs, which are never parsed as code."""

_CODING_LINE = re.compile(
    rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class SourceFile:
    """One file as Python text: no BOM, "\\n" line ends and a last newline. A notebook's cells are joined."""

    def __init__(self, path: Path, text: str, cells: Sequence[Cell] | None = None) -> None:
        self.path = path
        self.text = text
        self.is_notebook = cells is not None
        self.cells = cells or ()

    @cached_property
    def lines(self) -> list[str]:
        # `splitlines` would also break at form feeds, which Python does not count as line ends.
        return self.text.split("\n")[:-1]

    def location(self, line: int, column: int, end_line: int, end_column: int) -> Location:
        """The place that users know for a span of `text`. Everything counts from 1."""
        if not self.cells:
            return Location(self.path, line, column, end_line, end_column, None, _nth(self.lines, line))
        index = bisect_right(self.cells, line, key=lambda cell: cell.header_line) - 1
        cell = self.cells[max(index, 0)]
        line, end_line = (max(number - cell.first_line + 1, 1) for number in (line, end_line))
        return Location(self.path, line, column, end_line, end_column, cell.number, _nth(cell.lines, line))

    def text_line(self, location: Location) -> int:
        """The line of `text` on which a location starts."""
        for cell in self.cells:
            if cell.number == location.cell:
                return cell.first_line + location.line - 1
        return location.line


def read_source(path: Path) -> SourceFile:
    return source_from_bytes(path, read_bytes(path))


def read_bytes(path: Path) -> bytes:
    """The content of a regular file that is within the size limit."""
    try:
        # Asked before opening, which would block on a FIFO.
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("not a regular file")
        _require_size(status.st_size, _size_limit(path))
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise SourceError("cannot be read: it is a symlink loop") from None
        raise SourceError(f"cannot be read: {(error.strerror or str(error)).lower()}") from None


def source_from_bytes(path: Path, data: bytes) -> SourceFile:
    return source_from_text(path, decode(path, data))


def source_from_text(path: Path, text: str) -> SourceFile:
    """`text` is what the file would hold, so JSON for a notebook."""
    _require_size(len(text), _size_limit(path))
    text = text.removeprefix("\ufeff")
    if not is_notebook_name(path):
        return SourceFile(path, _normalised(text))
    from torchmp_lint.source.notebook import join_cells

    code, cells = join_cells(text)
    _require_size(len(code), MAX_CODE_SIZE)
    return SourceFile(path, _normalised(code), cells)


def decode(path: Path, data: bytes) -> str:
    """The text of a file as Python would decode it, less the BOM. Line ends stay as they are."""
    _require_size(len(data), _size_limit(path))
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise SourceError("saved as UTF-16 or UTF-32, which Python does not read; save it as UTF-8")
    if b"\0" in data:
        raise SourceError("binary data, not Python source")
    encoding = "utf-8" if is_notebook_name(path) else encoding_of(data)
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return data.decode(encoding)
    except LookupError:
        raise SourceError(f"its coding line names an unknown encoding, {encoding}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SourceError(f"line {line} is not valid {encoding}; save the file as UTF-8") from None
    except ValueError:
        raise SourceError(f"not valid {encoding}; save the file as UTF-8") from None


def encoding_of(data: bytes) -> str:
    """What a script's coding line declares, or else UTF-8. A BOM wins over the line."""
    declared = _CODING_LINE.match(data)
    if declared is None:
        return "utf-8"
    name = declared[1].decode("ascii")
    # Python accepts the line-end suffixes that Emacs adds to these two, as in `utf-8-unix`.
    family = re.match(r"(utf-8|latin-1|iso-8859-1)(-|$)", name.lower().replace("_", "-"))
    return family[1] if family else name


def _normalised(text: str) -> str:
    if "\0" in text:
        raise SourceError("binary data, not Python source")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            text = _SURROGATE.sub("\ufffd", text)
    return text if text.endswith("\n") else text + "\n"


def is_notebook_name(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(".ipynb")


def _size_limit(path: Path) -> int:
    return MAX_NOTEBOOK_SIZE if is_notebook_name(path) else MAX_CODE_SIZE


def _require_size(size: int, limit: int) -> None:
    if size > limit:
        raise SourceError(f"too large to check: {size / MEGABYTE:.1f} MB, over {limit // MEGABYTE} MB")


def _nth(lines: Sequence[str], number: int) -> str:
    return lines[number - 1] if 0 < number <= len(lines) else ""
