"""Remember which findings can be fixed, for as long as the files that decided it stay the same."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from torchmp_lint.engine import cache
from torchmp_lint.engine.config import resolve_settings
from torchmp_lint.finding import Finding
from torchmp_lint.fixes.grouping import Group
from torchmp_lint.fixes.places import files_of
from torchmp_lint.fixes.result import Verdict
from torchmp_lint.source.file import SourceError, read_bytes

_MAX_ENTRIES = 2_000


class Remembered:
    def __init__(self, group: Group, editable: Container[Path]) -> None:
        self._group = group
        self._editable = editable
        self._settings = resolve_settings(group.root, group.settings)
        self._file = None
        if self._settings.cache is not False:
            self._file = f"{cache.FIXES}/{cache.digest(group.root)}.json"
        self._states: dict[Path, str] = {}
        self._entries: dict[str, Any] = (cache.load(self._file) if self._file else None) or {}
        self.answers: dict[Finding, Verdict] = {}
        for finding in group.findings if self._entries else ():
            entry = self._entries.get(self._key(finding))
            if entry and self._still_holds(entry):
                self.answers[finding] = Verdict(*entry["verdict"])

    def add(self, finding: Finding, answer: Verdict, consulted: Iterable[Path | str]) -> None:
        if self._file is None:
            return
        key = self._key(finding)
        self._entries.pop(key, None)
        self._entries[key] = {
            "verdict": list(answer),
            "files": {str(path): self._state(path) for path in consulted if isinstance(path, Path)},
            "searches": {
                pattern: self._matches(pattern) for pattern in consulted if isinstance(pattern, str)
            },
        }

    def save(self) -> None:
        if self._file:
            cache.save(self._file, dict(list(self._entries.items())[-_MAX_ENTRIES:]))

    def _key(self, finding: Finding) -> str:
        files = files_of(finding)
        neighbours = [other for other in self._group.findings if files_of(other) & files]
        identity = (self._settings, finding, neighbours)
        return _digest(ascii(identity).encode())

    def _still_holds(self, entry: Any) -> bool:
        return all(self._state(Path(path)) == state for path, state in entry["files"].items()) and all(
            self._matches(pattern) == paths for pattern, paths in entry["searches"].items()
        )

    def _state(self, path: Path) -> str:
        if path not in self._states:
            text = self._group.overlays.get(path)
            try:
                data = read_bytes(path) if text is None else text.encode("utf-8", "replace")
            except SourceError:
                data = b""
            self._states[path] = f"{_digest(data)} {path in self._editable}"
        return self._states[path]

    def _matches(self, pattern: str) -> list[str]:
        return [f"{path} {self._state(path)}" for path in self._group.disk.search(pattern)]


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()
