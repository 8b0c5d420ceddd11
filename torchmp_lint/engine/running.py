"""Run one file's entries, and turn what the rules say of them into results that can be stored."""

from __future__ import annotations

from functools import partial
from typing import Any

from torchmp_lint.analysis.core.events import Reason
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import START_METHOD
from torchmp_lint.analysis.core.values import Mark
from torchmp_lint.analysis.models.torch.candidates import blind_start
from torchmp_lint.analysis.runner import Runner
from torchmp_lint.engine import garbage
from torchmp_lint.engine.boundary_notes import BoundaryNotes
from torchmp_lint.engine.database import Database
from torchmp_lint.engine.environments import consequence, environments
from torchmp_lint.engine.failures import describe_failure
from torchmp_lint.engine.outcomes import Met, outcomes
from torchmp_lint.engine.results import EntryResult, FileResult, Place, StoredFinding
from torchmp_lint.finding import Environment
from torchmp_lint.project.plan import Entry
from torchmp_lint.rules import Rule, all_rules
from torchmp_lint.rules.hazard import Hazard
from torchmp_lint.syntax.places import CONFIG, NOWHERE, Site

Methods = dict[Environment, str | None]
"""The start method that brings a hazard about, in each environment where it occurs."""
_CALLED = ("function", "method")
"""These mostly have a caller, which knows the dataset. Candidates wait until one proves to have none."""


def analyse_file(database: Database, file: str) -> FileResult:
    return _analyse(database, database.entries(file), tries_all=False)


def analyse_with_candidates(database: Database, file: str, name: str) -> FileResult:
    """The function or method once more, with the project's datasets tried in place of its unknown one."""
    entries = [each for each in database.entries(file) if each.name == name and each.kind in _CALLED]
    return _analyse(database, entries, tries_all=True)


def _analyse(database: Database, entries: list[Entry], *, tries_all: bool) -> FileResult:
    result = FileResult([], {}, [])
    database.problems = result.problems
    covered: set[tuple[str, str]] = set()
    runner = _new_runner(database)
    last_of = {entry.owner: entry for entry in entries}
    for previous, entry in zip([None, *entries], entries, strict=False):
        if previous and previous is last_of[previous.owner]:
            runner.release(previous.owner)
        if (entry.file, entry.chunk) in covered and not entry.is_program:
            continue
        garbage.collect_if_due()
        try:
            outcome, executed = _analyse_entry(
                database, runner, entry, tries_all or entry.kind not in _CALLED
            )
        except Exception as error:
            result.failures.append(describe_failure(error) + (f" (in `{entry.name}`)" if entry.name else ""))
            runner = _new_runner(database)  # the set-ups that it shares may be half changed
            continue
        result.entries.append(outcome)
        covered |= executed if entry.kind != "smoke test" else set()
    return result


def _new_runner(database: Database) -> Runner:
    return Runner(database, database.policy, strict=bool(database.project.settings.strict))


