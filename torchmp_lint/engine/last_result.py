"""Give the result of the last check of whole projects again, if nothing that it looked at has changed.

This spares loading and testing each file's answer, which takes seconds in a large project.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache as once
from pathlib import Path
from typing import Any

from torchmp_lint.engine import cache
from torchmp_lint.engine.tree import Tree
from torchmp_lint.finding import CheckResult, Environment, FileProblem, Finding, Location, Related, Unfollowed
from torchmp_lint.source.project import Project

_RECORDS = {
    kind.__name__: kind
    for kind in (CheckResult, Environment, FileProblem, Finding, Location, Related, Unfollowed)
}


class LastResult:
    def __init__(self, projects: Sequence[Project], paths: Sequence[str | Path], *, is_marked: bool) -> None:
        self._roots = [project.root for project in projects]
        self._name = f"{cache.FIXES}/{cache.digest(self._roots, is_marked)}.last.json"
        self._question = cache.digest(*map(os.path.abspath, paths), *map(_asked_of, projects))

    def load(self) -> CheckResult | None:
        question, footprints, result = cache.load(self._name) or ("", (), None)
        if question != self._question:
            return None
        pairs = zip(self._roots, footprints, strict=True)
        is_current = all(Tree(root, {}).still_has(footprint) for root, footprint in pairs)
        return _decode(result) if is_current else None

    def save(self, result: CheckResult, trees: Sequence[Tree]) -> None:
        footprints = [tree.footprint() for tree in trees]
        if None not in footprints and not any(problem.is_internal for problem in result.problems):
            cache.save(self._name, [self._question, footprints, _encode(result)])


def is_whole(project: Project) -> bool:
    """Whether all of it is checked, with the cache. One that names a few files seldom comes twice."""
    return project.settings.cache is not False and len(project.named) == len(project.files)


def _asked_of(project: Project) -> tuple[object, ...]:
    configs = sorted(project.configs), sorted(project.named_configs)
    return project.settings, project.files, project.problems, configs


def _encode(value: Any) -> Any:
    """A value that JSON lacks becomes a list that starts with its type."""
    if isinstance(value, Path):
        return ["Path", str(value)]
    if is_dataclass(value):
        return [type(value).__name__, *(_encode(getattr(value, field.name)) for field in fields(value))]
    if isinstance(value, tuple):
        return [type(value).__name__, *map(_encode, value)]
    return {key: _encode(each) for key, each in value.items()} if isinstance(value, dict) else value


def _decode(data: Any) -> Any:
    path = once(Path)

    def decoded(each: Any) -> Any:
        if type(each) is not list:
            return {key: decoded(part) for key, part in each.items()} if type(each) is dict else each
        kind, *parts = each
        if kind == "Path":
            return path(*parts)
        return tuple(map(decoded, parts)) if kind == "tuple" else _RECORDS[kind](*map(decoded, parts))

    return decoded(data)
