"""Follow a condition: one side if its outcome is known, else both, each knowing what the test implies."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core import flags, guards, hooks, names, settled_tests
from torchmp_lint.analysis.core.constants import NEGATIONS, compare, negate, possible_ranks, truth
from torchmp_lint.analysis.core.events import FIRST_RANK
from torchmp_lint.analysis.core.machine import Call, Machine, Path
from torchmp_lint.analysis.core.ranks import IS_FIRST_RANK
from torchmp_lint.analysis.core.readings import peek, read
from torchmp_lint.analysis.core.store import Changes
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    NONE,
    OPTIONAL,
    PRESENT,
    SMALL,
    Const,
    Dictionary,
    Heap,
    Instance,
    Union,
    Unknown,
    Value,
    instances,
    one_for_each,
    options,
    traits_of,
)
from torchmp_lint.syntax import ir

_TYPE_CHECKS = ("isinstance", "callable", "is_tensor", "isgeneratorfunction", "isasyncgenfunction")


def branch(m: Machine, test: ir.Expr, condition: Value, then: Path, otherwise: Path) -> Value | None:
    outcome = truth(condition)
    if outcome is not None:
        return then() if outcome else otherwise()

    optional, is_there_if = _tested_for_presence(m, test)
    by_rank = (m.watches_ranks and _presence_by_rank(optional, is_there_if)) or condition
    # The condition is still recorded, since it may be the program's way to pick one rank.
    earlier = settled_tests.earlier_outcome(m, test) if m.context.tested else None
    present = instances(optional)
    written: dict[bool, Changes] = {}

    def take(path: Path, outcome: bool) -> Value | None:
        if earlier not in (None, outcome):
            return None
        ranks = possible_ranks(by_rank, outcome)
        if ranks is not None:
            m.ranks &= ranks
        outer, position = m.context, len(m.store.trail)
        _narrow(m, test, outcome)
        result = path()
        m.context = outer
        if present and result is not None:
            written[outcome] = m.store.changes(position)
        return result

    paths = partial(take, then, True), partial(take, otherwise, False)
    if m.watches_ranks:
        reading = read(m, test, condition)._replace(is_settled=earlier is not None)
        result = guards.follow(m, "test", paths, reading, condition)
    else:
        result = m.either(*paths)
    # On the side where an object is missing, it does not keep its earlier attributes either.
    for (target, key), value in written.get(is_there_if, {}).items():
        if target in present and (target, key) not in written.get(not is_there_if, ()):
            m.store.write(target, key, value)
    return result


def _tested_for_presence(m: Machine, test: ir.Expr) -> tuple[Value, bool]:
    """For `if dataset is not None:` and the like: what may be missing, and the outcome if it is there."""
    if isinstance(test, ir.Not):
        optional, outcome = _tested_for_presence(m, test.operand)
        return optional, not outcome
    if isinstance(test, ir.Compare) and test.right == ir.Literal(None):
        value, outcome = peek(m, test.left), test.operator in ("is not", "!=")
    else:
        value, outcome = peek(m, test), True
    return value if type(value) is Union and NONE in value.options else NONE, outcome


def _presence_by_rank(optional: Value, is_there_if: bool) -> Value | None:
    """The outcome on each rank, if only the first has built the object."""
    if optional is NONE or any(each != NONE and _built_on(each) != FIRST_RANK for each in options(optional)):
        return None
    return IS_FIRST_RANK if is_there_if else negate(IS_FIRST_RANK)


def _built_on(value: Value) -> int:
    if isinstance(value, Instance):
        return value.notes.built_on
    return value.built_on if isinstance(value, Dictionary) else 0


def _narrow(m: Machine, test: ir.Expr, outcome: bool) -> None:
    if isinstance(test, ir.Not):
        _narrow(m, test.operand, not outcome)
    elif isinstance(test, ir.Logic):
        if (test.operator == "and") == outcome:
            for operand in test.operands:
                _narrow(m, operand, outcome)
    elif isinstance(test, ir.Compare):
        settled_tests.assume(m, test, outcome)
        if test.operator == ("==" if outcome else "!="):
            hooks.assume_equal.run(m, test.left, test.right)
        if isinstance(test.right, ir.Literal) and NEGATIONS.get(test.operator, test.operator) != "in":
            operator, right = test.operator, Const(test.right.value)
            if right == NONE and outcome == (operator in ("is", "==")):
                assume_absent(m, test.left)
            _keep(m, test.left, lambda option: truth(compare(option, operator, right)) in (outcome, None))
            if right == NONE and outcome == (operator in ("is not", "!=")):
                _assume_present(m, test.left)
        _narrow_by_type(m, test, outcome)
    elif isinstance(test, ir.Call):
        if getattr(test.callee, "name", "") in _TYPE_CHECKS and test.args:
            _narrow_by_check(m, test, outcome)
    else:
        if not outcome:
            assume_absent(m, test)
        _keep(m, test, lambda option: truth(option) in (outcome, None))
        hooks.assume_flag.run(m, test, outcome)
        settled_tests.assume(m, test, outcome)


def assume_absent(m: Machine, subject: ir.Expr) -> None:
    """The code from here on is the fallback for an argument that is missing."""
    function = m.frame.function
    if not (function and isinstance(subject, ir.Name) and function.defaults.get(subject.name) == NONE):
        return
    given = peek(m, subject)
    if NONE not in options(given) and not traits_of(given) & (OPTIONAL | FOREIGN | SMALL):
        m.context = m.context._replace(guessed_absence=True)


def _assume_present(m: Machine, subject: ir.Expr) -> None:
    """What a caller out of sight gives is not `None` here, nor wherever it is handed from here."""
    if isinstance(subject, ir.Name) and m.entry.kind == "class":
        given = m.frame.scope.cell.get(subject.name)
        if type(given) is Unknown and given.traits & FOREIGN:
            m.store.write(m.frame.scope, subject.name, replace(given, traits=given.traits | PRESENT))


def _narrow_by_check(m: Machine, test: ir.Call, outcome: bool) -> None:
    def fits(option: Value) -> bool:
        check = Call(m.site(test.at), option, *map(m.evaluate, test.args[1:]))
        return truth(m.call(m.evaluate(test.callee), check)) in (outcome, None)

    _keep(m, test.args[0], fits)
    if outcome and isinstance(test.args[0], ir.Name) and getattr(test.callee, "name", "") != "is_tensor":
        tested = options(peek(m, test.args[0]))
        if all(isinstance(each, Unknown) for each in tested):
            m.context = m.context._replace(guessed_type=True)


def _narrow_by_type(m: Machine, test: ir.Compare, outcome: bool) -> None:
    """For `type(x) == list` and `type(x).__name__ == "list"`."""
    asked = test.left.base if isinstance(test.left, ir.Attribute) else test.left
    if not (isinstance(asked, ir.Call) and getattr(asked.callee, "name", "") == "type" and asked.args):
        return
    site = m.site(asked.at)

    def fits(option: Value) -> bool:
        found = m.call(m.evaluate(asked.callee), Call(site, option))
        if isinstance(test.left, ir.Attribute):
            found = m.attribute(found, test.left.name, site)
        return truth(compare(found, test.operator, m.evaluate(test.right))) in (outcome, None)

    if isinstance(asked.callee, ir.Name):
        _keep(m, asked.args[0], fits)


def _keep(m: Machine, subject: ir.Expr, fits: Callable[[Value], bool]) -> None:
    holder: Heap | Value | None = None
    if isinstance(subject, ir.Name):
        holder = names.holder_of(m, subject.name)
        if subject.name in m.frame.unpacked:
            flags.narrow_companions(m, subject.name, fits)
    elif isinstance(subject, ir.Attribute) and isinstance(subject.base, ir.Name):
        holder = names.holder_of(m, subject.base.name).cell.get(subject.base.name)
        holder = holder if isinstance(holder, Instance) else None
    if isinstance(holder, Heap) and isinstance(subject, (ir.Name, ir.Attribute)):
        value = holder.cell.get(subject.name)
        kept = list(filter(fits, value.options)) if type(value) is Union else None
        if kept and len(kept) < len(options(value or NONE)):
            m.store.write(holder, subject.name, one_for_each(value or NONE, kept))
