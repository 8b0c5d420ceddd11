"""Data that is loaded from a file, such as JSON or a pickle. Only what the program puts into it is known.

It stays an unknown value, with a `Dictionary` beside it for those additions. The items of a list share their
list's dictionary, so `for row in rows: row["x"] = ...` changes `rows`. Each key has one of its own.
"""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import (
    FROM_INDEX,
    MAX_EXACT_ITEMS,
    NUMBER,
    OTHERS,
    Const,
    Dictionary,
    Sequence,
    SliceValue,
    Text,
    Unknown,
    Value,
    constant,
    integer,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.syntax.places import Site

_REQUIRED = "required entry"
"""The kind of the additions to an entry that is only ever read as `data[key]`."""


def new(m: Machine, site: Site, traits: int = 0) -> Unknown:
    return Unknown(traits=traits, additions=m.new_dictionary(site, {}))


def copied(m: Machine, data: Unknown, additions: Dictionary, site: Site) -> Unknown:
    """A copy, which later changes to the original do not reach, nor the other way round."""
    added = {key: value for key, value in additions.cell.items() if not isinstance(value, Unknown)}
    return replace(data, additions=m.new_dictionary(site, added))


def item(m: Machine, additions: Dictionary, key: Value, plain: Value, site: Site) -> Value:
    """`plain` is what the item would be if nothing had been added."""
    if m.context.serving and traits_of(key) & FROM_INDEX:
        m.signal(site, Action.INDEXED_PER_SAMPLE, additions)
    if isinstance(key, SliceValue) and 0 < (integer(key.bounds[1]) or 0) <= MAX_EXACT_ITEMS:
        return plain  # what is done to the first few records says nothing of the many
    if isinstance(name := constant(key), str):
        known = additions.cell.get(name)
        if known is None:
            # It was there from the start, so no branch may take it back.
            inner = m.new_dictionary(additions.site, {})
            inner.born, inner.holder, inner.kind = additions.born, additions.holder, _REQUIRED
            known = additions.cell[name] = Unknown(additions=inner)
        if not (isinstance(known, Unknown) and known.additions):
            return known
        additions = known.additions
    return replace(plain, additions=additions) if isinstance(plain, Unknown) else plain


def is_never_none(m: Machine, value: Value) -> bool:
    """Whether this is an entry that the program requires, and to which all of its configs give a value."""
    if not (isinstance(value, Unknown) and value.additions and value.additions.kind == _REQUIRED):
        return False
    return m.code.configs.always_sets(value.hint)


def set_item(m: Machine, additions: Dictionary, key: Value, value: Value) -> None:
    name = constant(key) if isinstance(constant(key), str) else "..."
    is_plain = all(isinstance(option, (Const, Text, Unknown)) for option in options(value))
    if not is_plain or name in additions.cell:
        m.store.write(additions, name, Unknown(name, traits_of(value)) if is_plain else value)
    if not is_plain and m.repeats_since(additions.born) != 1:
        m.store.write(additions, OTHERS, some_of([]))  # one for each of very many records


def view(m: Machine, call: Call, element: Value) -> Sequence:
    """The `keys`, `values` or `items` of something that is not known."""
    made = m.new_sequence(call.site, some_of([element]), f"dict_{call.name}")
    made.doubt = "it comes from a plain dictionary"
    return made


def call_method(m: Machine, data: Unknown, additions: Dictionary, call: Call) -> Value | None:
    """`None` for a method that neither hands out records nor changes them."""
    if call.name in ("values", "items"):
        record = replace(data, hint="")
        element = record if call.name == "values" else m.new_tuple(call.site, NUMBER, record)
        return view(m, call, element)
    if call.name == "copy":
        return copied(m, data, additions, call.site)
    if call.name == "append":
        set_item(m, additions, NUMBER, call.first)
    elif call.name in ("get", "pop", "setdefault") and isinstance(constant(call.get(0)), str):
        if call.name == "setdefault" and len(call.args) > 1:
            set_item(m, additions, call.args[0], call.args[1])
        found = item(m, additions, call.first, hooks.method_of_other.run(m, data, call), call.site)
        if isinstance(found, Unknown) and found.additions:
            found.additions.kind = Dictionary.kind
        if call.name == "pop":
            set_item(m, additions, call.first, NUMBER)
        return found
    elif call.name == "update":
        given = call.first.cell if call.args and isinstance(call.first, Dictionary) else {}
        for name, value in (*given.items(), *call.keywords.items()):
            if isinstance(name, str):
                set_item(m, additions, Const(name), value)
    return None
