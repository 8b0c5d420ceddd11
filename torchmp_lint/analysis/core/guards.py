"""Record the conditions and jumps of a program that may run as several ranks.

Both sides of an unknown condition are followed and joined, so an event alone does not say what had to hold
for it. These records do, and they are made only where `Machine.watches_ranks` is set.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.constants import per_rank, truth
from torchmp_lint.analysis.core.hooks import Hook
from torchmp_lint.analysis.core.machine import Call, Machine, Path
from torchmp_lint.analysis.core.marking import marked
from torchmp_lint.analysis.core.rank_events import OWN_DATA, ControlFlow, Decision, Jump, Reading, Sign
from torchmp_lint.analysis.core.readings import is_filled_by_rank, read
from torchmp_lint.analysis.core.values import (
    ACROSS_RANKS,
    BY_RANK,
    DELETED,
    FALSE,
    ITEMS,
    LABELS,
    NONE,
    NUMBER,
    SMALL,
    TRUE,
    UNKNOWN,
    Config,
    Const,
    Container,
    Dictionary,
    Heap,
    Instance,
    Items,
    Text,
    Unknown,
    Value,
    constant,
    held_traits,
    join,
    note_choice_by_rank,
    options,
    some_of,
)
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


@Hook
def library_call(m: Machine, subject: Value, call: Call, proceed: Callable[[], Value]) -> Value:
    """Stands around each call of a library's function, and of a method that the project does not define."""
    return proceed()


@Hook
def handler(m: Machine, tried: range, proceed: Path) -> Value | None:
    """Stands around each `except` block. `tried` are the events in the body of its `try`."""
    return proceed()


def follow(
    m: Machine,
    kind: str,
    paths: Sequence[Path],
    reading: Reading,
    condition: Value | None = None,
    tried: range = range(0),
) -> Value | None:
    """`Machine.either`, with a record of which events lie on which path."""
    sides: list[range] = []

    def timed(path: Path) -> Value | None:
        began = m.store.tick()
        result = path()
        sides.append(range(began, m.store.tick()))
        return result

    count = len(m.log.events)
    decision = m.stamp(Decision(m.nowhere, kind, (), reading, condition, tried))
    split = per_rank(condition or NONE)
    by_rank = truth(split.first) != truth(split.other) if split else reading.traits & BY_RANK
    before = dict(m.frame.scope.cell) if by_rank or reading.traits & LABELS else None
    exits, position, jumps = len(m.frame.exits), len(m.store.trail), m.frame.jumps
    may_go_by_rank = kind != "test" or split or reading.may_be_about_ranks
    checkpoint = m.store.open() if may_go_by_rank else None  # so that the function's own variables are logged
    result = m.either(*(partial(timed, path) for path in paths))
    if before is not None:
        changed = {name: value for name, value in m.frame.scope.cell.items() if value is not before.get(name)}
        if reading.traits & LABELS:
            _mark_flags(m, before, changed, exits, reading.traits & ACROSS_RANKS)
        else:
            result = result and chosen_by_rank(result)
            for name, value in changed.items():
                m.store.write(m.frame.scope, name, chosen_by_rank(value))
    if by_rank and not split and m.context.loops:
        # A filter such as `index % world_size == rank` leaves each rank with a list of its own.
        for holder, key in m.store.changes(position):
            if key is ITEMS:
                as_own_share(m, holder)
    if checkpoint:
        if (split and by_rank) or (kind == "test" and reading.is_flag):
            _note_partial_writes(m, position, is_by_rank=bool(by_rank))
        m.store.close(checkpoint)
        note_choice_by_rank(result, *m.store.changes(position).values())
        m.frame.may_jump_by_rank |= m.frame.jumps > jumps
    decision.sides = tuple(sides)
    if len(m.log.events) > count or reading.traits & BY_RANK or (tried and m.context.loops):
        m.log.events.append(decision)
    return result


def _note_partial_writes(m: Machine, position: int, *, is_by_rank: bool) -> None:
    """Only some ranks may have filled these containers, or set these attributes and entries."""
    for (holder, key), old in m.store.originals(position).items():
        if isinstance(holder, Container) and type(holder) is not Config:
            holder.may_go_by_rank = True
        if is_by_rank and old is None and isinstance(key, str) and isinstance(holder, (Instance, Dictionary)):
            m.store.write(holder, key, join(holder.cell[key], DELETED))


def chosen_by_rank(value: Value) -> Value:
    """Which of several texts it is depends on the rank, as will a path that is made from it."""
    texts = [
        each for each in options(value) if isinstance(each, (Text, Unknown)) or type(constant(each)) is str
    ]
    return join(value, Unknown(traits=SMALL | BY_RANK)) if len(texts) == len(options(value)) > 1 else value


