"""Remember answers together with what they read, and give one back only while all of that is unchanged.

What can be read is arranged in tables, such as one file's definitions or one folder's names. An answer
records the rows that it read. It stands if each table is as it was, or if at least those rows are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from torchmp_lint.engine import cache
from torchmp_lint.engine.files import Contents

Read = tuple[str, str, str]
"""A kind of table, which one, and a row."""
Sealed = list[list[str]]
"""For each table that was read: its kind, which one, the rows, its version, and the digest of those rows."""
_UNSAVED_ANSWERS = 4
_MOST_ROWS = 500
"""An answer that has read more of one table depends on all of it. Listing them would fill the cache."""


class Tables(Protocol):
    def version(self, kind: str, subject: str) -> str:
        """Changes whenever any row does."""

    def row(self, kind: str, subject: str, name: str) -> object: ...


def seal(tables: Tables, reads: Iterable[Read]) -> Sealed:
    grouped: dict[tuple[str, str], list[str]] = {}
    for kind, subject, name in sorted(reads):
        grouped.setdefault((kind, subject), []).append(name)
    return [
        [kind, subject, "", tables.version(kind, subject), ""]
        if len(names) > _MOST_ROWS
        else [
            kind,
            subject,
            "\n".join(names),
            tables.version(kind, subject),
            _digest(tables, kind, subject, names),
        ]
        for (kind, subject), names in grouped.items()
    ]


def _digest(tables: Tables, kind: str, subject: str, names: list[str]) -> str:
    return cache.digest(*(tables.row(kind, subject, name) for name in names))


def _holds(tables: Tables, reads: Sealed) -> bool:
    return all(
        tables.version(kind, subject) == version
        or (digest and _digest(tables, kind, subject, names.split("\n")) == digest)
        for kind, subject, names, version, digest in reads
    )


class Memo:
    """One project's answers. A `Checker` keeps it from one check to the next, and the cache between runs."""

    def __init__(self, name: str, *, uses_cache: bool) -> None:
        self.uses_cache = uses_cache
        self.contents = Contents()
        self._stored = cache.Tables(name, is_used=uses_cache)
        self.files = self._stored["files"]
        self._answers = dict(self._stored["answers"])
        self._unsaved: dict[str, list[list[Any]]] = {}
        self._is_changed = False

    def answer(self, tables: Tables, question: str) -> Any:
        """An earlier answer that still stands, or `None`."""
        stored = [self._answers[question]] if question in self._answers else []
        for value, reads in (*stored, *self._unsaved.get(question, ())):
            if _holds(tables, reads):
                return value
        return None

    def remember(self, question: str, value: object, reads: Sealed, *, is_saved: bool) -> None:
        """An answer that rests on text that is not saved is kept in memory only."""
        if is_saved:
            self._answers[question] = [value, reads]
            self._is_changed = True
        else:
            self._unsaved[question] = [[value, reads], *self._unsaved.get(question, ())][:_UNSAVED_ANSWERS]

    def save(self, files: cache.Rows, can_be_asked: Callable[[str], bool]) -> None:
        """Store the files' states, and the answers to those questions that can still be asked."""
        if self.uses_cache and (self._is_changed or files != self.files):
            answers = {question: each for question, each in self._answers.items() if can_be_asked(question)}
            self._stored.save({"files": files, "answers": answers})
            cache.prune()
        self.files, self._is_changed = files, False
