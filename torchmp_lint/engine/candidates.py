"""The warnings that come of trying the project's datasets in a loader that is not seen to get them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import Instance
from torchmp_lint.analysis.models.torch import candidates
from torchmp_lint.analysis.program import SPAWNED, Program
from torchmp_lint.rules import Rule, all_rules
from torchmp_lint.rules.hazard import Hazard
from torchmp_lint.syntax.places import NOWHERE, Site


class Trial(NamedTuple):
    dataset: Instance
    loader: Site
    program: Program
    """What happened when the loader ran on the dataset, and nothing else."""


def try_candidates(m: Machine, program: Program) -> list[Trial]:
    start = candidates.blind_start(m)
    loader = start.boundary.site if start else m.nowhere
    tried = candidates.try_each(m, start) if start else candidates.try_offered(m)
    skips = m.work.skips
    m.work.skips = dict(m.work.skips)
    trials = [Trial(each, loader, program.anew()) for each in tried]
    m.work.skips = skips
    return trials


def candidate_hazards(trials: Iterable[Trial]) -> Iterator[tuple[Rule, Hazard]]:
    """Those that a candidate would meet at the loader. Each is dropped if its class is seen in a loader."""
    for dataset, loader, program in trials:
        name = dataset.cls.qualname if dataset.cls else ""
        is_made_up = loader.at == NOWHERE
        condition = (
            f"a user gives it a `{name}`" if is_made_up else f"the loader's unknown dataset is a `{name}`"
        )
        for rule in all_rules():
            for hazard in rule.check(program):
                # A user's `worker_init_fn` may mend what a fork shares, but not what cannot be sent.
                is_wanted = (
                    hazard.method in SPAWNED
                    if is_made_up
                    else hazard.method or rule.profile.follows_from_the_class
                )
                if is_wanted and any(note.site == loader for note in hazard.notes):
                    message = f"{hazard.message}, if {condition}"
                    unless = program.loaded_fact(dataset)
                    hints = {**hazard.hints, "is_candidate": ("yes",)}
                    yield (
                        rule,
                        replace(hazard, message=message, severity="warning", unless=unless, hints=hints),
                    )
