"""One version of a project's files, as the repairs read it."""

from __future__ import annotations

import ast
import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from torchmp_lint.engine.tree import Tree
from torchmp_lint.finding import Finding, Location
from torchmp_lint.fixes.document import Document
from torchmp_lint.fixes.edits import Declined, Edit, in_order
from torchmp_lint.knowledge import builtin_knowledge
from torchmp_lint.project.modules import Modules
from torchmp_lint.project.plan import distributions_among
from torchmp_lint.source.errors import SourceError
from torchmp_lint.syntax.index import FileIndex

if TYPE_CHECKING:
    import libcst as cst

    from torchmp_lint.fixes.syntax.module import ParsedModule

Node = TypeVar("Node", bound="cst.CSTNode")
_EDITS_THE_PATH = r"sys\.path"


class _Folders:
    """What the import resolver asks about a project."""

    def __init__(
        self,
        root: Path,
        overlays: Iterable[Path],
        added_folders: Callable[[], Sequence[str]],
        distributions: Callable[[], Sequence[str]],
    ) -> None:
        self.added_folders, self.distributions = added_folders, distributions
        unsaved = (path.relative_to(root).as_posix() for path in overlays if path.is_relative_to(root))
        self._tree = Tree(root, dict.fromkeys(unsaved, ""))
        self._answers: dict[Hashable, Any] = {}

    def has(self, folder: str, name: str) -> bool:
        return name in self._tree.listing(folder)

    def may_bind(self, file: str, name: str) -> bool:
        return True

    def called(self, name: str) -> Sequence[str]:
        return ()  # a repair follows no import that is only a guess

    def memoised(self, ask: Callable[..., Any], *arguments: Hashable) -> Any:
        if (ask, arguments) not in self._answers:
            self._answers[ask, arguments] = ask(*arguments)
        return self._answers[ask, arguments]


class Disk:
    """What all versions share: the files as they were first read, and their parses."""

    def __init__(
        self, root: Path, list_files: Callable[[], list[Path]], overlays: Mapping[Path, str]
    ) -> None:
        self.root = root
        self._files = list_files
        self.overlays = overlays
        self.documents: dict[Path, Document] = {}
        self.modules: dict[Document, ParsedModule] = {}
        self.consulted: set[Path | str] = set()
        """The files read and the patterns searched for, on which a remembered answer depends."""
        self.searches: dict[str, list[Path]] = {}
        self._contents: dict[Path, bytes] = {}
        self._folders: list[str] | None = None
        folders = _Folders(root, overlays, self._added_folders, cache(self._distributions))
        self._imports = Modules(root.name, builtin_knowledge(), folders)

    def document(self, path: Path) -> Document:
        if path not in self.documents:
            text = self.overlays.get(path)
            self.documents[path] = Document.read(path) if text is None else Document.unsaved(path, text)
        return self.documents[path]

    def search(self, pattern: str) -> list[Path]:
        if pattern not in self.searches:
            compiled = re.compile(pattern.encode(), re.MULTILINE)
            self._contents = self._contents or {path: self._searched(path) for path in self._files()}
            self.searches[pattern] = [path for path, data in self._contents.items() if compiled.search(data)]
        return self.searches[pattern]

    def imported_file(self, importer: Path, dotted: str) -> Path | None:
        folder = posixpath.dirname(importer.as_posix().removeprefix(f"{self.root.as_posix().rstrip('/')}/"))
        target = self._imports.resolve(dotted, None, folder, folder)
        return self.root / target.file if target and target.file else None

    def _added_folders(self) -> list[str]:
        self.consulted.add(_EDITS_THE_PATH)
        if self._folders is None:
            self._folders = []
            for path in self.search(_EDITS_THE_PATH):
                with contextlib.suppress(SourceError):
                    self._folders += self.document(path).index.added_folders
        return self._folders

    def _distributions(self) -> list[str]:
        inside = (path for path in self._files() if path.is_relative_to(self.root))
        return distributions_among(path.relative_to(self.root).as_posix() for path in inside)

    def _searched(self, path: Path) -> bytes:
        try:
            if path in self.overlays or path.suffix == ".ipynb":
                return self.document(path).source.text.encode()
            return path.read_bytes() if path.is_file() else b""
        except (OSError, SourceError):
            return b""


