"""Run a loop: item by item over a short known sequence, else once, and again if that changed what matters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from torchmp_lint.analysis.core import guards, names
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.events import Departure, Loop
from torchmp_lint.analysis.core.machine import Machine, OpenLoop
from torchmp_lint.analysis.core.ranks import UNCOUNTED
from torchmp_lint.analysis.core.readings import peek
from torchmp_lint.analysis.core.surroundings import shape
from torchmp_lint.analysis.core.values import (
    COUNTER,
    FALSE,
    NONE,
    NUMBER,
    OTHERS,
    Const,
    Dictionary,
    Items,
    Key,
    Scope,
    Value,
    some_of,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def each_item(m: Machine, items: Items, site: Site, body: Callable[[Value], bool]) -> bool:
    """Run `body` for the items. Returns whether the code after the loop is reached."""
    if items.count == 0 and items.exact:
        return True
    loop = Loop(site, m.store.tick(), items.count)
    loop.endless, loop.gives = items.endless, items
    loop.counts_only = items.values == (COUNTER,)
    copies = len(items.values)
    for outer in m.context.loops:
        copies *= (outer.count or 1) if outer.unrolled else 1
    loop.unrolled = (
        items.exact and len(items.values) <= m.policy.unrolled_items and copies <= m.policy.unrolled_passes
    )
    return _repeat(m, loop, items.values if loop.unrolled else (items.element,), body)


def run_for(m: Machine, node: ir.For) -> bool:
    site = m.site(node.at)
    with m.within(iterated=site):
        source = m.evaluate(node.source)
        items = m.iterate(source, site)
    if not items.exact:
        _forget_counters(m, node.body)
    elif not items.values:
        # Code that was not followed may have filled it.
        items = Items((), exact=False)

    passes: list[Loop] = []

    def body(item: Value) -> bool:
        passes.append(m.frame.loops[-1].loop)
        m.assign(node.target, item, site)
        return m.run_block(node.body)

    began, rewritten = m.store.tick(), _rewritten_by(m, node)
    earlier = rewritten.cell.get(OTHERS) if rewritten else None
    goes_on = each_item(m, items, site, body)
    if rewritten and isinstance(earlier, Items) and isinstance(later := rewritten.cell[OTHERS], Items):
        fresh = [each for each in later.values if each not in earlier.values]
        m.store.write(rewritten, OTHERS, some_of(fresh or later.values, earlier.count))
    if m.watches_ranks:
        guards.note_loop(m, source, began)
    return goes_on and _run_else(m, node.otherwise, any(p.breaks for p in passes))


def _rewritten_by(m: Machine, node: ir.For) -> Dictionary | None:
    """The dictionary of `for key in state: state[key] = ...`, in which no earlier value is left."""
    last = node.body[-1] if node.body else None
    entry = last.targets[0] if isinstance(last, ir.Assign) else None
    if not isinstance(entry, ir.Subscript):
        return None
    key = node.target.items[0] if isinstance(node.target, ir.Display) and node.target.items else node.target
    viewed = node.source.callee if isinstance(node.source, ir.Call) else None
    table = peek(m, viewed.base if isinstance(viewed, ir.Attribute) else node.source)
    is_same = table is peek(m, entry.base) and shape(key) == shape(entry.key)
    return table if is_same and isinstance(table, Dictionary) else None


def run_while(m: Machine, node: ir.While) -> bool:
    _forget_counters(m, node.body)
    if truth(m.evaluate(node.test)) is False:
        return m.run_block(node.otherwise)
    loop = Loop(m.site(node.at), m.store.tick(), None)
    loop.endless, loop.counts_only = isinstance(node.test, ir.Literal), True

    def body(_: Value) -> bool:
        if not loop.endless:
            m.evaluate(node.test)
        return m.run_block(node.body)

    return _repeat(m, loop, (NONE,), body) and _run_else(m, node.otherwise, loop.breaks)


def leave_loop(m: Machine, kind: str, site: Site) -> None:
    if not m.frame.loops:
        return
    open_loop = m.frame.loops[-1]
    if m.ranks and m.ranks != open_loop.ranks:
        open_loop.departures.append(m.emit(Departure(site, kind, open_loop.loop)))
    if kind == "break":
        open_loop.loop.breaks = True
        open_loop.breaks.append(m.store.changes(open_loop.position))
    else:
        open_loop.continues.append(m.store.changes(open_loop.pass_position))


def _run_else(m: Machine, block: ir.Block, may_break: bool) -> bool:
    """The code after the loop runs even if the `else` raises, since the items may not all be known."""
    if block:
        m.either(lambda: NONE if m.run_block(block) else None, lambda: NONE if may_break else None)
    return True


def _repeat(m: Machine, loop: Loop, values: tuple[Value, ...], body: Callable[[Value], bool]) -> bool:
    store = m.store
    checkpoint = store.open()
    open_loop = OpenLoop(loop, checkpoint.position, m.ranks)
    m.frame.loops.append(open_loop)
    with m.within(loops=(*m.context.loops, loop)):
        run_pass = _pass_or_leave_out if len(values) > 1 else _one_pass
        alive = all(run_pass(m, open_loop, value, body) for value in values)
        if alive and not loop.unrolled and loop.count != 1 and _carries_over(m, checkpoint.position):
            open_loop.breaks.append(store.changes(checkpoint.position))
            alive = _one_pass(m, open_loop, values[0], body)
    m.frame.loops.pop()
    ends = open_loop.breaks
    if alive:
        ends.append(store.changes(checkpoint.position))
    elif not loop.unrolled and not loop.endless:
        ends.append({})
    store.undo(checkpoint.position)
    store.close(checkpoint)
    guards.note_merge(m, store.merge(ends))
    return bool(ends)


def _pass_or_leave_out(m: Machine, open_loop: OpenLoop, value: Value, body: Callable[[Value], bool]) -> bool:
    """An item for which the loop can only raise is not there in a run that works.

    It is one of the entries that only some of a project's configs have, such as a split for testing.
    """
    frame, position = m.frame, len(m.store.trail)
    ways_out, raises = (len(frame.exits), len(open_loop.breaks)), len(frame.raises)
    if _one_pass(m, open_loop, value, body):
        return True
    if len(frame.raises) == raises or ways_out != (len(frame.exits), len(open_loop.breaks)):
        return False
    m.store.undo(position, everything=True)
    return True


def _one_pass(m: Machine, open_loop: OpenLoop, value: Value, body: Callable[[Value], bool]) -> bool:
    store = m.store
    open_loop.pass_position, open_loop.continues = len(store.trail), []
    first_event, alive = len(m.log.events), body(value)
    if m.watches_ranks:
        guards.end_pass(m, first_event)
    while open_loop.departures:
        open_loop.departures.pop().pass_ends = store.tick()
    m.ranks = open_loop.ranks
    if not open_loop.continues:
        return alive
    if alive:
        open_loop.continues.append(store.changes(open_loop.pass_position))
    store.undo(open_loop.pass_position, everything=True)
    guards.note_merge(m, store.merge(open_loop.continues))
    return True


def _carries_over(m: Machine, position: int) -> bool:
    """Whether a second pass could go another way. Numbers that changed become unknown."""
    differs = False
    for (target, key), old in m.store.originals(position).items():
        new = target.cell[key]
        if new == old or (isinstance(key, Key) and key.is_for_set_up):
            continue
        if isinstance(old, Const) and type(old.value) in (int, float) and isinstance(new, Const):
            m.store.write(target, key, NUMBER)
        is_flag = isinstance(old, Const) and (type(target) is not Scope or isinstance(old.value, bool))
        differs = differs or is_flag or target is m.state
    return differs


def _forget_counters(m: Machine, body: ir.Block) -> None:
    for name, places in Counter(_counters(body)).items():
        scope = names.scope_for(m, name)
        if isinstance(start := scope.cell.get(name), Const):
            is_from_zero = m.watches_ranks and start == FALSE and places == 1
            m.store.write(scope, name, UNCOUNTED if is_from_zero else NUMBER)


def _counters(block: ir.Block) -> Iterator[str]:
    for node in block:
        if isinstance(node, ir.Update) and isinstance(node.target, ir.Name):
            yield node.target.name
        elif isinstance(node, ir.Assign) and isinstance(node.value, ir.Operation):
            yield from (target.name for target in node.targets if isinstance(target, ir.Name))
        elif isinstance(node, (ir.If, ir.For, ir.While, ir.Try)):
            yield from _counters(node.body + node.otherwise)
        elif isinstance(node, ir.With):
            yield from _counters(node.body)
