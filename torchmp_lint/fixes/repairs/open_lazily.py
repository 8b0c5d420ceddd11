"""Make a handle that `__init__` opens a property: each process opens its own, and pickling leaves it out.

Its path and options are still computed where they were, and kept in private attributes.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair, Unsuited, apply
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.attributes import (
    accesses,
    is_on_self,
    is_set_on_class,
    method_of,
    self_name,
    sole_assignment,
    subclasses,
)
from torchmp_lint.fixes.syntax.changes import attribute_stores
from torchmp_lint.fixes.syntax.flow import loops_around
from torchmp_lint.fixes.syntax.handles import STREAMS, getstate, require_default_pickling
from torchmp_lint.fixes.syntax.imports import reference
from torchmp_lint.fixes.syntax.linking import lineage
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.openings import Handle, Opening, handles_of, inputs, listed, source
from torchmp_lint.fixes.syntax.tree import (
    dotted,
    find,
    is_constant,
    is_none,
    last_name,
    methods,
    receiver,
    string_value,
)

_CLOSING = ("__del__", "__exit__", "close")
_LEAVE_IT_AS_IT_IS = frozenset(
    {"seek", "read", "readline", "execute", "visit", "visititems", "extractall", "append"}
)
_SQL_SETUP = frozenset({"create", "insert", "pragma", "attach"})


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, opened = draft.expression_at(finding.location)
    definition, init = method_of(module, opened) or (None, None)
    if definition is None or init is None or init.name.value != "__init__":
        raise Unsuited("it is not opened in `__init__`")
    places = (other.location for other in draft.findings if other.location.path == module.path)
    handles = handles_of(module, init, set(map(module.document.offset, places)))
    own = [
        h
        for h in handles
        if any(
            module.is_within(opened, part)
            for o in h.openings
            for part in (o.value, o.item, o.through)
            if part
        )
    ]
    if not own:
        raise Declined(
            f"`{module.code(opened).splitlines()[0]}` is not known to open again to the same effect"
        )
    require_default_pickling(draft, module, definition)

    rewrite = _Rewrite(draft, module, definition, init, handles)
    members = [line for handle in handles for line in ("", *rewrite.make_property(handle))]
    members += ["", *getstate(module, [handle.slot for handle in handles])]
    yield Repair(
        [*rewrite.edits(), layout.insert_below(module, init, members)],
        f"`{own[0].held}` is now opened at its first use, so a missing file is noticed only then",
        alone=True,
        is_foreseen=True,
    )


class _Rewrite:
    def __init__(
        self,
        draft: Draft,
        module: ParsedModule,
        definition: cst.ClassDef,
        init: cst.FunctionDef,
        handles: list[Handle],
    ) -> None:
        self.draft, self.module, self.definition, self.init = draft, module, definition, init
        self.this, self.unit = self_name(init), module.unit
        self.family = [*lineage(draft, module, definition), *subclasses(draft, definition)]
        self.taken = {a.attr.value for _, relative in self.family for a in find(relative, cst.Attribute)}
        self.taken |= {name for _, relative in self.family for name in methods(relative)}
        self.getpid, self._edits = reference(module, "os.getpid", definition)
        self.renames = [
            module.replace(use, f"{self.this}.{handle.name}")
            for handle in handles
            if handle.is_local
            for use in module.occurrences(handle.name, init)
            if not module.is_stored(use)
        ]
        """A local that other handles are taken from becomes a property too."""

    def edits(self) -> list[Edit]:
        return [*self._edits, *(r for r in self.renames if not any(map(r.overlaps, self._edits)))]

    def make_property(self, handle: Handle) -> list[str]:
        """Its lines. Also rewrites the places that opened and closed the handle."""
        self._require_plain_use(handle)
        this, unit, slot = self.this, self.unit, f"{self.this}.{handle.slot}"
        blanks = self._other_stores(handle)
        if handle.is_collection:
            opening, guard = self._keep_paths(handle, blanks), ""
        else:
            opening, guard = self._keep_inputs(handle, blanks)
        self._close_without_opening(handle)
        margin = layout.indent_of(self.module, handle.openings[0].target)
        body = [
            *(line.removeprefix(margin) for line in f"{slot} = {opening}".split("\n")),
            f"{slot}_pid = {self.getpid}()",
        ]
        if handle.opener.startswith("lmdb.") and handle.parent is None:
            if handle.is_collection or source(handle.openings[0].value) is not handle.openings[0].value:
                raise Declined(
                    f"a forked child could not close its copy of the environment in `{handle.held}`"
                )
            # lmdb refuses to open an environment that the process has inherited through a fork.
            body[:0] = [f"if {slot} is not None:", f"{unit}{slot}.close()"]
        return [
            "@property",
            f"def {handle.name}({this}):",
            f"{unit}if {guard}{slot}_pid != {self.getpid}():  # each process opens its own",
            *(unit * 2 + line for line in body),
            f"{unit}return {slot}",
        ]

    def _private(self, handle: Handle, word: str) -> str:
        name = f"{handle.slot}_{word}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return f"{self.this}.{name}"

    def _code(self, node: cst.CSTNode, swaps: dict[cst.BaseExpression, str] | None = None) -> str:
        """Its text, with some of its parts replaced."""
        start, end = self.module.span(node)
        edits = [self.module.splice(*self.module.span(part), text) for part, text in (swaps or {}).items()]
        edits += [r for r in self.renames if start <= r.start < end and not any(map(r.overlaps, edits))]
        return apply(self.module.text, edits, start, end)

    def _path(self, node: cst.BaseExpression) -> str:
        """A relative path would lead elsewhere once the program has changed its folder."""
        if not self.draft.files_using("chdir"):
            return self._code(node)
        absolute, edits = reference(self.module, "os.path.abspath", self.definition)
        self._edits += edits
        return f"{absolute}({self._code(node)})"

    def _set_up(self, handle: Handle, target: cst.CSTNode, lines: list[str]) -> None:
        """In place of an assignment to the handle."""
        module, slot = self.module, f"{self.this}.{handle.slot}"
        gap = f"\n{layout.indent_of(module, layout.statement_of(module, target))}"
        text = gap.join([*lines, f"{slot} = {slot}_pid = None"])
        self._edits.append(module.splice(*module.span(sole_assignment(module, target)[0]), text))

    def _keep_inputs(self, handle: Handle, blanks: list[cst.Attribute]) -> tuple[str, str]:
        """The expression that opens it, and a test for the instances that have one."""
        every = [inputs(opening.value) for opening in handle.openings]
        shapes = {
            self._code(opening.value, {node: "_" for _, node in found})
            for opening, found in zip(handle.openings, every, strict=True)
        }
        if len(shapes) > 1:
            raise Declined(f"`{handle.held}` is opened in different ways")
        kept = {
            index: self._private(handle, word)
            for index, (word, node) in enumerate(every[0])
            if word == "path"
            or (blanks and index == 0)
            or not all(is_constant(found[index][1]) and found[index][1].deep_equals(node) for found in every)
        }
        for opening, found in zip(handle.openings, every, strict=True):
            values = [self._path(node) if word == "path" else self._code(node) for word, node in found]
            self._set_up(handle, opening.target, [f"{kept[index]} = {values[index]}" for index in kept])
        for blank in blanks:
            if not kept or not is_none(self.module.assigned_value(blank)):
                raise Declined(f"`{handle.held}` is also assigned something else")
            self._set_up(handle, blank, [f"{kept[0]} = None"])
        swaps = {every[0][index][1]: attribute for index, attribute in kept.items()}
        return self._code(handle.openings[0].value, swaps), f"{kept[0]} is not None and " if blanks else ""

    def _keep_paths(self, handle: Handle, blanks: list[cst.Attribute]) -> str:
        """The expression that opens a list or dict of handles."""
        module, first = self.module, handle.openings[0]
        starts = [module.assigned_value(blank) for blank in blanks]
        is_empty = all(isinstance(value, cst.List) and not value.elements for value in starts)
        if len(handle.openings) > 1 or len(blanks) != first.is_appended or not is_empty:
            raise Declined(f"`{handle.held}` is filled in more than one place")
        found = [*(inputs(first.through) if first.through else ()), *inputs(first.item)]
        if handle.parent is not None:
            return self._take_from_each(handle, first, found)
        if not found or not all(is_constant(node) for _, node in found[1:]):
            raise Declined(f"the items of `{handle.held}` differ in more than their paths")
        paths, path = self._private(handle, "paths"), found[0][1]
        item = self._code(first.through or first.item, {path: "path"})
        if first.through:
            item = self._code(first.item, {source(first.item): item})
        if first.is_appended:
            self._set_up(handle, blanks[0], [f"{paths} = []"])
            self._edits += [
                module.replace(first.target, paths),
                module.replace(first.value, self._path(path)),
            ]
            filled = module.end((loops_around(module, first.value) or [first.value])[-1])
            if any(
                module.is_within(use, self.init) and module.start(use) < filled
                for use in accesses(module, self.definition, handle.name)
                if use not in (first.target, *blanks)
            ):
                raise Declined(f"`{handle.held}` is used while it is being filled")
        else:
            each = {one: inputs(one)[0][1] for one in listed(first.value) or [first.item] if inputs(one)}
            shapes = {self._code(one, {own: "path"}) for one, own in each.items()}
            if shapes != {item} or len(each) < len(listed(first.value)):
                raise Declined(f"the items of `{handle.held}` are opened in different ways")
            text = self._code(first.value, {one: self._path(own) for one, own in each.items()})
            loop = first.value.for_in if isinstance(first.value, cst.ListComp) else None
            if loop and text == f"[{dotted(path)} for {dotted(path)} in {self._code(loop.iter)}]":
                text = f"list({self._code(loop.iter)})"
            self._set_up(handle, first.target, [f"{paths} = {text}"])
        if isinstance(first.value, cst.DictComp):
            return f"{{key: {item} for key, path in {paths}.items()}}"
        return f"[{item} for path in {paths}]"

    def _take_from_each(
        self, handle: Handle, first: Opening, keys: list[tuple[str, cst.BaseExpression]]
    ) -> str:
        module = self.module
        kept = {node: self._private(handle, word) for word, node in keys if not is_constant(node)}
        varies = any(
            module.is_within(module.owner(n.value, n), first.value) for k in kept for n in module.variables(k)
        )
        loop = first.value.for_in if isinstance(first.value, cst.ListComp) else None
        if (
            varies
            or loop is None
            or loop.ifs
            or loop.inner_for_in
            or not (handle.parent and handle.parent.is_collection)
        ):
            raise Declined(f"the items of `{handle.held}` cannot be taken again")
        self._set_up(handle, first.target, [f"{name} = {self._code(node)}" for node, name in kept.items()])
        return self._code(first.value, kept)

    def _is_closing(self, node: cst.CSTNode) -> bool:
        found = method_of(self.module, node)
        return found is not None and found[1].name.value in _CLOSING

    def _other_stores(self, handle: Handle) -> list[cst.Attribute]:
        """The assignments in `__init__` that open nothing."""
        module, targets = self.module, [opening.target for opening in handle.openings]
        stores = [use for use in accesses(module, self.definition, handle.name) if module.is_stored(use)]
        stores = [use for use in stores if use not in targets and not self._is_closing(use)]
        if not all(module.is_within(store, self.init) for store in stores):
            raise Declined(f"`{handle.held}` is assigned again outside `__init__`")
        return stores

    def _close_without_opening(self, handle: Handle) -> None:
        """Clean-up, above all at exit, must not open what this process never used."""
        module, slot = self.module, f"{self.this}.{handle.slot}"
        for use in filter(self._is_closing, accesses(module, self.definition, handle.name)):
            parent, line = module.parents[use], layout.statement_of(module, use)
            branch = module.enclosing(use, cst.If)
            is_tested = branch is not None and any(
                dotted(a) == handle.held for a in find(branch.test, cst.Attribute)
            )
            if isinstance(parent, cst.For):
                self._edits.append(module.replace(use, f"{slot} or ()"))
            elif is_tested or module.is_stored(use):
                self._edits.append(module.replace(use, slot))
            elif last_name(parent) == "close" and module.code(line) == f"{handle.held}.close()":
                indent = layout.indent_of(module, line) + self.unit
                self._edits.append(
                    module.splice(*module.span(line), f"if {slot} is not None:\n{indent}{slot}.close()")
                )
        for text in find(self.definition, cst.SimpleString):
            call = module.enclosing(text, cst.Call)
            if (
                string_value(text) == handle.name
                and self._is_closing(text)
                and last_name(call) in ("hasattr", "getattr")
            ):
                self._edits.append(module.replace(text, module.quoted(handle.slot)))

    def _require_plain_use(self, handle: Handle) -> None:
        module, held, name = self.module, handle.held, handle.name
        if {handle.slot, f"{handle.slot}_pid"} & self.taken or (handle.is_local and name in self.taken):
            raise Declined(f"the names that `{held}` would need are taken")
        uses: list[cst.BaseExpression] = [*accesses(module, self.definition, name)]
        if handle.is_local:
            uses = list(module.occurrences(name, self.init))
            if sum(map(module.is_stored, uses)) > len(handle.openings) or len(handle.openings) > 1:
                raise Declined(f"`{held}` is assigned more than once")
        relatives = [relative for _, relative in self.family if relative is not self.definition]
        if any(is_set_on_class(owner, relative, name) for owner, relative in self.family) or any(
            not is_on_self(owner, store) or owner.enclosing(store, cst.ClassDef) in relatives
            for owner, store in attribute_stores(self.draft, name)
        ):
            raise Declined(f"`{name}` is also assigned outside this class")
        for opening in handle.openings:
            if module.enclosing(opening.value, cst.Try) in find(self.init, cst.Try):
                raise Declined(f"a failure to open `{held}` is handled, and would no longer happen there")
            if loops_around(module, opening.target) and not opening.is_appended:
                raise Declined(f"`{held}` is opened in a loop")
            if not module.is_global(root := module.variables(opening.item)[0]) and module.qualified(root):
                raise Declined(f"`{held}` is opened through a local import")
        in_init = {last_name(module.parents[use]) for use in uses if module.is_within(use, self.init)}
        if "close" in in_init:
            raise Declined(f"`{held}` is closed in `__init__`")
        if handle.opener in STREAMS and not any(
            last_name(c) == "seek"
            for c in find(self.definition, cst.Call)
            if not module.is_within(c, self.init)
        ):
            raise Declined(f"`{held}` is read in order, and would start again in each process")
        words = {
            word
            for text in find(self.init, cst.SimpleString)
            for word in (string_value(text) or "").lower().split()
        }
        is_set_up = handle.opener == "sqlite3.connect" and (
            words & _SQL_SETUP or in_init - {"", "cursor", "execute"}
        )
        calls = (module.parents[module.parents[use]] for use in uses if module.is_within(use, self.init))
        commands = {
            last_name(c) for c in calls if receiver(c) in uses and isinstance(module.parents[c], cst.Expr)
        }
        if (
            is_set_up
            or commands - _LEAVE_IT_AS_IT_IS
            or any(
                isinstance(parent := module.parents[use], cst.Attribute | cst.Subscript)
                and module.is_stored(parent)
                for use in uses
            )
        ):
            raise Declined(f"`{held}` is set up after it is opened")
