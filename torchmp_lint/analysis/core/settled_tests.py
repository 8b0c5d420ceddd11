"""Tests of the command line's options, which come out the same way however often a run makes them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.readings import outcome_from, peek
from torchmp_lint.analysis.core.values import Instance, Mark, Unknown, Value
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_ZERO = ir.Literal(0)


class _Option:
    """Unknown values are equal by name, but an option that was assigned anew is another one."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Option) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _question(m: Machine, test: ir.Expr) -> tuple[Hashable, bool] | None:
    """What a test asks of an option, and the answer for which the test is true."""
    if not isinstance(test, ir.Compare):
        return ((option,), True) if (option := _option(m, test)) else None
    option = _option(m, test.left) if isinstance(test.right, ir.Literal) else None
    if option is None:
        return None
    if test.operator not in ("==", "!="):
        return (option, test.operator, test.right), True
    if test.right == _ZERO:
        return (option,), test.operator == "!="
    return (option, "==", test.right), test.operator == "=="


def _option(m: Machine, node: ir.Expr) -> _Option | None:
    """Other unknown values may change in place."""
    if not isinstance(node, ir.Attribute):
        return None
    holder = peek(m, node.base)
    is_parsed = isinstance(holder, Instance) and holder.kind == "namespace"
    value = holder.cell.get(node.name) if isinstance(holder, Instance) and is_parsed else None
    return _Option(value) if type(value) is Unknown and value.hint == node.name else None


def assume(m: Machine, test: ir.Expr, outcome: bool) -> None:
    if asked := _question(m, test):
        m.context = m.context._replace(tested=m.context.tested | {(asked[0], asked[1] == outcome)})


def earlier_outcome(m: Machine, test: ir.Expr) -> bool | None:
    """Inside `if args.distributed:`, and in all that it calls or starts, the same test holds again."""
    return outcome_from(test, partial(_earlier_answer, m))


def _earlier_answer(m: Machine, test: ir.Expr) -> bool | None:
    if asked := _question(m, test):
        question, if_true = asked
        for outcome in (True, False):
            if (question, if_true == outcome) in m.context.tested:
                return outcome
    return None


def note_first(m: Machine, key: Hashable, site: Site, text: str) -> None:
    """Record in the process's state that something has happened, and for which options."""
    earlier, tested = m.state.cell.get(key), m.context.tested
    if not isinstance(earlier, Mark):
        m.store.write(m.state, key, Mark(site, text, tested))
    elif not earlier.under <= tested:
        is_other_run = tested < earlier.under or is_ruled_out(m, earlier)
        first = Mark(site, text) if is_other_run else earlier
        m.store.write(m.state, key, replace(first, under=earlier.under & tested))


def is_ruled_out(m: Machine, happened: Value) -> bool:
    """Whether it happens only for other options than those with which the run has come here."""
    under = happened.under if isinstance(happened, Mark) else ()
    return any((question, not answer) in m.context.tested for question, answer in under)
