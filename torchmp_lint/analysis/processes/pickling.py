"""Walk the object graph that a boundary carries, as pickle would."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping

from torchmp_lint.analysis.core import containers, names
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Parcel, Reason
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.settled_tests import is_ruled_out
from torchmp_lint.analysis.core.values import (
    CLOSED,
    DELETED,
    FACTORY,
    MAX_EXACT_ITEMS,
    NONE,
    NUMBER,
    OTHERS,
    TOO_MANY,
    Bound,
    Config,
    Const,
    Container,
    Dictionary,
    Function,
    Heap,
    Instance,
    Items,
    Key,
    Sequence,
    Unknown,
    Value,
    options,
)
from torchmp_lint.analysis.processes.captures import captured
from torchmp_lint.knowledge.effects import Effect

BAGGAGE = Key("baggage")
"""What a library has attached to a module or function, and pickle meets with it."""
REDUCER = Key("reducer")
"""In a process's state, with a class's place or a library's name: pickle can send such objects."""
_MAX_ROUTE = 120


def contents(
    m: Machine, roots: Mapping[str, Value | None], *, pickled: bool, by_value: str = ""
) -> list[Parcel]:
    """All that `roots` hold, nearest first. If `pickled`, `__getstate__` and `__reduce__` have a say.

    `by_value` names the pickler, if it is one that sends functions whole.
    """
    waiting = deque(Parcel(value, route, None) for route, value in roots.items() if value is not None)
    parcels: list[Parcel] = []
    seen: set[Value] = set()
    while waiting and len(parcels) < m.policy.parcels:
        parcel = waiting.popleft()
        choices = options(names.settle(parcel.value))
        objects = [choice for choice in choices if isinstance(choice, Instance)]
        route = parcel.route[:_MAX_ROUTE]
        is_choice = parcel.is_choice or (len(objects) > 1 and len({each.cls for each in objects}) > 1)
        has_unknown = parcel.may_be_unknown or (
            bool(parcel.crowd) and len(choices) > 1 and any(type(each) is Unknown for each in choices)
        )
        for value in choices:
            if isinstance(value, Const) or value in seen or (m.context.tested and is_ruled_out(m, value)):
                continue
            if isinstance(value, Instance) and (
                _is_put_away(value, parcel, choices) or _is_for_threads(value, parcel, objects)
            ):
                continue
            if isinstance(value, Heap):
                seen.add(value)
            doubt = parcel.doubt or getattr(value, "doubt", "")
            found = Parcel(value, route, parcel.slot, parcel.crowd, is_choice, doubt, has_unknown)
            if pickled and isinstance(value, Instance) and defines(value.cls, "__reduce__", "__reduce_ex__"):
                waiting.append(found._replace(value=_ask(m, value)))
                continue
            if pickled and isinstance(value, Instance) and _has_a_reducer(m, value):
                continue
            parcels.append(found)
            for inner in _inside(m, found, pickled):
                if not isinstance(inner.value, Const):
                    waiting.append(Parcel(*inner[:4], is_choice, doubt, has_unknown))
            if by_value and isinstance(value, Function):
                for name, held in captured(m, value, by_value):
                    waiting.append(Parcel(held, f"{name} in {value.name}", None, None, is_choice))
    lost = waiting[0] if waiting else next((each for each in parcels if each.value is TOO_MANY), None)
    if lost and pickled:
        site = lost.slot.target if lost.slot else m.nowhere
        m.policy.skip(m, site, lost.route, Reason.SIZE, Effect.MAKES_UNPICKLABLE.value)
    return parcels


def _has_a_reducer(m: Machine, value: Instance) -> bool:
    """A library's type is seldom named as the call that makes it, so any of that library's will do."""
    if value.cls:
        return (REDUCER, value.cls.site) in m.state.cell
    return value.fact is not None and (REDUCER, value.fact.name.partition(".")[0]) in m.state.cell


def _is_put_away(value: Instance, parcel: Parcel, choices: tuple[Value, ...]) -> bool:
    """A handle that is closed, and reset to `None` or deleted where it was opened, is not there any more."""
    if CLOSED not in value.cell:
        return False
    kept = parcel.slot.owner.cell.get(parcel.slot.name, NONE) if parcel.slot else NONE
    return NONE in choices or DELETED in options(kept)


