"""Iterate, index and fill lists, dictionaries and whatever else holds items."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core import enums, guards, hooks, loaded, names, traces, twins
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import FIRST_RANK, OTHER_RANK, Access, Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import has_method
from torchmp_lint.analysis.core.values import (
    AGREED,
    ANYTHING,
    ARRAY,
    BY_RANK,
    DELETED,
    EMPTY,
    FACTORY,
    FROM_INDEX,
    HASH_ORDER,
    INHERITED,
    ITEMS,
    MAX_EXACT_ITEMS,
    NONE,
    NUMBER,
    OTHERS,
    SMALL,
    STRINGS,
    UNKNOWN,
    UNSEEN,
    Class,
    Config,
    Const,
    Container,
    Dictionary,
    External,
    Instance,
    Items,
    Key,
    ProcessId,
    Sequence,
    Setting,
    SliceValue,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    constant,
    contents_of,
    has_tensor,
    held_traits,
    instances,
    integer,
    join,
    join_all,
    one_for_each,
    options,
    overridable,
    some_of,
    traits_of,
)
from torchmp_lint.syntax.places import Site


def chained(first: Items, second: Items) -> Items:
    values = first.values + second.values
    if first.exact and second.exact and len(values) <= MAX_EXACT_ITEMS:
        return Items(values)
    return some_of(
        values, None if first.count is None or second.count is None else first.count + second.count
    )


def stored(container: Container) -> Items:
    """The values in a container, without running anything."""
    if isinstance(container, Dictionary):
        values = [value for key, value in container.cell.items() if type(key) is not Key]
        known = Items(tuple([names.settle(value) for value in values if value is not DELETED]))
        others = container.cell.get(OTHERS)
        return chained(known, others) if isinstance(others, Items) else known
    items = container.cell.get(ITEMS)
    return items if isinstance(items, Items) else EMPTY


def spread_out(value: Value, kind: type[Container] = Container) -> Value:
    """For an argument that is one thing or a container of them, what each of those may be."""
    if type(value) is not Union and not isinstance(value, kind):
        return value
    return join_all(stored(each).element if isinstance(each, kind) else each for each in options(value))


def order_of(source: Value) -> int:
    """`HASH_ORDER` or `RANDOM`, if that decides in which order its items come."""
    if not isinstance(source, Container):
        return 0
    if source.kind not in ("set", "frozenset"):
        return source.order
    items = stored(source)
    texts = [each for each in items.values if isinstance(constant(each), str) or traits_of(each) & STRINGS]
    return HASH_ORDER if texts and not (items.exact and len(set(items.values)) == 1) else 0


def entries(dictionary: Dictionary) -> Iterator[tuple[Const, Value]]:
    for key, value in list(dictionary.cell.items()):
        if not isinstance(key, Key) and value is not DELETED:
            yield Const(key), names.settle(value)


def iterate(m: Machine, source: Value, site: Site) -> Items:
    if isinstance(source, Container) and source.fill:
        source.fill(UNKNOWN)
    if m.imports.parent and isinstance(source, Container):
        twins.read_item(m, source, None, UNKNOWN, site)
    if isinstance(source, Sequence):
        if source.produce and ITEMS not in source.cell:
            m.store.write(source, ITEMS, ANYTHING)
            m.store.write(source, ITEMS, source.produce())
        items = stored(source)
        if source.holder is None:
            return items
        return replace(items, values=tuple(hooks.taken_from.run(m, source, value) for value in items.values))
    if isinstance(source, Dictionary):
        keys = Items(tuple(key for key, _ in entries(source)))
        others = source.cell.get(OTHERS)
        return chained(keys, some_of([NUMBER], others.count)) if isinstance(others, Items) else keys
    if isinstance(source, Union):
        outcomes: list[Items] = []

        def follow(option: Value) -> Value:
            outcomes.append(iterate(m, option, site))
            return NONE

        choices = [option for option in source.options if option != NONE]
        paths = [partial(follow, each) for each in choices]
        if any(isinstance(each, Sequence) and each.produce for each in choices):
            guards.one_of(m, choices, paths)  # a generator's code runs only where it was the one chosen
        else:
            m.either(*paths)
        return _any_of(outcomes)
    if isinstance(source, Instance):
        _note_direct_read(m, source, site)
        if source.fact and defines(source.cls, "__iter__"):
            return hooks.iterate_subclass.run(m, source, site, partial(_iterate_instance, m, source, site))
        return _iterate_instance(m, source, site)
    if isinstance(source, Class) and source.members:
        return Items(source.members)
    if isinstance(source, Tensor):
        return some_of([hooks.item_of_other.run(m, source, NUMBER, site)])
    names.dereference(m, source, site)
    if m.context.serving and not traits_of(source) & (ARRAY | SMALL):
        m.signal(site, Action.UNKNOWN_SOURCE, source)
    additions = source.additions if isinstance(source, Unknown) else None
    element = Unknown("", traits_of(source) & (INHERITED | ARRAY | STRINGS), additions)
    trace = source.trace and source.trace.after(m, source, traces.Step("element", site))
    return Items((traces.attach(element, trace),), exact=False)


def _note_direct_read(m: Machine, source: Instance, site: Site) -> None:
    if source.kind == "dataset" and not m.context.serving:
        m.signal(site, Action.READ_DIRECTLY, source)


def _any_of(outcomes: list[Items]) -> Items:
    merged: Value = outcomes[0] if outcomes else ANYTHING
    for outcome in outcomes[1:]:
        merged = join(merged, outcome)
    return merged if isinstance(merged, Items) else ANYTHING


def _iterate_instance(m: Machine, source: Instance, site: Site) -> Items:
    if defines(source.cls, "__iter__") or has_method(source, "__iter__"):
        iterator = m.invoke(source, "__iter__", site)
        if iterator is not source:
            # An object that comes back is only advanced. Asking it for an iterator could go round for ever.
            objects = instances(iterator)
            others = [option for option in options(iterator) if option not in objects]
            outcomes = [_advance(m, each, site) for each in objects]
            return _any_of([*outcomes, iterate(m, join_all(others), site)] if others else outcomes)
    if source.cls and source.cls.is_tuple:
        return Items(tuple(m.attribute(source, name, site) for name in source.cls.fields))
    if defines(source.cls, "__getitem__") and not defines(source.cls, "__next__"):
        return some_of([item(m, source, NUMBER, site)])
    return _advance(m, source, site)


def _advance(m: Machine, iterator: Instance, site: Site) -> Items:
    return some_of([m.invoke(iterator, "__next__", site)]) if defines(iterator.cls, "__next__") else ANYTHING


def item(m: Machine, base: Value, key: Value, site: Site) -> Value:
    found = _item(m, base, key, site)
    if m.watches_ranks and not (isinstance(base, Dictionary) and base.is_keyed_by_rank):
        found = guards.picked(m, key, found, site)
    return traces.follow(m, base, traces.Step("item", site, other=key), found) if base.trace else found


def _item(m: Machine, base: Value, key: Value, site: Site) -> Value:
    if isinstance(base, Union):
        if has_tensor(base):
            return hooks.item_of_other.run(m, base, key, site)
        return one_for_each(base, (_item(m, each, key, site) for each in base.options if each != NONE))
    if isinstance(base, Container):
        if m.context.serving and traits_of(key) & FROM_INDEX:
            m.signal(site, Action.INDEXED_PER_SAMPLE, base)
        found = (
            _sequence_item(m, base, key, site)
            if isinstance(base, Sequence)
            else _mapping_item(m, base, key, site)
        )
        if m.imports.parent:
            twins.read_item(m, base, key, found, site)
        found = hooks.taken_from.run(m, base, found)
        return _from_index(found) if traits_of(key) & FROM_INDEX else found
    if isinstance(base, Instance):
        _note_direct_read(m, base, site)
        return m.invoke(base, "__getitem__", site, key)
    if isinstance(base, External) and base.name == "os.environ":
        found = hooks.environment_variable.run(key)
        if traits_of(found) & BY_RANK:
            m.signal(site, Action.NEEDS_A_LAUNCHER)
        return found
    if isinstance(base, External) and base.name == "sys.modules":
        if key == Const(m.frame.module.name):
            return m.frame.module
        return m.call(External("importlib.import_module"), Call(site, key))
    if isinstance(base, External) and base.name == "sys.version_info":
        return Const(3) if key == Const(0) else base if integer(key) is None else UNKNOWN
    if isinstance(base, Class) and base.members:
        return enums.by_name(base, key)
    if isinstance(base, (Class, External)):
        return base  # a generic alias, such as `Dataset[int]`
    names.dereference(m, base, site)
    found = hooks.item_of_other.run(m, base, key, site)
    if isinstance(base, Unknown) and base.additions:
        return loaded.item(m, base.additions, key, found, site)
    return found


def _from_index(value: Value) -> Value:
    if isinstance(value, Unknown):
        return Unknown("", value.traits | FROM_INDEX, value.additions)
    is_plain = all(isinstance(option, (Unknown, Const, Text)) for option in options(value))
    return Unknown(traits=traits_of(value) | FROM_INDEX) if is_plain else value


def _sequence_item(m: Machine, base: Sequence, key: Value, site: Site) -> Value:
    items = iterate(m, base, site) if base.produce or base.fill else stored(base)
    if isinstance(key, SliceValue):
        if (
            items.exact
            and all(isinstance(constant(bound), int) or bound == NONE for bound in key.bounds)
            and key.bounds[2] != Const(0)
        ):
            items = Items(items.values[slice(*map(constant, key.bounds))])
        else:
            items = some_of(items.values, items.count)
        part = m.new_sequence(site, items, base.kind)
        part.holder, part.order = base.holder, base.order
        return part
    index = integer(key)
    if index is not None and items.exact and -len(items.values) <= index < len(items.values):
        return items.values[index]
    return items.element


def _mapping_item(m: Machine, base: Container, key: Value, site: Site) -> Value:
    found = lookup(base, key)
    if found is None and FACTORY in base.cell:
        found = m.call(base.cell[FACTORY], Call(site))
        set_item(m, base, key, found, site)
    return _whichever_device(found) if found and not isinstance(key, Const) else found or Unknown(_hint(key))


def _whichever_device(found: Value) -> Value:
    """Where a dictionary holds tensors on several devices, as a cache by device does, the key decides."""
    if len({each.device.may_be_cuda for each in options(found) if isinstance(each, Tensor)}) < 2:
        return found
    return join_all(
        replace(each, device=UNSEEN) if isinstance(each, Tensor) else each for each in options(found)
    )


def as_key(key: Value) -> Value:
    """A tuple with the process id in it keeps each process's entries apart, whatever else it holds."""
    parts = stored(key).values if type(key) is Sequence and key.kind == "tuple" else ()
    return next((each for each in parts if type(each) is ProcessId), key)


