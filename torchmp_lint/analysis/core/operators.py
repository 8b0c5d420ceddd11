"""Binary operators and comparisons, on whatever kinds of value meet."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import constants, containers, hooks, loaded, names, settled_tests
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.registry import METHODS
from torchmp_lint.analysis.core.values import (
    FROM_INPUT,
    NONE,
    SMALL,
    UNKNOWN,
    Const,
    Dictionary,
    External,
    Items,
    ProcessId,
    Sequence,
    Unknown,
    Value,
    constant,
    has_tensor,
    instances,
    integer,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.syntax.places import Site

_METHOD_NAMES = {"+": "add", "*": "mul", "|": "or", ">>": "rshift", "@": "matmul"}
"""The operators with which programs combine datasets and transforms."""


def binary(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    names.dereference(m, left, site)
    names.dereference(m, right, site)
    if has_tensor(left) or has_tensor(right):
        return hooks.operate_on_tensors.run(m, left, operator, right, site)
    if name := _METHOD_NAMES.get(operator):
        for method, own, other in ((f"__{name}__", left, right), (f"__r{name}__", right, left)):
            if any(defines(each.cls, method) or (each.kind, method) in METHODS for each in instances(own)):
                return m.invoke(own, method, site, other)
    if operator == "+" and (isinstance(left, Sequence) or isinstance(right, Sequence)):
        kind = "tuple" if isinstance(left, Sequence) and left.kind == "tuple" else "list"
        both = m.new_sequence(site, containers.chained(m.iterate(left, site), m.iterate(right, site)), kind)
        both.order = containers.order_of(left) | containers.order_of(right)
        return both
    if operator == "*" and isinstance(left, Sequence):
        items, times = m.iterate(left, site), integer(right)
        if any(map(has_tensor, items.values)):
            items = replace(items, values=(UNKNOWN,))  # one tensor many times over is a row of placeholders
        length = None if times is None or items.count is None else times * items.count
        return m.new_sequence(
            site,
            Items(items.values) if times == 1 and items.exact else some_of(items.values, length),
            left.kind,
        )
    if operator == "%" and isinstance(right, Sequence) and (parts := _filled_in(left, right)):
        return constants.concatenate(parts)
    if operator in ("|", "&", "-", "^") and isinstance(left, Sequence) and left.kind == "set":
        added = m.iterate(right, site).values if operator in ("|", "^") else ()
        return m.new_sequence(site, some_of((*containers.stored(left).values, *added)), "set")
    if operator == "|" and isinstance(left, Dictionary):
        merged = m.new_dictionary(site, left.cell)
        containers.update(m, merged, right, site)
        return merged
    return constants.arithmetic(left, operator, right)


def _filled_in(template: Value, given: Sequence) -> list[Value]:
    """The parts of `"%s.%s" % (a, b)`, as an f-string has them. There are none for other conversions."""
    text, items = constant(template), containers.stored(given)
    pieces = text.split("%s") if isinstance(text, str) and items.exact else []
    if len(pieces) != len(items.values) + 1 or any("%" in each for each in pieces):
        return []
    parts = [
        part for piece, value in zip(pieces, items.values, strict=False) for part in (Const(piece), value)
    ]
    return [part for part in (*parts, Const(pieces[-1])) if part != Const("")]


def _process_ids(value: Value) -> set[Value]:
    return {each for each in options(value) if type(each) is ProcessId}


def _asks_for_python_2(version: Value, bound: Value) -> bool:
    """Whether Python's version is held against one that every Python 3 is past, as `(3, 0)`."""
    if not (isinstance(version, External) and version.name == "sys.version_info"):
        return False
    numbers = list(map(integer, containers.stored(bound).values)) if isinstance(bound, Sequence) else []
    return numbers[:1] == [2] or (numbers[:1] == [3] and all(each == 0 for each in numbers[1:]))


def compare(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    if operator in ("==", "!=") and (own := _process_ids(left)) and (other := _process_ids(right)):
        # An object that compares the id that it has noted reopens its handle wherever one may be inherited.
        return constants.as_flag((own == other) == (operator == "=="))
    if operator in ("<", "<=", ">", ">=") and _asks_for_python_2(left, right):
        return constants.as_flag(operator[0] == ">")
    if operator in ("==", "!=", "<", "<=", ">", ">="):
        if has_tensor(left) or has_tensor(right):
            return hooks.operate_on_tensors.run(m, left, operator, right, site)
        traits = traits_of(left) | traits_of(right)
        if traits & FROM_INPUT and not traits & SMALL:
            return Unknown(traits=traits)
    elif type(left) is Unknown and left.additions and right == NONE and loaded.is_never_none(m, left):
        return constants.as_flag(operator == "is not")
    if operator in ("in", "not in") and isinstance(right, Sequence):
        right = right.keys_of or right
    if operator in ("in", "not in") and isinstance(right, Dictionary):
        left = containers.as_key(left)
    return settled_tests.compared(left, operator, right, constants.compare(left, operator, right))