def _analyse_entry(
    database: Database, runner: Runner, entry: Entry, tries_candidates: bool
) -> tuple[EntryResult, set[tuple[str, str]]]:
    found: dict[tuple[str, Site, tuple[str, ...]], tuple[Rule, Hazard, Methods]] = {}
    executed: set[tuple[str, str]] = set()
    facts: set[str] = set()
    evidence: dict[str, tuple[Site, str]] = {}
    pins: set[str] = set()
    notes, is_whole = BoundaryNotes(), True
    met: list[Met] = []
    machines: list[Machine] = []
    awaits_candidates = False
    runs = outcomes(runner, entry, database.project.settings, tries_candidates=tries_candidates)
    for machine, program, alike, here in runs:
        awaits_candidates |= not tries_candidates and blind_start(machine) is not None
        executed |= machine.log.executed
        facts |= program.facts
        for rule in all_rules():
            evidence.update(rule.profile.evidence(program) if rule.profile.evidence else {})
        notes.add(program, alike)
        is_whole = is_whole and all(skip.reason is not Reason.BUDGET for skip in program.skips)
        pin = machine.state.cell.get(START_METHOD)
        pins.add(pin.text if isinstance(pin, Mark) and not pin.is_for_ranks else "unpinned")
        met += here
        machines.append(machine)
    for machine in machines if entry.is_program else ():  # other entries share theirs
        machine.discard()
    # The first environment to meet a hazard words it. A Mac goes last, because it is the one without CUDA.
    order = sorted(environments(database.project.settings), key=lambda each: each.platform == "macos")
    at_boundaries: dict[tuple[str, Site], dict[frozenset[Site], Hazard]] = {}
    for rule, hazard, environment, method in sorted(met, key=lambda each: order.index(each.environment)):
        # Hazards that wait for different facts are kept apart, since either may be the one that stands.
        key = rule.code, hazard.site, hazard.needs
        _, first, methods = found.setdefault(key, (rule, hazard, {}))
        if _weight(hazard) > _weight(first):
            found[key] = rule, hazard, methods
        methods.setdefault(environment, method)
        if not (hazard.unless or hazard.needs):
            at_boundaries.setdefault((rule.code, hazard.site), {}).setdefault(_boundaries(hazard), hazard)
    covers: dict[str, str] = {}
    for file, chunk in sorted(executed):
        covers[file] = f"{covers.get(file, ' ')}{chunk} "
    # A pin covers what the program imports, including the parts that it was not seen to call.
    is_pinned = entry.is_program and len(pins) == 1 and "unpinned" not in pins
    return EntryResult(
        kind=entry.kind,
        name=entry.name,
        chunk=entry.chunk,
        is_whole=is_whole,
        awaits_candidates=awaits_candidates,
        covers=covers,
        facts=sorted({*facts, *evidence}),
        evidence={fact: (_place(database, site), note) for fact, (site, note) in evidence.items()},
        pins=[f"{'forks' if pins == {'fork'} else 'spawns'} {file}" for file in covers] if is_pinned else [],
        findings=[
            StoredFinding(
                finding=_finding(database, rule, hazard, methods),
                elsewhere=[
                    _finding(database, rule, other, methods)
                    for places, other in at_boundaries.get(key[:2], {}).items()
                    if places != _boundaries(hazard)
                ],
                unless=_excuses(entry, hazard, methods),
                needs=list(hazard.needs),
            )
            for key, (rule, hazard, methods) in found.items()
        ],
        boundaries=notes.boundaries(partial(_place, database)),
        skips=notes.skips(),
    ), executed


def _boundaries(hazard: Hazard) -> frozenset[Site]:
    return frozenset(note.site for note in hazard.notes if note.role == "boundary")


def _weight(hazard: Hazard) -> tuple[bool, bool]:
    """Of several hazards in one place, the surest words the finding."""
    return hazard.severity == "error", not hazard.unless


def _excuses(entry: Entry, hazard: Hazard, methods: Methods) -> list[str]:
    excuses = [hazard.unless] if hazard.unless else []
    is_by_default = all(method == environment.start_method for environment, method in methods.items())
    forks = {method == "fork" for method in methods.values()}
    if not entry.is_program and is_by_default and len(forks) == 1:
        excuses.append(f"{'spawns' if forks.pop() else 'forks'} {entry.file}")
    return excuses


def _place(database: Database, site: Site) -> Place:
    """With its span, so that showing a cached result needs no parser."""
    if site.at == NOWHERE or site.chunk == CONFIG:
        return list(site)
    database.block(site.file, site.chunk)  # the span depends on this code
    return [*site, *database.files.parsed(site.file).span(site.chunk, site.at)]


def _finding(database: Database, rule: Rule, hazard: Hazard, methods: Methods) -> dict[str, Any]:
    place = partial(_place, database)
    notes = (
        note for note in dict.fromkeys(hazard.notes) if note.site != hazard.site and note.site.at != NOWHERE
    )
    return {
        "code": rule.code,
        "name": rule.name,
        "message": hazard.message,
        "location": place(hazard.site),
        "related": [[place(note.site), note.message, note.role] for note in notes],
        "consequence": consequence(
            hazard.outcome, methods, environments(database.project.settings), says_where=hazard.says_where
        ),
        "error": hazard.error,
        "help": hazard.help or rule.repair,
        "environments": list(methods),
        "hints": hazard.hints,
        "severity": hazard.severity,
        "marks": {role: list(map(place, sites)) for role, sites in hazard.marks.items()},
    }
