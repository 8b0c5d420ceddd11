"""A function or class that is defined inside a function is sent to another process.

Pickle stores a function or class as a name to import, and an instance with the name of its class. What is
defined inside a function cannot be imported, nor can a class that `type` or `namedtuple` makes there. A
decorator's wrapper is such a function, unless it takes the wrapped function's name with `functools.wraps`. A
cache that is made by a call, as in `self.load = lru_cache()(self.read)`, takes a name under which pickle then
finds something else.

It is a warning, or is not reported, wherever a lambda would be.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.values import Bound, Class, Function, Instance, options
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.definitions import burdens, moving_help, nameless, obstacles
from torchmp_lint.rules.hazard import Hazard, if_sent, method_of, send_notes, when
from torchmp_lint.syntax.places import own_name

SYMPTOM = "AttributeError: Can't pickle local object 'main.<locals>.collate'"
REPAIR = "move it to module level, and pass what it captures as arguments or with `functools.partial`"
_CLASS_REPAIR = "move the class to module level, and pass what it captures to its constructor"
_WRAPPER_REPAIR = "give this wrapper `@functools.wraps`, so that it is found under the name that it replaces"
_CACHE_REPAIR = "put the cache on the definition, as a decorator, or leave it out in `__getstate__`"
PROFILE = Profile(
    fixes=("wrap_decorator", "move_function", "move_class", "move_record", "rebuild_class"),
    fix_order=10,
    is_about_importing=True,
)


def check(program: Program) -> Iterator[Hazard]:
    yield from _caches(program)
    marks = burdens(program)
    for send, parcel, definition in nameless(program):
        name = definition.qualname.rpartition(".")[2]
        if name != "<lambda>":
            hazard = Hazard(
                definition.site,
                f"the local {'class' if isinstance(definition, Class) else 'function'} `{name}` is "
                f"pickled {when(send)}",
                send_notes(send, parcel.route, parcel.slot),
                method_of(send),
                help=moving_help(program, definition) or _repair(program, definition),
                error=_error(program, definition),
                hints=obstacles(program, definition),
                marks=marks[definition.site],
            )
            yield if_sent(hazard, parcel)


def _error(program: Program, definition: Function | Class) -> str:
    if isinstance(definition, Class) and definition.is_made_by_a_call:
        return f"Can't pickle <class '{program.module_name(definition)}.{own_name(definition.qualname)}'>"
    return f"Can't pickle local object '{definition.qualname}'"


def _repair(program: Program, definition: Function | Class) -> str:
    if isinstance(definition, Class):
        return _CLASS_REPAIR
    scope = definition.closure
    captured = [option for value in (scope.cell.values() if scope else ()) for option in options(value)]
    replaces_one = any(
        isinstance(each, Function) and _has_name_of(program, definition, each) for each in captured
    )
    return _WRAPPER_REPAIR if replaces_one else ""


def _has_name_of(program: Program, wrapper: Function | Instance, function: Function) -> bool:
    holder = (function.owner or function.module).cell.get(function.name)
    return wrapper is not function and holder is not None and wrapper in options(program.settle(holder))


def _caches(program: Program) -> Iterator[Hazard]:
    for send, parcel in program.pickled():
        cache = parcel.value
        if not (isinstance(cache, Instance) and cache.kind == "cache") or program.pickler(send) == "dill":
            continue
        target = cache.notes.target
        function = target.function if isinstance(target, Bound) else target
        if isinstance(function, Function) and not _has_name_of(program, cache, function):
            yield Hazard(
                cache.site,
                f"this cache is pickled {when(send)}, by the name `{function.qualname}`, which means the "
                "function without it",
                send_notes(send, parcel.route, parcel.slot),
                method_of(send),
                help=_CACHE_REPAIR,
                error=f"it's not the same object as {function.qualname}",
            )
