"""Methods of lists, dictionaries and strings, and the few of functions and properties that matter."""

from __future__ import annotations

from dataclasses import replace
from itertools import count
from string import Formatter

from torchmp_lint.analysis.core import by_name, containers, hooks, traces, twins
from torchmp_lint.analysis.core.constants import as_flag, concatenate, text_ends
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import (
    DELETED,
    EMPTY,
    FACTORY,
    FOREIGN,
    INHERITED,
    ITEMS,
    NONE,
    NUMBER,
    OPTIONAL,
    OTHERS,
    SMALL,
    STRINGS,
    UNKNOWN,
    Class,
    Const,
    Container,
    Descriptor,
    Dictionary,
    Items,
    Key,
    Sequence,
    Text,
    Unknown,
    Value,
    all_traits,
    constant,
    join,
    join_all,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.torch import placement
from torchmp_lint.syntax import ir


@hooks.method_of_builtin.model
def call(m: Machine, receiver: Value, call: Call) -> Value:
    if isinstance(receiver, Container):
        if call.name == "__getitem__":
            return m.item(receiver, call.first, call.site)
        if call.name == "__setitem__":
            containers.set_item(m, receiver, call.first, call.get(1) or UNKNOWN, call.site)
        if m.imports.parent and call.name in ("get", "index", "keys", "values", "items"):
            found = containers.lookup(receiver, call.first) if call.name == "get" else None
            twins.read_item(m, receiver, call.get(0), found or UNKNOWN, call.site)
        if call.name == "sort":
            receiver.order = 0
        if call.name == "__iter__":
            return receiver
    if isinstance(receiver, Dictionary):
        return _of_dictionary(m, receiver, call)
    if isinstance(receiver, Sequence):
        return _of_sequence(m, receiver, call)
    if isinstance(receiver, Descriptor):
        return replace(receiver, setter=call.first) if call.name == "setter" else receiver
    if isinstance(receiver, Class) and call.name == "__subclasses__":
        return m.new_sequence(call.site, Items(tuple(by_name.subclasses(m, receiver))))
    if isinstance(whole := constant(receiver), str) and (found := _of_known_text(m, whole, call)):
        return found
    if isinstance(receiver, Text) and (found := _split_off_last_name(m, receiver, call)):
        return found
    return _of_text(receiver, call) if isinstance(receiver, (Const, Text)) else UNKNOWN


def _of_known_text(m: Machine, whole: str, call: Call) -> Value | None:
    """The methods with which programs take a dotted name apart, or put one together."""
    given, name = list(map(constant, call.args)), call.name
    if name == "join" and isinstance(call.first, Sequence):
        parts = containers.stored(call.first)
        if parts.exact and parts.values and call.first.kind != "set":
            return concatenate([each for part in parts.values for each in (Const(whole), part)][1:])
    if name == "format" and (filled := _filled_in(whole, call)):
        return concatenate(filled)
    if not given or call.keywords or call.extra or not all(isinstance(each, (str, int)) for each in given):
        return None
    if name in ("split", "rsplit", "partition", "rpartition", "replace", "removeprefix", "removesuffix"):
        try:
            result = getattr(whole, name)(*given)
        except (TypeError, ValueError, OverflowError):
            return None
        if isinstance(result, str):
            return concatenate([Const(result)])
        return m.new_sequence(call.site, Items(tuple(map(Const, result))), type(result).__name__)
    return None


def _split_off_last_name(m: Machine, dotted: Text, call: Call) -> Value | None:
    """For `f"data.{name}".rsplit(".", 1)`. The unknown part counts as one name, unless a dot follows it."""
    if (call.name, *map(constant, call.args)) not in (("rsplit", ".", 1), ("rpartition", ".")):
        return None
    head: Value
    tail: Value
    if "." in dotted.suffix:
        end, _, last = dotted.suffix.rpartition(".")
        head, tail = replace(dotted, suffix=end), Const(last)
    else:
        package, _, start = dotted.prefix.rpartition(".")
        if not package.replace(".", "").isidentifier():
            return None
        head, tail = Const(package), replace(dotted, prefix=start)
    return m.new_tuple(call.site, head, *[Const(".")] * (call.name == "rpartition"), tail)


def _filled_in(template: str, call: Call) -> list[Value]:
    """The parts of `template.format(...)`, as an f-string has them. There are none if it is malformed."""
    try:
        fields = list(Formatter().parse(template))
    except ValueError:
        return []
    parts: list[Value] = []
    numbers = count()
    for text, field, spec, conversion in fields:
        parts += [Const(text)] if text else []
        if field is not None:
            name = field or str(next(numbers))
            value = call.get(int(name) if name.isdecimal() else None, name) or UNKNOWN
            is_reworded = (spec or conversion) and isinstance(value, (Const, Text))
            parts.append(Unknown(traits=SMALL | traits_of(value)) if is_reworded else value)
    return parts


def _of_text(text: Value, call: Call) -> Value:
    whole, (prefix, _) = constant(text), text_ends(text)
    argument = call.first
    if call.name in ("lower", "upper", "strip") and isinstance(whole, str) and not call.args:
        return Const(getattr(whole, call.name)())
    if call.name in ("startswith", "endswith") and isinstance(whole, str):
        wanted = containers.stored(argument).values if isinstance(argument, Sequence) else (argument,)
        if wanted and all(isinstance(constant(part), str) for part in wanted):
            return as_flag(getattr(whole, call.name)(tuple(map(constant, wanted))))
    if (
        call.name == "startswith"
        and isinstance(constant(argument), str)
        and prefix.startswith(constant(argument))
    ):
        return as_flag(True)
    sort = STRINGS if call.name in ("split", "splitlines") else SMALL
    return Unknown(traits=all_traits(call.args) & INHERITED | sort)


def _of_sequence(m: Machine, sequence: Sequence, call: Call) -> Value:
    name, site = call.name, call.site
    items = containers.stored(sequence)
    if name in ("append", "add", "appendleft"):
        containers.append(m, sequence, Items((call.first,)), site)
    elif name == "insert":
        containers.append(m, sequence, some_of([call.get(1) or UNKNOWN], 1), site)
    elif name in ("extend", "update"):
        containers.append(m, sequence, m.iterate(call.first, site), site)
    elif name == "clear":
        containers.note_change(m, sequence, site, NONE)
        m.store.write(sequence, ITEMS, EMPTY)
    elif name == "copy":
        return m.new_sequence(site, items, sequence.kind)
    elif name in ("pop", "popleft", "remove", "sort", "reverse"):
        containers.note_change(m, sequence, site, NONE)
        m.store.write(sequence, ITEMS, some_of(items.values, items.count))
        return placement.taken_from(m, sequence, items.element)
    elif name == "__next__":
        return m.iterate(sequence, site).element
    else:
        return NUMBER if name in ("index", "count", "__len__") else UNKNOWN
    return NONE


def _of_dictionary(m: Machine, dictionary: Dictionary, call: Call) -> Value:
    name, site, key = call.name, call.site, containers.as_key(call.first)
    if name in ("keys", "values", "items"):
        view = m.new_sequence(site, _view(m, dictionary, call), f"dict_{name}")
        view.holder, view.keys_of = dictionary.holder, dictionary if name == "keys" else None
        return view
    if name == "copy":
        return m.new_dictionary(site, _plain_copy(dictionary))
    if name == "update":
        for source in (*call.args, m.new_dictionary(site, call.keywords)):
            containers.update(m, dictionary, source, site)
        if call.open:
            containers.update(m, dictionary, UNKNOWN, site)
        if dictionary.trace and dictionary.trace.is_of_keys and key.trace and key.trace.is_of_keys:
            dictionary.trace = key.trace.after(m, key, traces.Step("merged", site))
    elif name == "clear":
        containers.note_change(m, dictionary, site, NONE)
        for known, _ in containers.entries(dictionary):
            containers.set_item(m, dictionary, known, DELETED, site)
        if OTHERS in dictionary.cell:
            m.store.write(dictionary, OTHERS, EMPTY)
    elif name in ("get", "pop", "setdefault"):
        default = call.get(1, "default") or NONE
        if isinstance(default, Sequence) and name != "setdefault" and _is_written_out(call):
            default.is_default = True
        value = _get(dictionary, key, default)
        if name != "get":
            containers.set_item(m, dictionary, key, DELETED if name == "pop" else value, site)
        return placement.taken_from(m, dictionary, value)
    return NONE if name in ("update", "clear") else UNKNOWN


def _is_written_out(call: Call) -> bool:
    """Whether the last argument is a display, as in `options.get("gpus", [])`."""
    return bool(call.node and call.node.args and isinstance(call.node.args[-1], ir.Display))


def _plain_copy(dictionary: Dictionary) -> dict[object, Value]:
    return {
        key: value
        for key, value in dictionary.cell.items()
        if not isinstance(key, Key) or key in (OTHERS, FACTORY)
    }


def _get(dictionary: Dictionary, key: Value, default: Value) -> Value:
    found = containers.lookup(dictionary, key)
    is_present = isinstance(key, Const) and DELETED not in options(dictionary.cell.get(key.value, DELETED))
    if found is None or (isinstance(key, Const) and dictionary.cell.get(key.value) is DELETED):
        return default
    if is_present:
        return found
    optional = (
        Unknown(o.hint, o.traits | FOREIGN | OPTIONAL) if isinstance(o, Unknown) else o
        for o in options(found)
    )
    return join(default, join_all(optional))


def _view(m: Machine, dictionary: Dictionary, call: Call) -> Items:
    def part(key: Value, value: Value) -> Value:
        return (
            key
            if call.name == "keys"
            else value
            if call.name == "values"
            else m.new_tuple(call.site, key, value)
        )

    if dictionary.pick:
        return some_of([part(NUMBER, dictionary.pick(UNKNOWN))])
    if dictionary.fill:
        dictionary.fill(UNKNOWN)
    known = Items(tuple(part(key, value) for key, value in containers.entries(dictionary)))
    others = dictionary.cell.get(OTHERS)
    if not isinstance(others, Items):
        return known
    return containers.chained(known, some_of([part(NUMBER, others.element)], others.count))
