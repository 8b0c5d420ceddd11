"""Spread effects along the reference graph until nothing changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from torchmp_lint.knowledge.effects import PROCESS_STATE, Effect
from torchmp_lint.project.graph import DECORATORS, Graph, Node
from torchmp_lint.project.plan import HEADER
from torchmp_lint.project.symbols import VARIABLE
from torchmp_lint.syntax.index import ITEM, PICKED, Definition, Kept
from torchmp_lint.syntax.places import DefId, own_name, owner_of

Key = TypeVar("Key")
_ALL = -1
_TENSOR, _MODULE, _LOOSE = Effect.MAKES_TENSOR.value, Effect.MAKES_MODULE.value, Effect.KEEPS_LOOSE.value
_GROUP = Effect.NEEDS_GROUP.value
_OF_A_VALUE = ~int(Effect.REGISTERS | Effect.SETS_UP | Effect.KEEPS_LOOSE | Effect.READS_COMMAND_LINE)
"""Reading a variable does not repeat what making its value changed."""
_OF_A_DECORATOR = ~int(Effect.MAKES_UNPICKLABLE | Effect.KEEPS_LOOSE | Effect.NEEDS_GROUP)
"""Nearly every decorator defines a wrapper, which says nothing of the code that it wraps."""
AT_DEFINITION = int(PROCESS_STATE | Effect.LOADS | Effect.REGISTERS | Effect.MAKES_UNPICKLABLE)
"""A definition whose header has none of these can wait until its name is read."""
_BUILTIN_METHODS = frozenset(name for kind in (list, dict, set, str) for name in dir(kind))


class Effects:
    """`certain` follows resolved references. `possible` also takes any method that has the right name.

    Only the first makes a function an entry, because names alone would connect most of a large library.
    The second ranks calls.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.loose: dict[DefId, set[str]] = {}
        """The attributes in which each function may keep a loose value."""
        self._masks = {where: mask for where in graph.nodes if (mask := self._mask(where)) != _ALL}
        self._users = users_of({where: node.edges for where, node in graph.nodes.items()})
        self.certain = {where: node.direct for where, node in graph.nodes.items()}
        spread(self.certain, self._users, self._masks, self.certain)
        spread(self.certain, self._users, self._masks, self._mark_keepers())
        self.possible = dict(self.certain)
        spread(self.possible, self._users, self._masks, self._link_by_name())

    def add_possible(self, gained: Mapping[DefId, int]) -> None:
        for where, effects in gained.items():
            self.possible[where] |= effects
        spread(self.possible, self._users, self._masks, gained)

    def passed_on(self, where: DefId) -> int:
        """What a reference to this brings to the code that makes it."""
        return self.certain.get(where, 0) & self._masks.get(where, _ALL)

    def of(self, node: Node) -> int:
        effects = node.direct
        for edge in node.edges:
            effects |= self.passed_on(edge)
        return effects

    def _mask(self, where: DefId) -> int:
        node = self._graph.nodes[where]
        if where.chunk.startswith(VARIABLE):
            return _OF_A_VALUE
        if where.chunk.startswith(DECORATORS):
            return _OF_A_DECORATOR
        if where.chunk.startswith(HEADER):
            return AT_DEFINITION
        # A module answers for the tensors that it makes and keeps, and for its need of a group.
        if node.direct & _MODULE and where.chunk[:1] not in ("", "<") and self._graph.symbols.is_class(where):
            return ~(_TENSOR | _LOOSE | _GROUP)
        # So does code that asks whether there is one.
        return ~_GROUP if "is_initialized" in node.attributes else _ALL

    def _mark_keepers(self) -> list[DefId]:
        for file, index in self._graph.symbols.indexes.items():
            for chunk, definition in index.definitions.items():
                where = DefId(file, chunk)
                if definition.kept and (names := set(self._loose_attributes(where, definition))):
                    self.loose[where] = names
                    self.certain[where] |= _LOOSE
        return list(self.loose)

    def _loose_attributes(self, where: DefId, definition: Definition) -> Iterator[str]:
        if not self.certain[where] & (_TENSOR | _MODULE):
            return
        kinds = [(kept, self._kind_made(where, kept)) for kept in definition.kept]
        registered = {kept.attribute for kept, kind in kinds if kind == "module"}
        for kept, kind in kinds:
            if kind == "parameter":
                continue
            node = self._graph.link(where.file, owner_of(where.chunk), kept.references)
            if kind == "module" or (kept.maker == ITEM and kept.attribute in registered):
                # A module of the project may keep a tensor that it is handed.
                if self.of(node) & _TENSOR and any(map(self._graph.symbols.is_class, node.edges)):
                    yield kept.attribute
            # One module that is picked from a table is registered by the assignment.
            elif self.of(node) & (_TENSOR if kept.maker == PICKED else _TENSOR | _MODULE):
                yield kept.attribute

    def _kind_made(self, where: DefId, kept: Kept) -> str:
        """ "parameter" or "module" if `nn.Module` registers what the outermost call makes."""
        if kept.maker in ("", ITEM, PICKED):
            return ""
        for symbol in self._graph.symbols.meaning(where.file, owner_of(where.chunk), kept.maker).symbols:
            fact = self._graph.knowledge.fact(symbol) if isinstance(symbol, str) else None
            if fact and fact.kind in ("parameter", "buffer"):
                return "parameter"
            is_class = isinstance(symbol, DefId) and self._graph.symbols.is_class(symbol)
            if (fact and fact.effects & _MODULE) or (is_class and self._graph.nodes[symbol].direct & _MODULE):  # type: ignore[index]
                return "module"
        return ""

    def _link_by_name(self) -> list[DefId]:
        """Join each unresolved attribute to the methods of that name, through one node for the name."""
        methods = []
        for file, index in self._graph.symbols.indexes.items():
            for chunk in index.definitions:
                if owner_of(chunk) and own_name(chunk) not in _BUILTIN_METHODS:
                    methods.append(DefId(file, chunk))
                    self._users.setdefault(methods[-1], []).append(DefId("", own_name(chunk)))
        for where, node in self._graph.nodes.items():
            for name in node.attributes:
                self._users.setdefault(DefId("", name), []).append(where)
        return methods


def users_of(edges: Mapping[Key, Iterable[Key]]) -> dict[Key, list[Key]]:
    users: dict[Key, list[Key]] = {}
    for user, used in edges.items():
        for each in used:
            users.setdefault(each, []).append(user)
    return users


def spread(
    effects: dict[Key, int],
    users: Mapping[Key, list[Key]],
    masks: Mapping[Key, int],
    changed: Iterable[Key],
) -> None:
    """Give each user the effects of what it uses, starting from the nodes that have `changed`."""
    waiting = [where for where in changed if effects.get(where)]
    while waiting:
        used = waiting.pop()
        passed = effects[used] & masks.get(used, _ALL)
        for user in users.get(used, ()):
            if passed & ~(before := effects.get(user, 0)):
                effects[user] = before | passed
                waiting.append(user)
