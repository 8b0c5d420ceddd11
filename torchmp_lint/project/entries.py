"""The places where the analysis can start, each with what the graph says of it."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import BOUNDARY, Effect
from torchmp_lint.project import roles
from torchmp_lint.project.effects import Effects
from torchmp_lint.project.graph import DECORATORS, GUARD, Graph, Node
from torchmp_lint.project.imports import ImportGraph
from torchmp_lint.project.modules import Modules
from torchmp_lint.project.plan import Entry, closure
from torchmp_lint.project.symbols import VARIABLE
from torchmp_lint.syntax.index import Feature
from torchmp_lint.syntax.places import TOP_LEVEL, DefId, own_name, owner_of

_SERVING_METHODS = ("forward", "__getitem__", "__getitems__", "__iter__")
_BY_RANK = int(Effect.RANK | Effect.COLLECTIVE)


class Candidate(NamedTuple):
    """A possible entry. The policy decides whether it is run."""

    entry: Entry
    effects: int
    direct: int
    """The effects of its own code alone."""
    features: int = 0
    is_in_test_suite: bool = False
    sets_loader_options: bool = False
    """Whether its file asks for workers or pinned memory anywhere."""
    may_lack_a_group: bool = False
    """Whether it is a module's public method that needs a process group, in a project that has ranks."""
    is_given_a_model: bool = False
    """Whether it is a hook to which a library's runner hands a model that may be wrapped."""
    awaits_a_loader: bool = False
    """Whether it is a dataset that a library offers, and whose constructor may make something unpicklable."""


