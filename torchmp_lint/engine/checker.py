"""Check paths: the entry point that every front end uses."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from torchmp_lint.engine import cache, queries, workers
from torchmp_lint.engine.config import resolve_settings
from torchmp_lint.engine.database import Database, taught
from torchmp_lint.engine.deep_stack import on_deep_stack
from torchmp_lint.engine.environments import environments, windows_matters
from torchmp_lint.engine.memo import Memo
from torchmp_lint.engine.queries import Progress
from torchmp_lint.engine.results import FileResult, Standing
from torchmp_lint.engine.selection import is_ignored_in
from torchmp_lint.engine.tree import content_digest
from torchmp_lint.finding import CheckResult, EntryReport, FileProblem, Finding, Location
from torchmp_lint.settings import Settings
from torchmp_lint.source.file import SourceError, read_source, source_from_text
from torchmp_lint.source.noqa import is_silenced
from torchmp_lint.source.project import Project, find_projects, project_root

if TYPE_CHECKING:
    from torchmp_lint.analysis.policy import Policy

_Request = tuple[Database, Collection[str]]
"""A project, and the files in it that were named."""


def check(
    paths: Iterable[str | Path],
    settings: Settings | None = None,
    *,
    overlays: Mapping[Path, str] | None = None,
    progress: Progress | None = None,
) -> CheckResult:
    """Check files and folders, each within its whole project.

    `settings` override each project's own. `overlays` gives the text of files that differ from the disk.
    `progress` is called with how many files have been analysed, and how many there are to analyse.
    Raises `SettingsError` for a wrong setting or a missing path.
    """
    return Checker().check(paths, settings, overlays=overlays, progress=progress)


def boundaries(paths: Iterable[str | Path], settings: Settings | None = None) -> list[EntryReport]:
    """Where the named files start processes, what crosses to them, and where the analysis lost track."""
    return Checker().boundaries(paths, settings)[0]


class Checker:
    """Keeps what it has worked out from one check to the next, so that each repeats only what has changed."""

    def __init__(self, policy: Policy | None = None) -> None:
        self._policy = policy
        self._memos: dict[str, Memo] = {}
        self._unchanged: dict[tuple[Path, Settings], Database] = {}

    @workers.collecting_by_hand()
    def check(
        self,
        paths: Iterable[str | Path],
        settings: Settings | None = None,
        *,
        overlays: Mapping[Path, str] | None = None,
        progress: Progress | None = None,
    ) -> CheckResult:
        databases = self._open(paths, settings or Settings(), overlays or {})
        return _check([(each, each.project.named) for each in databases], progress, honour_own_noqa=True)

    @workers.collecting_by_hand()
    def check_text(self, path: Path, text: str, settings: Settings) -> CheckResult:
        """The findings that concern `path` when it holds `text`. Their own line's `noqa` is not applied.

        This is for checking one file after another, as flake8 does, and takes the disk to stay as it is.
        """
        path = Path(os.path.abspath(path))
        root = project_root(path)
        file = path.relative_to(root).as_posix() if path.is_relative_to(root) else ""
        database = self._unchanged.get((root, settings))
        if database is None or file not in database.project.files or not _is_saved(path, text):
            databases = self._open([path], settings, {path: text})
            if not databases:
                return CheckResult()
            database = databases[0]
            file = next(iter(database.project.named))
            if not database.tree.overlays:
                self._unchanged[root, settings] = database
        return _check([(database, {file})], None, honour_own_noqa=False)

    @workers.collecting_by_hand()
    def boundaries(
        self, paths: Iterable[str | Path], settings: Settings | None = None
    ) -> tuple[list[EntryReport], list[FileProblem]]:
        from torchmp_lint.engine.boundary_reports import entry_reports

        requests = [(each, each.project.named) for each in self._open(paths, settings or Settings(), {})]
        reports: list[EntryReport] = []
        problems: list[FileProblem] = []
        for (database, named), results in zip(requests, _results(requests, None), strict=True):
            found = entry_reports(database.files, Standing(database.plan, results), named)
            on_deep_stack(partial(reports.extend, found))
            problems += _problems(database, results, named)
        return reports, _in_order(problems)

    def _open(
        self, paths: Iterable[str | Path], settings: Settings, overlays: Mapping[Path, str]
    ) -> list[Database]:
        unsaved = {
            Path(os.path.abspath(path)): text for path, text in overlays.items() if not _is_saved(path, text)
        }
        projects = find_projects(paths, lambda root: resolve_settings(root, settings), unsaved=list(unsaved))
        databases = [
            Database(each, _relative(each, unsaved), self._memo(each), self._policy) for each in projects
        ]
        queries.load_plans(databases, projects[0].settings.jobs if projects else None)
        return databases

    def _memo(self, project: Project) -> Memo:
        settings = project.settings
        deciding = environments(settings), windows_matters(settings), bool(settings.strict), taught(settings)
        policy, uses_cache = self._policy and type(self._policy).__name__, settings.cache is not False
        name = f"{cache.PROJECTS}/{cache.digest(project.root, deciding, policy, uses_cache)}"
        if name not in self._memos:
            self._memos[name] = Memo(name, uses_cache=uses_cache)
        return self._memos[name]


def _is_saved(path: Path, text: str) -> bool:
    try:
        return content_digest(source_from_text(path, text)) == content_digest(read_source(path))
    except SourceError:
        return False


def _relative(project: Project, overlays: Mapping[Path, str]) -> dict[str, str]:
    root = project.root
    return {
        path.relative_to(root).as_posix(): text
        for path, text in overlays.items()
        if path.is_relative_to(root)
    }


def _results(requests: Sequence[_Request], progress: Progress | None) -> list[dict[str, FileResult]]:
    jobs = requests[0][0].project.settings.jobs if requests else None
    results = queries.results_for(requests, jobs, progress)
    for database, _ in requests:
        queries.save(database)
    return results


def _check(requests: Sequence[_Request], progress: Progress | None, *, honour_own_noqa: bool) -> CheckResult:
    findings: list[Finding] = []
    problems: list[FileProblem] = []
    for (database, named), results in zip(requests, _results(requests, progress), strict=True):
        on_deep_stack(partial(findings.extend, _findings(database, results, named, honour_own_noqa)))
        problems += _problems(database, results, named)
    return CheckResult(
        tuple(sorted(findings, key=lambda finding: (finding.location.order, finding.code))),
        tuple(_in_order(problems)),
        tuple(database.project.root / file for database, named in requests for file in sorted(named)),
    )


def _in_order(problems: Iterable[FileProblem]) -> list[FileProblem]:
    return sorted(set(problems), key=lambda problem: (str(problem.path), problem.cell or 0, problem.message))


def _findings(
    database: Database, results: Mapping[str, FileResult], named: Collection[str], honour_own_noqa: bool
) -> Iterator[Finding]:
    root, settings = database.project.root, database.project.settings

    def name_of(location: Location) -> str:
        return location.path.relative_to(root).as_posix()

    def has_noqa(finding: Finding, location: Location) -> bool:
        source = database.files.parsed(name_of(location)).source
        return is_silenced(source, location, finding.code, finding.name)

    merged: dict[tuple[str, Location], Finding] = {}
    for finding in Standing(database.plan, results).findings(database.files):
        anchors = [related.location for related in finding.related if related.role != "step"]
        file = name_of(finding.location)
        if finding.code not in (settings.select or ()) or is_ignored_in(settings, file, finding.code):
            continue
        if not any(name_of(location) in named for location in (finding.location, *anchors)):
            continue
        checked = [finding.location] if honour_own_noqa else []
        others = [at for at in anchors if honour_own_noqa or at.order[:3] != finding.location.order[:3]]
        if not any(has_noqa(finding, location) for location in checked + others):
            key = finding.code, finding.location
            merged[key] = _merge(merged[key], finding) if key in merged else finding
    yield from merged.values()


def _merge(first: Finding, second: Finding) -> Finding:
    """One cause met by two entries. A repair must suit both, so it gets all places and the safer hints."""
    marks = {
        role: tuple(dict.fromkeys((*first.marks.get(role, ()), *second.marks.get(role, ()))))
        for role in {**first.marks, **second.marks}
    }
    hints = dict(first.hints)
    for name, words in second.hints.items():
        if name == "child_globals":
            hints[name] = tuple(sorted({*hints.get(name, ()), *words}))
        elif words == ("no",):
            hints[name] = words
    wider = second if len(second.environments) > len(first.environments) else first
    return replace(
        wider,
        environments=tuple(dict.fromkeys(wider.environments + first.environments + second.environments)),
        hints=hints,
        marks=marks,
    )


def _problems(
    database: Database, results: Mapping[str, FileResult], named: Collection[str]
) -> Iterator[FileProblem]:
    """An internal error counts wherever it was met, because it may have cost a finding in a named file."""
    root = database.project.root
    yield from database.project.problems
    for file in database.plan:
        state = database.files.state(file)
        if state.is_internal or (state.problem and file in named and database.tree.seems_to_matter(file)):
            yield FileProblem(root / file, state.problem, state.is_internal)
        if file in named:
            yield from (FileProblem(root / file, text, cell=int(n)) for n, text in state.broken_cells.items())
    for file, result in results.items():
        yield from (FileProblem(root / file, failure, is_internal=True) for failure in result.failures)
        for name, text in result.problems.items():
            if (name in named or file in named) and not database.files.state(name).is_internal:
                yield FileProblem(root / name, text)
