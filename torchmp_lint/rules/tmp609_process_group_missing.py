"""A call needs the process group on a path that has not made one.

Many programs call `init_process_group` only when they run as several ranks, or go on without it if it fails.
`barrier`, `get_rank`, `get_world_size`, a `DistributedSampler` and `DistributedDataParallel` all raise
without it, so the same program fails on one GPU.

It is a warning if the condition that skips the group does not speak of ranks, GPUs or a launcher. So it is if
only another program of the project makes a group, since code out of sight may do so here too. If none does,
it is reported only with `--strict`. A module that no program is seen to call gets a warning if one of them
can work without a group. It is not reported when `is_initialized()`, the same condition, a flag, or anything
else that may tell the two kinds of run apart guards the call, or when a framework may make the group.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Process
from torchmp_lint.analysis.core.rank_events import (
    Joining,
    MissingGroup,
    ModuleNeedsGroup,
    Sign,
    WorkWithoutGroup,
)
from torchmp_lint.analysis.core.values import BY_RANK, TRUE, PerRank
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.guards import Guard, checks_before, guards_of, side_of
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.syntax.places import Site

_ERROR = "Default process group has not been initialized"
SYMPTOM = f"ValueError: {_ERROR}, please make sure to call init_process_group."
REPAIR = "guard the call with `if dist.is_initialized():`, or make a group of one rank on that path too"
_ASKS_FOR_GROUP = ("is_initialized", "is_available")


def check(program: Program) -> Iterator[Hazard]:
    for first in program.events(ModuleNeedsGroup)[:1]:
        yield Hazard(
            first.site,
            f"`{first.name}` needs a process group, and this module does not ask whether there is one",
            outcome="would fail in a run without a group",
            severity="warning",
            needs=(WorkWithoutGroup.FACT,),
            error=f"ValueError: {_ERROR}",
        )
    needs = program.events(MissingGroup)
    if not needs or program.fell_back_to_cpu:
        return
    joinings = _joinings(program)
    # Code that was skipped may make the group, unless the place that does is in sight.
    if not joinings and program.may_hide(Effect.COLLECTIVE):
        return
    for process in dict.fromkeys(need.process for need in needs if need.process.kind != "worker"):
        if _may_join_unseen(program, process, joinings):
            continue
        own = (need for need in needs if need.process is process)
        need = next((need for need in own if _is_met(program, need, joinings)), None)
        if need is None:
            continue
        made = sorted(joinings, key=lambda each: each.process is not process)[:1]
        where = "a path that skips" if made else "and nothing in sight calls"
        # A test of something else, such as a port, may well be true in every run.
        is_meant = any(_is_about_ranks(guard) for guards in joinings.values() for guard in guards)
        is_sure = made and (is_meant or program.signals(Sign.GOES_ON_ALONE) or not any(joinings.values()))
        yield Hazard(
            need.site,
            f"`{need.name}` needs a process group{' on' if made else ','} {where} `init_process_group`",
            [Note(each.site, "the group is made here, but not on that path", "boundary") for each in made],
            outcome=f"{'fails' if is_sure or not made else 'would fail'} in a run without a group",
            severity="error" if is_sure else "warning",
            needs=() if made or program.strict else (Joining.FACT,),
            error=f"ValueError: {_ERROR}",
        )


def _evidence(program: Program) -> dict[str, tuple[Site, str]]:
    """Whether the program makes a group for some runs, and gets to work without one in others."""
    work = [] if program.fell_back_to_cpu else program.events(WorkWithoutGroup)
    joinings = _joinings(program) if work else {}
    made = [each for each in joinings if not each.is_inferred]
    is_meant = any(_is_about_ranks(guard) and not _asks(guard) for way in joinings.values() for guard in way)
    if (
        made
        and is_meant
        and any(
            not _may_join_unseen(program, each.process, joinings) and _is_met(program, each, joinings)
            for each in work
        )
    ):
        return {WorkWithoutGroup.FACT: (made[0].site, "a program makes the group here, but not in every run")}
    return {}


PROFILE = Profile(errors=(_ERROR,), evidence=_evidence)


def _joinings(program: Program) -> dict[Joining, list[Guard]]:
    """The places that make the group, with what guards each. A wrapper stands in only if none is in sight."""
    seen = [each for each in program.events(Joining) if not each.is_inferred]
    return {each: list(guards_of(program, each)) for each in seen or program.events(Joining)}


def _may_join_unseen(program: Program, process: Process, joinings: dict[Joining, list[Guard]]) -> bool:
    """A program that makes the group itself hardly leaves that to some `setup` as well."""
    has_its_own = any(not each.is_inferred and not any(map(_asks, way)) for each, way in joinings.items())
    return any(
        each.process in _lineage(process) and (each.subject == TRUE or not has_its_own)
        for each in program.signals(Sign.MAY_JOIN)
    )


def _is_about_ranks(guard: Guard) -> bool:
    return guard.mentions("about_ranks") or bool(guard.decision.reading.traits & BY_RANK)


def _lineage(process: Process) -> Iterator[Process]:
    """The process, and those from which it descends."""
    yield process
    if process.start:
        yield from _lineage(process.start.process)


def _is_met(program: Program, need: MissingGroup, joinings: dict[Joining, list[Guard]]) -> bool:
    if any(map(need.context.catches, ("ValueError", "RuntimeError", "AssertionError"))):
        return False
    # What has led here, away from the place that makes the group, is no protection.
    parting = {guard.decision for guards in joinings.values() for guard in guards} if need.is_sure else ()
    guards = []
    for guard in guards_of(program, need):
        if _says_one_process(guard) and any(joinings.values()):
            continue
        is_open = (guard.decision in parting and not _asks(guard)) or _most_lead_there(program, guard, need)
        if not is_open and _may_protect(program, guard):
            return False
        guards.append(guard)
    earlier = [each for each in joinings if each.process is need.process and each.order < need.order]
    ways = [[guard for guard in joinings[each] if guard not in guards] for each in earlier]
    if not (need.is_sure or _can_be_skipped(ways) or _goes_on_alone(program, need)):
        return False
    names = {name for way in ways for guard in way for name in guard.decision.reading.names}
    earlier_checks = (each for each in checks_before(program, need) if not _concerns_joining(each, ways))
    checks = [each for each in earlier_checks if not _lets_one_process_by(each)]
    if any(guard.mentions("has_ranks") or guard.mentions("rank_count") for guard in checks):
        return False
    return all(names.isdisjoint(guard.decision.reading.names) for guard in (*guards, *checks))


def _says_one_process(guard: Guard) -> bool:
    """That is just where a group is missing, unless the program has asked for the group itself."""
    return guard.means_one_process and not _asks(guard)


def _lets_one_process_by(check: Guard) -> bool:
    """One process divides any batch, and passes a check that is made only for several."""
    return check.decision.reading.is_remainder or _says_one_process(check) or _asks_for_the_package(check)


def _asks_for_the_package(guard: Guard) -> bool:
    """`dist.is_available()` only says that torch was built with it."""
    names = guard.decision.reading.names
    return "is_available" in names and names <= {"is_available", "dist", "distributed"}


def _concerns_joining(check: Guard, ways: list[list[Guard]]) -> bool:
    """Whether a check can end only a run that is on its way to make the group, as one of the launcher can."""
    shared = (guard for way in ways[:1] for guard in way if all(guard in other for other in ways))
    return any(
        check.side not in (None, guard.side)
        if check.decision is guard.decision
        else side_of(guard.decision, check.decision) == guard.side
        for guard in shared
        if guard.side is not None
    )


def _most_lead_there(program: Program, guard: Guard, need: MissingGroup) -> bool:
    """Whether the call is made for most of the classes or functions that may be chosen.

    Then the choice is not the one between a run with ranks and a run without.
    """
    if guard.decision.kind != "choice":
        return False
    sides = {side_of(guard.decision, each) for each in program.events(MissingGroup) if each.site == need.site}
    return 2 * len(sides - {None}) > len(guard.decision.sides)


def _goes_on_alone(program: Program, need: MissingGroup) -> bool:
    """Whether a failure to make the group is handled, and no check of the outcome then ends the program."""
    handled = program.signals(Sign.GOES_ON_ALONE, process=need.process)
    if not handled or handled[0].order > need.order:
        return False
    checks = (decision for decision, _ in checks_before(program, need) if decision.order > handled[0].order)
    return not any(each.reading.is_flag or each.reading.is_computed for each in checks)


def _asks(guard: Guard) -> bool:
    return not guard.decision.reading.names.isdisjoint(_ASKS_FOR_GROUP)


def _can_be_skipped(ways: list[list[Guard]]) -> bool:
    """Whether one test stands before every call that makes the group. `ways` has the guards of each call.

    A test for a group that exists, or a choice among ways to make one, leaves no real path without it.
    """
    return any(
        guard.decision.kind == "test"
        and not _asks(guard)
        and "backend" not in guard.decision.reading.names
        and all(guard in way for way in ways)
        for way in ways[:1]
        for guard in way
    )


def _may_protect(program: Program, guard: Guard) -> bool:
    decision, reading = guard.decision, guard.decision.reading
    if decision.kind == "handler":
        return bool(guard.side)
    if isinstance(condition := decision.condition, PerRank) and guard.side is not None:
        answers, wanted = (program.truth(condition.first), program.truth(condition.other)), guard.side == 0
        if answers == (wanted, wanted) and "is_available" in reading.names:
            return not _asks_for_the_package(guard)
        if answers == (wanted, not wanted) and not reading.is_flag:
            # A run without a group acts as rank 0, so a test for rank 0 lets it through.
            return not all(suggests("rank", name) for name in reading.names)
    is_unclear = reading.is_flag or reading.is_computed or reading.traits & BY_RANK
    return bool(is_unclear) or guard.mentions("about_ranks")
