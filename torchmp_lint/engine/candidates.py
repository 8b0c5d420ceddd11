"""The warnings that come of trying the project's datasets in a loader whose own dataset is unknown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import Instance
from torchmp_lint.analysis.models.torch import candidates
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Rule, all_rules
from torchmp_lint.rules.hazard import Hazard
from torchmp_lint.syntax.places import Site


class Trial(NamedTuple):
    dataset: Instance
    loader: Site
    program: Program
    """What happened when the loader ran on the dataset, and nothing else."""


def try_candidates(m: Machine, program: Program) -> list[Trial]:
    start = candidates.blind_start(m)
    if start is None:
        return []
    skips = m.work.skips
    m.work.skips = dict(m.work.skips)
    trials = [Trial(each, start.boundary.site, program.anew()) for each in candidates.try_each(m, start)]
    m.work.skips = skips
    return trials


def candidate_hazards(trials: Iterable[Trial]) -> Iterator[tuple[Rule, Hazard]]:
    """Those that a candidate would meet at the loader. Each is dropped if its class is seen in a loader."""
    for dataset, loader, program in trials:
        name = dataset.cls.qualname if dataset.cls else ""
        for rule in all_rules():
            for hazard in rule.check(program):
                is_wanted = hazard.method or rule.profile.follows_from_the_class
                if is_wanted and any(note.site == loader for note in hazard.notes):
                    message = f"{hazard.message}, if the loader's unknown dataset is a `{name}`"
                    unless = program.loaded_fact(dataset)
                    hints = {**hazard.hints, "is_candidate": ("yes",)}
                    yield (
                        rule,
                        replace(hazard, message=message, severity="warning", unless=unless, hints=hints),
                    )
