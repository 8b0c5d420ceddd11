"""Whether a run that has made no process group can really get to a call."""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Process, Signal
from torchmp_lint.analysis.core.rank_events import (
    Joining,
    MissingGroup,
    Sign,
)
from torchmp_lint.analysis.core.values import BY_RANK, TRUE, PerRank
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.rules.guards import Guard, checks_before, checks_of_one_process, guards_of, side_of

_ASKS_FOR_GROUP = ("is_initialized", "is_available")


def joinings_of(program: Program) -> dict[Joining, list[Guard]]:
    """The places that make the group, with what guards each. A wrapper stands in only if none is in sight."""
    seen = [each for each in program.events(Joining) if not each.is_inferred]
    return {each: list(guards_of(program, each)) for each in seen or program.events(Joining)}


def may_join_unseen(program: Program, need: MissingGroup, joinings: dict[Joining, list[Guard]]) -> bool:
    """A program that makes the group itself hardly leaves that to some `setup` as well."""
    has_its_own = any(
        not each.is_inferred and not any(map(asks_for_group, way)) for each, way in joinings.items()
    )
    return any(
        each.order < need.order
        and each.process in _lineage(need.process)
        and (each.subject == TRUE or not has_its_own)
        and not _is_for_ranks_only(program, each, need)
        for each in program.signals(Sign.MAY_JOIN)
    )


def _is_for_ranks_only(program: Program, setting_up: Signal, need: MissingGroup) -> bool:
    """As in `if world_size > 1: setup_dist()`, which a single process goes past on its way to the need."""
    is_guarded = any(guard.means_ranks for guard in guards_of(program, need))
    return not is_guarded and any(guard.means_ranks for guard in guards_of(program, setting_up))


def _lineage(process: Process) -> Iterator[Process]:
    """The process, and those from which it descends."""
    yield process
    if process.start:
        yield from _lineage(process.start.process)


def is_met(program: Program, need: MissingGroup, joinings: dict[Joining, list[Guard]]) -> bool:
    # Early versions of torch 2 raise a `RuntimeError`, and later ones a `ValueError`.
    if any(map(need.context.catches, ("ValueError", "RuntimeError"))):
        return False
    has_minus_one = _has_rank_minus_one(program, joinings)
    if has_minus_one and any(each.is_for_launched for each in guards_of(program, need)):
        return False
    # What has led here, away from the place that makes the group, is no protection.
    parting = {guard.decision for guards in joinings.values() for guard in guards} if need.is_sure else ()
    route, guards = list(guards_of(program, need)), []
    for guard in route:
        if (_says_one_process(guard) and any(joinings.values())) or (
            need.is_sure and guard.decision.reading.is_settled
        ):
            continue
        if has_minus_one and guard.side is not None and guard.decision.reading.outcome_unlaunched is not None:
            continue  # as `rank in (-1, 0)` does, it lets a run without a group by
        is_open = (guard.decision in parting and not asks_for_group(guard)) or _most_lead_there(
            program, guard, need
        )
        if not is_open and _may_protect(program, guard):
            return False
        guards.append(guard)
    earlier = [each for each in joinings if each.process is need.process and each.order < need.order]
    ways = [[guard for guard in joinings[each] if guard not in route] for each in earlier]
    if not (need.is_sure or _can_be_skipped(ways) or _goes_on_alone(program, need)):
        return False
    read = {name for way in ways for guard in way for name in guard.decision.reading.names}
    names = {name for name in read if not suggests("config", name)}  # of `config["ddp"]`, only the key
    checks = [
        each
        for each in checks_of_one_process(program, need)
        if not (_concerns_joining(each, ways) or _is_off(route, each) or _lets_one_process_by(each))
    ]
    if any(guard.mentions("has_ranks") or guard.mentions("rank_count") for guard in checks):
        return False
    return all(names.isdisjoint(guard.decision.reading.names) for guard in (*guards, *checks))


def _has_rank_minus_one(program: Program, joinings: dict[Joining, list[Guard]]) -> bool:
    """Whether a run without a group has the rank -1, as a default or a test around the joining shows."""
    readings = (guard.decision.reading for guards in joinings.values() for guard in guards)
    return any(each.names_minus_one for each in readings) or bool(program.signals(Sign.RANK_MINUS_ONE))


def _says_one_process(guard: Guard) -> bool:
    """That is just where a group is missing, unless the program has asked for the group itself."""
    is_taken_alone = guard.side is not None and guard.decision.reading.outcome_alone == (guard.side == 0)
    return is_taken_alone and not asks_for_group(guard)


def _is_off(route: list[Guard], check: Guard) -> bool:
    """Whether a check lies on a way that was not taken."""
    taken = (guard for guard in route if guard.side is not None)
    return any(side_of(guard.decision, check.decision) not in (None, guard.side) for guard in taken)


def _lets_one_process_by(check: Guard) -> bool:
    """One process divides any batch, and passes a check that is made only for several."""
    is_of_sizes = check.decision.reading.is_remainder or check.mentions("batch_size")
    return is_of_sizes or _says_one_process(check) or _asks_for_the_package(check)


def _asks_for_the_package(guard: Guard) -> bool:
    """`dist.is_available()` only says that torch was built with it. A project's own function may say more."""
    reading = guard.decision.reading
    is_torchs = "is_available" in reading.names and not reading.is_computed
    return is_torchs and reading.names <= {"is_available", "dist", "distributed"}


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


def asks_for_group(guard: Guard) -> bool:
    return not guard.decision.reading.names.isdisjoint(_ASKS_FOR_GROUP)


def _can_be_skipped(ways: list[list[Guard]]) -> bool:
    """Whether one test stands before every call that makes the group. `ways` has the guards of each call.

    A test for a group that exists, or a choice among ways to make one, leaves no real path without it.
    """
    return any(
        guard.decision.kind == "test"
        and not asks_for_group(guard)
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
