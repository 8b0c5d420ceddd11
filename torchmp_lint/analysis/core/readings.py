"""Say what a condition looks at, without running it again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeGuard

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import once, targets_in, walk
from torchmp_lint.analysis.core.rank_events import COLLATED, Reading
from torchmp_lint.analysis.core.values import (
    AGREED,
    COUNTER,
    DELETED,
    EMPTY,
    FOREIGN,
    ITEMS,
    LABELS,
    LENGTH,
    NONE,
    OPTIONAL,
    OUTPUT,
    SMALL,
    UNKNOWN,
    Bound,
    Class,
    Const,
    Container,
    External,
    Function,
    Heap,
    Lazy,
    Union,
    Unknown,
    Value,
    all_traits,
    held_traits,
    one_for_each,
    options,
    traits_of,
)
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir

_AT_LEAST_ONE = ((">=", ir.Literal(1)), (">", ir.Literal(0)))
_MINUS_ONE_BESIDE_ZERO = {"<": True, "<=": True, "!=": True, ">": False, ">=": False, "==": False}
_MEASURES = ("len", "numel", "nelement", "size", "shape")


class _Wording(NamedTuple):
    """What a test says whatever its values are."""

    parts: list[tuple[str, ir.Expr | None]]
    """Each name or text in it, with the code for its value if that counts."""
    is_of_progress: bool
    reading: Reading


def read(m: Machine, test: ir.Expr, condition: Value) -> Reading:
    wording = once(m.work, _wording, test)
    parts = [(name, UNKNOWN if code is None else peek(m, code)) for name, code in wording.parts]
    values = [value for _, value in parts if value is not UNKNOWN]
    traits = traits_of(condition) | _emptiness(m, test)
    if isinstance(test, (ir.Attribute, ir.Subscript)) and type(peek(m, test.base)) is Unknown:
        traits &= ~OPTIONAL
    is_computed = any(_is_computed(value) and not suggests("counts_steps", name) for name, value in parts)
    hints = filter(_may_tell, (getattr(value, "hint", "") for value in values))
    return wording.reading._replace(
        names=wording.reading.names.union(hints),
        traits=traits | all_traits(values) & (AGREED | FOREIGN | OPTIONAL),
        is_flag=any(map(_is_flag, (condition, *values))),
        is_computed=is_computed and not wording.is_of_progress,
    )


def _may_tell(name: str) -> bool:
    """Whether a name in a condition may say what the condition is about."""
    return bool(name) and not suggests("same_on_all_ranks", name)


def _wording(test: ir.Expr) -> _Wording:
    parts = list(_parts(test))
    reading = Reading(
        frozenset(name for name, _ in parts if _may_tell(name)),
        means_ranks=_means_ranks(test),
        is_remainder=_is_periodic(test),
        outcome_alone=outcome_from(test, _outcome_alone),
        outcome_unlaunched=outcome_from(test, _outcome_unlaunched),
        names_minus_one=_names_minus_one(test),
        holds_on_all_ranks=_holds_at_some_step(test),
    )
    return _Wording(parts, _is_of_progress(test), reading)


def peek(m: Machine, node: ir.Expr) -> Value:
    """The value of a variable, or of its attribute or item, as far as that is stored."""
    if isinstance(node, ir.Name):
        found = names.holder_of(m, node.name).cell.get(node.name, UNKNOWN)
        return (found.value or UNKNOWN) if isinstance(found, Lazy) else found
    if not isinstance(node, (ir.Attribute, ir.Subscript)):
        return UNKNOWN
    key = node.name if isinstance(node, ir.Attribute) else getattr(node.key, "value", None)
    holder = peek(m, node.base)
    if type(holder) is not Union:
        return _member(holder, key)
    return one_for_each(holder, (_member(base, key) for base in holder.options))


def receiver_of(m: Machine, call: Call) -> Value:
    """The object before the dot, which a call of a method that is not known has lost."""
    return peek(m, call.before_dot) if call.before_dot else UNKNOWN


def _member(base: Value, key: object) -> Value:
    if isinstance(base, External):
        return base
    if isinstance(base, Heap) and key in base.cell:
        return base.cell[key]
    # An entry of what a skipped call has returned is a setting like any other, and goes by its name.
    return Unknown(traits=held_traits(base) & ~(SMALL | OPTIONAL))


def _parts(node: object) -> Iterator[tuple[str, ir.Expr | None]]:
    if isinstance(node, (ir.Name, ir.Attribute)):
        yield node.name, node
    elif isinstance(node, ir.Subscript):
        yield from ((name, None) for part in (node.base, node.key) for name, _ in _parts(part))
        yield "", node
    elif isinstance(node, ir.Literal):
        if isinstance(node.value, str):
            yield node.value, None
    elif isinstance(node, tuple):
        if isinstance(node, ir.Call) and _last_name(node) in ("hasattr", "getattr") and len(node.args) > 1:
            yield "", ir.Subscript(node.args[0], node.args[1], node.at)
        if isinstance(node, ir.Call) and isinstance(node.callee, ir.Attribute):
            yield from _parts(node.callee.base)
        for part in node:
            yield from _parts(part)


def _is_flag(value: Value) -> bool:
    """Where a lone `True` or `False` comes from is not followed, since any test may compute one."""
    if is_filled_by_rank(value):
        return True
    if type(value) is not Union or traits_of(value) & LABELS:
        return False
    plain = [each.value for each in value.options if isinstance(each, Const)]
    is_switch = len(plain) == len(value.options) and all(isinstance(each, bool) for each in plain)
    has_mark = (
        any(each is None or isinstance(each, (bool, str)) for each in plain) or DELETED in value.options
    )
    has_mark = has_mark or 0 in plain
    return is_switch or (has_mark and value.may_go_by_rank)


def is_filled_by_rank(value: Value) -> bool:
    """Whether it is a container that may be empty on some ranks only."""
    if type(value) is not Union:
        return isinstance(value, Container) and value.may_go_by_rank
    containers = [each for each in value.options if isinstance(each, Container)]
    is_chosen = value.may_go_by_rank
    return any(each.may_go_by_rank or (is_chosen and each.cell.get(ITEMS) == EMPTY) for each in containers)


def _is_computed(value: Value) -> bool:
    if type(value) is Unknown:
        return (
            bool(value.traits & SMALL) and value != COUNTER and not value.traits & (OUTPUT | LABELS | LENGTH)
        )
    return isinstance(value, (Function, Bound, Class, Union))


def _is_periodic(test: ir.Expr) -> bool:
    """As in `step % every == 0`."""
    left = test.left if isinstance(test, ir.Compare) else test
    return isinstance(left, ir.Operation) and left.rest[-1][0] == "%"


def _is_of_progress(test: ir.Expr) -> bool:
    """Whether it only asks how far a run has come, as `step % every == 0 or done == total` does."""
    if isinstance(test, ir.Logic):
        return all(map(_is_of_progress, test.operands))
    if isinstance(test, ir.Compare) and test.operator in ("<", "<=", ">", ">=", "=="):
        sides = [_without_offset(each) for each in (test.left, test.right)]
        if all(isinstance(each, (ir.Name, ir.Attribute)) for each in sides):
            return any(suggests("counts_steps", _last_name(each)) for each in sides)
    return _is_periodic(test)


def _holds_at_some_step(test: ir.Expr) -> bool:
    """Whether one operand of an `or` asks for a step or an epoch, and for nothing about ranks."""
    operands = test.operands if isinstance(test, ir.Logic) and test.operator == "or" else ()
    return any(
        any(suggests("counts_steps", name) for name in asked)
        and not any(suggests("about_ranks", name) for name in asked)
        for asked in ([name for name, _ in _parts(each)] for each in operands if _is_of_progress(each))
    )


def _without_offset(count: ir.Expr) -> ir.Expr:
    """`epochs` for `epochs - 1`."""
    is_shifted = isinstance(count, ir.Operation) and all(type(each) is ir.Literal for _, each in count.rest)
    return count.first if isinstance(count, ir.Operation) and is_shifted else count


def _means_ranks(test: ir.Expr) -> bool | None:
    if isinstance(test, ir.Not):
        inner = _means_ranks(test.operand)
        return None if inner is None else not inner
    if isinstance(test, ir.Compare) and test.right == ir.Literal(1):
        counts = suggests("rank_count", _last_name(test.left))
        return {">": True, "!=": True, "==": False, "<=": False}.get(test.operator) if counts else None
    return suggests("has_ranks", _last_name(test)) or None


def outcome_from(test: ir.Expr, of_part: Callable[[ir.Expr], bool | None]) -> bool | None:
    """How a test comes out, as far as the known outcomes of its parts decide that."""
    if isinstance(test, ir.Not):
        inner = outcome_from(test.operand, of_part)
        return None if inner is None else not inner
    if isinstance(test, ir.Logic):
        outcomes, deciding = {outcome_from(each, of_part) for each in test.operands}, test.operator == "or"
        return deciding if deciding in outcomes else None if None in outcomes else not deciding
    return of_part(test)


def _outcome_alone(test: ir.Expr) -> bool | None:
    if isinstance(test, ir.Compare) and (test.operator, test.right) in _AT_LEAST_ONE:
        return suggests("rank_count", _last_name(test.left)) or None
    means_ranks = _means_ranks(test)
    return None if means_ranks is None else not means_ranks


def _outcome_unlaunched(test: ir.Expr) -> bool | None:
    if not _compares_a_rank(test):
        return None
    if _names_minus_one(test):
        return {"==": True, "in": True, "!=": False, "not in": False, ">": False}.get(test.operator)
    is_with_zero = test.right == ir.Literal(0) and isinstance(test.left, (ir.Name, ir.Attribute))
    return _MINUS_ONE_BESIDE_ZERO.get(test.operator) if is_with_zero else None


def _compares_a_rank(test: ir.Expr) -> TypeGuard[ir.Compare]:
    return isinstance(test, ir.Compare) and suggests("rank", _last_name(test.left).lower())


def _names_minus_one(test: ir.Expr) -> bool:
    # A minus sign is lowered to a product with -1.
    return _compares_a_rank(test) and ir.Literal(-1) in walk(test.right)


def _last_name(node: ir.Expr) -> str:
    node = node.callee if isinstance(node, ir.Call) else node
    if (
        isinstance(node, ir.Subscript)
        and isinstance(node.key, ir.Literal)
        and isinstance(node.key.value, str)
    ):
        return node.key.value
    return node.name if isinstance(node, (ir.Name, ir.Attribute)) else ""


def _absence(value: Value) -> int:
    """The labels of the data that decides whether a value is `None`.

    A plain `None` beside a batch comes from a setting or from the end of the loader, which all ranks share.
    """
    deciding = SMALL if NONE in options(value) else SMALL | COLLATED
    sources = (each for each in options(value) if traits_of(each) & deciding and not traits_of(each) & OUTPUT)
    return all_traits(sources) & LABELS


def _only_value_of(m: Machine, name: str) -> ir.Expr | None:
    """The test that a function's variable stands for, if nothing else is assigned to it."""
    function = m.frame.function
    return once(m.work, _named_tests, function.node.body).get(name) if function else None


