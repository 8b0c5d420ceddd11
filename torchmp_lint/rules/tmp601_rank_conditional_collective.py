"""A collective operation runs on some ranks only.

`barrier`, `all_reduce`, `broadcast` and a pass through a `DistributedDataParallel` model wait for every
rank. If only rank 0 makes the call, or only rank 0 leaves the loop, the others wait until the time-out. An
early stop does that when rank 0 alone keeps the count of epochs without progress.

The same goes for `new_group`, FSDP's passes and `state_dict`, distributed checkpoints, and the calls of
Lightning, Fabric, accelerate, the transformers `Trainer`, OpenMMLab, detectron2, DeepSpeed, Horovod, Ignite
and torchmetrics that make a collective.

It is a warning if the rank leaves only to report a failure, with a non-zero status, if only an exception
leads to the call, or if it depends on a flag whose value was lost. So is an evaluation through the wrapper
between two training steps, which the next step answers. It is not reported when the other ranks make the
matching call on their own path, when the decision was broadcast, when the call names a subgroup, for a
`continue` that starts a `while True` over before any collective, or for a pass that has no buffers to
broadcast and no `backward`. Nor is it reported on a rank that has called `destroy_process_group`, for which
`is_initialized()` is then false.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import ALL_RANKS, DDP_PASS, FIRST_RANK, Action, Collective, Departure
from torchmp_lint.analysis.core.rank_events import Joining
from torchmp_lint.analysis.core.values import constant
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.ranks import spelled
from torchmp_lint.syntax.places import Site

SYMPTOM = (
    "The job hangs, and then: Watchdog caught collective operation timeout, or Timed out waiting for recv"
    " operation, or Connection closed by peer"
)
REPAIR = (
    "make the call on every rank; decide on one rank and `broadcast` the decision; use `model.module` for"
    " work on one rank"
)
_OUTCOME = "hangs until the time-out, with two or more ranks"
PROFILE = Profile(may_print_nothing=True, hang_order=2, hangs_in="torch/distributed/")


def check(program: Program) -> Iterator[Hazard]:
    collectives = [event for event in program.events(Collective) if event.ranks]
    missed = {each: _missed(program, each, collectives) for each in program.events(Departure)}
    answers = {each: _answers(each, missed[each], collectives) for each in missed}
    yield from _on_some_ranks(program, collectives, {call for calls in answers.values() for call in calls})
    for departure in missed:
        if missed[departure] and not answers[departure]:
            yield from _left_waiting(program, departure, missed[departure], collectives)


def _on_some_ranks(
    program: Program, collectives: list[Collective], matched: set[Collective]
) -> Iterator[Hazard]:
    for collective in (each for each in collectives if each not in matched):
        if collective.ranks == ALL_RANKS or program.may_hide(Effect.COLLECTIVE, collective.process):
            continue
        if _is_a_rank_of_its_own(program, collective) or _has_a_twin(program, collective, collectives):
            continue
        others = _possible_matches(collective, collectives)
        # The matching call may also be in code that the other ranks yield to, or hand to a library.
        matches = (*others, *program.signals(Action.CALLBACK, process=collective.process))
        if any(other.ranks == ALL_RANKS ^ collective.ranks for other in matches):
            continue
        if collective.waits_in_backward and not _goes_backward(program, collective):
            continue
        if collective.is_lazy and _may_be_filled(program, collective, collectives):
            continue
        message = f"{spelled(collective)} runs {_where(collective.ranks)}, and waits for the rest"
        parting = _parting_call(collective)
        notes = [Note(parting, f"this call is made {_where(collective.ranks)}")] if parting else []
        if collective.is_optional or collective.follows_failure:
            cause = "a failure led here" if collective.follows_failure else "its flag were set on this path"
            outcome = f"would hang, with two or more ranks, if {cause}"
            yield Hazard(collective.site, message, notes, outcome=outcome, severity="warning")
        elif _meets_next_step(collective, collectives):
            outcome = (
                "would hang, with two or more ranks, if it ran after the first training step or the last"
            )
            yield Hazard(collective.site, message, notes, outcome=outcome, severity="warning")
        else:
            yield Hazard(collective.site, message, notes, outcome=_OUTCOME)


def _is_a_rank_of_its_own(program: Program, collective: Collective) -> bool:
    """Whether it is made in a child that one rank starts, and that joins the group, as a server does."""
    start = collective.process.start
    return bool(start and start.ranks == collective.ranks and program.events(Joining, collective.process))


def _has_a_twin(program: Program, collective: Collective, collectives: list[Collective]) -> bool:
    """Whether the other arm makes the call too, though any rank may take it, as in `rank == 0 or flag`."""
    parting = _parting_call(collective) or collective.site
    return any(
        (each.ranks, each.operation) == (ALL_RANKS, collective.operation)
        and program.is_in_other_arm(parting, each)
        for each in collectives
    )


def _parting_call(collective: Collective) -> Site | None:
    """Where the condition on the rank is in a caller, the call that stands under it."""
    calls = [link for link in collective.stack if link.ranks == collective.ranks]
    return min(calls, key=lambda link: link.depth).site if calls else None


def _left_waiting(
    program: Program, departure: Departure, missed: list[Collective], collectives: list[Collective]
) -> Iterator[Hazard]:
    others_leave_too = any(
        other.loop is departure.loop and other.stack == departure.stack and other.ranks != departure.ranks
        for other in program.events(Departure)
    )
    if not (others_leave_too or _only_comes_later(departure, missed, collectives)):
        is_failure = _reports_failure(departure)
        yield Hazard(
            departure.site,
            f"this `{departure.kind}` happens {_where(departure.ranks)}, and the other ranks go "
            f"on to wait in {spelled(missed[0])}",
            [Note(missed[0].site, "they wait here", "boundary")],
            outcome="would strand the other ranks if this failure occurred" if is_failure else _OUTCOME,
            severity="warning" if is_failure else "error",
        )


def _missed(program: Program, departure: Departure, collectives: list[Collective]) -> list[Collective]:
    shared = (each for each in collectives if each.ranks == ALL_RANKS and each.process is departure.process)
    return [each for each in shared if _skips(departure, each) and not program.is_beside(departure, each)]


def _answers(
    departure: Departure, missed: list[Collective], collectives: list[Collective]
) -> list[Collective]:
    """The calls with which ranks that leave have just matched all those that they then miss, if they have."""
    if not missed:
        return []
    if departure.kind == "continue" and missed[0].operation.startswith("broadcast"):
        missed = missed[:1]  # it tells the others to leave out the rest of this pass
    earlier = [c for c in collectives if c.process is departure.process and c.order < departure.order]
    last = earlier[-len(missed) :]
    is_theirs = all(
        each.ranks == departure.ranks and any(link is departure.context.caller for link in each.stack)
        for each in last
    )
    return last if is_theirs and [c.operation for c in last] == [c.operation for c in missed] else []


def _only_comes_later(departure: Departure, missed: list[Collective], collectives: list[Collective]) -> bool:
    """Whether it starts a `while True` over before any collective, as a prompt for new input does."""
    loop = departure.loop
    if departure.kind != "continue" or loop is None or not (loop.endless and loop.counts_only):
        return False
    return {each.site for each in collectives if loop in each.context.loops} <= {each.site for each in missed}


def _possible_matches(collective: Collective, collectives: list[Collective]) -> list[Collective]:
    """Where a function makes both calls of a pair, a match in one run of it is none for another."""
    alike = [
        each
        for each in collectives
        if each.process is collective.process and each.operation == collective.operation
    ]
    repeats = [each for each in alike if (each.site, each.ranks) == (collective.site, collective.ranks)]

    def is_spent(other: Collective) -> bool:
        nearest = min(repeats, key=lambda each: abs(each.order - other.order))
        return other.site[:2] == collective.site[:2] and nearest.sites != collective.sites

    opposite = [each for each in alike if each.ranks == ALL_RANKS ^ collective.ranks]
    has_own_match = len(opposite) >= len(repeats)
    return [each for each in opposite if has_own_match or not is_spent(each)]


def _goes_backward(program: Program, forward: Collective) -> bool:
    steps = program.signals(Action.BACKWARD, process=forward.process)
    return any(step.ranks == forward.ranks and step.order > forward.order for step in steps)


def _meets_next_step(evaluation: Collective, collectives: list[Collective]) -> bool:
    """Whether it is a pass without gradients between two training steps, with no other collective after it.

    It only broadcasts buffers. The other ranks do so in their next step, and this rank then leaves that out.
    """
    if not evaluation.only_evaluates:
        return False
    shared = [each for each in collectives if each.ranks == ALL_RANKS and each.context.loops]
    around = evaluation.context.loops
    steps = {each.context.loops[-1] for each in shared if each.name == DDP_PASS}.intersection(around)
    in_steps = [each for each in shared if steps.intersection(each.context.loops)]
    # What the other ranks meet next is later in this step, or else first in the following one.
    following = next((each for each in in_steps if each.order > evaluation.order), None)
    return bool(steps) and (following or in_steps[0]).name == DDP_PASS


def _reports_failure(departure: Departure) -> bool:
    status = constant(departure.value)
    return type(status) is int and status != 0 and not departure.own_loops


def _may_be_filled(program: Program, collective: Collective, collectives: list[Collective]) -> bool:
    """Whether all ranks may have filled the lazy attribute before: earlier in the run, or out of sight."""
    return not program.is_program or any(
        other.site == collective.site and other.ranks == ALL_RANKS and other.order < collective.order
        for other in collectives
    )


def _skips(departure: Departure, collective: Collective) -> bool:
    is_later = collective.order > departure.order
    if departure.loop:
        is_in_pass = is_later and collective.order < departure.pass_ends
        return departure.loop in collective.context.loops and (is_in_pass or departure.kind == "break")
    is_in_call = any(caller is departure.context.caller for caller in collective.stack)
    return is_in_call and (is_later or any(loop in collective.context.loops for loop in departure.own_loops))


def _where(ranks: int) -> str:
    return "on rank 0 only" if ranks == FIRST_RANK else "on every rank but 0"