@dataclass
class EntryFinder:
    graph: Graph
    effects: Effects
    imports: ImportGraph
    modules: Modules
    commands: dict[str, list[str]]
    """The functions in each file that are declared as console commands."""
    offered_datasets: set[DefId]

    def candidates(self, file: str) -> list[Candidate]:
        """Programs first, then callers before what they call, then classes."""
        index = self.graph.symbols.indexes[file]
        found = [*self._programs(file), *self._functions(file), *self._inherited(file), *self._classes(file)]
        if not roles.is_in_test_suite(file):
            return found
        references = {
            *(index.guarded or ()),
            *(r for each in index.definitions.values() for r in each.references),
        }
        has_options = not references.isdisjoint(("=num_workers", "=pin_memory"))
        return [each._replace(is_in_test_suite=True, sets_loader_options=has_options) for each in found]

    def is_test(self, file: str) -> bool:
        index = self.graph.symbols.indexes[file]
        return roles.is_test(file, index, is_imported=self._is_imported_by_real_code(file))

    def _is_imported_by_real_code(self, file: str) -> bool:
        return not all(map(roles.is_in_test_suite, self.imports.importers[file]))

    def _programs(self, file: str) -> Iterator[Candidate]:
        index, nodes = self.graph.symbols.indexes[file], self.graph.nodes
        top, guard = DefId(file, TOP_LEVEL), DefId(file, GUARD)
        is_main = posixpath.basename(file) == "__main__.py"
        is_in_package = self.modules.is_package(posixpath.dirname(file))
        stands_alone = self.imports.stands_alone(file)  # then it can only be a script
        is_program = index.guarded is not None or is_main or stands_alone or not file.endswith(".py")
        # In a package, a file that nothing imports shows itself to be a script by reading the command line.
        is_program = is_program or (not self.imports.importers[file] and self._reads_command_line(file))
        if is_program or self.effects.certain[top] & BOUNDARY:
            effects = self.effects.possible[top] | self.effects.possible[guard]
            effects |= self.imports.total_effects[file] & BOUNDARY
            if self._reads_command_line(file) and file in self._offering_commands:
                effects |= BOUNDARY
            kind = "smoke test" if self._is_smoke_test(file, is_in_package and not is_main) else "script"
            entry = Entry(file, kind, "", GUARD if index.guarded is not None else TOP_LEVEL)
            if roles.is_in_test_suite(file):
                # A test file is a program only if running it starts something, as `unittest.main()` does not.
                effects = (self.effects.certain[top] | self.effects.possible[guard]) & BOUNDARY
            yield Candidate(entry, effects, nodes[top].direct | nodes[guard].direct)
        for name in self.commands.get(file, ()):
            yield Candidate(Entry(file, "command", name, f"<command {name}>"), BOUNDARY, BOUNDARY)

    def _reads_command_line(self, file: str) -> bool:
        """It may do so itself, or call an application that another file has made."""
        parts = [DefId(file, TOP_LEVEL), DefId(file, GUARD)]
        parts += [
            edge for part in parts for edge in self.graph.nodes[part].edges if edge.chunk[:1] == VARIABLE
        ]
        return any(self.effects.certain[part] & Effect.READS_COMMAND_LINE for part in parts)

    @cached_property
    def _offering_commands(self) -> set[str]:
        """The files from which click, typer or fire may call a function that leads to a boundary.

        Nothing refers to such a function: it is in the script itself, or a decorator has registered it.
        """
        nodes, certain = self.graph.nodes, self.effects.certain
        leading = [where for where, effects in certain.items() if effects & BOUNDARY]
        registered = {
            file
            for file, chunk in leading
            if nodes.get(DefId(file, DECORATORS + chunk), Node()).direct & Effect.REGISTERS
        }
        return {file for file, _ in leading} | closure(registered, self.imports.importers.__getitem__)

    def _is_smoke_test(self, file: str, is_in_package: bool) -> bool:
        """Whether a guard only tries a library file out, with arguments that it makes up itself.

        One that reads the command line, or calls a function that needs no arguments, starts a real program.
        """
        index, guard = self.graph.symbols.indexes[file], DefId(file, GUARD)
        # A package's file that nothing imports is library code too, unless its guard itself starts workers.
        is_offered = is_in_package and not self.graph.nodes[guard].direct & BOUNDARY
        if not index.guarded or not (is_offered or self._is_imported_by_real_code(file)):
            return False
        called = (edge for edge in self.graph.nodes[guard].edges if edge.file == file)
        return not self._reads_command_line(file) and not any(
            (definition := index.definitions.get(edge.chunk))
            and definition.kind == "def"
            and not owner_of(edge.chunk)
            and not definition.features & Feature.TAKES_ARGUMENTS
            and self.effects.possible[edge] & BOUNDARY
            for edge in called
        )

    def _functions(self, file: str) -> Iterator[Candidate]:
        definitions, nodes = self.graph.symbols.indexes[file].definitions, self.graph.nodes
        chunks = [chunk for chunk, definition in definitions.items() if definition.kind == "def"]
        called = {
            edge.chunk
            for chunk in chunks
            for edge in nodes[DefId(file, chunk)].edges
            if edge.file == file and edge.chunk != chunk
        }

        def is_called(chunk: str) -> bool:
            return chunk in called or (own_name(chunk) == "__init__" and owner_of(chunk) in called)

        for chunk in sorted(chunks, key=lambda chunk: (is_called(chunk), -definitions[chunk].first_line)):
            where = DefId(file, chunk)
            name = ".".join(map(own_name, chunk.split(".")))
            kind = "method" if owner_of(chunk) else "function"
            if own_name(chunk) == "__init__" and owner_of(chunk):
                kind, name = "function", owner_of(name)
            effects, features = self.effects.certain[where], definitions[chunk].features
            if effects & Effect.COLLECTIVE and self._is_branched_for(where):
                features |= Feature.BRANCHES
            is_offered = kind == "method" and not own_name(chunk).startswith("_") and not is_called(chunk)
            is_of_a_module = is_offered and nodes[DefId(file, owner_of(chunk))].direct & Effect.MAKES_MODULE
            may_lack = bool(is_of_a_module and effects & Effect.NEEDS_GROUP) and self._has_ranks
            entry, direct = Entry(file, kind, name, chunk), nodes[where].direct
            is_hook = kind == "method" and self._is_a_hook_that_uses_the_model(where)
            yield Candidate(
                entry, effects, direct, features, may_lack_a_group=may_lack, is_given_a_model=is_hook
            )

    def _is_a_hook_that_uses_the_model(self, method: DefId) -> bool:
        if not suggests("stage_of_a_run", own_name(method.chunk)):
            return False
        nodes, cls = self.graph.nodes, DefId(method.file, owner_of(method.chunk))
        bases = (base for base in self.graph.symbols.lineage(cls) if isinstance(base, str))
        facts = filter(None, map(self.graph.knowledge.fact_of_base, bases))
        return any(fact.kind == "mmengine_hook" for fact in facts) and any(
            "model" in nodes[each].attributes for each in (method, *nodes[method].edges)
        )

    @cached_property
    def _has_ranks(self) -> bool:
        files = (file for file in self.graph.symbols.indexes if not self.is_test(file))
        programs = (
            each for file in files for each in self._programs(file) if each.entry.kind != "smoke test"
        )
        return any(each.effects & Effect.COLLECTIVE or each.entry.kind == "command" for each in programs)

    def _inherited(self, file: str) -> Iterator[Candidate]:
        """A base's method that leads to a boundary, on each subclass that changes what it calls."""
        symbols = self.graph.symbols
        for chunk, definition in symbols.indexes[file].definitions.items():
            cls = DefId(file, chunk)
            bases = symbols.lineage(cls)[1:] if definition.kind == "class" else ()
            names = (name for base in bases if isinstance(base, DefId) for name in symbols.members(base))
            found = {name: symbols.attribute(cls, name)[0] for name in dict.fromkeys(names)}
            leading = {
                name: method
                for name, method in found.items()
                if isinstance(method, DefId)
                and not method.chunk.startswith(VARIABLE)
                and self.effects.certain.get(method, 0) & BOUNDARY
            }
            # One that another of them calls is run from there.
            called = {
                own_name(edge.chunk)
                for method in leading.values()
                for edge in self.graph.nodes[method].edges
                if edge != method and owner_of(edge.chunk) and DefId(edge.file, owner_of(edge.chunk)) in bases
            }
            for name, method in leading.items():
                if (name in called and name != "__init__") or DefId(
                    method.file, owner_of(method.chunk)
                ) == cls:
                    continue
                if hook := self._overridden(cls, method):
                    path = ".".join(map(own_name, chunk.split(".")))
                    kind, path = ("function", path) if name == "__init__" else ("method", f"{path}.{name}")
                    yield Candidate(Entry(file, kind, path, hook), self.effects.certain[method], 0)

    def _overridden(self, cls: DefId, method: DefId) -> str:
        """A method of the class's own that an inherited one comes to call, or that sets what it reads."""
        symbols, nodes = self.graph.symbols, self.graph.nodes

        def read_by(name: str) -> Iterator[str]:
            for found in symbols.attribute(cls, name):
                yield from nodes[found].attributes if isinstance(found, DefId) and found in nodes else ()

        read = closure([own_name(method.chunk)], read_by)
        definitions = symbols.indexes[cls.file].definitions
        own = definitions[cls.chunk].children
        setters = (each for each in own if any(kept.attribute in read for kept in definitions[each].kept))
        return next((each for each in own if own_name(each) in read), "") or next(setters, "")

    def _steps_of_construction(self, cls: DefId) -> list[DefId]:
        """A class's own methods that a base's constructor calls, as OpenMMLab's do `_init_layers`."""
        symbols = self.graph.symbols
        bases = (base for base in symbols.lineage(cls)[1:] if isinstance(base, DefId))
        constructors = (each for base in bases for each in symbols.members(base).get("__init__", ()))
        nodes = (self.graph.nodes[each] for each in constructors if each in self.graph.nodes)
        called = {name for node in nodes for name in node.attributes} - {"__init__", "forward"}
        own = symbols.indexes[cls.file].definitions[cls.chunk].children
        return [DefId(cls.file, each) for each in own if own_name(each) in called]

    def _is_branched_for(self, function: DefId) -> bool:
        """Whether a decorator, or a helper that cannot be judged alone, may branch on the rank for it."""
        node, indexes = self.graph.nodes[function], self.graph.symbols.indexes
        for edge in node.edges:
            effects = self.effects.certain[edge]
            if edge.chunk.startswith(DECORATORS) and effects & Effect.RANK:
                return True
            helper = indexes[edge.file].definitions.get(edge.chunk)
            if helper and helper.features & Feature.BRANCHES:
                # The function brings what the helper lacks: the rank, or the collective.
                lacking = _BY_RANK & ~effects
                if lacking != _BY_RANK and node.direct & lacking:
                    return True
        return False

    def _has_a_part_in_loose_values(self, cls: DefId, steps: list[DefId]) -> bool:
        """Whether a module keeps one itself, or reads one that a base keeps. Bases answer for the rest."""
        symbols, nodes, effects = self.graph.symbols, self.graph.nodes, self.effects
        own: set[DefId] = set()
        inherited: set[DefId] = set()
        for base in symbols.lineage(cls):
            if isinstance(base, DefId):
                # A mixin that is no module is no entry, so its code counts as the class's own.
                is_entry = base != cls and nodes[base].direct & Effect.MAKES_MODULE
                (inherited if is_entry else own).update(*symbols.members(base).values())
        members = {each for each in own | inherited if each in nodes}
        constructors = (each for each in members if own_name(each.chunk) in ("__init__", "__post_init__"))
        building = closure((*constructors, *steps), lambda method: nodes[method].edges.keys() & members)
        kept = {name for method in building for name in effects.loose.get(method, ())}
        reached = {edge for method in building & own for edge in nodes[method].edges} - members
        return (
            any(method in effects.loose for method in building & own)
            or any(effects.passed_on(edge) & Effect.KEEPS_LOOSE for edge in reached)
            or any(not kept.isdisjoint(nodes[member].attributes) for member in own & members)
        )

    def _classes(self, file: str) -> Iterator[Candidate]:
        definitions, symbols = self.graph.symbols.indexes[file].definitions, self.graph.symbols
        for chunk in reversed(definitions):
            where = DefId(file, chunk)
            direct = self.graph.nodes[where].direct if definitions[chunk].kind == "class" else 0
            if where in self.offered_datasets:
                direct |= Effect.MAKES_DATASET.value  # a loader takes any class with `__getitem__`
            if not direct & (Effect.MAKES_DATASET | Effect.MAKES_MODULE):
                continue
            methods = {own_name(child): child for child in definitions[chunk].children}
            constructors = [each for each in symbols.attribute(where, "__init__") if isinstance(each, DefId)]
            effects = 0
            if direct & Effect.MAKES_DATASET:
                # A base's `__getitem__` may call a method that only this class has.
                for base in symbols.lineage(where):
                    for member in symbols.members(base).values() if isinstance(base, DefId) else ():
                        effects |= self.effects.possible.get(member[0], 0)
            else:
                steps = self._steps_of_construction(where)
                for each in (*constructors, *steps):
                    effects |= self.effects.certain[each]
                if effects & Effect.KEEPS_LOOSE and not self._has_a_part_in_loose_values(where, steps):
                    effects &= ~Effect.KEEPS_LOOSE.value
                if "__post_init__" in methods:
                    effects |= self.effects.certain[DefId(file, methods["__post_init__"])]
            serving = next((methods[name] for name in _SERVING_METHODS if name in methods), chunk)
            name = ".".join(map(own_name, chunk.split(".")))
            awaits = where in self.offered_datasets and any(
                self.effects.possible.get(each, 0) & Effect.MAKES_UNPICKLABLE for each in constructors
            )
            yield Candidate(Entry(file, "class", name, serving), effects, direct, awaits_a_loader=awaits)
