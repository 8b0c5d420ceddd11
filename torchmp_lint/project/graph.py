"""The reference graph: each definition and variable, what it refers to, and its own effects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from torchmp_lint.knowledge import Fact, Knowledge, suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.project.plan import HEADER
from torchmp_lint.project.symbols import VARIABLE, Symbols
from torchmp_lint.syntax.index import ANY_ENDING, Definition, Feature
from torchmp_lint.syntax.places import DefId, owner_of

GUARD = "<guard>"
"""The chunk name of the node for the code under a file's main guard."""
DECORATORS = "@@"
_CALLED_BY_BASE = {"thread": ("run",), "autograd_function": ("forward",)}
_FEATURES = {
    Feature.DEFINES_CODE | Feature.MAKES_GENERATOR: int(Effect.MAKES_UNPICKLABLE),
    Feature.WRITES_OUTSIDE: int(Effect.REGISTERS),
}


@dataclass(slots=True)
class Node:
    direct: int = 0
    """The effects of its own code, and of the libraries that it names."""
    edges: dict[DefId, None] = field(default_factory=dict)
    attributes: set[str] = field(default_factory=set)
    """What it reads from values of unknown class. Any method of such a name may be meant."""


class Graph:
    def __init__(self, symbols: Symbols, knowledge: Knowledge) -> None:
        self.symbols = symbols
        self.knowledge = knowledge
        self.nodes: dict[DefId, Node] = {}
        for file, index in symbols.indexes.items():
            for chunk, definition in index.definitions.items():
                self._add_definition(DefId(file, chunk), definition)
            self.nodes[DefId(file, GUARD)] = self.link(file, "", index.guarded or ())
        waiting = [edge for node in self.nodes.values() for edge in node.edges]
        while waiting:
            if (variable := waiting.pop()) not in self.nodes:
                cls = owner_of(variable.chunk.removeprefix(VARIABLE))
                node = self.nodes[variable] = self.link(
                    variable.file, cls, symbols.variable(variable).references
                )
                waiting += node.edges

    def link(self, file: str, cls: str, references: Iterable[str]) -> Node:
        """A node for some references, which stand in the class `cls`, if any."""
        node, signs, libraries = Node(), self.knowledge.signs, []
        for reference in references:
            if reference[0] in "=:'":
                node.direct |= signs.get(reference, 0)
                continue
            meaning = self.symbols.meaning(file, cls, reference)
            node.attributes.update(meaning.attributes)
            for symbol in meaning.symbols:
                if isinstance(symbol, DefId):
                    node.edges[symbol] = None
                elif isinstance(symbol, str):
                    node.direct |= self.knowledge.effects_of(symbol)
                    libraries.append(symbol)
        if "=num_workers" in references and _may_build_a_loader(libraries, node.attributes):
            node.direct |= Effect.LOADS.value
        # Where a class is named, so are those of its methods that are read from any value.
        classes = list(filter(self.symbols.is_class, node.edges)) if node.attributes else []
        for name in sorted(node.attributes - {"__init__"}):
            node.direct |= signs.get(f".{name}", 0)
            if name.endswith(ANY_ENDING):
                owners = [*classes, DefId(file, cls)] if cls else classes
                node.edges.update(dict.fromkeys(self._starting_with(name[:-1], owners)))
                continue
            methods = (found for each in classes for found in self.symbols.attribute(each, name))
            node.edges.update((found, None) for found in methods if isinstance(found, DefId))
        return node

    def _starting_with(self, prefix: str, classes: list[DefId]) -> Iterator[DefId]:
        bases = (base for each in classes for base in self.symbols.lineage(each) if isinstance(base, DefId))
        for base in bases:
            for name, members in self.symbols.members(base).items():
                yield from members if name.startswith(prefix) else ()

    def _add_definition(self, where: DefId, definition: Definition) -> None:
        file, chunk = where
        body = self.link(
            file, chunk if definition.kind == "class" else owner_of(chunk), definition.references
        )
        for features, effect in _FEATURES.items():
            body.direct |= effect if definition.features & features else 0
        children = [DefId(file, HEADER + child) for child in definition.children]
        body.edges.update(dict.fromkeys(child for child in children if self._has_header(child)))
        if definition.kind == "module":
            self.nodes[where] = body
            return
        header = body if definition.kind == "class" else self.link(file, "", definition.defaults)
        if definition.kind == "def":
            # A default is made where the function is defined, and used where it is called.
            body.direct |= header.direct
            body.edges.update(header.edges)
        used = self.nodes[where] = self._class(where) if definition.kind == "class" else body
        if definition.decorators:
            # What a decorator does, it may do at the definition or on each call.
            decorators = DefId(file, DECORATORS + chunk)
            node = self.nodes[decorators] = self.link(file, "", definition.decorators)
            # A decorator in a variable was made by other code, which says what it does.
            for edge in [edge for edge in node.edges if edge.chunk.startswith(VARIABLE)]:
                node.edges.update(self.link(edge.file, "", self.symbols.variable(edge).references).edges)
            header.edges[decorators] = used.edges[decorators] = None
            if definition.kind == "def" and any(map(_files_a_handler, definition.decorators)):
                header.edges[where] = None
        if definition.kind == "class":
            hooks = self.symbols.attribute(where, "__init_subclass__", skip_own=True)
            header.edges.update((hook, None) for hook in hooks if isinstance(hook, DefId))
        if self._has_header(DefId(file, HEADER + chunk)):
            self.nodes[DefId(file, HEADER + chunk)] = header

    def _has_header(self, header: DefId) -> bool:
        definition = self.symbols.indexes[header.file].definitions[header.chunk.removeprefix(HEADER)]
        return bool(definition.kind == "class" or definition.decorators or definition.defaults)

    def _class(self, cls: DefId) -> Node:
        """Whoever names a class may build it and run its special methods, or one that its base calls."""
        node, lineage = Node(), self.symbols.lineage(cls)
        libraries = [base for base in lineage if isinstance(base, str)]
        if any("forward" in self.symbols.members(base) for base in lineage if isinstance(base, DefId)):
            guessed = self.knowledge.fact_of_forward(libraries)
            node.direct |= guessed.effects if guessed else 0
        for base in lineage:
            if isinstance(base, str):
                fact = self.knowledge.fact_of_base(base)
                runs = (run for name in _called_by(fact) for run in self.symbols.attribute(cls, name))
                node.edges.update((run, None) for run in runs if isinstance(run, DefId))
                node.direct |= self.knowledge.effects_of(base) | (fact.effects if fact else 0)
                continue
            # One may be assigned, as in `__init__ = partialmethod(...)`.
            for name, members in self.symbols.members(base).items():
                if name.endswith("__") and name != "__init_subclass__":
                    node.edges.update(dict.fromkeys(members))
        return node


def _called_by(base: Fact | None) -> tuple[str, ...]:
    """The methods that a library's class calls on its subclass when the object is used."""
    if base and base.kind == "transform":
        return (*base.options.get("prepares", ()), *base.options.get("hooks", ()))
    return _CALLED_BY_BASE.get(base.kind, ()) if base else ()


def _files_a_handler(decorator: str) -> bool:
    return "." in decorator and suggests("handler_decorator", decorator.rpartition(".")[2])


def _may_build_a_loader(library_names: list[str], methods: set[str]) -> bool:
    is_named = any(suggests(meaning, name) for name in library_names for meaning in ("loader", "trainer"))
    return is_named or any(suggests("makes_a_loader", name) for name in methods)
