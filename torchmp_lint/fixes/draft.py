"""One version of a project's files, as the repairs read it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from torchmp_lint.finding import Finding, Location
from torchmp_lint.fixes.document import Document
from torchmp_lint.fixes.edits import Declined, Edit, in_order
from torchmp_lint.source.errors import SourceError

if TYPE_CHECKING:
    import libcst as cst

    from torchmp_lint.fixes.syntax.module import ParsedModule

Node = TypeVar("Node", bound="cst.CSTNode")


class Disk:
    """What all versions share: the files as they were first read, and their parses."""

    def __init__(
        self, root: Path, list_files: Callable[[], list[Path]], overlays: Mapping[Path, str]
    ) -> None:
        self.root = root
        self._files = cache(list_files)
        self.overlays = overlays
        self.documents: dict[Path, Document] = {}
        self.modules: dict[Document, ParsedModule] = {}
        self.consulted: set[Path | str] = set()
        """The files read and the patterns searched for, on which a remembered answer depends."""
        self.searches: dict[str, list[Path]] = {}

    def document(self, path: Path) -> Document:
        if path not in self.documents:
            text = self.overlays.get(path)
            self.documents[path] = Document.read(path) if text is None else Document.unsaved(path, text)
        return self.documents[path]

    def search(self, pattern: str) -> list[Path]:
        if pattern not in self.searches:
            compiled = re.compile(pattern.encode(), re.MULTILINE)
            self.searches[pattern] = [path for path in self._files() if compiled.search(self._searched(path))]
        return self.searches[pattern]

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

    def mentioning(self, pattern: str) -> list[ParsedModule]:
        """The files in which a regular expression matches. Start it with a word, which is quick to find."""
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
        name = dotted.lstrip(".")
        parents = list(importer.parents)
        if level := len(dotted) - len(name):
            folders = parents[level - 1 : level]
        else:
            inside = [folder for folder in parents if folder.is_relative_to(self.disk.root)]
            folders = [*inside, self.disk.root / "src"]
        for folder in folders:
            stem = folder.joinpath(*name.split("."))
            for path in (stem / "__init__.py", *([Path(f"{stem}.py")] if name else [])):
                if path in self.disk.overlays or os.path.isfile(path):
                    return path
        return None

    def edited(self, edits: Iterable[Edit]) -> Draft:
        ordered = in_order(edits)
        changed = dict(self.changed)
        for path in {edit.path for edit in ordered}:
            changed[path] = self.document(path).edited(edit for edit in ordered if edit.path == path)
        return Draft(self.disk, changed)
