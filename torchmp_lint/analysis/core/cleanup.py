"""`try` and `with`: the statements whose last part runs however their body is left."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torchmp_lint.analysis.core import guards
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Departure
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.registry import METHODS
from torchmp_lint.analysis.core.store import Changes
from torchmp_lint.analysis.core.values import (
    NONE,
    Device,
    Instance,
    Sequence,
    Value,
    instances,
    join_all,
    options,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


class _WaysOut:
    """The jumps that leave a statement's body, from the moment when this is made."""

    def __init__(self, m: Machine) -> None:
        frame = m.frame
        self._loop = frame.loops[-1] if frame.loops else None
        self._exits, self._raises, self._events = len(frame.exits), len(frame.raises), len(m.log.events)
        self._jumps = (len(self._loop.breaks), len(self._loop.continues)) if self._loop else (0, 0)
        self._ranks = m.ranks

    def _states(self, m: Machine) -> list[Changes]:
        states = [way.changes for way in m.frame.exits[self._exits :] if not way.is_pause]
        if self._loop:
            states += self._loop.breaks[self._jumps[0] :] + self._loop.continues[self._jumps[1] :]
        return states

    def finish(self, m: Machine, is_alive: bool, last_part: Callable[[], bool]) -> bool:
        """Run the last part once for all ways out. Returns whether the code after it is reached."""
        states = self._states(m)
        if not states:
            return (is_alive or len(m.frame.raises) > self._raises) and last_part() and is_alive
        # The last part sees the state of every way out, and the code after it only that of the plain one.
        plain = {(target, key): target.cell.get(key) for state in states for target, key in state}
        m.store.merge([*states, {}] if is_alive else states)
        departures = [each for each in m.log.events[self._events :] if isinstance(each, Departure)]
        position, ranks, m.ranks = len(m.store.trail), m.ranks, self._ranks
        exits = len(m.frame.exits)
        if not last_part():
            # It leaves by a way of its own, so no earlier `return` counts.
            m.frame.exits[self._exits : exits] = [
                way for way in m.frame.exits[self._exits : exits] if way.is_pause
            ]
            is_alive = False
        # The jumps have recorded their states already, so they are told what the last part has changed.
        changes, m.ranks = m.store.changes(position), ranks
        for state in states:
            state.update(changes)
        for place, value in plain.items() if is_alive else ():
            if value is not None and place not in changes:
                m.store.write(*place, value)
        for departure in departures:
            departure.order = m.store.tick()
        return is_alive


def run_try(m: Machine, node: ir.Try) -> bool:
    def path(block: ir.Block) -> Value | None:
        with m.within(in_handler=m.context.in_handler or block is not node.otherwise):
            return NONE if m.run_block(block) else None

    ways_out, began = _WaysOut(m), m.store.clock
    with m.within(caught=m.context.caught + node.caught):
        is_alive = m.run_block(node.body)
    # A handler starts from the state after the whole body: what may have happened counts as happened.
    blocks = [node.otherwise, *node.handlers] if is_alive else node.handlers
    paths = [partial(path, block) for block in blocks]
    if m.watches_ranks and node.handlers:
        is_alive = guards.handlers(m, node, paths, began) is not None
    else:
        is_alive = bool(paths) and m.either(*paths) is not None
    return ways_out.finish(m, is_alive, partial(m.run_block, node.final)) if node.final else is_alive


def run_with(m: Machine, node: ir.With) -> bool:
    outer, ways_out = m.context, _WaysOut(m)
    managers: list[tuple[Value, Site]] = []
    for expression, target, at in node.items:
        manager, site = m.evaluate(expression), m.site(at)
        managers.insert(0, (manager, site))
        entered = enter(m, manager, site)
        if target is not None:
            m.assign(target, entered, site)
        if m.frame.pauses is not None:
            m.store.write(m.frame.scope, manager_variable(at), manager)

    def leave_all() -> bool:
        for manager, site in managers:
            leave(m, manager, site)
        return True

    is_alive = m.run_block(node.body)
    m.context = outer
    return ways_out.finish(m, is_alive, leave_all)


def manager_variable(at: int) -> str:
    """Where a function that may pause keeps the manager of one of its `with` statements."""
    return f"<manager {at}>"


def enter(m: Machine, manager: Value, site: Site) -> Value:
    """Enter a context manager. The enclosing `with` statement takes back what this does to the context."""
    entered = join_all(_enter_one(m, option, site) for option in options(manager))
    for instance in instances(manager):
        m.context = m.context._replace(**instance.notes.context)
    if any(type(option) is Device for option in options(manager)):
        m.context = m.context._replace(device=manager)
    return entered


def _enter_one(m: Machine, manager: Value, site: Site) -> Value:
    if isinstance(manager, Sequence):
        return m.iterate(manager, site).element  # a generator under a decorator that is not known
    if isinstance(manager, Instance):
        for name in ("__enter__", "__aenter__"):
            if defines(manager.cls, name) or (manager.kind, name) in METHODS:
                return m.invoke(manager, name, site)
    return manager


def leave(m: Machine, manager: Value, site: Site) -> None:
    for instance in instances(manager):
        is_async = defines(instance.cls, "__aexit__") and not defines(instance.cls, "__exit__")
        m.invoke(instance, "__aexit__" if is_async else "__exit__", site, NONE, NONE, NONE)
