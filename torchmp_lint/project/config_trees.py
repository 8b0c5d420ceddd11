"""Combine parsed configs: lay one over another, fill in `${...}`, and blend several candidates into one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax.config_parser import MAX_NODES, NOTHING, Node

_LONGEST_TEXT = 1_000
_LONGEST_CHAIN = 200
_REFERENCE = "\0"


class Blend(NamedTuple):
    """What several candidates have in one place. Mappings that name the same class are one alternative."""

    mappings: list[tuple[Node, dict[str, Blend]]]
    items: list[Blend] | None
    is_exact: bool
    """Whether `items` are in order. Otherwise there is one, which stands for each."""
    scalars: list[Node]
    may_be_missing: bool


def merged(base: Node, over: Node) -> Node:
    if not isinstance(over.value, dict):
        return over
    entries = {} if over.get("_delete_").value else dict(base.entries)
    for key, node in over.entries.items():
        if key != "_delete_" and not (node.text == "???" and key in entries):
            entries[key] = merged(entries[key], node) if key in entries else node
    return over.holding(entries)


def nested(path: Sequence[str], node: Node) -> Node:
    for key in reversed(path):
        node = node.holding({key: node})
    return node


def without(node: Node, *keys: str) -> Node:
    return node.holding({key: each for key, each in node.entries.items() if key not in keys})


def selector(node: Node) -> Node:
    """The string by which a mapping names its class, if it does."""
    return next(
        (each for key, each in node.entries.items() if each.text and suggests("selector", key)), NOTHING
    )


def blend(nodes: Iterable[Node], *, may_be_missing: bool = False) -> Blend:
    groups: dict[str, list[Node]] = {}
    lists: list[Node] = []
    scalars: dict[object, Node] = {}
    for node in dict.fromkeys(nodes):
        if isinstance(node.value, dict):
            groups.setdefault(selector(node).text, []).append(node)
        elif isinstance(node.value, list):
            lists.append(node)
        else:
            scalars.setdefault(node.value, node)
    mappings = [(group[0], _blend_entries(group)) for group in groups.values()]
    is_exact = len({tuple(selector(item).text for item in each.items) for each in lists}) == 1
    items = None
    if is_exact:
        items = [blend(column) for column in zip(*(each.items for each in lists), strict=True)]
    elif lists:
        items = [blend(item for each in lists for item in each.items)]
    return Blend(mappings, items, is_exact, list(scalars.values()), may_be_missing)


def _blend_entries(group: list[Node]) -> dict[str, Blend]:
    columns: dict[str, list[Node]] = {}
    for node in group:
        for key, each in node.entries.items():
            columns.setdefault(key, []).append(each)
    return {key: blend(column, may_be_missing=len(column) < len(group)) for key, column in columns.items()}


def interpolated(root: Node) -> Node:
    """Fill in OmegaConf's `${a.b}` and `${..b}`. What goes in a circle is unknown."""
    return _Interpolation(root).resolve(root, ())


class _Interpolation:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._done: dict[tuple[str, ...], Node] = {}
        self._depth = 0

    def resolve(self, node: Node, path: tuple[str, ...]) -> Node:
        if node.size == 1 and "${" not in node.text:
            return node
        if path not in self._done and self._depth < _LONGEST_CHAIN:
            self._done[path] = NOTHING
            self._depth += 1
            found = self._fill(node, path)
            self._depth -= 1
            self._done[path] = found if found.size <= MAX_NODES else NOTHING
        return self._done.get(path, NOTHING)

    def _fill(self, node: Node, path: tuple[str, ...]) -> Node:
        value = node.value
        if isinstance(value, dict):
            entries = {key: self.resolve(each, (*path, key)) for key, each in value.items()}
            return node if entries == value else node.holding(entries)
        if isinstance(value, list):
            items = [self.resolve(each, (*path, str(index))) for index, each in enumerate(value)]
            return node if items == value else node.holding(items)
        text = node.text
        while "${" in text:
            before, _, rest = text.rpartition("${")
            reference, _, after = rest.partition("}")
            found = self._resolved(reference, node, path)
            if not before and not after:
                # A device that several parts share is the one that users override.
                return NOTHING if found.text == "cpu" else found
            if before.endswith(",") and after.startswith("}") and not found.text:
                # A default that is not text stays a reference, for the resolver around it to follow.
                text = f"{before}{_REFERENCE}{reference}{after}"
                continue
            text = before + found.text + after
            if not found.text or len(text) > _LONGEST_TEXT:
                return NOTHING
        return node.holding(text)

    def _resolved(self, reference: str, node: Node, origin: tuple[str, ...]) -> Node:
        """OmegaConf's own resolvers are followed. One that the program registers is code, and is not."""
        resolver, colon, arguments = reference.partition(":")
        if not colon:
            return self._referred_to(reference.strip(), origin)
        first, _, default = (each.strip().strip("'\"") for each in arguments.partition(","))
        fallback = node.holding(default) if default not in ("", "null") else NOTHING
        if default.startswith(_REFERENCE):
            fallback = self._referred_to(default.removeprefix(_REFERENCE), origin)
        match resolver.strip():
            case "oc.env" | "env":
                return fallback
            case "oc.select" | "oc.deprecated":
                found = self._referred_to(first, origin)
                return fallback if found is NOTHING else found
            case "oc.decode":
                return node.holding(first)
            case "oc.dict.values":
                return node.holding(list(self._referred_to(first, origin).entries.values()))
        return NOTHING

    def _referred_to(self, reference: str, origin: tuple[str, ...]) -> Node:
        name = reference.lstrip(".")
        start = origin[: len(name) - len(reference)] if name != reference else ()
        node = self._root
        path: tuple[str, ...] = ()
        for key in (*start, *name.replace("[", ".").replace("]", "").split(".")):
            node = self.resolve(node, path) if node.text else node
            is_index = isinstance(node.value, list) and key.isdecimal() and int(key) < len(node.value)
            node, path = node.items[int(key)] if is_index else node.get(key), (*path, key)
        return self.resolve(node, path)
