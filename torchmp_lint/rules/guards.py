"""What had to hold for an event of a rank program to happen."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torchmp_lint.analysis.core.events import Event
from torchmp_lint.analysis.core.rank_events import Decision, Jump
from torchmp_lint.analysis.core.values import PerRank
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests


class Guard(NamedTuple):
    decision: Decision
    side: int | None
    """The way that leads to the event. It is `None` if all that is known is that some way does not."""

    @property
    def is_for_launched(self) -> bool:
        """Whether it keeps out the rank -1, as `rank == 0` and `rank != -1` do."""
        return self.side is not None and self.decision.reading.outcome_unlaunched == (self.side != 0)

    def mentions(self, meaning: str) -> bool:
        return any(suggests(meaning, name) for name in self.decision.reading.names)

    @property
    def means_one_process(self) -> bool:
        """As the `else` of `if distributed:` does."""
        means_ranks = self.decision.reading.means_ranks
        return None not in (means_ranks, self.side) and means_ranks != (self.side == 0)

    @property
    def means_ranks(self) -> bool:
        """As `if distributed:` does."""
        return self.side is not None and self.decision.reading.means_ranks == (self.side == 0)


class _Way(NamedTuple):
    orders: range
    guard: Guard
    outer: _Way | None


class _Flow:
    """The ways of a run's decisions, which nest, and its jumps by what they leave. A run has thousands."""

    def __init__(self, program: Program) -> None:
        self._decisions, jumps = program.events(Decision), program.events(Jump)
        self._raises = [jump for jump in jumps if jump.kind == "raise"]
        sides = [
            (orders, Guard(each, side)) for each in self._decisions for side, orders in enumerate(each.sides)
        ]
        self._ways: list[_Way] = []
        for orders, guard in sorted((pair for pair in sides if pair[0]), key=lambda pair: pair[0].start):
            self._ways.append(_Way(orders, guard, self._innermost(orders.start)))
        self.leaving: dict[int, list[Jump]] = {}
        for jump in jumps:
            left = jump.context.caller if jump.kind == "return" else jump.loops[-1] if jump.loops else None
            if jump.kind != "raise" and left:
                self.leaving.setdefault(id(left), []).append(jump)

    def _innermost(self, order: int) -> _Way | None:
        place = bisect_right(self._ways, order, key=lambda way: way.orders.start)
        way = self._ways[place - 1] if place else None
        while way and order not in way.orders:
            way = way.outer
        return way

    def around(self, event: Event) -> Iterator[Guard]:
        way = self._innermost(event.order)
        while way:
            yield way.guard
            way = way.outer

    def avoiding(self, jumps: Iterable[Jump]) -> Iterator[Guard]:
        """What must hold for none of these jumps to be taken."""
        taken: dict[Decision, set[int | None]] = {}
        for jump in jumps:
            for decision, side in self.around(jump):
                taken.setdefault(decision, set()).add(side)
        for decision, sides in taken.items():
            yield Guard(decision, int(0 in sides) if decision.kind == "test" and len(sides) == 1 else None)

    @cached_property
    def checks(self) -> list[Guard]:
        return self._checks(self._raises)

    @cached_property
    def checks_of_one_process(self) -> list[Guard]:
        return self._checks(
            jump for jump in self._raises if not any(each.means_ranks for each in self.around(jump))
        )

    def _checks(self, raises: Iterable[Jump]) -> list[Guard]:
        assertions = (Guard(each, 0) for each in self._decisions if each.kind == "assertion")
        return [*self.avoiding(raises), *assertions]

    @cached_property
    def refusals(self) -> list[Event]:
        """The assertions that there is one process, and each `raise` under a test for several."""
        assertions = (each for each in self._decisions if each.kind == "assertion")
        return [
            *(
                jump
                for jump in self._raises
                if any(guard.means_ranks for guard in islice(self.around(jump), 1))
            ),
            *(each for each in assertions if each.reading.means_ranks is False),
        ]

    @cached_property
    def checks_of_rank(self) -> list[Guard]:
        return [each for each in self.checks if isinstance(each.decision.condition, PerRank)]


_FLOWS: WeakKeyDictionary[Program, _Flow] = WeakKeyDictionary()


def _flow(program: Program) -> _Flow:
    if program not in _FLOWS:
        _FLOWS[program] = _Flow(program)
    return _FLOWS[program]


def guards_of(program: Program, event: Event) -> Iterator[Guard]:
    """The decisions around an event, then the earlier ones on which a jump may have gone past it."""
    flow = _flow(program)
    yield from flow.around(event)
    jumps = (jump for left in (*event.stack, *event.context.loops) for jump in flow.leaving.get(id(left), ()))
    passing = (jump for jump in jumps if jump.order < event.order and skips(jump, event))
    yield from (guard for guard in flow.avoiding(passing) if side_of(guard.decision, event) is None)


def checks_before(program: Program, event: Event, *, of_rank: bool = False) -> Iterator[Guard]:
    """The earlier assertions, and tests that may have ended the program."""
    return _before(_flow(program).checks_of_rank if of_rank else _flow(program).checks, event)


def checks_of_one_process(program: Program, event: Event) -> Iterator[Guard]:
    """The same, without those that can end only a run with several ranks."""
    return _before(_flow(program).checks_of_one_process, event)


def _before(checks: list[Guard], event: Event) -> Iterator[Guard]:
    earlier = (guard for guard in checks if guard.decision.order < event.order)
    return (guard for guard in earlier if side_of(guard.decision, event) is None)


def refuses_several(program: Program, event: Event) -> bool:
    """Whether every run with several ranks has ended before this event."""
    flow = _flow(program)
    return any(
        all(each.means_ranks or side_of(each.decision, event) == each.side for each in flow.around(refusal))
        for refusal in flow.refusals
        if refusal.order < event.order and refusal.process is event.process
    )


def side_of(decision: Decision, event: Event) -> int | None:
    return next((side for side, orders in enumerate(decision.sides) if event.order in orders), None)


def skips(jump: Jump, event: Event) -> bool:
    """Whether a later event lies in the code that a `return`, `break` or `continue` leaves."""
    if jump.kind == "return":
        return any(caller is jump.context.caller for caller in event.stack)
    is_in_loop = bool(jump.loops) and jump.loops[-1] in event.context.loops
    return is_in_loop and (jump.kind == "break" or event.order < jump.pass_ends)
