"""`functools`, and other ways to wrap or bind a function."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    NUMBER,
    UNKNOWN,
    Bound,
    Const,
    Descriptor,
    Dictionary,
    External,
    Function,
    Instance,
    Sequence,
    Value,
    constant,
    is_local,
    join_all,
    options,
)
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site


@function("transparent")
def _transparent(m: Machine, fact: Fact, call: Call) -> Value:
    decorator = m.new_instance(call.site, fact)
    return (
        _apply_transparent(m, decorator, call)
        if call.args and not isinstance(call.first, Const)
        else decorator
    )


@method("transparent", "__call__")
def _apply_transparent(m: Machine, decorator: Instance, call: Call) -> Value:
    if decorator.option("remembers") and isinstance(call.first, Function):
        call.first.remembers = True
    # Written as a call, it makes a wrapper that pickle looks for under the name of what it wraps.
    inner = call.first.function if isinstance(call.first, Bound) else call.first
    is_named = isinstance(inner, Function) and (
        isinstance(call.first, Bound) or (not inner.owner and not is_local(inner))
    )
    if decorator.option("remembers") and call.node and is_named:
        cache = m.new_instance(call.site, Fact("cache"))
        cache.notes.target = call.first
        return cache
    return call.first


@method("cache", "__call__")
def _call_cached(m: Machine, cache: Instance, call: Call) -> Value:
    return m.call(cache.notes.target or UNKNOWN, call)


@initialiser("partial")
def _partial(m: Machine, bound: Instance, call: Call) -> None:
    bound.cell.update(
        func=call.first,
        args=m.new_tuple(call.site, *call.args[1:]),
        keywords=m.new_dictionary(call.site, call.keywords),
    )
    bound.notes.open = call.open or call.extra is not None


def unbind(callee: Value, call: Call) -> tuple[Value, Call]:
    """The function under any partials and bound methods, and all the arguments that it gets."""
    while True:
        if isinstance(callee, Bound):
            call = call.with_args(callee.receiver, *call.args)
            callee = callee.function
        elif isinstance(callee, Instance) and callee.kind == "partial" and "func" in callee.cell:
            args, keywords = callee.cell["args"], callee.cell["keywords"]
            call = call.with_args(
                *(containers.stored(args).values if isinstance(args, Sequence) else ()), *call.args
            )
            if isinstance(keywords, Dictionary):
                call.keywords = {
                    key.value: value for key, value in containers.entries(keywords)
                } | call.keywords
            call.open = call.open or callee.notes.open
            callee = callee.cell["func"]
        else:
            return callee, call


@method("partial", "__call__")
def _call_partial(m: Machine, bound: Instance, call: Call) -> Value:
    return m.call(*unbind(bound, call)) if "func" in bound.cell else UNKNOWN


@function("wraps")
def _wraps(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact, wrapped=call.first)


@method("wraps", "__call__")
def _take_name(m: Machine, decorator: Instance, call: Call) -> Value:
    if isinstance(wrapper := call.first, Function):
        wrapper.wraps = decorator.cell["wrapped"]
    return wrapper


@function("update_wrapper")
def _update_wrapper(m: Machine, fact: Fact, call: Call) -> Value:
    return _take_name(m, m.new_instance(call.site, fact, wrapped=call.get(1, "wrapped") or UNKNOWN), call)


@function("cached_property")
def _cached_property(m: Machine, fact: Fact, call: Call) -> Value:
    return Descriptor("cached_property", call.first)


@function("bind")
def _bind(m: Machine, fact: Fact, call: Call) -> Value:
    return Bound(call.first, call.get(1) or UNKNOWN)


@function("getter")
def _getter(m: Machine, fact: Fact, call: Call) -> Value:
    getter = m.new_instance(call.site, fact)
    getter.notes.call = call
    return getter


@method("getter", "__call__")
def _get(m: Machine, getter: Instance, call: Call) -> Value:
    asked, owner, site = getter.notes.call, call.first, call.site
    if asked is None or asked.extra or getter.fact is None:
        return UNKNOWN
    if getter.fact.short_name == "itemgetter":
        found = [m.item(owner, key, site) for key in asked.args]
    elif getter.fact.short_name == "attrgetter":
        found = [_attribute_at(m, owner, path, site) for path in asked.args]
    else:
        return m.call(_attribute_at(m, owner, asked.first, site), asked.with_args(*asked.args[1:]))
    return found[0] if len(found) == 1 else m.new_tuple(site, *found)


def _attribute_at(m: Machine, owner: Value, path: Value, site: Site) -> Value:
    if not isinstance(dotted := constant(path), str):
        return m.call(External("builtins.getattr"), Call(site, owner, path))
    for name in dotted.split("."):
        owner = m.attribute(owner, name, site)
    return owner


@function("reduce")
def _reduce(m: Machine, fact: Fact, call: Call) -> Value:
    """One step stands for all, as one pass does for a loop."""
    item = m.iterate(call.get(1) or UNKNOWN, call.site).element
    result = m.call(call.first, Call(call.site, call.get(2, "initial") or item, item))
    return join_all(NUMBER if isinstance(each, Const) else each for each in options(result))
