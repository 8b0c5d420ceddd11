"""Run the body of a function, class or module, and bring its ways out together."""

from __future__ import annotations

from torchmp_lint.analysis.core.constants import is_number, per_rank
from torchmp_lint.analysis.core.events import ALL_RANKS, FIRST_RANK, OTHER_RANK, Caller
from torchmp_lint.analysis.core.machine import Exit, Frame, Machine
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    GLOBAL_RANK,
    NEVER,
    NONE,
    UNKNOWN,
    Const,
    Container,
    PerRank,
    Value,
    join_all,
    note_choice_by_rank,
    traits_of,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def run_frame(m: Machine, frame: Frame, body: ir.Block, called_at: Site) -> Value:
    store, context, outer = m.store, m.context, m.frame
    depth = context.caller.depth + 1 if context.caller else 1
    m.context = context.inside(Caller(called_at, frame.scope is frame.module, context.caller, depth, m.ranks))
    m.frame, frame.position, frame.ranks = frame, len(store.trail), m.ranks
    # A closing `return` needs no snapshot of the state unless there is another way out.
    last = body[-1] if body else None
    closing = last if isinstance(last, ir.Jump) and last.kind == "return" and last.value is not None else None
    result, asked = None, len(m.host.platform_questions)
    if m.run_block(body[:-1] if closing else body):
        result = m.evaluate(closing.value) if closing and closing.value is not None else NONE
        if closing:
            frame.returned_at = m.site(closing.at)
    # A function that looks at the platform and then only raises or exits stops its caller too.
    refuses = (
        result is None and frame.raises and not frame.returned_at and len(m.host.platform_questions) > asked
    )
    if frame.exits:
        if result is not None:
            leave(m, result)
        store.undo(frame.position, everything=True)
        store.merge([way.changes for way in frame.exits])
        result = _returned(frame.exits)
        if frame.may_jump_by_rank:
            changes = store.changes(frame.position)
            note_choice_by_rank(result, *changes.values())
            if isinstance(result, Container) and any(holder is result for holder, _ in changes):
                result.may_go_by_rank = True
    m.frame, m.context, m.ranks = outer, context, frame.ranks
    if context.returns is not None and frame.returned_at:
        context.returns.append(frame.returned_at)
    if refuses and frame.function:
        return NEVER
    return UNKNOWN if result is None or result is NEVER else result


def leave(m: Machine, value: Value, *, is_pause: bool = False) -> None:
    m.frame.exits.append(Exit(m.store.changes(m.frame.position), value, m.ranks, is_pause))


def _returned(exits: list[Exit]) -> Value:
    is_plain = all(
        isinstance(way.value, Const) or is_number(way.value) or per_rank(way.value) for way in exits
    )
    if not is_plain or all(way.ranks == ALL_RANKS for way in exits):
        return join_all(way.value for way in exits)
    exits = _without_fallback(exits)
    sides = []
    for rank in (FIRST_RANK, OTHER_RANK):
        values = [_on_rank(way.value, rank) for way in exits if way.ranks & rank]
        if not values:
            return join_all(way.value for way in exits)
        sides.append(join_all(values))
    ranks = [way.value for way in exits if way.ranks and not isinstance(way.value, Const)]
    is_global = bool(ranks) and all(traits_of(each) & GLOBAL_RANK for each in ranks)
    return PerRank(sides[0], sides[1], BY_RANK | GLOBAL_RANK * is_global)


def _without_fallback(exits: list[Exit]) -> list[Exit]:
    """A function that tests the rank often ends by giving rank 0's answer, for a run without ranks."""
    of_first = {way.value for way in exits if way.ranks == FIRST_RANK}
    return [way for way in exits if way.ranks != ALL_RANKS or {way.value} != of_first]


def _on_rank(value: Value, rank: int) -> Value:
    split = per_rank(value)
    return value if split is None else split.first if rank == FIRST_RANK else split.other
