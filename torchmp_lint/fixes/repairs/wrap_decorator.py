"""A decorator's wrapper is pickled by the name of the function it replaces, once it has `functools.wraps`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair, Unsuited
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.imports import reference
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.moving import definition_at
from torchmp_lint.fixes.syntax.tree import dotted, last_name, positional


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, wrapper = definition_at(draft, finding, cst.FunctionDef)
    decorator = module.scope(wrapper)
    if not isinstance(decorator, cst.FunctionDef) or not is_decorators_wrapper(draft, module, wrapper):
        raise Unsuited("it is no decorator's wrapper")
    wrapped = positional(decorator)[0].name
    if len(module.bindings(wrapped)) > 1:
        raise Declined("the wrapped function's variable is assigned again")
    if not all(_keeps_the_name(other, use) for other, use in _uses(draft, module, decorator)):
        raise Declined("somewhere the wrapper does not take the place of the function that it wraps")
    wraps, edits = reference(module, "functools.wraps", wrapper)
    line = f"@{wraps}({wrapped.value})\n{layout.indent_of(module, wrapper)}"
    yield Repair([*edits, module.insert(module.start(wrapper), line)])


def _uses(
    draft: Draft, module: ParsedModule, decorator: cst.FunctionDef
) -> Iterator[tuple[ParsedModule, cst.CSTNode]]:
    name = (module.enclosing(decorator, cst.FunctionDef) or decorator).name.value
    for other in draft.mentioning(rf"{name}\b"):
        for node in other.parents:
            is_reference = isinstance(node, cst.Attribute) or (
                isinstance(node, cst.Name) and other.is_variable(node)
            )
            if is_reference and last_name(node) == name and not other.is_stored(node):
                yield other, node


def _keeps_the_name(module: ParsedModule, use: cst.CSTNode) -> bool:
    """As in `@timed` or `load = timed(load)`."""
    statement = module.small_statement(use)
    if not isinstance(statement, cst.Assign) or not isinstance(statement.value, cst.Call):
        return module.enclosing(use, cst.Decorator) is not None
    return [dotted(arg.value) for arg in statement.value.args[:1]] == [dotted(statement.targets[0].target)]


def is_decorators_wrapper(draft: Draft, module: ParsedModule, function: cst.FunctionDef) -> bool:
    outer = module.scope(function)
    if not isinstance(outer, cst.FunctionDef) or not positional(outer):
        return False
    if not any(isinstance(module.parents[use], cst.Return) for use in module.uses(function.name)):
        return False
    names = [node.name.value for node in module.ancestors(function) if isinstance(node, cst.FunctionDef)]
    either = "|".join(map(re.escape, names[:2]))
    # With `@`, or by hand as in `load = timed(load)`.
    return bool(draft.search(rf"@[\w.]*\b(?:{either})\b")) or any(
        re.search(
            rf"^(\w+) = [\w.]*\b(?:{either})(\(.*\))?\(\1\)", draft.document(path).source.text, re.MULTILINE
        )
        for path in draft.search(rf"(?:{either})\(")
    )
