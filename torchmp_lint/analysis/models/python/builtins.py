"""Python's built-in functions on numbers and collections."""

from __future__ import annotations

from collections.abc import Callable

from torchmp_lint.analysis.core import constants, containers, loops, names, traces, twins
from torchmp_lint.analysis.core.constants import as_flag, truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, has_method
from torchmp_lint.analysis.core.values import (
    ANYTHING,
    COUNTER,
    EMPTY,
    FACTORY,
    INHERITED,
    INTEGER,
    LENGTH,
    NONE,
    NUMBER,
    ON_REPLICA,
    OTHERS,
    PER_CATEGORY,
    POSITION,
    SMALL,
    UNKNOWN,
    Const,
    Container,
    Device,
    Dictionary,
    Instance,
    Items,
    Sequence,
    SliceValue,
    Text,
    Unknown,
    Value,
    all_traits,
    constant,
    has_tensor,
    instances,
    integer,
    join_all,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.torch.tensor_math import combine
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.knowledge.effects import PROCESS_STATE

_Builtin = Callable[[Machine, Call], Value]
_SOME_CATEGORIES = 100
"""In place of an unknown number of classes, which is far below the number of samples."""
_BUILTINS: dict[str, _Builtin] = {}


def builtin(spellings: str) -> Callable[[_Builtin], _Builtin]:
    def register(model: _Builtin) -> _Builtin:
        _BUILTINS.update(dict.fromkeys(spellings.split(), model))
        return model

    return register


@function("builtin")
def _dispatch(m: Machine, fact: Fact, call: Call) -> Value:
    call.name = fact.options.get("as", fact.short_name)
    return _BUILTINS[call.name](m, call)


@function("collection")
def _collection(m: Machine, fact: Fact, call: Call) -> Value:
    items = m.iterate(call.args[0], call.site) if call.args else EMPTY
    _apply_key(m, call, items)
    if fact.short_name in ("sorted", "reversed") and len(items.values) > 1:
        items = some_of(items.values, items.count)
    if fact.options["makes"] == "set" and isinstance(item := items.element, Unknown) and not items.exact:
        items = some_of([Unknown(item.hint, item.traits | PER_CATEGORY, item.additions)], items.count)
    made = m.new_sequence(call.site, items, fact.options["makes"])
    made.is_bounded = fact.short_name == "deque" and (call.get(1, "maxlen") or NONE) != NONE
    if m.passes.keeps_batches:
        traces.note_kept(m, made, items.element, call.site, "collected")
    if fact.short_name != "sorted" and made.kind not in ("set", "frozenset"):
        made.order = containers.order_of(call.first)
    return made


def _apply_key(m: Machine, call: Call, items: Items) -> None:
    """Call a `key` function for what it does to the process. Its results only decide an order."""
    key = call.keywords.get("key", NONE)
    if m.policy.effects_of(m, key) & PROCESS_STATE:
        m.call(key, Call(call.site, items.element))


@function("consumer")
def _consume(m: Machine, fact: Fact, call: Call) -> Value:
    """`any` and `all`. Only an answer that depends on the rank is worked out."""

    def answer(*values: Value) -> Value:
        truths, decisive = set(map(constants.truth, values)), fact.short_name == "any"
        return as_flag(decisive if decisive in truths else None if None in truths else not decisive)

    items = m.iterate(call.first, call.site)
    return (constants.across_ranks(answer, *items.values) if items.exact else None) or NUMBER


@builtin("len")
def _len(m: Machine, call: Call) -> Value:
    sized = call.first
    names.dereference(m, sized, call.site)
    if m.imports.parent and isinstance(sized, Container):
        twins.read_item(m, sized, None, UNKNOWN, call.site)
    if len(lengths := set(map(_exact_length, options(sized)))) == 1 and (length := lengths.pop()):
        return Const(length)
    if isinstance(sized, Sequence) and truth(sized) is False:
        return Const(0)
    for instance in instances(sized):
        if defines(instance.cls, "__len__") or has_method(instance, "__len__"):
            m.invoke(instance, "__len__", call.site)
    return Unknown(traits=SMALL | LENGTH)


def _exact_length(sized: Value) -> int:
    """0 if it is not known. Code that was not followed may have filled a container that seems empty."""
    items = containers.stored(sized) if isinstance(sized, Container) else EMPTY
    return len(items.values) if items.exact else 0


@builtin("range")
def _range(m: Machine, call: Call) -> Value:
    bounds = [bound for argument in call.args if (bound := integer(argument)) is not None]
    count = len(range(*bounds)) if 0 < len(bounds) == len(call.args) <= 3 and bounds[2:] != [0] else None
    if any(suggests("categories", getattr(bound, "hint", "")) for bound in call.args):
        count = _SOME_CATEGORIES
    is_measured = all_traits(call.args) & LENGTH
    return m.new_sequence(call.site, some_of([POSITION if is_measured else COUNTER], count), "range")


@builtin("enumerate")
def _enumerate(m: Machine, call: Call) -> Value:
    items = m.iterate(call.first, call.site)
    start = integer(call.get(1, "start") or Const(0))
    numbers = [
        Const(start + index) if items.exact and start is not None else NUMBER
        for index in range(len(items.values))
    ]
    if order := containers.order_of(call.first):
        numbers = [Unknown(traits=SMALL | order)] * len(numbers)
    pairs = tuple(
        m.new_tuple(call.site, number, value) for number, value in zip(numbers, items.values, strict=True)
    )
    return m.new_sequence(call.site, Items(pairs, items.exact, items.length, items.endless), "iterator")


@builtin("zip")
def _zip(m: Machine, call: Call) -> Value:
    if call.extra:
        # `zip(*pairs)` turns rows into columns.
        row = m.iterate(call.extra, call.site)
        columns = tuple(m.new_sequence(call.site, some_of([value]), "tuple") for value in row.values)
        return m.new_sequence(call.site, Items(columns, row.exact), "iterator")
    columns_ = [m.iterate(argument, call.site) for argument in call.args]
    if columns_ and all(column.exact and column.values for column in columns_):
        rows = zip(*(column.values for column in columns_), strict=False)
        return m.new_sequence(
            call.site, Items(tuple(m.new_tuple(call.site, *row) for row in rows)), "iterator"
        )
    count = min((column.count for column in columns_ if column.count), default=None)
    return m.new_sequence(
        call.site,
        some_of([m.new_tuple(call.site, *(column.element for column in columns_))], count),
        "iterator",
    )


@builtin("map filter")
def _map(m: Machine, call: Call) -> Value:
    sources = [m.iterate(argument, call.site) for argument in call.args[1:]] or [ANYTHING]
    element = sources[0].element
    if call.name == "map":
        element = m.call(call.first, Call(call.site, *(source.element for source in sources)))
    mapped = m.new_sequence(call.site, some_of([element], sources[0].count), "iterator")
    mapped.cell[FACTORY] = call.first
    return mapped


@builtin("iter")
def _iter(m: Machine, call: Call) -> Value:
    if len(call.args) == 2:

        def ask(_: Value) -> bool:
            m.call(call.first, Call(call.site))
            return True

        loops.each_item(m, ANYTHING, call.site, ask)
        m.signal(call.site, Action.POLL)
        return m.new_sequence(call.site, ANYTHING, "iterator")
    source = call.first
    if isinstance(source, Sequence) and source.kind == "generator":
        return source
    if isinstance(source, Instance) and source.kind != "loader" and defines(source.cls, "__iter__"):
        return m.invoke(source, "__iter__", call.site)
    return m.new_sequence(call.site, m.iterate(source, call.site), "iterator")


@builtin("next")
def _next(m: Machine, call: Call) -> Value:
    iterator = call.first
    if isinstance(iterator, Instance) and defines(iterator.cls, "__next__"):
        return m.invoke(iterator, "__next__", call.site)
    return join_all([m.iterate(iterator, call.site).element, *call.args[1:]])


@builtin("min max sum")
def _aggregate(m: Machine, call: Call) -> Value:
    is_series = len(call.args) == 1 or call.name == "sum"
    items = m.iterate(call.first, call.site) if is_series else Items(call.args)
    _apply_key(m, call, items)
    added = items.values if call.name == "sum" and isinstance(call.first, Sequence) else ()
    if added and not items.exact:
        added = (items.element,)  # they are what one item may be, not several items
    if any(map(has_tensor, items.values)) or any(
        each.trace and traits_of(each) & ON_REPLICA for each in added
    ):
        total = combine(m, call.site, list(items.values))
        return traces.follow_any(m, added, traces.Step("operand", call.site, "+"), total)
    if call.name == "sum" and (parts := instances(items.element, "dataset")):
        return m.invoke(items.element, "__add__", call.site, join_all(parts))
    if call.name != "sum" and "key" in call.keywords and instances(items.element):
        return items.element
    numbers = [number for value in items.values if (number := integer(value)) is not None]
    if (
        items.exact
        and call.name != "sum"
        and numbers
        and (len(numbers) == len(items.values) or (call.name == "min" and min(numbers) <= 1))
    ):
        return Const(min(numbers) if call.name == "min" else max(numbers))
    traits = traits_of(items.element)
    return Unknown(traits=traits & (INHERITED | LENGTH) | (0 if traits & ON_REPLICA else SMALL))


@builtin("int float str bool")
def _convert(m: Machine, call: Call) -> Value:
    def convert(value: Value) -> Value:
        if call.name == "bool":
            return as_flag(constants.truth(value))
        if isinstance(value, Const) and call.name == "str":
            return Const(str(value.value))
        number = constant(value)
        if isinstance(number, str) and number.isdecimal() and len(number) < 19 and len(call.values) == 1:
            number = int(number)
        if isinstance(number, (int, float)) and abs(number) < 2**62:
            return Const(int(number) if call.name == "int" else float(number))
        if isinstance(value, (Device, Text)) and call.name == "str":
            return value
        return Unknown(
            value.hint if isinstance(value, Unknown) else "",
            SMALL | INTEGER * (call.name == "int") | traits_of(value) & (INHERITED | LENGTH) & ~ON_REPLICA,
        )

    return constants.across_ranks(convert, call.first) or join_all(map(convert, options(call.first)))


@builtin("dict")
def _dict(m: Machine, call: Call) -> Value:
    return make_dictionary(m, call)


def make_dictionary(m: Machine, call: Call) -> Dictionary:
    dictionary = m.new_dictionary(call.site, {})
    for source in call.args:
        containers.update(m, dictionary, source, call.site)
    dictionary.cell.update(call.keywords.items())
    if call.open:
        dictionary.cell[OTHERS] = ANYTHING
    return dictionary


@builtin("slice")
def _slice(m: Machine, call: Call) -> Value:
    return SliceValue((UNKNOWN, UNKNOWN, UNKNOWN))
