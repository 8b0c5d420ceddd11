"""How sure a hazard in a module's `forward` is: whether anything calls it, and whether it is replicated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchmp_lint.analysis.core.events import Action, Event, Reason
from torchmp_lint.analysis.core.values import Instance, instances
from torchmp_lint.analysis.program import WRAPS_KNOWN_MODEL, Program
from torchmp_lint.rules.hazard import Hazard, Note

_CONDITION = "if DataParallel ran this module on two or more GPUs"
_IF_SPLIT = "if the wrapper were called with a batch that two or more GPUs share, and got here"


def under_data_parallel(
    program: Program,
    event: Event,
    module: Instance,
    hazard: Hazard,
    *,
    would: str = "would fail",
    needs_sign: bool = True,
) -> Iterator[Hazard]:
    """An error if a wrapper's replicas get to `event`, and else a warning, where there is ground for one.

    Without `needs_sign`, the warning stands even if nothing in the project speaks of a wrapper.
    """
    hazard = replace(hazard, says_where=True)
    warning = replace(hazard, severity="warning", outcome=f"{would} {_CONDITION}")
    wrapper = program.wrapper_of(module)
    if wrapper and wrapper.is_sure:
        notes = [*hazard.notes, Note(wrapper.site, "the model is replicated here", "boundary")]
        if wrapper.is_called or (event.context.forward and event.context.forward.is_split):
            yield replace(hazard, notes=notes)
        elif program.strict or not _is_only_for_the_bare_model(program, event):
            yield replace(warning, notes=notes, outcome=f"{would} {_IF_SPLIT}")
    elif wrapper:
        note = Note(wrapper.site, "it may be replicated here", "boundary")
        yield replace(warning, notes=[*hazard.notes, note])
    elif program.strict or not needs_sign:
        yield warning
    elif not program.has_ranks and program.tests_for_wrapper:
        # A wrapper around some other model is reason enough for the project's `isinstance` test.
        yield replace(warning, unless=WRAPS_KNOWN_MODEL)


def _is_only_for_the_bare_model(program: Program, event: Event) -> bool:
    """Whether the event is in a call of the model itself, and the wrapper's own calls were seen in full."""
    forward = event.context.forward
    if not forward or forward.is_assumed or forward.is_wrapped:
        return False
    if any(skip.reason is Reason.BUDGET for skip in program.skips):
        return False
    return any(forward.module in instances(each.subject) for each in program.signals(Action.SPLIT_PASS))


def as_reached(event: Event, hazards: Iterable[Hazard]) -> Iterator[Hazard]:
    """Only warnings, if the event is in a part of a model that the model was not seen to call."""
    forward = event.context.forward
    is_unreached = forward is not None and forward.is_assumed and forward.module.registered
    for hazard in hazards:
        if is_unreached and hazard.severity == "error":
            outcome = f"{hazard.outcome}, if the model calls this part of it"
            hazard = replace(hazard, severity="warning", outcome=outcome)
        yield hazard
