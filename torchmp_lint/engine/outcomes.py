"""Run one entry in as few environments as will do, and ask the rules what happens in each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from torchmp_lint.analysis.core.host import Aspect
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.work import Detail
from torchmp_lint.analysis.program import Program
from torchmp_lint.analysis.reruns import later_details, running_order, stood_for
from torchmp_lint.analysis.runner import Runner
from torchmp_lint.engine.candidates import Trial, candidate_hazards, try_candidates
from torchmp_lint.engine.environments import environments, windows_matters
from torchmp_lint.engine.optional_workers import soften_if_optional
from torchmp_lint.finding import Environment
from torchmp_lint.project.plan import Entry
from torchmp_lint.rules import Rule, all_rules
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.settings import Settings


class Met(NamedTuple):
    """A hazard in one environment."""

    rule: Rule
    hazard: Hazard
    environment: Environment
    method: str | None
    """The start method that brings it about there."""


class Outcome(NamedTuple):
    """What came of running an entry once."""

    machine: Machine
    program: Program
    environments: list[Environment]
    """Those that it stands for, starting with its own."""
    met: list[Met]


def outcomes(
    runner: Runner, entry: Entry, settings: Settings, *, tries_candidates: bool
) -> Iterator[Outcome]:
    waiting = running_order(environments(settings))
    details: dict[bool, Detail] = {}
    first: Outcome | None = None
    has_hazards = False
    while waiting:
        own = waiting[0]
        detail = details.get(own.start_method == "fork", Detail.ALL)
        machine = runner.run(entry, own, detail)
        program = Program(machine, own, strict=bool(settings.strict), windows_named=windows_matters(settings))
        hazards = _hazards(program, [])
        trials = try_candidates(machine, program) if tries_candidates else []
        hazards += candidate_hazards(trials)
        has_hazards = has_hazards or any(hazard.method for _, hazard in hazards)
        programs = [program, *(trial.program for trial in trials)]
        alike = stood_for(machine, programs, waiting, has_hazards=has_hazards)
        waiting = [other for other in waiting if other not in alike]
        met: list[Met] = []
        for environment in alike:
            # What only the rules had to know of the host needs no further run: they are asked again.
            if environment != own and any(each.asked_about_host for each in programs):
                for each in programs:
                    each.environment = environment
                hazards = _hazards(program, trials)
            met += _meet(machine, hazards, own, environment)
        if first and detail:
            met = [*_judged_again(first, met), *_left_to(first, machine, alike)]
        outcome = Outcome(machine, program, alike, met)
        first, details = first or outcome, details or later_details(machine, program)
        yield outcome


def _hazards(program: Program, trials: list[Trial]) -> list[tuple[Rule, Hazard]]:
    return [
        *(
            (rule, _with_config(program, soften_if_optional(program, hazard)))
            for rule in all_rules()
            for hazard in rule.check(program)
        ),
        *candidate_hazards(trials),
    ]


def _with_config(program: Program, hazard: Hazard) -> Hazard:
    if setting := program.setting_behind(hazard.site):
        hazard.notes = [Note(setting.site, f"this config names `{setting.value}`"), *hazard.notes]
    return hazard


def _meet(
    m: Machine, hazards: list[tuple[Rule, Hazard]], own: Environment, other: Environment
) -> Iterator[Met]:
    """A run that spawns by default stands for a fork only if forking does no harm of its own."""
    for rule, hazard in hazards:
        if hazard.method != own.start_method or Aspect.START_METHOD not in m.host.consulted:
            yield Met(rule, hazard, other, hazard.method)
        elif Aspect.FORK.of(own) == Aspect.FORK.of(other):
            yield Met(rule, hazard, other, other.start_method)


def _judged_again(first: Outcome, met: list[Met]) -> Iterator[Met]:
    """Without the hazards that a later run may show only because it has left the passes out."""
    confirmed = {(each.rule, each.hazard.site) for each in first.met}
    return (
        each
        for each in met
        if not each.rule.profile.needs_passes or (each.rule, each.hazard.site) in confirmed
    )


def _left_to(first: Outcome, later: Machine, alike: list[Environment]) -> Iterator[Met]:
    """The first run's hazards in the models, which a later run has not looked at again."""
    left_out = first.machine.log.executed - later.log.executed
    for met in first.met:
        sites = (met.hazard.site, *(note.site for note in met.hazard.notes))
        if not met.method and any(site.definition in left_out for site in sites):
            yield from (met._replace(environment=each) for each in alike)
