"""Split the findings that have a repair by project, and set up a session for each."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from torchmp_lint.engine import Checker
from torchmp_lint.engine.config import resolve_settings
from torchmp_lint.finding import Finding
from torchmp_lint.fixes.places import files_of
from torchmp_lint.rules import load_rule
from torchmp_lint.settings import Settings
from torchmp_lint.source.project import find_projects, project_root

if TYPE_CHECKING:
    from torchmp_lint.fixes.draft import Disk
    from torchmp_lint.fixes.session import Session


@dataclass
class Group:
    root: Path
    findings: list[Finding]
    named: list[Path]
    """The paths that were checked, as far as they concern these findings."""
    settings: Settings
    overlays: Mapping[Path, str]
    checker: Checker

    @cached_property
    def disk(self) -> Disk:
        from torchmp_lint.fixes.draft import Disk

        return Disk(self.root, self.list_files, self.overlays)

    def session(
        self, wanted: Sequence[Finding], editable: Container[Path], *, thorough: bool = False
    ) -> Session:
        from torchmp_lint.fixes.session import Session

        return Session(
            self.disk, wanted, editable, self.settings, self.named, self.checker, thorough=thorough
        )

    def list_files(self) -> list[Path]:
        projects = find_projects(
            self.named, lambda root: resolve_settings(root, self.settings), unsaved=self.overlays
        )
        return [project.root / file for project in projects for file in project.files]


def groups(
    findings: Iterable[Finding],
    named: Sequence[Path],
    settings: Settings,
    overlays: Mapping[Path, str],
    checker: Checker,
) -> list[Group]:
    by_root: dict[Path, list[Finding]] = defaultdict(list)
    concerning: dict[Path, set[Path]] = defaultdict(set)
    given = set(named)
    for finding in findings:
        if not load_rule(finding.code).profile.fixes:
            continue
        holders = {
            holder for path in files_of(finding) for holder in (path, *path.parents) if holder in given
        }
        # Under a named folder that nothing marks as a project, imports resolve from that folder.
        roots = map(project_root, {finding.location.path, *holders})
        root = min(roots, key=lambda folder: len(folder.parts))
        by_root[root].append(finding)
        concerning[root] |= holders or {finding.location.path}
    return [
        Group(root, found, sorted(concerning[root]), settings, overlays, checker)
        for root, found in by_root.items()
    ]


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))


class Editable:
    """The checked files, less those that are links to somewhere that the user did not name."""

    def __init__(self, files: Iterable[Path], named: Sequence[Path]) -> None:
        self._files = set(files)
        self._named = named

    def discard(self, path: Path) -> None:
        self._files.discard(path)

    def __contains__(self, path: object) -> bool:
        if not isinstance(path, Path) or path not in self._files:
            return False
        real = Path(os.path.realpath(path))
        return path in self._named or any(real.is_relative_to(os.path.realpath(top)) for top in self._named)
