"""Make a handle that `__init__` opens a property: each process opens its own, and pickling leaves it out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.attributes import (
    accesses,
    holder_class,
    is_on_self,
    is_set_by_base,
    is_set_on_class,
    self_name,
    sole_assignment,
    subclasses,
)
from torchmp_lint.fixes.syntax.flow import is_always_bound
from torchmp_lint.fixes.syntax.handles import (
    OPENERS,
    STREAMS,
    getstate,
    is_read_only,
    require_default_pickling,
)
from torchmp_lint.fixes.syntax.imports import reference
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import (
    dotted,
    find,
    is_main_guard,
    last_name,
    receiver,
    string_value,
)


@dataclass
class _Handle:
    target: cst.Attribute
    value: cst.BaseExpression
    opener: str
    parent: _Handle | None = None
    """The handle that this one is taken from, as a transaction is from its environment."""
    edits: list[Edit] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.target.attr.value

    @property
    def slot(self) -> str:
        return f"{self.name}_handle" if self.name.startswith("_") else f"_{self.name}"


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, call = draft.at(finding.location, cst.Call)
    assignment = module.enclosing(call, cst.Assign)
    target = assignment.targets[0].target if assignment else None
    if not isinstance(target, cst.Attribute):
        raise Declined("the handle is not assigned to an attribute where it is opened")
    definition, init = holder_class(module, target)
    if init.name.value != "__init__":
        raise Declined("it is not opened in `__init__`")
    require_default_pickling(draft, module, definition)
    places = (other.location for other in draft.findings if other.location.path == module.path)
    handles = _handles(module, init, set(map(module.document.offset, places)))
    if not any(handle.target is target for handle in handles):
        raise Declined("it cannot be opened again")
    for handle in handles:
        _require_plain_use(draft, module, definition, init, handle)

    this = self_name(init)
    getpid, edits = reference(module, "os.getpid", definition)
    taken = {attribute.attr.value for attribute in find(definition, cst.Attribute)}
    members = []
    for handle in handles:
        if {handle.slot, f"{handle.slot}_pid"} & taken:
            raise Declined("the private names are taken")
        line = layout.statement_of(module, handle.target)
        lines = [
            *_keep_arguments(module, definition, handle, taken),
            f"{this}.{handle.slot} = {this}.{handle.slot}_pid = None",
        ]
        edits.append(
            module.splice(
                *module.span(sole_assignment(module, handle.target)[0]),
                f"\n{layout.indent_of(module, line)}".join(lines),
            )
        )
        members += ["", *_property(module, init, handle, getpid)]
    members += ["", *getstate(module, [handle.slot for handle in handles])]
    yield Repair(
        [*edits, layout.insert_below(module, init, members)],
        f"`{dotted(target)}` is now opened at its first use",
        alone=True,
    )


def _handles(module: ParsedModule, init: cst.FunctionDef, reported: set[int]) -> list[_Handle]:
    """All of them, since one `__getstate__` has to leave them all out."""
    handles: list[_Handle] = []
    for target in find(init.body, cst.Attribute, into_functions=False):
        value = module.assigned_value(target) if is_on_self(module, target) else None
        if value is None:
            continue
        source = _source(value)
        opener = module.qualified(source.func) if isinstance(source, cst.Call) else ""
        parent = next((h for h in handles if dotted(source) == dotted(h.target)), None)
        if (
            isinstance(source, cst.Call)
            and opener in OPENERS
            and (source is value or _is_derived(value, opener))
        ):
            # `np.load` gives an archive or a plain array, and only the analysis can tell which.
            if is_read_only(source, opener) and (opener != "numpy.load" or module.start(source) in reported):
                handles.append(_Handle(target, value, opener))
        elif parent is not None and _is_derived(value, parent.opener):
            handles.append(_Handle(target, value, parent.opener, parent))
    return handles


def _source(value: cst.BaseExpression) -> cst.BaseExpression:
    """The `a` of `a.begin()`, `a.cursor()` and `a["key"]`."""
    while True:
        if isinstance(value, cst.Subscript):
            value = value.value
        elif last_name(value) in ("begin", "cursor") and (subject := receiver(value)):
            value = subject
        else:
            return value


def _is_derived(value: cst.BaseExpression, opener: str) -> bool:
    """Whether it is a handle too, and not data that was read."""
    if not isinstance(value, cst.Subscript):
        return isinstance(value, cst.Call)
    key = value.slice[0].slice
    is_name = isinstance(key, cst.Index) and isinstance(key.value, cst.BaseString | cst.Name)
    return opener == "h5py.File" and len(value.slice) == 1 and is_name


def _require_plain_use(
    draft: Draft, module: ParsedModule, definition: cst.ClassDef, init: cst.FunctionDef, handle: _Handle
) -> None:
    uses = [use for use in accesses(module, definition, handle.name) if use is not handle.target]
    inherited = (
        owner.is_stored(a)
        for owner, sub in subclasses(draft, definition)
        for a in accesses(owner, sub, handle.name)
    )
    if any(map(module.is_stored, uses)) or any(inherited) or is_set_on_class(module, definition, handle.name):
        raise Declined("it is assigned more than once")
    if is_set_by_base(draft, module, definition, handle.name):
        raise Declined("a base class sets it")
    if module.parents[layout.statement_of(module, handle.target)] is not init.body:
        raise Declined("it is opened only on some paths")
    called = {last_name(module.parents[use]) for use in uses if not module.is_within(use, init)}
    if handle.opener in STREAMS and "seek" not in called:
        raise Declined("the stream is read in order, and would start again in each process")
    is_set_up = any(
        re.search(r"(?i)\b(create|insert|pragma|attach)\s", string_value(text) or "")
        for text in find(init, cst.SimpleString)
    )
    if handle.opener == "sqlite3.connect" and is_set_up:
        raise Declined("the connection is set up after it is opened")
    if any(
        isinstance(parent := module.parents[use], cst.Attribute) and module.is_stored(parent) for use in uses
    ):
        raise Declined("the handle is set up after it is opened")


def _keep_arguments(
    module: ParsedModule, definition: cst.ClassDef, handle: _Handle, taken: set[str]
) -> list[str]:
    """The property needs the locals of `__init__`. Returns the lines that store those not yet stored."""
    this, lines = dotted(handle.target.value), []
    kept: dict[str, str | None] = {}
    for name in module.variables(handle.value):
        if name.value == this:
            attribute = module.parents[name]
            stores = list(filter(module.is_stored, accesses(module, definition, last_name(attribute))))
            if not isinstance(attribute, cst.Attribute) or any(
                module.start(s) > module.start(name) for s in stores
            ):
                raise Declined("what it is opened with changes afterwards")
        elif module.qualified(name) and not module.is_global(name):
            raise Declined("it is opened through a local import")
        elif not module.is_global(name) or any(
            is_main_guard(module.top_statement(b)) for b in module.bindings(name)
        ):
            if name.value not in kept:
                kept[name.value] = _stored_as(module, definition, name)
            if kept[name.value] is None:
                kept[name.value] = f"{handle.slot}_{name.value}" if name.value in taken else name.value
                taken.add(name.value)
                lines.append(f"{this}.{kept[name.value]} = {name.value}")
            handle.edits.append(module.replace(name, f"{this}.{kept[name.value]}"))
    return lines


def _stored_as(module: ParsedModule, definition: cst.ClassDef, name: cst.Name) -> str | None:
    """The attribute that already holds a local, unchanged."""
    for use in module.uses(name) if len(module.bindings(name)) == 1 else ():
        assignment = module.parents[use]
        target = assignment.targets[0].target if isinstance(assignment, cst.Assign) else None
        if (
            isinstance(target, cst.Attribute)
            and is_on_self(module, target)
            and module.start(use) < module.start(name)
        ):
            stores = list(filter(module.is_stored, accesses(module, definition, target.attr.value)))
            if len(stores) == 1 and is_always_bound(module, stores, name):
                return target.attr.value
    return None


def _property(module: ParsedModule, init: cst.FunctionDef, handle: _Handle, getpid: str) -> list[str]:
    this, unit = self_name(init), module.tree.default_indent
    slot = f"{this}.{handle.slot}"
    opening = layout.code_at_indent(
        module, handle.value, layout.indent_of(module, init) + unit * 2, handle.edits
    )
    body = [f"{slot} = {opening}", f"{slot}_pid = {getpid}()"]
    if handle.opener.startswith("lmdb.") and handle.parent is None:
        if _source(handle.value) is not handle.value:
            raise Declined("the environment is not kept, so a forked child cannot close its copy")
        # lmdb refuses to open an environment that the process has inherited through a fork.
        body[:0] = [f"if {slot} is not None:", f"{unit}{slot}.close()"]
    return [
        "@property",
        f"def {handle.name}({this}):",
        f"{unit}if {slot}_pid != {getpid}():  # each process opens its own",
        *(unit * 2 + line for line in body),
        f"{unit}return {slot}",
    ]
