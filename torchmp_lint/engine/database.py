"""One project at one moment. All that planning and the analysis read comes through here, and is noted."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torchmp_lint.engine import cache
from torchmp_lint.engine.files import Files
from torchmp_lint.engine.memo import Memo, Read, Sealed, seal
from torchmp_lint.engine.tree import Tree
from torchmp_lint.project.plan import (
    DECLARING_FILES,
    HEADER,
    MODULES,
    Entry,
    FilePlan,
    acting_imports,
    class_named,
    distributions_among,
)
from torchmp_lint.settings import Settings
from torchmp_lint.source.file import SourceError
from torchmp_lint.source.project import Project
from torchmp_lint.syntax.index import FileIndex
from torchmp_lint.syntax.places import TOP_LEVEL, DefId, own_name

if TYPE_CHECKING:
    from torchmp_lint.analysis.policy import Policy
    from torchmp_lint.knowledge import Knowledge
    from torchmp_lint.project.configs import Configs
    from torchmp_lint.project.modules import Modules
    from torchmp_lint.syntax import ir

Answer = TypeVar("Answer")
# The kinds of table. See `memo.py`.
PROJECT, SHAPE, FOLDER, FILE, IMPORTS = "project", "shape", "folder", "file", "imports"
LISTS, CONFIG_TEXT, CONFIG_FILES, NAMES = "lists", "config text", "config files", "names"
SEARCH_PATH, NAMESAKES = "search path", "namesakes"
# A file's rows are its chunks' code, and these.
_EFFECTS, _BINDS, _SET_LATER, _ENTRIES, _RELATIVE = "!", "?", "=", "<entries>", "<relative>"
_UNPLANNED = FilePlan([], "", 0, [], [], None)


class Database:
    def __init__(
        self, project: Project, overlays: Mapping[str, str], memo: Memo, chosen_policy: Policy | None = None
    ) -> None:
        self.project = project
        self.memo = memo
        self.tree = Tree(project.root, overlays)
        self.files = Files(self.tree, memo.files, memo.contents, uses_cache=memo.uses_cache)
        self.plan: dict[str, FilePlan] = {}
        self.problems: dict[str, str] = {}
        """The files that the running analysis needed and could not read."""
        self._chosen_policy = chosen_policy
        self._reads: set[Read] = set()
        self._memoised: dict[Hashable, tuple[Any, tuple[Read, ...]]] = {}
        self._shared_reads: dict[Read, Read] = {}
        """One copy of each, since resolving a library's imports reads the same folders again and again."""
        self._versions: dict[tuple[str, str], str] = {}
        self._effects: dict[str, dict[str, int]] = {}
        self._acting: dict[str, list[tuple[str, int]]] = {}

    # These take long to import, and a check with nothing to analyse needs none of them.

    @cached_property
    def knowledge(self) -> Knowledge:
        from torchmp_lint.knowledge import builtin_knowledge

        return builtin_knowledge().extended(taught(self.project.settings))

    @cached_property
    def modules(self) -> Modules:
        from torchmp_lint.project.modules import Modules

        return Modules(self.project.root.name, self.knowledge, self)

    @cached_property
    def configs(self) -> Configs:
        from torchmp_lint.project.configs import Configs

        return Configs(self)

    @cached_property
    def policy(self) -> Policy:
        from torchmp_lint.analysis.budgeted import Budgeted

        return self._chosen_policy or Budgeted()

    @contextmanager
    def recording(self) -> Iterator[set[Read]]:
        """Keep a separate record of what is read meanwhile."""
        outer, self._reads = self._reads, set()
        try:
            yield self._reads
        finally:
            self._reads = outer

    def memoised(self, ask: Callable[..., Answer], *arguments: object) -> Answer:
        """`ask(*arguments)`, worked out once. Each asker comes to depend on what that read."""
        key = ask.__name__, arguments
        if key not in self._memoised:
            with self.recording() as reads:
                self._memoised[key] = ask(*arguments), tuple(map(self._shared_reads.setdefault, reads, reads))
        answer, needed = self._memoised[key]
        self._reads.update(needed)
        return cast("Answer", answer)

    def remember(self, question: str, value: object, reads: Sealed) -> None:
        overlays = self.tree.overlays
        touched = (
            {subject for kind, subject, *_ in reads if kind in (FILE, CONFIG_TEXT)} if overlays else set()
        )
        is_planned_anew = any(kind == PROJECT for kind, *_ in reads)
        is_unsaved = overlays and (is_planned_anew or not touched.isdisjoint(overlays))
        self.memo.remember(question, value, reads, is_saved=not is_unsaved)

    def revisit(self, reads: Sealed) -> None:
        """Look at what another process has read, so that this one's `tree` knows of it too."""
        if any(self.version(kind, subject) != version for kind, subject, _, version, _ in reads):
            self.tree.distrust()

    def release(self) -> None:
        """Free what only the analysis needs, for other projects to use. It is made again on demand."""
        self.files.release()
        for table in (self._memoised, self._shared_reads, self._acting, self._effects):
            table.clear()

    def seal(self, reads: set[Read]) -> Sealed:
        return seal(self, reads)

    # What planning reads.

    def read_project(self) -> dict[str, str]:
        """Depend on the shapes of all the project's files. Returns the files that may declare commands."""
        self._reads.add((PROJECT, "", ""))
        return {name: self.tree.text(name) for name in DECLARING_FILES}

    def read_shape(self, file: str) -> FileIndex:
        """The index of a file that is imported, but is not among the project's own."""
        self._reads.add((SHAPE, file, ""))
        return self.files.index(file)

    def has(self, folder: str, name: str) -> bool:
        self._reads.add((FOLDER, folder, name))
        return name in self.tree.listing(folder)

    def added_folders(self) -> list[str]:
        self._reads.add((SEARCH_PATH, "", ""))
        return self._added_folders

    @cached_property
    def _added_folders(self) -> list[str]:
        return sorted({each for file in self.project.files for each in self.files.state(file).added_folders})

    def distributions(self) -> list[str]:
        self._reads.add((SEARCH_PATH, "", ""))
        return self._distributions

    @cached_property
    def _distributions(self) -> list[str]:
        return distributions_among(self.project.files)

    def called(self, name: str) -> list[str]:
        self._reads.add((NAMESAKES, name, ""))
        return self._by_name.get(name, [])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for file in self.project.files:
            found.setdefault(file.rpartition("/")[2], []).append(file)
        return found

    def may_bind(self, file: str, name: str) -> bool:
        self._reads.add((FILE, file, _BINDS + name) if self.plan else (SHAPE, file, ""))
        index = self.files.index(file)
        bound = {*index.variables, *map(own_name, index.definitions[""].children)}
        bound.update(item.alias or item.module.partition(".")[0] for item in index.imports)
        return not bound.isdisjoint((name, "*", "__getattr__"))

    # What the analysis reads.

    def entries(self, file: str) -> list[Entry]:
        self._reads.add((FILE, file, _ENTRIES))
        return [Entry(file, *fields) for fields in self.plan.get(file, _UNPLANNED).entries]

    def block(self, file: str, chunk: str) -> ir.Block:
        self._reads.add((FILE, file, chunk))
        try:
            return self.files.parsed(file).block(chunk)
        except SourceError as error:
            self.problems[file] = str(error)
            return ()

    def index(self, file: str) -> FileIndex:
        return self.files.index(file)

    def effects(self, file: str, chunk: str) -> int:
        self._reads.add((FILE, file, _EFFECTS + chunk))
        return self._effects_in(file).get(chunk, 0)

    def effects_at_definition(self, file: str, chunk: str) -> int:
        return self._effects_in(file).get(HEADER + chunk, 0)  # part of the parent's row

    def acting_imports(self, file: str) -> list[tuple[str, int]]:
        self._reads.add((IMPORTS, "", file))
        if file not in self._acting:
            self._acting[file] = acting_imports(file, self.plan)
        return self._acting[file]

    def set_after_construction(self, file: str, cls: str) -> list[str]:
        self._reads.add((FILE, file, _SET_LATER + cls))
        definitions = self.index(file).definitions
        methods = definitions[cls].children if cls in definitions else ()
        later = (definitions[each] for each in methods if own_name(each) != "__init__")
        return sorted({kept.attribute for method in later for kept in method.kept})

    def imports_relatively(self, file: str) -> bool:
        self._reads.add((FILE, file, _RELATIVE))
        return any(item.module.startswith(".") and item.when != "later" for item in self.index(file).imports)

    def listed(self, key: str) -> list[DefId]:
        self._reads.add((LISTS, "", key))
        return self._lists.get(key, [])

    @cached_property
    def _lists(self) -> dict[str, list[DefId]]:
        lists = {MODULES: [DefId(file, TOP_LEVEL) for file in self.plan if file.endswith(".py")]}
        for file, plan in self.plan.items():
            for key, chunks in plan.listed.items():
                lists.setdefault(key, []).extend(DefId(file, chunk) for chunk in chunks)
        return lists

    def report(self, problems: Mapping[str, str]) -> None:
        self.problems.update(problems)

    def config_files(self) -> Collection[str]:
        self._reads.add((CONFIG_FILES, "", ""))
        return self._config_files

    @cached_property
    def _config_files(self) -> dict[str, None]:
        # A Python config defines nothing that has an effect, and starts nothing.
        inert = (
            file
            for file, plan in self.plan.items()
            if file.endswith(".py") and not plan.entries and not plan.effects
        )
        return dict.fromkeys(sorted({*self.project.configs, *inert}))

    def config_text(self, file: str) -> str:
        self._reads.add((CONFIG_TEXT, file, ""))
        return self.tree.config_text(file)

    def code_names(self) -> tuple[frozenset[str], dict[str, list[str]]]:
        self._reads.add((NAMES, "", ""))
        prefix, modules = class_named(""), dict[str, list[str]]()
        for file in self.plan:
            modules.setdefault(
                file.removesuffix("/__init__.py").removesuffix(".py").rpartition("/")[2], []
            ).append(file)
        return frozenset(key.removeprefix(prefix) for key in self._lists if key.startswith(prefix)), modules

    def unwrapping_definitions(self) -> list[tuple[str, str]]:
        return self.memoised(self._find_unwrapping_definitions)

    def _find_unwrapping_definitions(self) -> list[tuple[str, str]]:
        self._reads.add((PROJECT, "", ""))
        return [
            (file, chunk)
            for file, plan in self.plan.items()
            if plan.speaks_for is not None
            for chunk, definition in self.index(file).definitions.items()
            if "isinstance" in definition.references
            and any(reference.endswith(".module") for reference in definition.references)
        ]

    def _effects_in(self, file: str) -> dict[str, int]:
        if file not in self._effects:
            rows = (row.rpartition(":") for row in self.plan.get(file, _UNPLANNED).effects.split())
            self._effects[file] = {chunk: int(effects) for chunk, _, effects in rows}
        return self._effects[file]

    # The tables, for `Memo`.

    def version(self, kind: str, subject: str) -> str:
        if (kind, subject) not in self._versions:
            self._versions[kind, subject] = cache.digest(*self._whole(kind, subject))
        return self._versions[kind, subject]

    def _whole(self, kind: str, subject: str) -> list[object]:
        if kind == PROJECT:
            shapes = [f"{file} {self.files.state(file).shape}" for file in self.project.files]
            return [*shapes, *map(self.tree.text, DECLARING_FILES)]
        if kind == SHAPE:
            return [self.files.state(subject).shape]
        if kind == FOLDER:
            return [*sorted(self.tree.listing(subject))]
        if kind == CONFIG_TEXT:
            return [self.tree.config_text(subject)]
        if kind == CONFIG_FILES:
            return [*self._config_files]
        if kind == SEARCH_PATH:
            return [self._added_folders, self._distributions]
        if kind == NAMESAKES:
            return [*self._by_name.get(subject, ())]
        if kind == NAMES:
            return [*self.plan, *sorted(self._lists)]
        if kind == LISTS:
            return [(file, plan.listed) for file, plan in self.plan.items()]
        if kind == IMPORTS:
            return [(file, plan.on_import, plan.imports) for file, plan in self.plan.items()]
        plan = self.plan.get(subject, _UNPLANNED)
        return [self.files.state(subject).digest, plan.effects, plan.entries]

    def row(self, kind: str, subject: str, name: str) -> object:
        with self.recording():
            if kind == FOLDER:
                return self.has(subject, name)
            if kind == LISTS:
                return self.listed(name)
            if kind == IMPORTS:
                return self.acting_imports(name)
            return self._row_of_file(subject, name) if kind == FILE else self.version(kind, subject)

    def _row_of_file(self, file: str, name: str) -> object:
        if name.startswith(_EFFECTS):
            return self.effects(file, name[1:])
        if name.startswith(_BINDS):
            return self.may_bind(file, name[1:])
        if name.startswith(_SET_LATER):
            return self.set_after_construction(file, name[1:])
        if name in (_ENTRIES, _RELATIVE):
            return self.entries(file) if name == _ENTRIES else self.imports_relatively(file)
        definitions, state = self.index(file).definitions, self.files.state(file)
        if state.problem or name not in definitions:
            return state.problem
        children = [
            (child, definitions[child].is_plain_function, self.effects_at_definition(file, child))
            for child in definitions[name].children
        ]
        return self.files.parsed(file).code_digest(name), children


def taught(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The names in users' settings, by the known name that each behaves as."""
    return {
        "settings.launcher": settings.launchers or (),
        "settings.collective": settings.collectives or (),
        "settings.unpicklable": settings.unpicklable or (),
        "torch.utils.data.DataLoader": settings.loaders or (),
        "torch.utils.data.Dataset": settings.dataset_bases or (),
        "torch.nn.Module": settings.module_bases or (),
    }
