"""Say which findings `--fix` would repair. Where that cannot be foreseen, repair them in memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torchmp_lint.engine import Checker
from torchmp_lint.finding import CheckResult, Finding
from torchmp_lint.fixes.grouping import Editable, Group, absolute, groups
from torchmp_lint.fixes.places import files_of
from torchmp_lint.fixes.remembered import Remembered
from torchmp_lint.fixes.result import Verdict
from torchmp_lint.settings import Settings


def mark_fixable(
    result: CheckResult,
    settings: Settings | None = None,
    overlays: Mapping[Path, str] | None = None,
    *,
    paths: Iterable[str | Path] | None = None,
    checker: Checker | None = None,
) -> CheckResult:
    """`result` with each `fix` and `fix_reason` filled in. `paths` were checked; by default, its files.

    Give the `checker` that made the result, and each trial analyses only what its edits concern.
    """
    named = list(result.files) if paths is None else [absolute(path) for path in paths]
    unsaved = {absolute(path): text for path, text in (overlays or {}).items()}
    editable = Editable(result.files, named)
    answers: dict[Finding, Verdict] = {}
    for group in groups(result.findings, named, settings or Settings(), unsaved, checker or Checker()):
        remembered = Remembered(group, editable)
        answers |= remembered.answers
        # Repairs in the same files depend on each other, so their findings are tried together.
        stale_files = {path for found in group.findings if found not in answers for path in files_of(found)}
        if stale := [finding for finding in group.findings if files_of(finding) & stale_files]:
            for finding, verdict, consulted in _verdicts(group, stale, editable):
                answers[finding] = verdict
                remembered.add(finding, verdict, consulted)
            remembered.save()
    return replace(
        result, findings=tuple(answers.get(found, Verdict()).marked(found) for found in result.findings)
    )


def foretell(
    findings: Sequence[Finding],
    paths: Sequence[Path],
    settings: Settings,
    *,
    overlays: Mapping[Path, str],
    checker: Checker,
) -> list[Finding]:
    """These findings, marked as `propose` would fix them. An editor needs no more to list its actions."""
    return [
        verdict.marked(finding)
        for group in groups(findings, paths, settings, overlays, checker)
        for finding, verdict, _ in _verdicts(group, list(group.findings), Editable(group.list_files(), paths))
    ]


def _verdicts(
    group: Group, findings: list[Finding], editable: Editable
) -> Iterator[tuple[Finding, Verdict, set[Path | str]]]:
    """Each with the files and searches that decided it."""
    session = group.session(findings, editable)
    foreseen = session.foresee()
    yield from ((finding, verdict, session.consulted[finding]) for finding, verdict in foreseen.items())
    if rest := [finding for finding in findings if finding not in foreseen]:
        session = group.session(rest, editable)
        session.run("safe")
        session.run("unsafe")
        yield from ((finding, session.verdict(finding), session.consulted[finding]) for finding in rest)
