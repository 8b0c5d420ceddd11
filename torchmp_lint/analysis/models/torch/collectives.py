"""Calls that wait for every rank: torch's, those of libraries, and the user's own."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.constants import per_rank, truth
from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.events import ALL_RANKS, FIRST_RANK, Collective
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.process_state import GROUP_ENDED
from torchmp_lint.analysis.core.ranks import IS_FIRST_RANK
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    ANYTHING,
    FALSE,
    ITEMS,
    NONE,
    TRUE,
    UNKNOWN,
    Bound,
    Descriptor,
    External,
    Function,
    Sequence,
    Unknown,
    Value,
    join,
    join_all,
    note_choice_by_rank,
    options,
)
from torchmp_lint.analysis.models.ranks import lone_modules
from torchmp_lint.analysis.models.torch import code_shapes
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site

DEEPSPEED_ENGINE = Unknown("<deepspeed engine>")


def emit(m: Machine, site: Site, name: str, operation: str = "") -> Collective:
    operation = "barrier" if suggests("barrier", name) else operation or name
    event = m.emit(Collective(site, name, operation))
    if TRUE in options(m.state.cell.get(GROUP_ENDED, FALSE)):
        event.ranks = 0  # a rank that has left its group waits for no other
    if m.ranks not in (0, ALL_RANKS):
        running = [each for each, count in m.work.active.items() if count]
        event.is_lazy = any(map(_is_lazy, running))
        event.follows_failure = m.context.in_handler or any(suggests("failure_hook", f.name) for f in running)
        event.is_optional = _is_optional(m, site)
    return event


def _is_lazy(running: Function) -> bool:
    if running.owner is None:
        return False
    found = find(running.owner, running.name)
    is_cached = running.remembers or (isinstance(found, Descriptor) and found.kind == "cached_property")
    return is_cached or code_shapes.is_lazy_getter(running.node)


def _is_optional(m: Machine, site: Site) -> bool:
    """A caller that picks the ranks may pick the flag to match, and which goes with which is lost."""
    frame = m.frame
    if frame.function is None or frame.ranks == ALL_RANKS:
        return False
    flags = code_shapes.flags_around(frame.function.node, site.at)
    values = (frame.scope.cell.get(flag, TRUE) for flag in flags)
    return any(truth(value) is None and not per_rank(value) for value in values)


def is_world(arguments: Mapping[str, Value]) -> bool:
    """Whether a call's arguments name no smaller group than all the ranks."""
    return all(
        group == NONE or (isinstance(group, External) and group.name.endswith("WORLD"))
        for name in ("group", "process_group", "sync_dist_group", "process_set")
        for group in options(arguments.get(name, NONE))
    )


@function("collective")
def _collective(m: Machine, fact: Fact, call: Call) -> Value:
    arguments = call.named(fact)
    is_local = truth(arguments.get(fact.options.get("local_if", ""), FALSE)) is not False
    is_local = is_local or truth(arguments.get("use_collectives", TRUE)) is not True
    if not call.open and not is_local and is_world(arguments):
        emit(m, call.site, fact.short_name)
        lone_modules.note_need(m, fact, call)
    if isinstance(filled := call.first, Sequence) and "object" in fact.name:
        m.store.write(filled, ITEMS, ANYTHING)
    result = join(UNKNOWN, NONE) if fact.options.get("is_for_first") else UNKNOWN
    note_choice_by_rank(result)
    return result


def guess(m: Machine, receiver: Unknown, call: Call) -> Value | None:
    """The result of an unknown object's method, if only the frameworks have one of that name."""
    if suggests("is_first_rank", call.name) and not call.values:
        return IS_FIRST_RANK
    is_checkpoint = receiver.hint == DEEPSPEED_ENGINE.hint and call.name == "save_checkpoint"
    if call.name == "save_checkpoint" and m.ranks != ALL_RANKS:
        # Only Lightning's trainer has this name for its first rank.
        tests = tuple(guard.test for guard in surroundings.guards_on(m, [call.site]))
        is_checkpoint = is_checkpoint or "is_global_zero" in surroundings.names_in(tests)
    if is_checkpoint or suggests("collective_method", call.name):
        emit(m, call.site, call.name)
    return None


@function("first_rank_only")
def _first_rank_only(m: Machine, fact: Fact, call: Call) -> Value:
    return restricted(call.first, FIRST_RANK)


def restricted(callee: Value, ranks: int) -> Value:
    """`callee` as a function that the other ranks skip."""

    def restrict(option: Value) -> Value:
        if isinstance(option, Bound):
            return Bound(restrict(option.function), option.receiver)
        if isinstance(option, Function):
            option = copy.copy(option)
            option.only_on = ranks
        return option

    return join_all(map(restrict, options(callee)))
