"""All that the analysis needs to know of a project's structure, as plain data that can be cached."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from torchmp_lint.knowledge import Fact

DECLARING_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
"""Those in which a project may declare console commands."""
HEADER = "@"
"""In front of a chunk's name: what runs as it is defined, rather than when it is called."""

# The keys of the lists of what can be reached by name. The functions below make the others.
MODULES, DATASETS = "modules", "datasets"
STREAMS = "streams"
"""The datasets that have an `__iter__` of their own."""
OFFERED_DATASETS = "offered datasets"
"""Those in the packages of a project that builds no loader, and so leaves that to its users."""
MODELS = "models"
"""Modules of torch's, and functions that make them, which lead to no boundary."""
LAZY_CONFIGS = "lazy configs"
"""detectron2's configs in Python that name a loader or a dataset."""
SHARED_KINDS = ("shared_registry", "registry_function")
PLUGIN_HOOK = "register"
"""A function of this name with no parameters is called to fill the tables in whose lists it stands."""

Node = TypeVar("Node")


class Entry(NamedTuple):
    """A place where the analysis starts."""

    file: str
    kind: str
    """A program: "script", "smoke test" or "command". Or "function", "method" or "class"."""
    name: str
    chunk: str
    """The entry is needless once another one has run this chunk."""

    @property
    def is_program(self) -> bool:
        return self.kind in ("script", "smoke test", "command")

    @property
    def owner(self) -> str:
        """The class of a method."""
        return self.name.rpartition(".")[0] if self.kind == "method" else ""


class FilePlan(NamedTuple):
    entries: list[list[str]]
    """Each entry's fields, less the file."""
    effects: str
    """`chunk:number` for each chunk and header that has effects. Text loads faster than a table."""
    on_import: int
    imports: list[str]
    """The files that importing it is sure to import, in order."""
    importers: list[str]
    speaks_for: str | None
    """The folder, ending in "/", whose code its entries show the real use of. `None` for a test."""
    listed: Mapping[str, list[str]] = {}
    """Its chunks in each list of what can be reached by name."""
    readers: Sequence[str] = ()
    """The files that may reach its code by name."""


def members_of(file: str, variable: str) -> str:
    """What may register itself in a variable, or, with no file, in a library's own table."""
    return f"in {file} {variable}"


def subclasses_of(file: str, chunk: str) -> str:
    return f"under {file} {chunk}"


def class_named(name: str) -> str:
    return f"class {name}"


def offered_by(file: str) -> str:
    """The global names in a file that are worth trying where a name is unknown. These are not chunks."""
    return f"from {file}"


def makers_in(file: str) -> str:
    """In a file that offers none of those, the names of what makes something unpicklable."""
    return f"makers in {file}"


def distributions_among(files: Iterable[str]) -> list[str]:
    """The inner folders that have a `setup.py`, and so are installed before the project is run."""
    return sorted(posixpath.dirname(file) for file in files if file.endswith("/setup.py"))


def shared_table(fact: Fact) -> str:
    """Which of the libraries' own tables a dotted name belongs to, if any."""
    table: str = fact.options.get("table") or next(filter(str.isupper, fact.name.split(".")), "")
    return "TRANSFORMS" if table == "PIPELINES" else table


def closure(start: Iterable[Node], next_to: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(start)
    waiting = list(found)
    while waiting:
        fresh = set(next_to(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found


def acting_imports(file: str, plan: Mapping[str, FilePlan]) -> list[tuple[str, int]]:
    """The modules that do something when `file` is imported, with their effects, innermost first."""
    seen: set[str] = set()
    acting = []

    def visit(module: str) -> None:
        seen.add(module)
        for imported in plan[module].imports:
            if imported not in seen:
                visit(imported)
        if plan[module].on_import:
            acting.append((module, plan[module].on_import))

    if file not in plan:
        return [(file, -1)]  # only a script elsewhere can import it, so it may do anything
    visit(file)
    return acting