def _mark_flags(
    m: Machine, before: dict[Hashable, Value], changed: dict[Hashable, Value], exits: int, traits: int
) -> None:
    """A flag that is set or returned under a test of a rank's data depends on that data."""
    frame, flag = m.frame, Unknown(traits=SMALL | traits)
    for name, value in changed.items():
        if set(options(value)) == {TRUE, FALSE}:
            m.store.write(frame.scope, name, flag)
        elif NONE in options(value) and name in before and NONE not in options(before[name]):
            m.store.write(frame.scope, name, join(value, flag))
    for place, way in enumerate(frame.exits[exits:], exits):
        if isinstance(constant(way.value), bool):
            frame.exits[place] = way._replace(value=flag)
        elif way.value == NONE:
            frame.exits[place] = way._replace(value=join(NONE, flag))


def handlers(m: Machine, node: ir.Try, paths: Sequence[Path], began: int) -> Value | None:
    """The body has run since `began`. If it reached its end, the first path has no exception."""
    tried = range(began, m.store.clock + 1)
    plain = paths[: -len(node.handlers)]
    ways: list[Path] = [*plain, *(partial(handler.run, m, tried, path) for path in paths[len(plain) :])]
    if not plain:
        return m.either(*ways)
    return follow(m, "handler", ways, Reading(frozenset(node.caught)), tried=tried)


def one_of(m: Machine, choices: Sequence[Value], paths: Sequence[Path]) -> Value | None:
    """Call each of several things. What chose among them is lost, unless they are only models."""
    if not m.watches_ranks or all(isinstance(each, Instance) and each.is_module for each in choices):
        return m.either(*paths)
    # The first path may stand for all the unknown ones, which are not among the choices.
    called = (UNKNOWN,) * (len(paths) - len(choices)) + tuple(choices)
    return follow(m, "choice", paths, Reading(is_flag=True), Items(called))


def operand(m: Machine, node: ir.Logic, later: ir.Expr, so_far: Value) -> Value:
    """Evaluate an operand of `and` or `or`, which those before it guard."""
    count, began = len(m.log.events), m.store.tick()
    value = m.evaluate(later)
    if len(m.log.events) > count:
        place = next(place for place, each in enumerate(node.operands) if each is later)
        test = node.operands[0] if place == 1 else ir.Logic(node.operator, node.operands[:place])
        sides = range(began, m.store.tick()), range(0)
        ordered = sides if node.operator == "and" else sides[::-1]
        m.emit(Decision(m.nowhere, "test", ordered, read(m, test, so_far), so_far))
    return value


def note_loop(m: Machine, source: Value, began: int) -> None:
    """A loop since `began` over a list that only some ranks have filled is as good as a test of the rank."""
    if is_filled_by_rank(source):
        note_lost_condition(m, began)


def note_lost_condition(m: Machine, began: int) -> None:
    """What has run since `began` depends on an earlier condition, which may have been about ranks."""
    sides = range(began, m.store.tick()), range(0)
    m.emit(Decision(m.nowhere, "test", sides, Reading(is_flag=True)))


def note_statement(m: Machine, node: ir.Expr) -> None:
    """An `assert` is lowered to its bare test."""
    if isinstance(node, (ir.Name, ir.Attribute, ir.Compare, ir.Logic, ir.Not)):
        m.emit(Decision(m.nowhere, "assertion", (), read(m, node, NONE)))


def note_merge(m: Machine, merged: Iterable[Value]) -> None:
    """The ways out of a loop or a pass have just been merged into these values."""
    if m.frame.may_jump_by_rank:
        note_choice_by_rank(*merged)


def note_jump(m: Machine, kind: str, site: Site) -> None:
    m.frame.jumps += kind != "raise"
    m.emit(Jump(site, kind, tuple(each.loop for each in m.frame.loops)))


def end_pass(m: Machine, first_event: int) -> None:
    """A loop may be run twice, and what its second pass records is no later code of the first."""
    for event in m.log.events[first_event:]:
        if isinstance(event, ControlFlow) and not event.pass_ends:
            event.pass_ends = m.store.tick()


def picked(m: Machine, key: Value, found: Value, site: Site) -> Value:
    """An item or slice that the rank picks is that rank's own."""
    if type(key) is Const or not held_traits(key) & BY_RANK:
        return found
    # What a model picks shows in its loss, and a GPU from a list is no data.
    if not (m.context.forward or _picks_a_gpu(m, site)):
        m.signal(site, Sign.RANKS_DIFFER)
    return as_own_share(m, found)


def _picks_a_gpu(m: Machine, site: Site) -> bool:
    node = surroundings.node_at(m, site)
    return isinstance(node, ir.Subscript) and suggests("list_of_gpus", getattr(node.base, "name", ""))


def as_own_share(m: Machine, share: Value) -> Value:
    """Mark what the rank has picked out of a larger whole, and its items."""
    if isinstance(share, Heap) and isinstance(items := share.cell.get(ITEMS), Items):
        has_names = not items.exact and any(type(constant(each)) is str for each in items.values)
        if has_names:  # a constant takes no traits, so an unknown text stands beside it
            m.store.write(share, ITEMS, some_of([*items.values, NUMBER], items.length))
    return marked(m, chosen_by_rank(share), OWN_DATA, 0)