def lookup(base: Container, key: Value) -> Value | None:
    """What a dictionary may hold under a key, if anything."""
    key = as_key(key)
    if base.fill:
        base.fill(key)
    if type(key) is Const and type(key.value) is str and key.value in base.cell:
        return names.settle(base.cell[key.value])
    is_known = all(isinstance(option, Const) for option in options(key))
    if base.pick and not (is_known and all(constant(option) in base.cell for option in options(key))):
        return base.pick(key)
    if not is_known:
        values = stored(base).values
        if None in base.cell and NONE not in options(key) and traits_of(key) & SMALL:
            values = tuple(each for each in values if each is not base.cell[None])
        return join_all(values) if values else None
    found = [base.cell[constant(option)] for option in options(key) if constant(option) in base.cell]
    for option in options(key):
        if isinstance(option, Setting) and option.value in base.cell:
            option.picked.update(options(names.settle(base.cell[option.value])))
    if found:
        return names.settle(join_all(found))
    if isinstance(base, Config):
        return Unknown(_hint(key))
    others = base.cell.get(OTHERS)
    if not isinstance(others, Items):
        return None
    if _hint(key).startswith("_"):
        return Unknown(_hint(key))  # keys that are computed are not private ones
    return join_all(
        Unknown(_hint(key), value.traits) if isinstance(value, Unknown) else value for value in others.values
    )