class Draft:
    def __init__(self, disk: Disk, changed: Mapping[Path, Document] | None = None) -> None:
        self.disk = disk
        self.changed = changed or {}
        self.findings: Sequence[Finding] = ()
        """Those of every rule, selected or not, in the files under repair."""

    @property
    def overlays(self) -> dict[Path, str]:
        return {**self.disk.overlays, **{path: document.stored for path, document in self.changed.items()}}

    def name(self, path: Path) -> str:
        """What a message calls a file."""
        return Path(os.path.relpath(path, self.disk.root)).as_posix()

    def document(self, path: Path) -> Document:
        self.disk.consulted.add(path)
        try:
            return self.changed.get(path) or self.disk.document(path)
        except SourceError as error:
            raise Declined(str(error)) from error

    def module(self, path: Path) -> ParsedModule:
        from torchmp_lint.fixes.syntax.module import ParsedModule

        document = self.document(path)
        if document not in self.disk.modules:
            self.disk.modules[document] = ParsedModule(document)
        return self.disk.modules[document]

    def at(self, location: Location, kind: type[Node]) -> tuple[ParsedModule, Node]:
        module = self.module(location.path)
        return module, module.at(location, kind)

    def expression_at(self, location: Location) -> tuple[ParsedModule, cst.BaseExpression]:
        import libcst as cst

        return self.at(location, cst.BaseExpression)  # type: ignore[type-abstract]

    def indexes_with(self, *words: str) -> list[tuple[Path, FileIndex]]:
        """The indexes of the files that hold one of these words. The others need not be read as code."""
        paths = sorted({path for word in words for path in self.search(re.escape(word))})
        return [(path, self.document(path).index) for path in paths]

    def files_using(self, *names: str) -> list[Path]:
        """The files whose code has a global, an attribute or an import of one of these names."""
        return [path for path, index in self.indexes_with(*names) if not _names_in(index).isdisjoint(names)]

    def modules_using(self, *names: str) -> list[ParsedModule]:
        return [self.module(path) for path in self.files_using(*names)]

    def files_where(self, word: str, test: Callable[[ast.AST], bool]) -> list[Path]:
        """The files that hold a word and a node that passes a test. This spares libcst the others."""
        found = []
        for path in self.search(re.escape(word)):
            with contextlib.suppress(Declined):  # a file that does not compile is no part of the program
                found += [path] * any(map(test, ast.walk(self.document(path).syntax)))
        return found

    def mentioning(self, pattern: str) -> list[ParsedModule]:
        """The files that may hold something, to be parsed and looked at. The pattern must decide nothing."""
        return [self.module(path) for path in self.search(pattern)]

    def search(self, pattern: str) -> list[Path]:
        self.disk.consulted.add(pattern)
        compiled = re.compile(pattern, re.MULTILINE)
        found = [path for path in self.disk.search(pattern) if path not in self.changed]
        return sorted(
            found + [path for path, new in self.changed.items() if compiled.search(new.source.text)]
        )

    def imported_file(self, importer: Path, dotted: str) -> Path | None:
        """The project's file for a module name, which starts with dots if it is relative."""
        return self.disk.imported_file(importer, dotted)

    def edited(self, edits: Iterable[Edit]) -> Draft:
        ordered = in_order(edits)
        changed = dict(self.changed)
        for path in {edit.path for edit in ordered}:
            changed[path] = self.document(path).edited(edit for edit in ordered if edit.path == path)
        return Draft(self.disk, changed)


def _names_in(index: FileIndex) -> set[str]:
    dotted = [f"{item.module}.{item.name}" for item in index.imports]
    for each in index.definitions.values():
        dotted += (*each.references, *each.decorators, *each.bases, *each.defaults)
    for variable in index.variables.values():
        dotted += (*variable.references, *variable.aliases)
    return {name for reference in (*dotted, *(index.guarded or ())) for name in reference.split(".")}
