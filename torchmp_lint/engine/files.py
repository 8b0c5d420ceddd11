"""Each file's state, index and lowered code, made when first needed and then kept by its content."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from torchmp_lint.engine import cache
from torchmp_lint.engine.failures import describe_failure
from torchmp_lint.engine.tree import Tree, content_digest
from torchmp_lint.source.file import SourceError, SourceFile
from torchmp_lint.syntax.index import EMPTY_INDEX, FileIndex, decode_index

if TYPE_CHECKING:
    from torchmp_lint.source.notebook import Cell
    from torchmp_lint.syntax.parsed_file import ParsedFile

_TEXTS_KEPT = 8


class FileState(NamedTuple):
    stamp: str
    digest: str
    shape: str = ""
    """Stays the same through edits that cannot change the project's plan."""
    problem: str = ""
    """Why it cannot be read at all."""
    broken_cells: Mapping[str, str] = {}
    is_internal: bool = False
    """Whether the problem is the tool's own fault."""
    added_folders: Sequence[str] = ()


@dataclass
class Contents:
    """What has been made from each file, by its name and digest. This outlives one check."""

    indexes: dict[tuple[str, str], FileIndex] = field(default_factory=dict)
    states: dict[tuple[str, str], FileState] = field(default_factory=dict)
    parsed: dict[tuple[str, str], ParsedFile] = field(default_factory=dict)
    latest: dict[str, ParsedFile] = field(default_factory=dict)
    """The last text of each file to be parsed. An edited text takes its unchanged chunks from there."""
    _digests: dict[str, list[str]] = field(default_factory=dict)

    def keep(self, file: str, digest: str, index: FileIndex) -> None:
        """Only a file's last few texts stay, because an editor makes another with each keystroke."""
        self.indexes[file, digest] = index
        digests = self._digests.setdefault(file, [])
        if digest not in digests:
            digests.append(digest)
        if len(digests) > _TEXTS_KEPT:
            oldest = file, digests.pop(0)
            for table in (self.indexes, self.states, self.parsed):
                table.pop(oldest, None)


@lru_cache(maxsize=1)
def _index_of_text(text: str, cells: tuple[Cell, ...]) -> FileIndex:
    from torchmp_lint.syntax.indexer import index_of

    return index_of(SourceFile(Path(), text, cells or None))


def indexed(source: SourceFile) -> FileIndex:
    """As `index_of`. The last answer is kept: an editor asks whether a text parses, and then checks it."""
    return _index_of_text(source.text, tuple(source.cells))


class Files:
    """Use this on a deep stack: indexing and lowering both recurse."""

    def __init__(self, tree: Tree, stored: cache.Rows, contents: Contents, *, uses_cache: bool) -> None:
        self.tree = tree
        self._stored = stored
        self._contents = contents
        self._uses_cache = uses_cache
        self._states: dict[str, FileState] = {}

    def is_known(self, file: str) -> bool:
        """Whether its state can be had without parsing it."""
        if file not in self._states:
            stamp = self.tree.stamp(file)
            stored = FileState(*self._stored[file]) if file in self._stored else None
            if stored and stamp and stored.stamp == stamp:
                self._states[file] = stored
                return True
            try:
                digest = content_digest(self.tree.source(file))
            except SourceError as error:
                self._states[file] = FileState("", cache.digest(error), problem=str(error))
                return True
            known = (
                stored if stored and stored.digest == digest else self._contents.states.get((file, digest))
            )
            if known:
                self._states[file] = known._replace(stamp=stamp)
        return file in self._states

    def state(self, file: str) -> FileState:
        if not self.is_known(file):
            self.add(file, *self.read(file))
        return self._states[file]

    def read(self, file: str) -> tuple[FileState, FileIndex]:
        """Index a file. This keeps nothing in memory, so that another process can do it."""
        stamp, digest = self.tree.stamp(file), ""
        try:
            source = self.tree.source(file)
            digest = content_digest(source)
            index = indexed(source)
        except SourceError as error:
            return FileState(stamp, digest, problem=str(error)), EMPTY_INDEX
        except Exception as error:
            return FileState(stamp, digest, problem=describe_failure(error), is_internal=True), EMPTY_INDEX
        if self._may_store(file):
            self._save(file, digest, index, self._load(file).get("blocks", {}))
        shape = cache.digest(index.shape)
        return FileState(stamp, digest, shape, "", index.broken_cells, False, index.added_folders), index

    def add(self, file: str, state: FileState, index: FileIndex) -> None:
        self._states[file] = self._contents.states[file, state.digest] = state
        self._contents.keep(file, state.digest, index)

    def give_up(self, file: str, failure: str) -> None:
        """For the rest of this check, treat the file as one that cannot be read."""
        self._states[file] = self.state(file)._replace(problem=failure, is_internal=True)

    def index(self, file: str) -> FileIndex:
        state = self.state(file)
        if state.problem:
            return EMPTY_INDEX
        if (file, state.digest) not in self._contents.indexes:
            stored = self._load(file)
            index = (
                decode_index(stored["index"]) if stored.get("digest") == state.digest else self.read(file)[1]
            )
            self._contents.keep(file, state.digest, index)
        return self._contents.indexes[file, state.digest]

    def parsed(self, file: str) -> ParsedFile:
        """Raises `SourceError` for a file that cannot be read."""
        state = self.state(file)
        if state.problem:
            raise SourceError(state.problem)
        if (file, state.digest) not in self._contents.parsed:
            from torchmp_lint.syntax.parsed_file import ParsedFile

            earlier = self._contents.latest.get(file)
            blocks = earlier.stored_blocks() if earlier else self._load(file).get("blocks", {})
            parsed = ParsedFile(self.tree.source(file), self.index(file), blocks)
            self._contents.parsed[file, state.digest] = self._contents.latest[file] = parsed
        return self._contents.parsed[file, state.digest]

    def save_lowered(self) -> None:
        for file, state in self._states.items():
            parsed = self._contents.parsed.get((file, state.digest))
            if parsed and parsed.grew and self._may_store(file):
                self._save(file, state.digest, parsed.index, parsed.stored_blocks())
                parsed.grew = False

    def release(self) -> None:
        self.save_lowered()
        self._contents.parsed.clear()
        self._contents.latest.clear()

    def rows(self) -> cache.Rows:
        """The states to store: those of the files on disk that were looked at."""
        kept = {file: self._stored[file] for file in self.tree.overlays if file in self._stored}
        saved = (item for item in self._states.items() if item[0] not in self.tree.overlays)
        return kept | {file: list(state) for file, state in saved if not state.is_internal}

    def _may_store(self, file: str) -> bool:
        return self._uses_cache and file not in self.tree.overlays

    def _name(self, file: str) -> str:
        return f"{cache.FILES}/{cache.digest(self.tree.root / file)}.json"

    def _load(self, file: str) -> dict[str, Any]:
        return (cache.load(self._name(file)) if self._uses_cache else None) or {}

    def _save(self, file: str, digest: str, index: FileIndex, blocks: dict[str, Any]) -> None:
        cache.save(self._name(file), {"digest": digest, "index": index, "blocks": blocks})
