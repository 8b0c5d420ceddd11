"""What a lambda, function or class takes from the code around it, and whether that can be passed instead."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit
from torchmp_lint.fixes.places import files_of
from torchmp_lint.fixes.syntax.attributes import method_of, self_name
from torchmp_lint.fixes.syntax.children import child_code
from torchmp_lint.fixes.syntax.effects import is_mutated_at
from torchmp_lint.fixes.syntax.flow import are_exclusive, is_always_bound, loops_around
from torchmp_lint.fixes.syntax.imports import reference
from torchmp_lint.fixes.syntax.layout import indent_of, line_start, line_width, next_line, remove_statement
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.names import import_origin
from torchmp_lint.fixes.syntax.tree import (
    Function,
    dotted,
    find,
    is_main_guard,
    last_name,
    only_statement,
    receiver,
    root,
    walk,
)

_SENDS_AT_ONCE = re.compile(
    r"(star|i)?map(_async|_unordered)?|apply(_async)?|submit|put|send|spawn|start_processes"
)


@dataclass
class Captures:
    values: dict[str, list[cst.Name]] = field(default_factory=dict)
    """The variables that have to be passed, with their uses."""
    imports: dict[str, list[cst.Name]] = field(default_factory=dict)
    """Names that the code around imports for itself, with their uses."""


def captures(module: ParsedModule, definition: cst.CSTNode, parts: Iterable[cst.CSTNode]) -> Captures:
    """What these parts of a definition would not find at module level."""
    found = Captures()
    for part in parts:
        for name in module.variables(part):
            owner = module.owner(name.value, name)
            if module.is_within(owner, definition):
                continue
            if owner is module.tree and not _exists_only_for_this_run(module, name, definition):
                continue
            if module.is_stored(name):
                raise Declined("it assigns to a variable of the code around it")
            is_import = all(map(module.imported_name, module.bindings(name))) and module.qualified(name)
            (found.imports if is_import else found.values).setdefault(name.value, []).append(name)
    return found


def _exists_only_for_this_run(module: ParsedModule, name: cst.Name, definition: cst.CSTNode) -> bool:
    """Whether a global gets its value from the parent's run, so that a spawned child would not have it."""
    loops, bindings = loops_around(module, definition), module.bindings(name)
    if any(module.is_within(binding, loop) for binding in bindings for loop in loops):
        return True
    is_data = bool(bindings) and not module.qualified(name) and module.definition(name) is None
    changes = [use for use in module.uses(name) if is_data and is_mutated_at(module, use)]
    places = [place for place in (*bindings, *changes) if not module.is_within(place, definition)]
    if any(is_main_guard(module.top_statement(place)) for place in places):
        return True
    in_functions = [module.top_statement(place) for place in places if module.scope(place) is not module.tree]
    return bool(in_functions) and set(in_functions).isdisjoint(child_code(module, surely=True))


def require_movable(module: ParsedModule, node: cst.CSTNode) -> None:
    """Decline code whose meaning depends on where it stands."""
    if any(
        module.is_within(module.scope(n), node)
        and not module.is_within(module.owner(item.name.value, n), node)
        for n in find(node, cst.Nonlocal)
        for item in n.names
    ):
        raise Declined("it shares a variable with the code around it")
    outer_class = module.enclosing(node, cst.ClassDef)
    for name in find(node, cst.Name):
        if name.value in ("locals", "eval", "exec") and module.is_variable(name) and module.is_callee(name):
            raise Declined("it looks its variables up by name")
        is_private = name.value.startswith("__") and not name.value.endswith("__")
        needs_class = is_private or (name.value in ("super", "__class__") and module.is_variable(name))
        if needs_class and outer_class is not None and module.enclosing(name, cst.ClassDef) is outer_class:
            raise Declined("it needs the class around it")


def are_settled(module: ParsedModule, found: Captures, site: cst.CSTNode) -> bool:
    """Whether the captured variables surely have, at `site`, the values that a closure would read later.

    Declines if one of them surely does not.
    """
    return False not in {_is_settled(module, uses, site) for uses in found.values.values()}


def _is_settled(module: ParsedModule, uses: list[cst.Name], site: cst.CSTNode) -> bool:
    use = uses[0]
    owner = module.owner(use.value, use)
    bindings = [binding for binding in module.bindings(use) if not are_exclusive(module, binding, site)]
    if any(module.scope(binding) not in (owner, module.scope(site)) for binding in bindings):
        raise Declined(f"`{use.value}` is assigned from another function")
    loops = [loop for loop in loops_around(module, site) if any(module.is_within(b, loop) for b in bindings)]
    later = [binding for binding in bindings if _is_bound_after(module, binding, site)]
    is_bound = is_always_bound(module, set(bindings) - set(later), site)
    if is_bound and _is_sent_at_once(module, site, loops):
        return True
    if later and not (
        owner is module.tree and module.enclosing(site, cst.FunctionDef) and len(bindings) == 1
    ):
        raise Declined(f"`{use.value}` is assigned afterwards")
    if not is_bound and all(_is_conditional(module, other, owner, site) for other in uses):
        raise Declined(f"`{use.value}` may be unset, and is read only when it is set")
    return is_bound and not loops


