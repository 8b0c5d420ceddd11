"""Small parts of the standard library, and of helpers like tqdm, that values travel through."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

from torchmp_lint.analysis.core import constants, containers, hooks, loaded, traces
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    ARRAY,
    AUTO,
    CONTENTS,
    FACTORY,
    INHERITED,
    ITEMS,
    NEVER,
    NONE,
    NUMBER,
    PRIVATE,
    SMALL,
    UNKNOWN,
    Const,
    Container,
    Dictionary,
    Instance,
    Items,
    Sequence,
    Unknown,
    Value,
    all_traits,
    join_all,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.python import environment
from torchmp_lint.analysis.models.python.builtins import make_dictionary
from torchmp_lint.knowledge import Fact


@function("inert")
def _inert(m: Machine, fact: Fact, call: Call) -> Value:
    is_a_number = fact.options.get("reduces", False) and len(call.values) == 1
    return Unknown(traits=all_traits(call.args) & INHERITED | SMALL * is_a_number)


@function("array")
def _array(m: Machine, fact: Fact, call: Call) -> Value:
    given = all_traits(call.args)
    sort = (
        given & ARRAY or SMALL * all(isinstance(v, Const) or traits_of(v) & SMALL > 0 for v in call.args)
        if fact.options.get("elementwise")
        else ARRAY
    )
    return Unknown(traits=given & INHERITED | sort | PRIVATE * bool(fact.options.get("private")))


@function("passthrough")
def _passthrough(m: Machine, fact: Fact, call: Call) -> Value:
    return call.get(fact.options.get("index", 0), "iterable") or UNKNOWN


@function("mapping")
def _mapping(m: Machine, fact: Fact, call: Call) -> Value:
    return make_dictionary(m, call)


@function("mapping_proxy")
def _read_only_view(m: Machine, fact: Fact, call: Call) -> Value:
    if not isinstance(shown := call.first, Dictionary):
        shown = make_dictionary(m, call)
    view = m.new(Dictionary, call.site)
    view.kind, view.cell, view.fill = "mappingproxy", shown.cell, shown.fill
    return view


@function("from_keys")
def _from_keys(m: Machine, fact: Fact, call: Call) -> Value:
    dictionary, keys = m.new_dictionary(call.site, {}), m.iterate(call.first, call.site)
    for key in keys.values if keys.exact else (UNKNOWN,):
        containers.set_item(m, dictionary, key, call.get(1) or NONE, call.site)
    return dictionary


@function("defaultdict")
def _defaultdict(m: Machine, fact: Fact, call: Call) -> Value:
    dictionary = make_dictionary(m, call.with_args(*call.args[1:]))
    if call.args:
        dictionary.cell[FACTORY] = call.args[0]
    return dictionary


@function("copy replace")
def _copy(m: Machine, fact: Fact, call: Call) -> Value:
    # What a worker changes inside its deep copy of some settings must not seem to change the dataset's.
    is_deep = bool(m.context.serving and call.via and call.via.name == "copy.deepcopy")

    def duplicate(original: Value, above: tuple[Value, ...] = ()) -> Value:
        if isinstance(original, Unknown) and original.additions:
            return loaded.copied(m, original, original.additions, call.site)
        if not isinstance(original, (Instance, Container)) or (
            isinstance(original, Instance) and original.kind == "resource"
        ):
            return original
        twin = m.new(type(original), original.site)
        vars(twin).update(vars(original), born=twin.born, process=twin.process, cell=dict(original.cell))
        if isinstance(twin, Instance) and isinstance(original, Instance):
            twin.slots, twin.notes, twin.registered = dict(twin.slots), copy(twin.notes), False
            twin.cell.update(call.keywords.items())
            if CONTENTS in twin.cell:
                twin.cell[CONTENTS] = duplicate(twin.cell[CONTENTS], (*above, original))
            # The original may be no more than a template, and the copy is what gets used.
            original.notes.used = True
            m.log.unfinished.append(twin)
        elif isinstance(twin, Container):
            twin.holder = None
        for key, part in twin.cell.items() if is_deep else ():
            if isinstance(part, Container) and part not in above and key is not CONTENTS:
                twin.cell[key] = duplicate(part, (*above, original))
        return twin

    return _untraced(join_all(map(duplicate, options(call.first))), call)


def _untraced(copied: Value, call: Call) -> Value:
    """A deep copy of a batch shares no memory with it. Each trace has its say again on the call's result."""
    if not (call.via and call.via.name == "copy.deepcopy"):
        return copied
    for holder in options(copied):
        if isinstance(holder, Sequence) and isinstance(items := holder.cell.get(ITEMS), Items):
            holder.cell[ITEMS] = replace(
                items, values=tuple(traces.attach(each, None) for each in items.values)
            )
    return traces.attach(copied, None)


@function("iterator")
def _iterator(m: Machine, fact: Fact, call: Call) -> Value:
    name = fact.short_name
    sources = call.args[:1] if name != "chain" else call.args + ((call.extra,) if call.extra else ())
    if name == "count":
        values: list[Value] = [NUMBER]
    elif name == "product":
        parts = [m.iterate(source, call.site).element for source in call.args]
        values = [UNKNOWN if call.extra or call.keywords else m.new_tuple(call.site, *parts)]
    elif name == "from_iterable":
        values = [m.iterate(m.iterate(call.first, call.site).element, call.site).element]
    else:
        values = [m.iterate(source, call.site).element for source in sources]
    items = Items(some_of(values).values, exact=False, endless=bool(fact.options.get("endless")))
    return m.new_sequence(call.site, items, f"itertools.{name}")


@function("path_join")
def _path(m: Machine, fact: Fact, call: Call) -> Value:
    return constants.concatenate([UNKNOWN, *call.args])


@function("exit")
def _exit(m: Machine, fact: Fact, call: Call) -> Value:
    return NEVER


@function("sleep")
def _sleep(m: Machine, fact: Fact, call: Call) -> Value:
    m.signal(call.site, Action.SLEEP)
    return NONE


@function("environ_get")
def _environ_get(m: Machine, fact: Fact, call: Call) -> Value:
    return environment.optional_variable(m, call.first, call.get(1, "default"), call.site)


@function("environ_set")
def _environ_set(m: Machine, fact: Fact, call: Call) -> Value:
    environment.set_variable(m, call.first, call.get(1) or UNKNOWN, call.site)
    return NUMBER


@function("platform_call")
def _platform(m: Machine, fact: Fact, call: Call) -> Value:
    return Const(fact.options["values"][m.host.platform])


@function("loaded_data")
def _load(m: Machine, fact: Fact, call: Call) -> Value:
    plain = hooks.call_unknown.run(m, UNKNOWN, call)  # which notes that the file is read
    return loaded.new(m, call.site, traits_of(plain))


@function("auto")
def _auto(m: Machine, fact: Fact, call: Call) -> Value:
    return AUTO


@function("in_thread")
def _in_thread(m: Machine, fact: Fact, call: Call) -> Value:
    return m.call(call.first, call.with_args(*call.args[1:]))