def _is_for_threads(value: Instance, parcel: Parcel, choices: list[Instance]) -> bool:
    """Where a program chooses between backends, the one made for threads is not the one that it sends."""
    if value.option("for_threads"):
        return parcel.is_choice or any(each.kind in ("queue", "primitive", "proxy") for each in choices)
    return value.kind in ("queue", "primitive") and any(each.kind == "proxy" for each in choices)


def _inside(m: Machine, parcel: Parcel, pickled: bool) -> Iterator[Parcel]:
    value, route = parcel.value, parcel.route
    crowd = parcel.crowd
    if crowd is None and isinstance(value, Container):
        count = containers.stored(value).count
        crowd = value if count is None or count > MAX_EXACT_ITEMS else None
    if isinstance(value, Unknown) and value.additions:
        yield parcel._replace(value=value.additions)
    elif isinstance(value, Function) and BAGGAGE in value.cell:
        yield parcel._replace(value=value.cell[BAGGAGE])
    elif isinstance(value, Bound):
        yield Parcel(value.receiver, f"{route}.__self__", parcel.slot)
    elif isinstance(value, Dictionary):
        for key, entry in containers.entries(value):
            if not (isinstance(value, Config) and isinstance(entry, Unknown)):
                yield Parcel(entry, f"{route}[{key.value!r}]", parcel.slot, crowd)
        if isinstance(others := value.cell.get(OTHERS), Items):
            yield Parcel(others.element, f"{route}[...]", parcel.slot, crowd)
        if FACTORY in value.cell:
            yield Parcel(value.cell[FACTORY], f"{route}.default_factory", parcel.slot)
    elif isinstance(value, Sequence):
        items = containers.stored(value)
        for index, entry in enumerate(items.values):
            yield Parcel(entry, f"{route}[{index if items.exact else '...'}]", parcel.slot, crowd)
        if FACTORY in value.cell:
            yield Parcel(value.cell[FACTORY], route, parcel.slot)
    elif isinstance(value, Instance):
        if value.cls:
            yield Parcel(value.cls, route, parcel.slot)
        yield from _attributes(m, value, parcel, pickled)


def _attributes(m: Machine, instance: Instance, parcel: Parcel, pickled: bool) -> Iterator[Parcel]:
    states: tuple[Value, ...] = (instance,)
    crowd = None if instance.kind == "dataset" else parcel.crowd  # a list of datasets is none of samples
    if pickled and defines(instance.cls, "__getstate__"):
        states = options(_ask(m, instance))
    for state in states:
        if not isinstance(state, (Instance, Dictionary)):
            yield parcel._replace(value=state)
            continue
        for name, value in state.cell.items():
            if isinstance(value, Items):
                yield Parcel(value.element, f"{parcel.route}[...]", parcel.slot)
            elif isinstance(value, Const):
                continue
            elif isinstance(name, str) and not _dropped_on_some_path(instance, state, name):
                yield Parcel(value, f"{parcel.route}.{name}", instance.slots.get(name, parcel.slot), crowd)
            elif name is BAGGAGE or (isinstance(name, Key) and isinstance(value, Container)):
                yield Parcel(value, parcel.route, parcel.slot)


def _dropped_on_some_path(instance: Instance, state: Heap, name: str) -> bool:
    """`if self.file: state["file"] = None` drops the file whenever there is one."""
    is_rewritten = state is not instance and name in instance.notes.state_writes
    return is_rewritten and any(isinstance(option, Const) for option in options(state.cell[name]))


def _ask(m: Machine, instance: Instance) -> Value:
    """What an object offers to pickle, without keeping what asking changed."""

    def ask() -> Value:
        if defines(instance.cls, "__reduce_ex__"):
            return m.invoke(instance, "__reduce_ex__", instance.site, NUMBER)
        if defines(instance.cls, "__reduce__"):
            return m.invoke(instance, "__reduce__", instance.site)
        position = len(m.store.trail)
        state = m.invoke(instance, "__getstate__", instance.site)
        instance.notes.state_writes = frozenset(
            key for _, key, old in m.store.trail[position:] if old is not None
        )
        return m.new_dictionary(instance.site, state.cell) if isinstance(state, Dictionary) else state

    with m.unrecorded():
        return m.aside(ask)
