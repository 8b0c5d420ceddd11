"""Disposable JSON files in the user's cache folder. One that cannot be used counts as absent."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from functools import cache
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torchmp_lint.version import __version__

Rows = dict[str, Any]
_ROWS_TO_A_CHANGE = 20
_UNUSED_SECONDS = 30 * 24 * 3600
FILES, PROJECTS, FIXES = "files", "projects", "fixes"
"""The cache's folders."""
_READING = ("source", "syntax")
_CHECKING = (*_READING, "knowledge", "project", "analysis", "rules", "engine")
_DECIDING_CODE = {FILES: _READING, PROJECTS: _CHECKING, FIXES: (*_CHECKING, "fixes")}


def cache_folder() -> Path:
    if chosen := os.environ.get("TORCHMP_LINT_CACHE_DIR"):
        return Path(chosen)
    base = (
        os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    )
    return Path(base, "torchmp-lint")


def digest(*parts: object) -> str:
    return blake2b("\0".join(map(str, parts)).encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()


@cache
def tool_digest(kind: str) -> str:
    """Changes with the version, and with any edit to the code that decides what one of the folders holds."""
    package = os.path.dirname(os.path.dirname(__file__))
    stamps = sorted(stamp for folder in _DECIDING_CODE[kind] for stamp in _stamps(f"{package}/{folder}"))
    # A newer libcst reads syntax that an older one refused. Finding it does not import it.
    parser = find_spec("libcst")
    installed = os.stat(parser.origin).st_mtime_ns if parser and parser.origin else 0
    return digest(__version__, sys.version_info[:2], installed, stamps)


def _stamps(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.is_file():
            yield entry.name, entry.stat().st_mtime_ns, entry.stat().st_size
        elif entry.name != "__pycache__":
            yield from _stamps(entry.path)


def _checksum(name: str, payload: str) -> str:
    return digest(tool_digest(name.partition("/")[0]), name, payload)


def load(name: str) -> Any:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        checksum, _, payload = (cache_folder() / name).read_text("ascii").partition("\n")
        if checksum == _checksum(name, payload):
            return json.loads(payload)
    return None


def save(name: str, data: object) -> None:
    path = cache_folder() / name
    temporary = path.with_suffix(f".{os.getpid()}.{time.monotonic_ns()}.tmp")
    try:
        payload = json.dumps(data, separators=(",", ":"))
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_text(f"{_checksum(name, payload)}\n{payload}", "ascii")
        os.replace(temporary, path)
    except (OSError, RecursionError):
        with contextlib.suppress(OSError):
            temporary.unlink()


class Tables:
    """Named tables that are stored together. A few changed rows go to a small file beside the large one."""

    def __init__(self, name: str, *, is_used: bool) -> None:
        self._name, self._changes_name = f"{name}.json", f"{name}.changes.json"
        self._edition: str
        self._base: dict[str, Rows]
        self._edition, self._base = (load(self._name) if is_used else None) or ("", {})
        edition, changes = (load(self._changes_name) if self._edition else None) or ("", {})
        self._tables: dict[str, Rows] = dict(self._base)
        for table, changed in changes.items() if edition == self._edition else ():
            rows = self._base[table] | changed
            self._tables[table] = {key: row for key, row in rows.items() if row is not None}

    def __getitem__(self, table: str) -> Rows:
        return self._tables.get(table, {})

    def save(self, tables: dict[str, Rows]) -> None:
        changes = {table: _changed(self._base.get(table, {}), rows) for table, rows in tables.items()}
        if sum(map(len, changes.values())) * _ROWS_TO_A_CHANGE < sum(map(len, self._base.values())):
            save(self._changes_name, [self._edition, changes])
        else:
            save(self._name, [f"{os.getpid()} {time.time_ns()}", tables])
            self._base = {}  # changes would now be to an edition that has gone


def _changed(old: Rows, new: Rows) -> Rows:
    """`None` stands for a row that has gone."""
    return dict.fromkeys(old.keys() - new.keys()) | {
        key: row for key, row in new.items() if row is not old.get(key) and row != old.get(key)
    }


def prune() -> None:
    """Remove our files that have not been written for a month. This looks once a day at most."""
    stamp, now = cache_folder() / "pruned", time.time()
    with contextlib.suppress(OSError):
        if stamp.exists() and now - stamp.stat().st_mtime < 24 * 3600:
            return
        stamp.touch()
        for path in cache_folder().glob("*/" + "[0-9a-f]" * 24 + ".*"):
            if now - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()
