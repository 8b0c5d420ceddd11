"""Move local definitions to module level, with the helpers and imports that they need."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Unsuited, apply
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.captures import (
    Captures,
    captures,
    drop_spent_imports,
    import_line,
    late_import_risk,
    require_movable,
    unbound_state_risk,
)
from torchmp_lint.fixes.syntax.linking import new_global, star_importers_words
from torchmp_lint.fixes.syntax.module import ParsedModule, is_reserved, snake_case
from torchmp_lint.fixes.syntax.naming import branch_word
from torchmp_lint.fixes.syntax.tree import Definition, Node, find, is_constant, last_name, parameters

# These neither keep state nor look at the function's arguments.
_PLAIN_DECORATORS = ("no_grad", "inference_mode", "enable_grad", "autocast", "dataclass", "total_ordering")
_ALWAYS_LOADED = {*sys.stdlib_module_names, "torch", "numpy"}


def definition_at(draft: Draft, finding: Finding, kind: type[Node]) -> tuple[ParsedModule, Node]:
    module, name = draft.at(finding.location, cst.Name)
    if not isinstance(definition := module.parents[name], kind):
        raise Unsuited(f"it is no {kind.__name__}")
    return module, definition


def has_plain_decorators(definition: Definition) -> bool:
    return all(last_name(decorator.decorator) in _PLAIN_DECORATORS for decorator in definition.decorators)


class Move:
    """Set `inside` and `in_place` as the repair needs, then ask for `edits`."""

    def __init__(self, draft: Draft, module: ParsedModule, definition: Definition) -> None:
        if not isinstance(module.scope(definition), cst.FunctionDef):
            raise Declined(f"`{definition.name.value}` is not defined directly in a function")
        require_movable(module, definition)
        self.draft, self.module, self.definition = draft, module, definition
        self.inside: list[Edit] = []
        """Edits to the text that moves."""
        self.in_place: str | None = None
        """The expression that the old name is bound to where the definition was, if any."""
        self.risk = unbound_state_risk(module, definition)
        name = definition.name.value
        if not has_plain_decorators(definition):
            self.doubt(f"the decorator of `{name}` now runs once, on import")
        if self._keeps_state(definition):
            self.doubt(f"the class attributes of `{name}` are now shared between calls")
        self.helpers: list[Definition] = []
        """Local definitions that it uses and that can move as they are."""
        self.found = captures(module, definition, self._parts(definition))
        self.doubt(late_import_risk(module, self.found))
        self.own_uses = self.found.values.pop(definition.name.value, [])
        for captured, uses in list(self.found.values.items()):
            if self._take_along(module.definition(uses[0]), [definition]):
                del self.found.values[captured]

    def doubt(self, risk: str) -> None:
        self.risk = self.risk or risk

    def _parts(self, definition: Definition) -> Iterable[cst.CSTNode]:
        if isinstance(definition, cst.ClassDef):
            return [*definition.decorators, *definition.bases, *definition.keywords, definition.body]
        return [*definition.decorators, definition.body]

    def _keeps_state(self, definition: Definition) -> bool:
        """Whether it has mutable values that were made anew at each call, and would now be shared."""
        if isinstance(definition, cst.FunctionDef):
            return False
        for target in filter(self.module.is_stored, find(definition, cst.Attribute)):
            if last_name(target.value) in (definition.name.value, "cls", "type", "__class__"):
                return True
        values = (
            self.module.assigned_value(n)
            for n in self.module.variables(definition.body, into_functions=False)
        )
        return not all(value is None or is_constant(value) or last_name(value) == "field" for value in values)

    def _take_along(self, helper: Definition | None, users: list[Definition]) -> bool:
        if helper is None or helper in self.helpers or helper in users:
            return helper is not None and helper is not self.definition
        if not self.is_name_free(helper) or not has_plain_decorators(helper) or self._keeps_state(helper):
            return False
        if isinstance(helper, cst.FunctionDef) and not all(
            param.default is None or is_constant(param.default) for param in parameters(helper)
        ):
            return False
        try:
            require_movable(self.module, helper)
            needs = captures(self.module, helper, self._parts(helper))
        except Declined:
            return False
        known = list(self.helpers)
        if needs.imports or not all(
            self._take_along(self.module.definition(uses[0]), [*users, helper])
            for uses in needs.values.values()
        ):
            self.helpers = known
            return False
        self.helpers.append(helper)
        return True

    def is_name_free(self, definition: Definition) -> bool:
        """Whether it can keep its name: it is bound once, and no global has or wants that name."""
        module, name = self.module, definition.name.value
        return (
            module.definition(definition.name) is definition
            and not (module.occurrences(name, module.tree) or is_reserved(name))
            and name not in star_importers_words(self.draft, module)
        )

    def other_name(self) -> str:
        name = self.definition.name.value
        outer = last_name(getattr(self.module.scope(self.definition), "name", None))
        if isinstance(self.definition, cst.ClassDef):
            wishes = [snake_case(outer).title().replace("_", "") + name, f"_{name}"]
        else:
            wishes = [f"{outer.strip('_')}_{name}", f"_{name}"]
        siblings = sorted(self.module.bindings(self.definition.name), key=self.module.start)
        branches = [self._branch_of(each) for each in siblings]
        is_class = isinstance(self.definition, cst.ClassDef)
        if len(set(branches)) < len(branches) and self.definition.name in siblings:
            # Where two branches have the same word, a word would describe one of them wrongly.
            wishes.insert(
                0, f"{wishes[0]}{'' if is_class else '_'}{siblings.index(self.definition.name) + 1}"
            )
        elif len(siblings) > 1 and (branch := branch_word(self.module, self.definition)):
            wishes.insert(0, branch.title().replace("_", "") + name if is_class else f"{name}_{branch}")
        return new_global(self.draft, self.module, wishes)

    def _branch_of(self, binding: cst.Name) -> str:
        return branch_word(self.module, self.module.parents[binding])

    def outside_uses(self) -> list[cst.Name]:
        uses = self.module.uses(self.definition.name)
        if any(self._is_assigned_to(use) for use in uses):
            raise Declined(f"`{uses[0].value}` gets attributes at run time, which a child would not see")
        return [use for use in uses if not self.module.is_within(use, self.definition)]

    def _is_assigned_to(self, use: cst.Name) -> bool:
        parent = self.module.parents[use]
        is_setattr = isinstance(parent, cst.Arg) and last_name(self.module.parents[parent]) == "setattr"
        return is_setattr or (isinstance(parent, cst.Attribute) and self.module.is_stored(parent))

    def edits(self) -> list[Edit]:
        module = self.module
        moved = sorted([*self.helpers, self.definition], key=module.start)
        anchor = self._anchor(moved)
        imports = self._carry_imports(self.found)
        texts = [*imports, *(self._text(definition, anchor) for definition in moved)]
        edits = [layout.insert_definition(module, anchor, "\n\n".join(texts))]
        removals = [
            layout.remove_statement(module, d) for d in moved if d is not self.definition or not self.in_place
        ]
        removals += drop_spent_imports(self.draft, module, self.found, moved)
        if self.in_place:
            start, end = layout.top_of(module, self.definition), layout.bottom_of(module, self.definition)
            line = (
                f"{layout.indent_of(module, self.definition)}{self.definition.name.value} = {self.in_place}\n"
            )
            edits.append(module.splice(start, end, line))
        return edits + _merged(removals)

    def _run_at_definition(self, definition: Definition) -> list[cst.Name]:
        return [
            name
            for name in self.module.variables(definition, into_functions=False)
            if not self.module.is_stored(name)
            and not any(e.start <= self.module.start(name) < e.end for e in self.inside)
        ]

    def _anchor(self, moved: list[Definition]) -> cst.CSTNode:
        """The statement to put it above: the one that held it, or the next after the globals it needs."""
        module = self.module
        body: list[cst.CSTNode] = list(module.tree.body)
        own = index = body.index(module.top_statement(self.definition))
        for name in (name for definition in moved for name in self._run_at_definition(definition)):
            if module.is_global(name) and not module.enclosing(name, cst.Annotation):
                for binding in module.bindings(name):
                    if module.scope(binding) is not module.tree:
                        raise Declined(f"`{name.value}` is set at run time")
                    index = max(index, body.index(module.top_statement(binding)) + 1)
        if index > own and (
            index == len(body) or not all(isinstance(s, Definition) for s in body[own:index])
        ):
            raise Declined("it needs a global that is set further down")
        return body[index]

    def _carry_imports(self, found: Captures) -> list[str]:
        """Put each local import in the functions that use it, and return those needed at module level."""
        module, hoisted = self.module, []
        early = set(self._run_at_definition(self.definition))
        functions = find(self.definition, cst.FunctionDef, into_functions=False)
        for name, uses in found.imports.items():
            line = import_line(module, uses[0])
            rivals = list(filter(module.is_stored, module.occurrences(name, module.tree)))
            if rivals and all(
                module.qualified(rival) == module.qualified(uses[0])
                and import_line(module, rival) == line
                and module.parents[layout.statement_of(module, rival)] is module.tree
                and module.start(rival) < module.start(self.definition)
                for rival in rivals
            ):
                continue
            if early.isdisjoint(uses) and all(any(module.is_within(u, f) for f in functions) for u in uses):
                users = (f for f in functions if any(module.is_within(use, f) for use in uses))
                self.inside[:0] = [layout.insert_first(module, function, [line, ""]) for function in users]
            elif any(module.qualified(rival) != module.qualified(uses[0]) for rival in rivals):
                raise Declined(f"`{name}` means something else at module level")
            else:
                hoisted.append(line + "\n")
                if module.qualified(uses[0]).partition(".")[0] not in _ALWAYS_LOADED:
                    self.doubt(f"`{name}` is now imported with the file, even where it is not used")
        return ["".join(hoisted)] if hoisted else []

    def _text(self, definition: Definition, anchor: cst.CSTNode) -> str:
        module = self.module
        start, end = layout.top_of(module, definition), layout.bottom_of(module, definition)
        indent = layout.indent_of(module, definition)
        own = [edit for edit in self.inside if start <= edit.start < end]
        own += self._quote_annotations(definition, anchor, own)
        dedents = layout.reindent(module, definition, start, end, indent, "")
        dedents = [dedent for dedent in dedents if not any(dedent.overlaps(edit) for edit in own)]
        own = [edit._replace(text=_dedented(edit, indent, module.text)) for edit in own]
        return apply(module.text, [*own, *dedents], start, end)

    def _quote_annotations(
        self, definition: Definition, anchor: cst.CSTNode, taken: list[Edit]
    ) -> list[Edit]:
        """An annotation may name what is not yet defined at the new place, such as the class around it."""
        module, edits = self.module, []
        for annotation in find(definition, cst.Annotation, into_functions=False):
            bindings = [b for name in module.variables(annotation) for b in module.bindings(name)]
            if any(not module.is_global(b) or module.start(b) >= module.start(anchor) for b in bindings):
                edit = module.replace(annotation.annotation, repr(module.code(annotation.annotation)))
                if not any(edit.overlaps(other) for other in taken):
                    edits.append(edit)
        return edits


def _dedented(edit: Edit, indent: str, text: str) -> str:
    starts_line = edit.start == 0 or text[edit.start - 1] == "\n"
    return ("\n" * starts_line + edit.text).replace("\n" + indent, "\n")[starts_line:]


def _merged(removals: list[Edit]) -> list[Edit]:
    """Neighbours may both take the blank lines between them."""
    merged: list[Edit] = []
    for edit in sorted(removals, key=lambda edit: edit.start):
        if merged and edit.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(edit.end, merged[-1].end))
        else:
            merged.append(edit)
    return merged
