"""Make a project's plan from its files' indexes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from torchmp_lint.knowledge import Knowledge
from torchmp_lint.project import roles
from torchmp_lint.project.effects import AT_DEFINITION, Effects
from torchmp_lint.project.entries import Candidate, EntryFinder
from torchmp_lint.project.graph import GUARD, Graph
from torchmp_lint.project.imports import ImportGraph
from torchmp_lint.project.modules import Modules
from torchmp_lint.project.plan import HEADER, OFFERED_DATASETS, FilePlan
from torchmp_lint.project.registries import Registries
from torchmp_lint.project.symbols import Symbols
from torchmp_lint.syntax.index import FileIndex, Import
from torchmp_lint.syntax.places import TOP_LEVEL, DefId


def make_plan(
    indexes: Mapping[str, FileIndex],
    modules: Modules,
    knowledge: Knowledge,
    commands: Iterable[tuple[str, str]],
    is_entry: Callable[[Candidate], bool],
) -> dict[str, FilePlan]:
    """`commands` are the modules and functions of the project's console commands."""
    symbols = Symbols(indexes, modules, knowledge)
    graph = Graph(symbols, knowledge)
    effects = Effects(graph)
    imports = ImportGraph(symbols, modules, effects)
    registries = Registries(graph, effects, imports, modules)
    listed = registries.by_file()
    commands_in: dict[str, list[str]] = {}
    for module, function in dict.fromkeys(commands):
        target = modules.resolve(module, function.partition(".")[0], "", "")
        if target is None:
            # The packages may lie in a folder of any name, which only the build's settings give.
            namesakes = symbols.namesakes(Import(module, "", "", "always"))
            target = namesakes[0] if len(namesakes) == 1 else None
        if target and target.file:
            commands_in.setdefault(target.file, []).append(function)
    offered = set(registries.lists.get(OFFERED_DATASETS, ()))
    finder = EntryFinder(graph, effects, imports, modules, commands_in, offered)
    return {
        file: FilePlan(
            [list(candidate.entry[1:]) for candidate in finder.candidates(file) if is_entry(candidate)],
            _packed_effects(file, index, effects),
            imports.own_effects[file],
            imports.always[file],
            imports.importers[file],
            None if finder.is_test(file) else roles.examples_folder(file),
            listed[file],
            sorted(registries.readers.get(file, ())),
        )
        for file, index in indexes.items()
    }


def _packed_effects(file: str, index: FileIndex, effects: Effects) -> str:
    rows = {chunk: effects.possible[DefId(file, chunk)] for chunk in index.definitions}
    rows[GUARD] = effects.possible[DefId(file, GUARD)] | effects.possible[DefId(file, TOP_LEVEL)]
    for chunk in index.definitions:
        rows[HEADER + chunk] = effects.certain.get(DefId(file, HEADER + chunk), 0) & AT_DEFINITION
    return " ".join(f"{chunk}:{each}" for chunk, each in rows.items() if each)
