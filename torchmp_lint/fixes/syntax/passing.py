"""Turn the variables that a function captured into parameters."""

from __future__ import annotations

from functools import cached_property

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Edit
from torchmp_lint.fixes.syntax.aliases import declaration_of_option
from torchmp_lint.fixes.syntax.attributes import (
    accesses,
    is_on_self,
    is_set_on_class,
    method_of,
    self_name,
    subclasses,
    super_init_call,
)
from torchmp_lint.fixes.syntax.captures import Captures
from torchmp_lint.fixes.syntax.changes import attribute_stores, sets_attributes_by_name, updates_attributes
from torchmp_lint.fixes.syntax.flow import is_always_bound
from torchmp_lint.fixes.syntax.layout import statement_of
from torchmp_lint.fixes.syntax.linking import lineage
from torchmp_lint.fixes.syntax.module import ParsedModule, is_reserved, snake_case
from torchmp_lint.fixes.syntax.tree import Function, dotted, find, last_name, methods


def ways_to_pass(draft: Draft, module: ParsedModule, function: Function, found: Captures) -> list[Passing]:
    """Passing `self` pickles all that it holds, so the attributes that are read are preferred."""
    whole = Passing(draft, module, function, found, narrow=False)
    narrow = Passing(draft, module, function, found, narrow=True)
    if narrow.parameters == whole.parameters:
        return [whole]
    return [whole, narrow] if narrow.risk else [narrow, whole]


def is_harmless_to_send(finding: Finding, found: Captures) -> bool:
    """Whether the analysis saw nothing in the captured variables whose sending could raise a finding."""
    return not any(f"burden {name}" in finding.marks for name in found.values)


class Passing:
    """With `narrow`, an object of which only attributes are read gives way to those attributes."""

    def __init__(
        self, draft: Draft, module: ParsedModule, function: Function, found: Captures, *, narrow: bool
    ) -> None:
        self._project, self._module, self._function = draft, module, function
        self._method = method_of(module, function)
        self.parameters: dict[str, str] = {}
        """Each with the expression that is passed for it."""
        self.edits: list[Edit] = []
        """To the function's body."""
        self.objects = dict(found.values)
        """The captured variables, less those of which only command-line options are passed."""
        self.risk = ""
        for name, uses in found.values.items():
            reads = [read for use in uses if isinstance(read := module.parents[use], cst.Attribute)]
            if narrow and len(reads) == len(uses) and all(map(self._can_read_early, reads)):
                if all(map(self._is_option, reads)):
                    del self.objects[name]
                for read in reads:
                    if not self._never_changes(read):
                        self.risk = f"`{dotted(read)}` is bound early, and may be assigned again"
                self.edits += [
                    module.replace(read, self._parameter(read.attr.value, dotted(read))) for read in reads
                ]
            elif definition := self._class_of(uses[0]):
                parameter = self._parameter(snake_case(definition.name.value), name)
                self.edits += [module.replace(use, parameter) for use in uses]
            else:
                self.parameters[name] = name

    def _parameter(self, wish: str, value: str) -> str:
        if known := next((name for name, passed in self.parameters.items() if passed == value), None):
            return known
        taken = {name.value for name in self._module.variables(self._function)} | set(self.parameters)
        name = wish.lower().strip("_") or "value"
        while name in taken or is_reserved(name):
            name += "_"
        self.parameters[name] = value
        return name

    def _class_of(self, name: cst.CSTNode) -> cst.ClassDef | None:
        """If this is the `self` of the method around."""
        return self._method[0] if self._method and dotted(name) == self_name(self._method[1]) else None

    def _stores(self, read: cst.Attribute) -> list[cst.Attribute]:
        definition = self._class_of(read.value)
        return (
            list(filter(self._module.is_stored, accesses(self._module, definition, read.attr.value)))
            if definition
            else []
        )

    def _is_set_from_outside(self, read: cst.Attribute) -> bool:
        """Or by a relative of the class."""
        definition = self._class_of(read.value)
        if definition is None:
            return False
        relatives = [relative for _, relative in self._family(definition) if relative is not definition]
        return any(
            not is_on_self(owner, store) or owner.enclosing(store, cst.ClassDef) in relatives
            for owner, store in attribute_stores(self._project, read.attr.value)
            if self._stores(read) or not is_on_self(owner, store)
        )

    def _family(self, definition: cst.ClassDef) -> list[tuple[ParsedModule, cst.ClassDef]]:
        return [*lineage(self._project, self._module, definition), *subclasses(self._project, definition)]

    @cached_property
    def _assigned_later(self) -> set[str]:
        """The attributes that the code around the function assigns from there on."""
        module = self._module
        stores = filter(module.is_stored, find(module.scope(self._function), cst.Attribute))
        return {dotted(each) for each in stores if module.start(each) > module.start(self._function)}

    def _can_read_early(self, read: cst.Attribute) -> bool:
        """Whether it is a field that has its one value by the time the function is made."""
        module, stores = self._module, self._stores(read)
        if module.is_stored(read) or (module.is_callee(read) and not stores):
            return False
        if len(stores) > 1 or dotted(read) in self._assigned_later or self._is_set_from_outside(read):
            return False
        if (
            self._method is None
            or not self._class_of(read.value)
            or last_name(self._method[1].name) != "__init__"
        ):
            return True
        if stores or is_set_on_class(module, self._method[0], read.attr.value):
            return not stores or is_always_bound(module, stores, self._function)
        call = super_init_call(self._method[1])
        return call is not None and module.end(call) < module.start(self._function)

    def _is_option(self, read: cst.Attribute) -> bool:
        """Whether it is a command-line option of this file, to which nothing assigns."""
        name = read.attr.value
        if self._class_of(read.value) or not declaration_of_option(self._module, name):
            return False
        is_open = self._sets_by_name() or sets_attributes_by_name(self._module.tree)
        return not (is_open or any(attribute_stores(self._project, name)))

    def _sets_by_name(self) -> bool:
        project = self._project
        return bool(project.files_using("setattr") or project.files_where("__dict__", updates_attributes))

    def _never_changes(self, read: cst.Attribute) -> bool:
        module, name, stores = self._module, read.attr.value, self._stores(read)
        if (definition := self._class_of(read.value)) is None:
            return self._is_option(read)
        if stores:
            init = methods(definition).get("__init__")
            is_fixed = init is not None and module.parents[statement_of(module, stores[0])] is init.body
        else:
            is_fixed = is_set_on_class(module, definition, name) and name not in methods(definition)
        is_open = self._sets_by_name() or any(
            sets_attributes_by_name(owner.tree) for owner, _ in self._family(definition)
        )
        is_overridden = any(
            is_set_on_class(owner, sub, name) for owner, sub in subclasses(self._project, definition)
        )
        is_assigned = not stores and any(attribute_stores(self._project, name))
        return is_fixed and not (is_overridden or is_assigned or is_open)
