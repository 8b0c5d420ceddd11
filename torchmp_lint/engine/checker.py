"""Check paths: the entry point that every front end uses."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from torchmp_lint.engine import cache, garbage, queries
from torchmp_lint.engine.boundary_reports import coverage, entry_reports
from torchmp_lint.engine.config import resolve_settings
from torchmp_lint.engine.database import Database, taught
from torchmp_lint.engine.deep_stack import on_deep_stack
from torchmp_lint.engine.environments import environments, windows_matters
from torchmp_lint.engine.evidence import witnesses
from torchmp_lint.engine.last_result import LastResult, is_whole
from torchmp_lint.engine.memo import Memo
from torchmp_lint.engine.named_configs import with_readers
from torchmp_lint.engine.queries import Progress
from torchmp_lint.engine.reported import problems_in, reported_findings
from torchmp_lint.engine.results import FileResult, Standing
from torchmp_lint.engine.tree import Tree, content_digest
from torchmp_lint.finding import CheckResult, EntryReport, FileProblem, Finding
from torchmp_lint.settings import Settings
from torchmp_lint.source.file import SourceError, read_source, source_from_text
from torchmp_lint.source.project import Project, find_projects, project_root

if TYPE_CHECKING:
    from torchmp_lint.analysis.policy import Policy
    from torchmp_lint.engine.baseline import Baseline

_Request = tuple[Database, Collection[str]]
"""A project, and the files in it that were named."""


class _Filters(NamedTuple):
    own_noqa: bool
    """Whether a `noqa` on a finding's own line applies."""
    settings: bool
    """Whether the baseline and `min-severity` do."""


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

    @garbage.collecting_by_hand()
    def check(
        self,
        paths: Iterable[str | Path],
        settings: Settings | None = None,
        *,
        overlays: Mapping[Path, str] | None = None,
        progress: Progress | None = None,
        unfiltered: bool = False,
        seeks_evidence: bool = True,
        focus: Collection[Path] | None = None,
        mark: Callable[[CheckResult], CheckResult] | None = None,
    ) -> CheckResult:
        """As `check`. With `unfiltered`, neither the baseline nor `min-severity` hides a finding.

        Without `seeks_evidence`, a finding that needs a fact from some other program may be missing.
        `focus` narrows the check to these files, in the projects that `paths` lie in.
        `mark` says which findings can be fixed. Its answer is kept with the result.
        """
        paths, unsaved = list(paths), _unsaved(overlays or {})
        projects = self._find(paths, settings or Settings(), list(unsaved))
        if focus is not None:
            narrowed = (
                replace(each, named=_among(each, focus), named_configs=frozenset()) for each in projects
            )
            projects = [each for each in narrowed if each.named]
        is_plain = (
            seeks_evidence and not (unsaved or unfiltered or self._policy) and all(map(is_whole, projects))
        )
        last = LastResult(projects, paths, is_marked=bool(mark)) if is_plain and projects else None
        if last and (result := last.load()):
            return result
        filters = _Filters(own_noqa=True, settings=not unfiltered)
        requests = [(each, each.project.named) for each in self._load(projects, unsaved)]
        result = _check(requests, progress, filters, seeks_evidence=seeks_evidence)
        trees = [database.tree for database, _ in requests]
        if mark and result.findings:
            # Trying a repair may plan a project anew, which needs the memory of the first plans.
            requests.clear()
            garbage.collect_if_due()
            result = mark(result)
        if last:
            last.save(result, trees)
        return result

    @garbage.collecting_by_hand()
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
        return self._check_file(database, file, own_noqa=False)

    @garbage.collecting_by_hand()
    def boundaries(
        self, paths: Iterable[str | Path], settings: Settings | None = None
    ) -> tuple[list[EntryReport], list[FileProblem]]:
        requests = [(each, each.project.named) for each in self._open(paths, settings or Settings(), {})]
        reports: list[EntryReport] = []
        problems: list[FileProblem] = []
        for (database, named), results in zip(requests, _results(requests, None), strict=True):
            shown = with_readers(database, named, results)
            found = entry_reports(database.files, Standing(database.plan, results), shown)
            on_deep_stack(partial(reports.extend, found))
            problems += problems_in(database, results, named)
        return reports, _in_order(problems)

    def _open(
        self, paths: Iterable[str | Path], settings: Settings, overlays: Mapping[Path, str]
    ) -> list[Database]:
        unsaved = _unsaved(overlays)
        return self._load(self._find(paths, settings, list(unsaved)), unsaved)

    def _load(self, projects: Sequence[Project], unsaved: Mapping[Path, str]) -> list[Database]:
        databases = [self._database(each, _relative(each, unsaved)) for each in projects]
        queries.load_plans(databases, projects[0].settings.jobs if projects else None)
        return databases

    def _find(self, paths: Iterable[str | Path], settings: Settings, unsaved: list[Path]) -> list[Project]:
        return find_projects(paths, lambda root: resolve_settings(root, settings), unsaved=unsaved)

    def _database(self, project: Project, overlays: Mapping[str, str]) -> Database:
        return Database(project, overlays, self._memo(project), self._policy)

    @staticmethod
    def _check_file(database: Database, file: str, *, own_noqa: bool) -> CheckResult:
        return _check([(database, {file})], None, _Filters(own_noqa, settings=True))

    def _memo(self, project: Project) -> Memo:
        settings = project.settings
        deciding = environments(settings), windows_matters(settings), bool(settings.strict), taught(settings)
        policy, uses_cache = self._policy and type(self._policy).__name__, settings.cache is not False
        name = f"{cache.PROJECTS}/{cache.digest(project.root, deciding, policy, uses_cache)}"
        if name not in self._memos:
            self._memos[name] = Memo(name, uses_cache=uses_cache)
        return self._memos[name]


