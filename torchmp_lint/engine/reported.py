"""Which of a project's findings and problems are reported: selection, `noqa`, and merging of repeats."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from torchmp_lint.engine.database import Database
from torchmp_lint.engine.results import FileResult, Standing
from torchmp_lint.engine.selection import is_ignored_in
from torchmp_lint.finding import FileProblem, Finding, Location
from torchmp_lint.source.noqa import is_silenced

_LIBRARIES = ("torch", "multiprocessing", "concurrent")


def reported_findings(
    database: Database, standing: Standing, named: Collection[str], *, honour_own_noqa: bool
) -> list[Finding]:
    root, settings = database.project.root, database.project.settings

    def name_of(location: Location) -> str:
        return location.path.relative_to(root).as_posix()

    def has_noqa(finding: Finding, location: Location) -> bool:
        source = database.files.parsed(name_of(location)).source
        return is_silenced(source, location, finding.code, finding.name)

    merged: dict[tuple[str, Location], Finding] = {}
    for finding in standing.findings(database.files):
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
    return list(merged.values())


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
    wider = max(first, second, key=lambda finding: (finding.severity == "error", len(finding.environments)))
    return replace(
        wider,
        environments=tuple(dict.fromkeys(wider.environments + first.environments + second.environments)),
        hints=hints,
        marks=marks,
    )


def problems_in(
    database: Database, results: Mapping[str, FileResult], named: Collection[str]
) -> Iterator[FileProblem]:
    """An internal error counts wherever it was met, because it may have cost a finding in a named file."""
    root = database.project.root
    yield from database.project.problems
    for file in database.plan:
        state = database.files.state(file)
        if state.is_internal or (state.problem and file in named and database.tree.seems_to_matter(file)):
            yield FileProblem(root / file, state.problem, state.is_internal)
        if state.broken_cells and file in named and _notebook_matters(database, file):
            yield from (FileProblem(root / file, text, cell=int(n)) for n, text in state.broken_cells.items())
    for file, result in results.items():
        yield from (FileProblem(root / file, failure, is_internal=True) for failure in result.failures)
        for name, text in result.problems.items():
            is_internal = name in database.plan and database.files.state(name).is_internal
            if (name in named or file in named) and not is_internal:
                yield FileProblem(root / name, text)


def _notebook_matters(database: Database, file: str) -> bool:
    """As with a broken script, a scratch cell is worth an error only if it could hide a finding."""
    plan, text = database.plan[file], database.tree.source(file).text
    return bool(plan.entries or plan.imports) or any(name in text for name in _LIBRARIES)
