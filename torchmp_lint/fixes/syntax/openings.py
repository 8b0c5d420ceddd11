"""Find the handles that an `__init__` opens, and what each is opened with."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import libcst as cst

from torchmp_lint.fixes.syntax.attributes import is_on_self
from torchmp_lint.fixes.syntax.handles import OPENERS, is_read_only
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import dotted, is_none, last_name, receiver, walk

Target = cst.Attribute | cst.Name


class Opening(NamedTuple):
    target: Target
    value: cst.BaseExpression
    """What is assigned or appended."""
    item: cst.BaseExpression
    """The expression for one handle: the value, or an item of the list or dict that the value is."""
    is_appended: bool = False
    through: cst.BaseExpression | None = None
    """For an item that is taken from a local file as it is appended, the call that opens that file."""


@dataclass
class Handle:
    held: str
    """As the code spells it: `self.file`, or the name of a local."""
    opener: str
    parent: Handle | None
    """The handle that this one is taken from, as a transaction is from its environment."""
    openings: list[Opening] = field(default_factory=list)

    @property
    def is_local(self) -> bool:
        return "." not in self.held

    @property
    def name(self) -> str:
        return self.held.rpartition(".")[2]

    @property
    def slot(self) -> str:
        return f"{self.name}_handle" if self.name.startswith("_") else f"_{self.name}"

    @property
    def is_collection(self) -> bool:
        return any(each.is_appended or each.item is not each.value for each in self.openings)


def handles_of(module: ParsedModule, init: cst.FunctionDef, reported: Container[int]) -> list[Handle]:
    """Those that the instance keeps, and the locals that they are taken from."""
    handles: dict[str, Handle] = {}
    for opening in filter(None, (_opening(module, node) for node in walk(init.body, into_functions=False))):
        start, opener, parent = source(opening.item), "", None
        if isinstance(start, cst.Call) and (opener := module.qualified(start.func)) in OPENERS:
            # `np.load` gives an archive or a plain array, and only the analysis can tell which.
            is_array = opener == "numpy.load" and module.start(start) not in reported
            if is_array or not is_read_only(start, opener):
                continue
        elif parent := handles.get(dotted(_looped_over(opening, start) or start)):
            opener = parent.opener
            if opening.is_appended and parent.is_local and not parent.parent and len(parent.openings) == 1:
                opening, parent = opening._replace(through=parent.openings[0].value), None
        else:
            continue
        if _is_handle(opening.item, opener):
            held = dotted(opening.target)
            handles.setdefault(held, Handle(held, opener, parent)).openings.append(opening)
    kept = [handle for handle in handles.values() if not handle.is_local]
    for handle in kept:
        kept += [handle.parent] if handle.parent and handle.parent not in kept else []
    return [handle for handle in handles.values() if handle in kept]


def _opening(module: ParsedModule, node: cst.CSTNode) -> Opening | None:
    if isinstance(node, cst.Call) and last_name(node) == "append" and len(node.args) == 1:
        holder, value = receiver(node), node.args[0].value
        if isinstance(holder, cst.Attribute) and is_on_self(module, holder):
            return Opening(holder, value, module.only_value(value) or value, is_appended=True)
    if isinstance(node, cst.Name) or (isinstance(node, cst.Attribute) and is_on_self(module, node)):
        assigned = module.assigned_value(node)
        if assigned is not None and not is_none(assigned):
            if isinstance(assigned, cst.ListComp | cst.DictComp):
                return Opening(
                    node, assigned, assigned.elt if isinstance(assigned, cst.ListComp) else assigned.value
                )
            is_list = isinstance(assigned, cst.List) and assigned.elements
            return Opening(node, assigned, listed(assigned)[0] if is_list else assigned)
    return None


def listed(value: cst.BaseExpression) -> list[cst.BaseExpression]:
    return [element.value for element in value.elements] if isinstance(value, cst.List) else []


def _looped_over(opening: Opening, start: cst.BaseExpression) -> cst.BaseExpression | None:
    """The `self.files` of `[file["x"] for file in self.files]`."""
    loop = opening.value.for_in if isinstance(opening.value, cst.ListComp) else None
    return loop.iter if loop and dotted(start) and dotted(loop.target) == dotted(start) else None


def source(value: cst.BaseExpression) -> cst.BaseExpression:
    """The `a` of `a.begin()`, `a.cursor()`, `a.get("key")` and `a["key"]`."""
    while inner := _taken_from(value):
        value = inner
    return value


def _taken_from(value: cst.BaseExpression) -> cst.BaseExpression | None:
    if isinstance(value, cst.Subscript):
        return value.value
    return receiver(value) if last_name(value) in ("begin", "cursor", "get") else None


def inputs(value: cst.BaseExpression) -> list[tuple[str, cst.BaseExpression]]:
    """The arguments and keys in the expression for a handle, in order, each with a word for it."""
    inner = _taken_from(value)
    if isinstance(value, cst.Subscript):
        own = [("key", part.slice.value) for part in value.slice if isinstance(part.slice, cst.Index)]
    else:
        args = value.args if isinstance(value, cst.Call) else ()
        words = ("key",) if inner else ("path", "mode")
        own = [
            (dotted(arg.keyword) or (words[index] if index < len(words) else "option"), arg.value)
            for index, arg in enumerate(args)
        ]
    return [*(inputs(inner) if inner else ()), *own]


def _is_handle(value: cst.BaseExpression, opener: str) -> bool:
    """As against data that was read through one."""
    inner = _taken_from(value)
    if inner is None:
        return isinstance(value, cst.Call)
    if isinstance(value, cst.Subscript):
        key = value.slice[0].slice
        if len(value.slice) > 1 or not isinstance(key, cst.Index):
            return False
        if isinstance(key.value, cst.BaseNumber | cst.Tuple | cst.List | cst.Ellipsis | cst.UnaryOperation):
            return False
    elif last_name(value) != "get":
        return True
    return opener == "h5py.File" and (bool(dotted(inner)) or _is_handle(inner, opener))
