"""Ask the model inside a wrapper, in a way that also suits every path on which the model is bare."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair, Unsuited
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import dotted, find, is_constant, last_name, receiver


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, use = draft.expression_at(finding.location)
    asked = use.func if isinstance(use, cst.Call) else use
    if not isinstance(asked, (cst.Attribute, cst.Subscript)):
        raise Unsuited("the attribute is not written out")
    model, name = asked.value, asked.attr.value if isinstance(asked, cst.Attribute) else ""
    risk = ""
    if finding.hints.get("may_train"):
        part = f"`{name}`" if name else "the item"
        risk = f"what {part} computes bypasses DDP, so gradients from it alone would not be averaged"
    if name != "module" and _is_always_wrapped(finding, draft, module, model):
        yield Repair([module.insert(module.end(model), ".module")], risk, is_foreseen=True)
        return
    code = module.code(model)
    if not _can_be_repeated(model):
        raise Declined(f"`{code}` would have to be computed twice")
    if module.enclosing(model, cst.FormattedString):
        raise Declined("it stands in an f-string")
    if any(map(module.is_stored, module.occurrences("getattr", module.owner("getattr", model)))):
        raise Declined("`getattr` means something else here")
    if name != "module" and _has_own_module_attribute(draft):
        risk = (
            risk or "a class of the project has an attribute `module` of its own, and would be unwrapped too"
        )
    unwrapped = f"getattr({code}, {module.quoted('module')}, {code})"
    yield Repair([module.replace(asked if name == "module" else model, unwrapped)], risk, is_foreseen=True)


def _is_always_wrapped(
    finding: Finding, draft: Draft, module: ParsedModule, model: cst.BaseExpression
) -> bool:
    """Whether a variable is given the wrapper on the way to this use, and afterwards only moved."""
    mark, *others = finding.marks["wrapper"]
    if others or mark.path != finding.location.path or not isinstance(model, cst.Name):
        return False
    wrapper = draft.at(mark, cst.Call)[1]
    statement = module.small_statement(wrapper)
    if not isinstance(statement, cst.Assign) or _moved(statement.value) is not wrapper:
        return False
    line, scope = module.parents[statement], module.scope(model)
    is_on_the_way = isinstance(line, cst.SimpleStatementLine) and module.is_within(
        model, module.parents[line]
    )
    if not is_on_the_way or module.scope(wrapper) is not scope or module.end(line) > module.start(model):
        return False
    bindings = module.bindings(model)
    later = [
        each for each in bindings if module.start(each) > module.end(line) or module.scope(each) is not scope
    ]
    return any(module.assigned_value(each) is statement.value for each in bindings) and all(
        dotted(_moved(module.assigned_value(each))) == model.value for each in later
    )


def _moved(value: cst.BaseExpression | None) -> cst.BaseExpression | None:
    """What a chain such as `.to(device).eval()` starts from. Each of these calls returns its module."""
    while (
        isinstance(value, cst.Call)
        and receiver(value)
        and last_name(value) in ("to", "cuda", "train", "eval")
    ):
        value = receiver(value)
    return value


def _can_be_repeated(node: cst.BaseExpression) -> bool:
    if isinstance(node, cst.Subscript):
        keys = [each.slice for each in node.slice]
        is_plain = all(
            isinstance(key, cst.Index) and (is_constant(key.value) or dotted(key.value)) for key in keys
        )
        return is_plain and _can_be_repeated(node.value)
    return _can_be_repeated(node.value) if isinstance(node, cst.Attribute) else isinstance(node, cst.Name)


def _has_own_module_attribute(draft: Draft) -> bool:
    return any(
        dotted(node) == "self.module" and other.is_stored(node)
        for other in draft.mentioning(r"self\.module\b")
        for node in find(other.tree, cst.Attribute)
    )
