"""Compose a Hydra config from its defaults list, once for each choice that the command line offers."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator, Mapping

from torchmp_lint.project.config_trees import merged, nested, without
from torchmp_lint.syntax.config_parser import MAX_NODES, NOTHING, ConfigError, Node

_Package = tuple[str, ...]
_Choices = dict[str, list[str]]
_MOST_INCLUDES = 2_000


class Composer:
    def __init__(
        self, files: Mapping[str, str], load: Callable[[str], Node], header: Callable[[str], str]
    ) -> None:
        """`files` are by their path in the config folder, less the suffix. `header` gives a `@package`."""
        self._files, self._load, self._header = files, load, header
        self._options: _Choices = {}
        for name in files:
            group, option = posixpath.split(name)
            self._options.setdefault(group, []).append(option)
        self._chosen: _Choices = {}
        self._groups: dict[str, str] = {}
        """The folder of each group that the present composition has, by how the command line names it."""
        self._included: set[tuple[str, _Package]] = set()
        self._open: list[str] = []
        """The configs whose defaults lists lead to the one at hand."""
        self.problems: dict[str, str] = {}

    def variants(self, primary: str, *, is_stored: bool) -> Iterator[Node]:
        """The default, and then each other option of each group in turn.

        With `is_stored`, the program has put the primary config into the `ConfigStore`.
        """
        others = [name for name in self._options.get("", ()) if name != primary]
        if primary in self._files:
            others = [name for name in others if self._load(self._files[name]).get("defaults").items]
        primaries = [primary] * (is_stored or primary in self._files) + others
        waiting: list[tuple[str, _Choices]] = [(name, {}) for name in primaries]
        offered: set[str] = set()
        used: set[str] = set()
        for name, choices in waiting:
            yield self._compose(name, choices)
            used.update(posixpath.dirname(each) for each, _ in self._included)
            for key, group in self._groups.items():
                if key not in offered:
                    offered.add(key)
                    used.add(group)
                    waiting += [(name, choices | {key: [each]}) for each in self._options.get(group, ())]
        # `+experiment=name` adds a group that no defaults list mentions.
        for group in sorted(self._options.keys() - used) if primaries else ():
            for option in self._options[group] if group and "/" not in group and group != "hydra" else ():
                yield self._compose(primaries[0], {}, added=f"{group}/{option}")

    def _compose(self, primary: str, choices: _Choices, added: str = "") -> Node:
        self._chosen, self._groups = dict(choices), {}
        self._included, self._open = set(), []
        try:
            last = self._include(added, (posixpath.dirname(added),)) if added else Node({})
            return without(merged(self._include(primary, ()), last), "hydra")
        except ConfigError as error:
            name = added or self._open[0]
            self.problems[self._files[name]] = f"{error}; this config was skipped"
            return NOTHING

    def _include(self, name: str, package: _Package, *, is_placed: bool = False) -> Node:
        name = posixpath.normpath(name).removesuffix(".yaml").removesuffix(".yml")
        if name not in self._files or (name, package) in self._included or name in self._open:
            return Node({})
        if len(self._included) >= _MOST_INCLUDES:
            raise ConfigError(f"its defaults lists expand to over {_MOST_INCLUDES:,} configs")
        self._included.add((name, package))
        node, folder = self._load(self._files[name]), posixpath.dirname(name)
        if not is_placed and (header := self._header(self._files[name])):
            package = _package(header, (), name)
        own = nested(package, without(node, "defaults") if node.entries or not package else node)
        entries = node.get("defaults").items
        has_self = any(entry.text == "_self_" for entry in entries)
        # From the last to the first, because an override applies to the entries before it.
        parts = [] if has_self else [own]
        self._open.append(name)
        for entry in reversed(entries):
            parts += [own] if entry.text == "_self_" else self._entry(entry, folder, package)
        self._open.pop()
        result = Node({})
        for part in reversed(parts):
            result = merged(result, part) if part.entries and part.size <= MAX_NODES else result
        return result

    def _entry(self, entry: Node, folder: str, package: _Package) -> list[Node]:
        spelled, option = next(iter(entry.entries.items()), (entry.text, NOTHING))
        *keywords, last = spelled.split() or [""]
        path, _, placed = last.partition("@")
        full = posixpath.join(folder, path).lstrip("/")
        group = path if entry.entries else posixpath.dirname(path)
        if placed:
            package = _package(placed, package, full)
        else:
            package += tuple(part for part in group.split("/") if part not in ("", ".", ".."))
        if not entry.entries:
            return [self._include(full, package, is_placed=bool(placed))]
        key, named = f"{full}@{placed}", [each.text for each in option.items]
        names = (
            self._chosen.setdefault(key, named) if "override" in keywords else self._chosen.get(key, named)
        )
        if "override" in keywords:
            return []
        self._groups[key] = full
        return [self._include(f"{full}/{name}", package, is_placed=bool(placed)) for name in reversed(names)]


def _package(spelled: str, parent: _Package, name: str) -> _Package:
    *group, option = name.split("/")
    for part in spelled.split("."):
        known = {"_global_": (), "_here_": parent, "_group_": tuple(group), "_name_": (*parent, option)}
        parent = known.get(part, (*parent, part))
    return parent
