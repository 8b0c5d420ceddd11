"""What the rules on lambdas and local definitions share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Parcel, Send
from torchmp_lint.analysis.core.values import Class, Function, Instance, Tensor, Value, is_local, options
from torchmp_lint.analysis.program import Program
from torchmp_lint.syntax.places import Site

_PLAIN_KINDS = ("", "namespace", "partial", "record", "dataset", "dict_subclass", "list_subclass")
_RENAMING = ("__name__", "__qualname__")


def nameless(program: Program) -> Iterator[tuple[Send, Parcel, Function | Class]]:
    """The functions and classes that are pickled by name, and have none that could be imported."""
    for send, parcel in program.pickled():
        value = _behind_wrappers(program, parcel.value)
        if send.boundary.by_value or not isinstance(value, Function | Class):
            continue
        is_renamed = any(name in value.cell for name in _RENAMING)
        if isinstance(value, Class) and value.is_made_by_a_call:
            is_renamed = is_renamed or program.is_global(value)
        if ("<locals>" in value.qualname or "<lambda>" in value.qualname) and not is_renamed:
            yield send, parcel, value


def burdens(program: Program) -> defaultdict[Site, dict[str, tuple[Site, ...]]]:
    """For each function's repair, marks for the captured variables that could raise a finding if sent too."""
    marks: defaultdict[Site, dict[str, tuple[Site, ...]]] = defaultdict(dict)
    sent: dict[Send, set[Value]] = {}
    doubtful: dict[Function, list[tuple[str, set[Value]]]] = {}
    for send, _, function in nameless(program):
        if not isinstance(function, Function):
            continue
        if send not in sent:
            sent[send] = {parcel.value for parcel in send.parcels}
        if function not in doubtful:
            doubtful[function] = [
                (name, {each.value for each in parcels if not _is_plain(program, each.value)})
                for name, parcels in program.captured(function)
            ]
        for name, values in doubtful[function]:
            if not values <= sent[send]:
                marks[function.site][f"burden {name}"] = (function.site,)
    return marks


def _is_plain(program: Program, value: Value) -> bool:
    if isinstance(value, Function | Class):
        return not is_local(value)
    if isinstance(value, Instance) and value.kind not in _PLAIN_KINDS:
        return False
    return not isinstance(value, Tensor) and program.why_unpicklable(value, "task") is None


def _behind_wrappers(program: Program, value: Value) -> Value | None:
    """A wrapper that takes a function's name is found under it, provided that it also took its place."""
    wrapper, seen = value, set()
    while isinstance(value, Function) and value.wraps and value not in seen:
        seen.add(value)
        value = value.wraps
    if not isinstance(value, Function):
        return value
    holder = value.module.cell.get(value.qualname)
    if holder and value is not wrapper and options(program.settle(holder)) == (value,):
        return wrapper
    return None if value.by_value else value


def moving_help(program: Program, definition: Function | Class) -> str:
    """In these files, moving a definition to module level does not let a spawned child find it."""
    if program.is_loaded_by_path(definition.site.file):
        return "define it at the top level of a module that is imported in the usual way, and import it here"
    is_in_cell = program.is_notebook and definition.site.file == program.entry_file
    return "define it in a `.py` file beside the notebook, and import it from there" if is_in_cell else ""


def obstacles(program: Program, definition: Function | Class) -> dict[str, tuple[str, ...]]:
    if program.is_loaded_by_path(definition.site.file):
        return {"obstacle": ("this file is loaded from its path, so pickle may not find it by name",)}
    return {}