def _among(project: Project, paths: Collection[Path]) -> frozenset[str]:
    root = project.root
    inside = {path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)}
    return frozenset(inside.intersection(project.files))


def _unsaved(overlays: Mapping[Path, str]) -> dict[Path, str]:
    return {Path(os.path.abspath(path)): text for path, text in overlays.items() if not _is_saved(path, text)}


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


def _results(
    requests: Sequence[_Request], progress: Progress | None, *, seeks_evidence: bool = True
) -> list[dict[str, FileResult]]:
    jobs = requests[0][0].project.settings.jobs if requests else None
    results = queries.results_for(requests, jobs, progress)
    for (database, named), found in zip(requests, results, strict=True):
        if seeks_evidence and (others := witnesses(database, named, found)):
            found.update(queries.results_for([(database, others)], jobs, progress)[0])
    databases = [database for database, _ in requests]
    queries.try_candidates(databases, results, jobs)
    for database in databases:
        queries.save(database)
    return results


def _check(
    requests: Sequence[_Request], progress: Progress | None, filters: _Filters, *, seeks_evidence: bool = True
) -> CheckResult:
    # A missing baseline is a wrong setting, so it is read before the work.
    trees = {
        database.project.settings.baseline: database.tree for database, _ in requests if filters.settings
    }
    baselines = {path: _read_baseline(tree, path) for path, tree in trees.items() if path}
    parts = []
    all_results = _results(requests, progress, seeks_evidence=seeks_evidence)
    for (database, named), results in zip(requests, all_results, strict=True):
        part, others = on_deep_stack(partial(_result, database, results, named, filters))
        if (path := database.project.settings.baseline) and path in baselines:
            part, others = baselines[path].new_in(part), baselines[path].new_in(others)
        parts.append(replace(part, in_other_files=len(others.findings)))
    return CheckResult(
        tuple(sorted((f for part in parts for f in part.findings), key=_finding_order)),
        tuple(_in_order(problem for part in parts for problem in part.problems)),
        tuple(file for part in parts for file in part.files),
        sum(part.boundaries_checked for part in parts),
        tuple(sorted((u for part in parts for u in part.unfollowed), key=lambda each: each.location.order)),
        sum(part.baselined for part in parts),
        sum(part.in_other_files for part in parts),
    )


def _read_baseline(tree: Tree, path: Path) -> Baseline:
    from torchmp_lint.engine.baseline import Baseline

    tree.stamp(os.path.abspath(path))  # the result depends on it
    return Baseline.read(path)


def _result(
    database: Database, results: Mapping[str, FileResult], named: Collection[str], filters: _Filters
) -> tuple[CheckResult, CheckResult]:
    """The result for the named files, and the findings that naming them has filtered out."""
    standing = Standing(database.plan, results)
    shown = with_readers(database, named, results)
    findings, others = reported_findings(database, standing, shown, honour_own_noqa=filters.own_noqa)
    if filters.settings and database.project.settings.min_severity == "error":
        findings, others = (
            [each for each in some if each.severity == "error"] for some in (findings, others)
        )
    checked, unfollowed = coverage(database.files, standing, shown)
    return CheckResult(
        tuple(sorted(findings, key=_finding_order)),
        tuple(problems_in(database, results, shown)),
        tuple(database.project.root / file for file in sorted({*named, *database.project.named_configs})),
        checked,
        tuple(unfollowed),
    ), CheckResult(tuple(others))


def _finding_order(finding: Finding) -> tuple[object, str]:
    return finding.location.order, finding.code


def _in_order(problems: Iterable[FileProblem]) -> list[FileProblem]:
    return sorted(set(problems), key=lambda problem: (str(problem.path), problem.cell or 0, problem.message))