def _is_conditional(module: ParsedModule, use: cst.Name, owner: cst.CSTNode, site: cst.CSTNode) -> bool:
    inside = takewhile(lambda node: node not in (owner, site), module.ancestors(use))
    branches = (node for node in inside if isinstance(node, cst.If | cst.IfExp | cst.BooleanOperation))
    return any(not module.is_within(site, branch) for branch in branches)


def _is_bound_after(module: ParsedModule, binding: cst.Name, site: cst.CSTNode) -> bool:
    if module.enclosing(binding, cst.CompFor) or isinstance(module.parents[binding], cst.Param):
        return False
    assignment = module.small_statement(binding) or module.enclosing(binding, cst.WithItem)
    return module.start(binding) > module.start(site) or bool(
        assignment and module.is_within(site, assignment)
    )


def _is_sent_at_once(module: ParsedModule, site: cst.CSTNode, loops: list[cst.CSTNode]) -> bool:
    if not isinstance(arg := module.parents[site], cst.Arg):
        return False
    call = module.parents[arg]
    if _SENDS_AT_ONCE.fullmatch(last_name(call)) or last_name(module.parents[call]) == "start":
        return True
    assignment = module.parents[call]
    holder = dotted(assignment.targets[0].target) if isinstance(assignment, cst.Assign) else ""
    starts = (other for loop in loops[:1] for other in find(loop, cst.Call) if last_name(other) == "start")
    return bool(holder) and any(dotted(receiver(other)) == holder for other in starts)


def import_line(module: ParsedModule, use: cst.Name) -> str:
    """An import statement for this name alone."""
    aliases = [module.enclosing(binding, cst.ImportAlias) for binding in module.bindings(use)]
    lines = []
    for alias in filter(None, aliases):
        statement = module.parents[alias]
        origin = f"from {import_origin(statement)} " if isinstance(statement, cst.ImportFrom) else ""
        lines.append(f"{origin}import {dotted(alias.name)}" + (f" as {use.value}" if alias.asname else ""))
    return "; ".join(dict.fromkeys(lines))


def drop_spent_imports(module: ParsedModule, found: Captures, moved: Iterable[cst.CSTNode]) -> list[Edit]:
    """Remove the local imports that only the moved code used."""
    holders, edits = list(moved), []
    for use, *_ in found.imports.values():
        binding, *others = module.bindings(use)
        line = module.enclosing(binding, cst.SimpleStatementLine)
        is_spent = all(any(module.is_within(other, node) for node in holders) for other in module.uses(use))
        if line and is_spent and not others and only_statement(line) and len(module.variables(line)) == 1:
            is_beside = all(module.is_within(node, module.parents[line]) for node in holders)
            has_comment = line.trailing_whitespace.comment or any(
                above.comment for above in line.leading_lines
            )
            if is_beside and not has_comment and not module.is_global(use):
                edits.append(remove_statement(module, line))
    return edits


def binds_by_position(
    module: ParsedModule, function: Function, passed: Iterable[str], sites: Iterable[cst.CSTNode]
) -> bool:
    """Keywords read better, but a caller's own could overwrite them.

    And multiprocessing's pickler silently drops the keywords of a `partial` that one of them holds in turn,
    as in `self.f = partial(f, owner=self)`.
    """
    if function.params.star_kwarg is not None:
        return True
    method = method_of(module, function)
    holders = {self_name(method[1])} if method else set()
    for statement in filter(None, map(module.small_statement, sites)):
        parts = [
            node
            for node in walk(statement, into_functions=False)
            if isinstance(node, cst.Attribute | cst.Subscript)
        ]
        holders |= {dotted(root(part)) for part in parts if module.is_stored(part) or module.is_callee(part)}
    return not holders.isdisjoint(passed)


def bind(
    module: ParsedModule, at: cst.CSTNode, function: str, arguments: list[str]
) -> tuple[str, list[Edit]]:
    """An expression for the function with these arguments bound, and the imports that it needs."""
    if not arguments:
        return function, []
    partial, edits = reference(module, "functools.partial", at)
    listed = ", ".join([function, *arguments])
    start, end = module.span(at)
    rest = module.text[end : next_line(module, end) - 1]
    room = line_width(module) - (start - line_start(module, start)) - len(rest)
    if isinstance(at, cst.BaseExpression) and rest in ("", ",") and len(f"{partial}({listed})") > room > 0:
        indent = indent_of(module, at)
        inner = indent + module.tree.default_indent
        if len(inner + listed) > line_width(module):
            listed = f",\n{inner}".join([function, *arguments]) + ","
        listed = f"\n{inner}{listed}\n{indent}"
    return f"{partial}({listed})", edits


def require_no_name_asked(draft: Draft, finding: Finding) -> None:
    """A `partial` has no `__name__`, and one that is set on it does not survive multiprocessing's pickler."""
    for path in files_of(finding):
        for subject in re.findall(r"(\w+)\.__(?:qual)?name__", draft.document(path).source.text):
            if subject.islower() and not re.search(r"cls|class|type|module", subject):
                raise Declined("the code asks a function for its name")