def _named_tests(body: object) -> dict[str, ir.Expr]:
    counts = Counter(each.name for each in targets_in(body) if isinstance(each, ir.Name))
    assignments = (node for node in walk(body) if isinstance(node, ir.Assign))
    pairs = ((node.targets[0], node.value) for node in assignments)
    single = {
        name.name: value for name, value in pairs if isinstance(name, ir.Name) and counts[name.name] == 1
    }
    return {name: value for name, value in single.items() if _is_a_plain_test(value)}


def _is_a_plain_test(value: ir.Expr) -> bool:
    """It has no variable that stands for another test, so none can lead back to itself."""
    if isinstance(value, ir.Logic):
        return all(map(_is_a_plain_test, value.operands))
    return isinstance(value, ir.Compare) or (
        isinstance(value, ir.Call) and _last_name(value) in ("any", "all")
    )


def _emptiness(m: Machine, test: ir.Expr, series: ir.Expr | None = None) -> int:
    """The labels of a batch of which it is asked whether it is missing or empty.

    Any other question about its size has the same answer on every rank, as samplers even their shares out.
    Inside `any` or `all`, the question is asked of the items of `series`.
    """
    if isinstance(test, ir.Name) and not series and (asked := _only_value_of(m, test.name)):
        return _emptiness(m, asked)
    if isinstance(test, ir.Not):
        return _emptiness(m, test.operand, series)
    if isinstance(test, ir.Call) and _last_name(test) in ("any", "all") and test.args:
        each_item = test.args[0]
        if isinstance(each_item, ir.Comprehension):
            return _emptiness(m, each_item.element, each_item.clauses[0].source)
    if isinstance(test, ir.Logic):
        traits = 0
        for each in test.operands:
            traits |= _emptiness(m, each, series)
        return traits
    if isinstance(test, ir.Compare):
        if test.right == ir.Literal(None):
            return _absence(peek(m, series or test.left)) if isinstance(test.left, ir.Name) else 0
        if test.right != ir.Literal(1 if test.operator in ("<", ">=") else 0):
            return 0
        test = test.left
    measure = test.base if isinstance(test, ir.Subscript) else test
    if _last_name(measure) not in _MEASURES:
        return 0
    if series:
        return traits_of(peek(m, series)) & LABELS
    asked = measure.callee if isinstance(measure, ir.Call) else measure
    if isinstance(asked, ir.Attribute):
        return traits_of(peek(m, asked.base)) & LABELS
    return (
        traits_of(peek(m, measure.args[0])) & LABELS if isinstance(measure, ir.Call) and measure.args else 0
    )