def _hint(key: Value) -> str:
    return name if isinstance(name := constant(key), str) else ""


def set_item(m: Machine, base: Value, key: Value, value: Value, site: Site) -> None:
    for target in options(base):
        if isinstance(target, Dictionary):
            key = as_key(key)
            note_change(m, target, site, value)
            twins.note_write(m, target.shows or target, key.value if isinstance(key, Const) else OTHERS, site)
            if isinstance(key, Const):
                m.store.write(target, key.value, value)
            elif value is DELETED:
                # Any entry may be the one that goes, so none can be relied on.
                for known, _ in entries(target):
                    m.store.write(target, known.value, UNKNOWN)
            else:
                if isinstance(target, Config):
                    _open_settings(m, target)
                    twins.note_override(m, target, site)
                target.is_keyed_by_rank |= bool(traits_of(key) & BY_RANK)
                _add(m, target, OTHERS, Items((value,)), exact=False)
        elif isinstance(target, Sequence) and value is not DELETED:
            note_change(m, target, site, value)
            items, index = stored(target), integer(key)
            if items.exact and index is not None and 0 <= index < len(items.values):
                items = Items((*items.values[:index], value, *items.values[index + 1 :]))
            else:
                items = some_of((*items.values, value), items.count)
            m.store.write(target, ITEMS, items)
        elif isinstance(target, Instance):
            m.invoke(target, "__setitem__", site, key, value)
        elif isinstance(target, Unknown) and target.additions:
            loaded.set_item(m, target.additions, key, value)
        elif isinstance(target, External) and target.name == "os.environ":
            hooks.set_environment_variable.run(m, key, value, site)
        if target.trace:
            traces.follow(m, target, traces.Step("changed", site, other=key))


