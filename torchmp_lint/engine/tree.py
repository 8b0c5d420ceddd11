"""A project's files as this run sees them: the disk, with unsaved text laid over it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path

from torchmp_lint.engine import cache
from torchmp_lint.source.config_file import MAX_CONFIG_SIZE, decode_config
from torchmp_lint.source.file import (
    SourceError,
    SourceFile,
    is_notebook_name,
    read_bytes,
    read_source,
    source_from_text,
)

_SETTLED_NANOSECONDS = 2_000_000_000
"""A file changed this recently could change again without its times showing it."""
_LARGEST_SEARCHED = 256 * 1024 * 1024
_NAMES_OUR_SUBJECT = (b"torch", b"multiprocessing", b"concurrent")
Footprint = tuple[dict[str, str], dict[str, str]]
"""The stamps of files, and the digests of folders' names."""


class Tree:
    def __init__(self, root: Path, overlays: Mapping[str, str]) -> None:
        self.root = root
        self.overlays = overlays
        self._listings: dict[str, frozenset[str]] = {}
        self._stamps: dict[str, str] = {}
        """That of each file before it was first read."""

    def source(self, file: str) -> SourceFile:
        self.stamp(file)
        path = self.root / file
        return source_from_text(path, self.overlays[file]) if file in self.overlays else read_source(path)

    def text(self, file: str) -> str:
        """A file that is not code, such as `pyproject.toml`. One that cannot be read is empty."""
        self.stamp(file)
        try:
            return self.overlays.get(file) or read_bytes(self.root / file).decode("utf-8-sig", "replace")
        except SourceError:
            return ""

    def config_text(self, file: str) -> str:
        """Empty for a file that cannot be read, or is so large that it is data."""
        self.stamp(file)
        if file in self.overlays:
            return decode_config(self.overlays[file].encode(errors="replace"))
        try:
            is_data = os.stat(self.root / file).st_size > MAX_CONFIG_SIZE
            return "" if is_data else decode_config(read_bytes(self.root / file))
        except (SourceError, OSError):
            return ""

    def stamp(self, file: str) -> str:
        """Text that changes whenever the file does. Empty if only its content can tell."""
        stamp = "" if file in self.overlays else _stamp(os.path.join(self.root, file))
        self._stamps.setdefault(file, stamp)
        return stamp

    def distrust(self) -> None:
        """Something has changed while it was being checked."""
        self._stamps[""] = ""

    def footprint(self) -> Footprint | None:
        """The state of all that has been read, or `None` if a change to it could go unnoticed."""
        listings = {folder: self._listing_digest(folder) for folder in self._listings}
        return (self._stamps, listings) if all(self._stamps.values()) else None

    def still_has(self, footprint: Footprint) -> bool:
        stamps, listings = footprint
        return all(self.stamp(file) == stamp for file, stamp in stamps.items()) and all(
            self._listing_digest(folder) == digest for folder, digest in listings.items()
        )

    def _listing_digest(self, folder: str) -> str:
        return cache.digest(*sorted(self.listing(folder)))

    def listing(self, folder: str) -> frozenset[str]:
        """A folder's Python files and, ending in "/", its subfolders."""
        if folder not in self._listings:
            try:
                with os.scandir(f"{self.root}/{folder}") as entries:
                    names = {name for entry in entries if (name := _listed_name(entry))}
            except (OSError, ValueError):
                names = set()
            names.update(
                file.rpartition("/")[2] for file in self.overlays if file.rpartition("/")[0] == folder
            )
            self._listings[folder] = frozenset(names)
        return self._listings[folder]

    def seems_to_matter(self, file: str) -> bool:
        """Whether a file that is not Python is worth an error, although nothing was seen to import it."""
        if file in self.overlays or is_notebook_name(file):
            return True
        try:
            path = self.root / file
            is_modest = path.is_file() and path.stat().st_size < _LARGEST_SEARCHED
            data = path.read_bytes() if is_modest else read_bytes(path)
        except (SourceError, OSError):
            return True
        return b"\0" in data or any(word in data for word in _NAMES_OUR_SUBJECT)


def _stamp(path: str) -> str:
    if os.name == "nt":
        return ""  # `st_ctime` is the time of creation there, and a copy can keep the size and `st_mtime`
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return "absent"
    except (OSError, ValueError):
        return ""
    is_settled = time.time_ns() - status.st_ctime_ns >= _SETTLED_NANOSECONDS
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if is_settled else ""


def content_digest(source: SourceFile) -> str:
    return cache.digest(source.text, [(cell.number, cell.lines) for cell in source.cells])


def _listed_name(entry: os.DirEntry[str]) -> str:
    if entry.name.endswith(".py"):
        return entry.name
    try:
        is_importable = entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir()
    except OSError:
        return ""
    return f"{entry.name}/" if is_importable else ""
