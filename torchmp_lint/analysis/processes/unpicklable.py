"""Which values pickle refuses, other than functions and classes."""

from __future__ import annotations

from typing import NamedTuple

from torchmp_lint.analysis.core.values import External, Instance, Module, Sequence, Value
from torchmp_lint.knowledge import builtin_knowledge

_INHERITANCE_ONLY = "objects should only be shared between processes through inheritance"


class Refusal(NamedTuple):
    label: str
    error: str
    made_by: str


def why_unpicklable(value: Value, purpose: str) -> Refusal | None:
    """`purpose` is that of the `Send`: locks and queues can be pickled only while a process starts."""
    if isinstance(value, Module) or (isinstance(value, External) and value.is_module):
        return Refusal("a module", "cannot pickle 'module' object", "module")
    if isinstance(value, External):
        fact = builtin_knowledge().fact(value.name)
        return (
            Refusal(fact.options["label"], fact.options["error"], value.name)
            if fact and fact.kind == "stream"
            else None
        )
    if isinstance(value, Sequence):
        if value.kind == "generator":
            return Refusal("a generator", "cannot pickle 'generator' object", "generator")
        if value.kind.startswith("dict_"):
            view = value.kind.removeprefix("dict_")
            return Refusal(f"a `.{view}()` view", f"cannot pickle '{value.kind}' object", f"dict.{view}")
    if not isinstance(value, Instance) or value.fact is None or value.notes.is_array:
        return None
    name, made_by = value.fact.short_name, value.fact.name.removeprefix("builtins.")
    if error := value.option("error") or (purpose == "start" and value.option("spawn_error")):
        return Refusal(value.option("label") or f"a `{name}`", error, made_by)
    if value.kind in ("pool", "executor"):
        return Refusal(f"a `{name}`", "pool objects cannot be passed between processes or pickled", made_by)
    if value.kind == "manager" or (value.kind == "process" and purpose != "start"):
        return Refusal(
            f"a `{name}`",
            "Pickling an AuthenticationString object is disallowed for security reasons",
            made_by,
        )
    if value.notes.method is not None and purpose != "start":
        return Refusal(f"a multiprocessing `{name}`", f"{name} {_INHERITANCE_ONLY}", made_by)
    return None
