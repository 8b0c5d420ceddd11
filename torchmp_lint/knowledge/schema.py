"""The shape of the TOML files, checked as they are loaded, so that a slip is never an unknown call."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torchmp_lint.knowledge.effects import Effect

TABLES = ("aliases", "kinds", "fact", "sign", "guesses")
_OPTION_TYPES: dict[str, type | tuple[type, ...]] = {
    "flag": bool, "number": (int, float), "text": str, "list": list, "table": dict,
}  # fmt: skip


class KnowledgeError(ValueError):
    """One of the TOML files is wrong. The message names the file and the entry."""


@dataclass(frozen=True, eq=False)
class Fact:
    kind: str
    name: str = ""
    parameters: tuple[str, ...] = ()
    """The names of the positional parameters, in order."""
    options: Mapping[str, Any] = field(default_factory=dict)
    effects: int = 0

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True)
class Guess:
    """The names that suggest one meaning. `names` match whole; the others match a name's words."""

    names: frozenset[str]
    words: frozenset[str]
    first: frozenset[str]
    last: frozenset[str]
    effects: int


def expand(pattern: str) -> Iterator[str]:
    """The names that a pattern with `{a,b}` alternatives stands for."""
    head, closed, tail = pattern.partition("}")
    start, _, choices = head.rpartition("{")
    if not closed:
        yield pattern
        return
    for choice in choices.split(","):
        yield from expand(start + choice.strip() + tail)


def expand_all(patterns: list[str]) -> list[str]:
    return [name for pattern in patterns for name in expand(pattern)]


def require_keys(entry: Mapping[str, Any], allowed: Collection[str], where: str) -> None:
    if unknown := sorted(entry.keys() - allowed):
        raise KnowledgeError(f"{where}: unknown key `{unknown[0]}`; choose from {', '.join(allowed)}")


def read_effects(entry: Mapping[str, Any], where: str) -> int:
    effects = 0
    for name in entry.get("effects", ()):
        if name.upper() not in Effect.__members__:
            raise KnowledgeError(f"{where}: unknown effect `{name}`")
        effects |= Effect[name.upper()].value
    return effects


def read_fact(entry: Mapping[str, Any], kinds: Mapping[str, Any], file: str) -> Fact:
    where = f"{file}, fact {entry.get('names')}"
    if entry.get("kind") not in kinds or not isinstance(entry.get("names"), list):
        raise KnowledgeError(
            f"{where}: it needs a list of `names` and a known kind, not `{entry.get('kind')}`"
        )
    kind = kinds[entry["kind"]]
    require_keys(kind, ("effects", "options"), f"kind {entry['kind']}")
    types = kind.get("options", {})
    require_keys(entry, ("kind", "names", "parameters", "effects", *types), where)
    options = {name: value for name, value in entry.items() if name in types}
    for name, value in options.items():
        if not isinstance(value, _OPTION_TYPES[types[name]]):
            raise KnowledgeError(f"{where}: `{name}` must be a {types[name]}")
    effects = read_effects(kind, where) | read_effects(entry, where)
    return Fact(entry["kind"], "", tuple(entry.get("parameters", ())), options, effects)


def read_guess(entry: Mapping[str, Any], where: str) -> Guess:
    keys = ("names", "words", "first", "last")
    require_keys(entry, (*keys, "effects"), where)
    names, words, first, last = (frozenset(expand_all(entry.get(key, []))) for key in keys)
    return Guess(names, words, first, last, read_effects(entry, where))
