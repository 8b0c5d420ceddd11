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
) -> tuple[list[Finding], list[Finding]]:
    """Those that concern the named files, and those that their programs meet wholly in other files."""
    root, settings = database.project.root, database.project.settings

    def name_of(location: Location) -> str:
        return location.path.relative_to(root).as_posix()

    def has_noqa(finding: Finding, location: Location) -> bool:
        source = database.files.parsed(name_of(location)).source
        is_own_file = location.path == finding.location.path
        return is_silenced(source, location, finding.code, finding.name, holds_the_cause=is_own_file)

    def is_silenced_anywhere(finding: Finding) -> bool:
        own, *others = _anchors(finding)
        checked = (
            [own, *others] if honour_own_noqa else [at for at in others if at.order[:3] != own.order[:3]]
        )
        return any(has_noqa(finding, location) for location in checked)

    shown: dict[tuple[str, Location], Finding] = {}
    hidden: dict[tuple[str, Location], Finding] = {}
    for entry_file, alike in standing.findings(database.files):
        code, location = key = alike[0].code, alike[0].location
        if code not in (settings.select or ()) or is_ignored_in(settings, name_of(location), code):
            continue
        left = [each for each in alike if not is_silenced_anywhere(each)]
        if any(name_of(at) in named for each in left for at in _anchors(each)):
            shown[key] = _merge(shown[key], left[0]) if key in shown else left[0]
        elif left and entry_file in named:
            hidden.setdefault(key, left[0])
    return list(shown.values()), [each for key, each in hidden.items() if key not in shown]


def _anchors(finding: Finding) -> list[Location]:
    """Its cause, and then its boundaries."""
    return [finding.location, *(each.location for each in finding.related if each.role != "step")]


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
