"""Which values pickle refuses, other than functions and classes."""

from __future__ import annotations

from typing import NamedTuple

from torchmp_lint.analysis.core.values import (
    Dictionary,
    External,
    Instance,
    Module,
    Sequence,
    SomeModule,
    Value,
)
from torchmp_lint.knowledge import Fact, builtin_knowledge

BY_VALUE = ("dill", "cloudpickle")
"""The picklers that send functions, classes and modules whole."""
_INHERITANCE_ONLY = "objects should only be shared between processes through inheritance"
_LEAVE_OUT = "keep it out of what is sent: use a function rather than a method, or drop it in `__getstate__`"


class Refusal(NamedTuple):
    label: str
    error: str
    made_by: str
    advice: str = ""
    """Empty for what is opened, and can be opened again in each process."""


def why_unpicklable(value: Value, purpose: str, pickler: str = "") -> Refusal | None:
    """`purpose` is that of the `Send`: locks and queues can be pickled only while a process starts."""
    if isinstance(value, (Module, SomeModule)) or (isinstance(value, External) and value.is_module):
        advice = "import the module where it is used, rather than keeping it"
        refusal = Refusal("a module", "cannot pickle 'module' object", "module", advice)
        return None if pickler in BY_VALUE else refusal
    if isinstance(value, External):
        fact = builtin_knowledge().fact(value.name)
        return _as_stated(fact, pickler) if fact and fact.kind == "stream" else None
    if isinstance(value, Sequence):
        return _of_iterator(value.kind, pickler)
    if isinstance(value, Dictionary) and value.kind == "mappingproxy" and pickler not in BY_VALUE:
        error = "cannot pickle 'mappingproxy' object"
        return Refusal("a read-only view", error, "types.MappingProxyType", "keep `dict(...)` of it")
    if not isinstance(value, Instance) or value.fact is None or value.notes.is_array:
        return None
    if value.option("error") or (value.option("spawn_error") and purpose == "start" and not pickler):
        return _as_stated(value.fact, pickler)
    name, made_by = value.fact.short_name, value.fact.name
    # pathos looks its workers up in a table, so the pool itself holds nothing.
    if value.kind in ("pool", "executor") and not made_by.startswith("pathos"):
        error = "pool objects cannot be passed between processes or pickled"
        return Refusal(f"a `{name}`", error, made_by, _LEAVE_OUT)
    if (value.kind == "manager" and value.notes.started) or (value.kind == "process" and purpose != "start"):
        error = "Pickling an AuthenticationString object is disallowed for security reasons"
        advice = "send its proxies, and keep the manager itself in the parent"
        return Refusal(f"a `{name}`", error, made_by, advice if value.kind == "manager" else _LEAVE_OUT)
    if value.notes.method is not None and purpose != "start":
        advice = "hand it over as the process starts, in `args` or `initargs`, or use a manager's"
        return Refusal(f"a multiprocessing `{name}`", f"{name} {_INHERITANCE_ONLY}", made_by, advice)
    return None


def _as_stated(fact: Fact, pickler: str) -> Refusal | None:
    options = fact.options
    if pickler in options.get("taken_by", ()):
        return None
    return Refusal(
        options.get("label") or f"a `{fact.short_name}`",
        options.get("error") or options["spawn_error"],
        fact.name.removeprefix("builtins."),
        options.get("advice", "" if fact.kind == "resource" else _LEAVE_OUT),
    )


def _of_iterator(kind: str, pickler: str) -> Refusal | None:
    error = f"cannot pickle '{kind}' object"
    if kind == "generator":
        return Refusal(
            "a generator", error, kind, "keep a list, or make the generator in the process that uses it"
        )
    if kind.startswith("itertools."):
        kind = kind.replace("from_iterable", "chain")
        advice = "keep what it is made from, and make the iterator in the process that uses it"
        return Refusal(f"an `{kind}` iterator", f"cannot pickle '{kind}' object", kind, advice)
    if kind.startswith("dict_") and pickler not in BY_VALUE:
        view = kind.removeprefix("dict_")
        return Refusal(f"a `.{view}()` view", error, f"dict.{view}", "keep `list(...)` of it")
    return None
