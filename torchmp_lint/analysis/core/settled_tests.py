"""Tests of the command line's options, which come out the same way however often a run makes them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.readings import outcome_from, peek
from torchmp_lint.analysis.core.values import Answer, Const, Heap, Mark, Union, Unknown, Value, one_for_each
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_POSITIVE = ((">", 0, True), (">=", 1, True), ("<", 1, False), ("<=", 0, False))


def option(parser: Site, name: str) -> Unknown:
    """Unlike other unknown values, an option is known to stay as it is, wherever it is handed."""
    return Unknown(name, means=((parser, name), True))


def _asked(value: Value, operator: str, constant: object) -> Answer | None:
    """What holds if a comparison of this value with a constant is true."""
    if type(value) is not Unknown or value.means is None:
        return None
    question, if_true = value.means
    if operator in ("==", "!=") and constant == 0:
        return question, if_true == (operator == "!=")
    if not if_true:
        return None
    negated = {"!=": "==", "is not": "is"}.get(operator)
    return (question, negated or operator, constant), not negated


def compared(left: Value, operator: str, right: Value, outcome: Value) -> Value:
    """The outcome of a comparison, which remembers it if it asks about an option."""
    if type(right) is Const and type(outcome) is Unknown and (asked := _asked(left, operator, right.value)):
        return replace(outcome, means=asked)
    return outcome


def negated(value: Value, outcome: Value) -> Value:
    if type(value) is Unknown and value.means and type(outcome) is Unknown:
        return replace(outcome, means=(value.means[0], not value.means[1]))
    return outcome


def _question(m: Machine, test: ir.Expr) -> Answer | None:
    """What holds of the options if a test is true."""
    if not isinstance(test, ir.Compare):
        value = peek(m, test)
        return value.means if type(value) is Unknown else None
    right = test.right
    return _asked(peek(m, test.left), test.operator, right.value) if isinstance(right, ir.Literal) else None


def assume(m: Machine, test: ir.Expr, outcome: bool) -> None:
    if asked := _question(m, test):
        m.context = m.context._replace(tested=m.context.tested | {(asked[0], asked[1] == outcome)})


def if_positive(count: Value | None) -> frozenset[Answer]:
    """What holds of the options if this number is above zero."""
    if type(count) is not Unknown or not (count.means and count.means[1]):
        return frozenset()
    question = count.means[0]
    return frozenset(
        {count.means, *(((question, operator, bound), holds) for operator, bound, holds in _POSITIVE)}
    )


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
    """Whether it happens, or is made, only for other options than those with which the run has come here."""
    under = happened.under if isinstance(happened, (Mark, Heap)) else ()
    return any((question, not answer) in m.context.tested for question, answer in under)


def possible(m: Machine, choices: Union) -> Value:
    """Without the objects that are made only for other options."""
    kept = [each for each in choices.options if not is_ruled_out(m, each)]
    return one_for_each(choices, kept) if 0 < len(kept) < len(choices.options) else choices