def _open_settings(m: Machine, config: Config) -> None:
    """Code that writes into a config under computed keys overrides its defaults, in every section."""
    sections = [config]
    for section in sections:
        for key, value in section.cell.items():
            if type(inner := contents_of(value)) is Config and inner not in sections:
                sections.append(inner)
            elif type(value) is Const and value is not DELETED and isinstance(key, str):
                m.store.write(section, key, Unknown(key))


def append(m: Machine, target: Container, more: Items, site: Site) -> None:
    note_change(m, target, site, more.element)
    if m.ranks in (FIRST_RANK, OTHER_RANK):
        target.may_go_by_rank = True
        for listed in instances(more.element):
            listed.notes.is_listed_by_rank |= listed.notes.built_on == m.ranks
    _add(m, target, ITEMS, more, exact=True)


def _add(m: Machine, target: Container, key: Key, more: Items, *, exact: bool) -> None:
    times = m.repeats_since(target.born)
    if times != 1 or not exact:
        more = some_of(more.values, None if times is None or more.count is None else times * more.count)
    present = target.cell.get(key)
    m.store.write(target, key, chained(present, more) if isinstance(present, Items) else more)


def note_change(m: Machine, container: Container, site: Site, value: Value) -> None:
    twins.note_write(m, container, ITEMS, site)
    if m.passes.keeps_batches and m.context.loops:
        traces.note_kept(m, container, value, site)
    # One attribute holds a whole config, so a change to one key says nothing of a read of another.
    slot = None if isinstance(container, Config) else container.holder
    if slot and slot.owner.watched:
        m.emit(Access(site, slot.owner, slot.name, m.frame.function, value, in_place=True))


def update(m: Machine, target: Dictionary, source: Value, site: Site) -> None:
    choices = tuple(map(contents_of, options(source)))
    tables = [each for each in choices if isinstance(each, Dictionary) and not each.fill]
    if len(tables) > 2:
        # One copy of what any of them holds is much quicker than a path for each.
        choices = (_any_table(m, target, tables, site), *(each for each in choices if each not in tables))
    if len(choices) > 1:
        m.either(*(partial(_update_from, m, target, choice, site) for choice in choices))
    else:
        _update_from(m, target, choices[0], site)


def _any_table(m: Machine, target: Dictionary, tables: list[Dictionary], site: Site) -> Dictionary:
    """What `target` gets from one of these. Under a key that some lack, it may keep what it has."""
    gathered: dict[Hashable, list[Value]] = {}
    for table in tables:
        for key, value in table.cell.items():
            if value is not DELETED and not isinstance(key, Key):
                gathered.setdefault(key, []).append(value)
    for key, values in gathered.items():
        if len(values) < len(tables) and key in target.cell:
            values.append(target.cell[key])
    m.store.joins += sum(map(len, gathered.values()))
    merged = m.new_dictionary(site, {key: join_all(_distinct(values)) for key, values in gathered.items()})
    others = [each for table in tables if isinstance(each := table.cell.get(OTHERS), Items)]
    if others:
        merged.cell[OTHERS] = some_of(_distinct(value for each in others for value in each.values))
    return merged


def _distinct(values: Iterable[Value]) -> Iterable[Value]:
    return {id(value): value for value in values}.values()


def _update_from(m: Machine, target: Dictionary, source: Value, site: Site) -> Value:
    if isinstance(source, Dictionary):
        if source.fill:
            source.fill(UNKNOWN)
        for key, value in entries(source):
            set_item(m, target, key, value, site)
        if isinstance(others := source.cell.get(OTHERS), Items):
            twins.note_write(m, target, OTHERS, site)
            _add(m, target, OTHERS, others, exact=False)
    elif isinstance(source, Sequence):
        pairs = iterate(m, source, site)
        for pair in pairs.values:
            first = item(m, pair, Const(0), site) if pairs.exact else UNKNOWN
            set_item(m, target, first, item(m, pair, Const(1), site), site)
    elif source != NONE:
        # Unknown entries may replace any plain setting that is already there.
        twins.note_write(m, target, ITEMS, site)
        twins.note_write(m, target, OTHERS, site)
        for key, value in entries(target):
            if target.shows:
                twins.note_write(m, target.shows, key.value, site)
            if isinstance(value, Const):
                m.store.write(target, key.value, overridable(value, _hint(key)))
            elif traits_of(source) & AGREED:
                m.store.write(target, key.value, join(value, Unknown(traits=AGREED)))
        _add(m, target, OTHERS, some_of([Unknown(traits=traits_of(source))]), exact=False)
    return NONE


def spread_keywords(m: Machine, call: Call, source: Value) -> None:
    merged = m.new_dictionary(call.site, {})
    update(m, merged, source, call.site)
    call.keywords.update((key.value, value) for key, value in entries(merged) if isinstance(key.value, str))
    call.open = call.open or OTHERS in merged.cell
    if call.open and m.watches_ranks:
        call.open_traits |= held_traits(source)
