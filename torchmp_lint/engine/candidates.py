"""The warnings that come of trying the project's datasets in a loader whose own dataset is unknown."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.models.torch import candidates
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Rule, all_rules
from torchmp_lint.rules.hazard import Hazard


def candidate_hazards(m: Machine, new_program: Callable[[], Program]) -> Iterator[tuple[Rule, Hazard]]:
    """Those that a candidate would meet at the loader. Each is dropped if its class is seen in a loader."""
    start = candidates.blind_start(m)
    if start is None:
        return
    work = m.work.total, dict(m.work.skips)
    for dataset in candidates.try_each(m, start):
        program, name = new_program(), dataset.cls.qualname if dataset.cls else ""
        for rule in all_rules():
            for hazard in rule.check(program):
                if hazard.method and any(note.site == start.boundary.site for note in hazard.notes):
                    message = f"{hazard.message}, if the loader's unknown dataset is a `{name}`"
                    unless = program.loaded_fact(dataset)
                    hints = {**hazard.hints, "is_candidate": ("yes",)}
                    yield (
                        rule,
                        replace(hazard, message=message, severity="warning", unless=unless, hints=hints),
                    )
    m.work.total, m.work.skips = work
