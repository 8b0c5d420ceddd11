"""Truth, comparison and arithmetic on plain values."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from torchmp_lint.analysis.core.events import FIRST_RANK, OTHER_RANK
from torchmp_lint.analysis.core.values import (
    ACROSS_RANKS,
    AGREED,
    ARRAY,
    BY_RANK,
    CONTENTS,
    DELETED,
    FALSE,
    FOREIGN,
    GLOBAL_RANK,
    INHERITED,
    ITEMS,
    LENGTH,
    NUMBER,
    OPTIONAL,
    OTHERS,
    PRESENT,
    REPLICA,
    SMALL,
    TRUE,
    UNKNOWN,
    Bound,
    Class,
    Config,
    Const,
    Container,
    Descriptor,
    Device,
    Dictionary,
    ExactType,
    External,
    Function,
    Heap,
    Instance,
    Items,
    Key,
    Member,
    Module,
    PerRank,
    Sequence,
    Setting,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    all_traits,
    constant,
    held,
    join_all,
    options,
    traits_of,
)
from torchmp_lint.knowledge import suggests

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "<<": operator.lshift, "&": operator.and_, "|": operator.or_,
    "==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "is": operator.eq, "in": lambda part, whole: part in whole,
}  # fmt: skip
NEGATIONS = {"!=": "==", "is not": "is", "not in": "in"}
_SEVERAL = (Union, PerRank)
_LARGEST = 2**62
_LONGEST = 200


def truth(value: Value) -> bool | None:
    """Whether a value is true, or `None` if it may be either."""
    if isinstance(value, Const):
        return None if _is_a_default(value) else bool(value.value)
    if type(value) is Unknown:
        return None
    if isinstance(value, Union):
        truths = set(map(truth, value.options))
        return truths.pop() if len(truths) == 1 else None
    if isinstance(value, (Function, Class, Bound, Device, Module, Text)):
        return True
    if isinstance(value, External):
        # Libraries also have flags; these names are functions, classes and modules.
        is_object = value.name.startswith(("builtins.", "torch.nn.", "numpy.", "math.", "operator."))
        return is_object or value.is_module or value.method is not None or None
    if isinstance(value, Instance):
        may_be_empty = value.kind == "module_container" or value.notes.is_array or CONTENTS in value.cell
        return None if may_be_empty else True
    if isinstance(value, Sequence) and isinstance(items := value.cell.get(ITEMS), Items) and items.exact:
        # An empty list may have been filled by code that was not followed.
        return bool(items.values) or (False if value.kind == "tuple" or value.is_default else None)
    return None


def possible_ranks(value: Value, outcome: bool) -> int | None:
    """The ranks on which a condition can have this outcome, if it depends on the rank."""
    split = per_rank(value)
    if split is None:
        return None
    first, other = (truth(side) in (outcome, None) for side in (split.first, split.other))
    return FIRST_RANK * first | OTHER_RANK * other


def per_rank(value: Value) -> PerRank | None:
    """Beside a rank, a constant is what the same program uses when it is not distributed."""
    if type(value) is not Union:
        return value if type(value) is PerRank else None
    for option in value.options:
        if type(option) is PerRank:
            # Where the ranks may have agreed on it, they have done so in the runs that have several.
            return None if traits_of(value) & AGREED and not option.traits & AGREED else option
    return None


def across_ranks(compute: Callable[..., Value], *values: Value) -> Value | None:
    """Apply `compute` on each rank, if any of the values depends on the rank."""
    if not any(map(per_rank, values)):
        return None
    splits = map(per_rank, values)
    sides = [
        (split.first, split.other) if split else (value, value)
        for split, value in zip(splits, values, strict=True)
    ]
    first, other = (compute(*side) for side in zip(*sides, strict=True))
    traits = all_traits(values)
    names_a_gpu = text_ends(other)[0] in ("cuda:", "cuda:1")
    traits &= ACROSS_RANKS | GLOBAL_RANK * names_a_gpu
    if isinstance(first, Const) or isinstance(other, Const):
        return PerRank(first, other, traits)
    return Text(other.prefix, other.suffix, traits) if type(other) is Text else Unknown(traits=SMALL | traits)


def across_traits(*values: Value) -> int:
    """How a text or number that is made from these values compares between ranks."""
    traits = 0
    for part in (part for value in values for part in held(value)):
        traits |= traits_of(part) & ACROSS_RANKS
        if type(part) is Unknown:
            is_skipped = part.traits & (OPTIONAL | FOREIGN) == OPTIONAL
            traits |= BY_RANK if is_skipped or suggests("own_to_rank", part.hint) else 0
        elif type(part) is External:
            traits |= BY_RANK * (part.name != "sys.argv")
        elif type(part) is Device and not part.is_constant:
            traits |= BY_RANK
        elif isinstance(part, Const) and type(part.value) is str and "<process " in part.value:
            traits |= BY_RANK  # what stands for `os.getpid()`
    return traits


def _undecided(*values: Value) -> Value:
    traits = all_traits(values) & ACROSS_RANKS
    return Unknown(traits=SMALL | traits) if traits else NUMBER


def is_number(value: Value) -> bool:
    """Whether it is a number or flag of which nothing is known, but how it compares between ranks."""
    return type(value) is Unknown and not value.hint and value.traits & ~(ACROSS_RANKS | PRESENT) == SMALL


def as_flag(outcome: bool | None) -> Value:
    return NUMBER if outcome is None else TRUE if outcome else FALSE


def negate(value: Value) -> Value:
    if per_rank(value) and (split := across_ranks(negate, value)):
        return split
    outcome = truth(value)
    return _undecided(value) if outcome is None else FALSE if outcome else TRUE


def compare(left: Value, operator_: str, right: Value) -> Value:
    if operator_ in NEGATIONS:
        return negate(compare(left, NEGATIONS[operator_], right))
    if type(left) not in _SEVERAL and type(right) not in _SEVERAL:
        outcome = _compare(left, operator_, right)
    elif split := across_ranks(lambda a, b: _compare_on_one_rank(a, operator_, b), left, right):
        return split
    else:
        outcomes = {_compare(a, operator_, b) for a in options(left) for b in options(right)}
        outcome = outcomes.pop() if len(outcomes) == 1 else None
    # What a value is, and which keys it has, does not change with the data.
    return _undecided(left, right) if outcome is None and operator_ not in ("is", "in") else as_flag(outcome)


def _compare_on_one_rank(left: Value, operator_: str, right: Value) -> Value:
    """A count that only the other ranks keep never reaches the limit for an early stop."""
    count, limit = (left, right) if operator_ in (">", ">=", "==") else (right, left)
    is_a_limit = any(type(each) is Unknown and suggests("patience", each.hint) for each in options(limit))
    if count == FALSE and is_a_limit and operator_ not in ("is", "in"):
        return FALSE
    return compare(left, operator_, right)


def _compare(left: Value, operator_: str, right: Value) -> bool | None:
    if (_is_a_default(left) or _is_a_default(right)) and not isinstance(right, Dictionary):
        return None
    if isinstance(left, Const) and isinstance(right, Const):
        if operator_ in ("==", "is"):
            return bool(left.value == right.value)
        folded = _fold(left.value, operator_, right.value)
        return bool(folded.value) if folded else None
    if operator_ == "in":
        return _contains(right, left)
    if operator_ not in ("==", "is"):
        return None
    if isinstance(left, Const) or type(right) is ExactType:
        left, right = right, left
    if type(left) is ExactType and isinstance(right, (External, Class)):
        return isinstance(right, External) and left.name == right.name
    if isinstance(left, Class) and isinstance(right, Class):
        return left is right or (None if left.site == right.site else False)
    if isinstance(right, Const) and right.value is None:
        is_object = isinstance(left, (Heap, Tensor, Device, Bound, Text, Descriptor, External))
        return False if is_object or traits_of(left) & PRESENT else None
    if isinstance(left, Text) and isinstance(right, Const) and not str(right.value).startswith(left.prefix):
        return False
    if isinstance(left, Device) and isinstance(right, Device) and {left.kind, right.kind} <= {"cpu", "cuda"}:
        return False if left.kind != right.kind else left.kind == "cpu" or None
    return None


def _is_a_default(value: Value) -> bool:
    return type(value) is Setting and not value.is_class_name


def _contains(whole: Value, part: Value) -> bool | None:
    if isinstance(whole, Container) and whole.fill:
        return None
    is_plain = isinstance(part, (Const, ExactType))
    if is_plain and isinstance(whole, Sequence) and isinstance(items := whole.cell.get(ITEMS), Items):
        outcomes = {_compare(part, "==", item) for item in items.values} if items.exact else set()
        return True if True in outcomes else False if outcomes == {False} else None
    if not isinstance(part, Const):
        return None
    if isinstance(whole, Text):
        return str(part.value) in whole.prefix or None
    if isinstance(whole, Dictionary):
        found = options(whole.cell.get(part.value, DELETED))
        if DELETED not in found:
            return True
        if isinstance(whole, Config) or isinstance(part, Setting):
            return None
        has_keys = any(not isinstance(key, Key) for key in whole.cell)
        return (
            False
            if len(found) == 1 and OTHERS not in whole.cell and (has_keys or whole.kind == "keywords")
            else None
        )
    return None


def arithmetic(left: Value, operator_: str, right: Value) -> Value:
    if type(left) not in _SEVERAL and type(right) not in _SEVERAL:
        return _arithmetic(left, operator_, right)
    is_count = type(right) is Unknown and not right.traits & BY_RANK
    if operator_ == "%" and is_count and type(left) is PerRank and left.other == Const(1):
        return PerRank(left.first, left.other)  # its number on its own machine
    if split := across_ranks(lambda a, b: arithmetic(a, operator_, b), left, right):
        return split
    return join_all(_arithmetic(a, operator_, b) for a in options(left) for b in options(right))


def _arithmetic(left: Value, operator_: str, right: Value) -> Value:
    template = left.value if isinstance(left, Const) and isinstance(left.value, str) else None
    if template is not None and operator_ == "%":
        if isinstance(constant(right), str) and template.count("%") == template.count("%s") == 1:
            return Const(template % constant(right))
        pieces = re.split(r"%[-+ #\d.]*\w", template)
        return _text(pieces[0], pieces[-1], [], across_traits(right))
    if isinstance(left, Const) and isinstance(right, Const):
        return _fold(left.value, operator_, right.value) or (UNKNOWN if template else NUMBER)
    if operator_ in "+/" and any(text_ends(side) != ("", "") for side in (left, right)):
        return concatenate([left, right])
    traits = (traits_of(left) | traits_of(right)) & (INHERITED | LENGTH | ARRAY)
    if type(right) is Unknown and right.hint and suggests("own_to_rank", right.hint):
        traits |= BY_RANK
    is_small = all(isinstance(side, Const) or traits_of(side) & SMALL for side in (left, right))
    return Unknown(traits=traits | SMALL * is_small)


def _fold(left: Any, operator_: str, right: Any) -> Const | None:
    if type(left) is Member or type(right) is Member:
        left, right = constant(Const(left)), constant(Const(right))
        if operator_ == "in" and isinstance(left, int) and isinstance(right, int):
            return Const(left & right == left)  # a flag among others
    is_huge = operator_ in ("**", "<<", "*") and (isinstance(left, str) or isinstance(right, str))
    if operator_ in ("**", "<<") and isinstance(right, (int, float)):
        is_huge = is_huge or abs(right) > 64
    if is_huge or operator_ not in _ARITHMETIC:
        return None
    try:
        result = _ARITHMETIC[operator_](left, right)
    except (TypeError, ValueError, ArithmeticError):
        return None
    return (
        Const(result)
        if (len(result) < _LONGEST if isinstance(result, str) else abs(result) < _LARGEST)
        else None
    )


def text_ends(value: Value) -> tuple[str, str]:
    if isinstance(value, Text):
        return value.prefix, value.suffix
    if isinstance(value, Const) and isinstance(value.value, str):
        return value.value, value.value
    return "", ""


def concatenate(parts: list[Value]) -> Value:
    known = [str(part.value) for part in parts if isinstance(part, Const)]
    if len(known) == len(parts) and sum(map(len, known)) < _LONGEST:
        return Const("".join(known))
    prefix, suffix = "".join(_known_end(parts, 0)), "".join(reversed(_known_end(parts[::-1], 1)))
    is_a_gpu = prefix == "cuda:" and len(parts) == 2 and traits_of(parts[1]) & GLOBAL_RANK
    return _text(prefix, suffix, parts, across_traits(*parts) | GLOBAL_RANK * bool(is_a_gpu))


def _known_end(parts: list[Value], side: int) -> list[str]:
    """The pieces of text at one end, as far as the first part that is not wholly known."""
    pieces = []
    for part in parts:
        pieces.append(text_ends(part)[side])
        if not isinstance(constant(part), str) or sum(map(len, pieces)) >= _LONGEST:
            break
    return pieces


def _text(prefix: str, suffix: str, parts: list[Value], across: int) -> Value:
    if prefix == "cuda:" and any(part == REPLICA or traits_of(part) & LENGTH for part in parts):
        return Const("cuda")  # the number comes from a tensor, so the device follows it
    traits = all_traits(parts) & INHERITED & ~ACROSS_RANKS
    if (prefix.startswith("cuda") or not traits) and (prefix or suffix):
        return Text(prefix, suffix, across)
    return Unknown(traits=SMALL | traits | across)
