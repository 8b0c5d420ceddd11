"""A list or dict of tensors cannot be a buffer, so move each to the device of what it is combined with."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair, Unsuited
from torchmp_lint.fixes.syntax.attributes import accesses, holder_class
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import find, last_name, positional


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    if "container" not in finding.hints.get("holder", ()):
        raise Unsuited("it is no container")
    module, target = draft.at(finding.location, cst.Attribute)
    definition, method = holder_class(module, target)
    if any(last_name(call) == "Parameter" for call in find(method, cst.Call) if _feeds(module, call, target)):
        raise Declined("parameters must be registered, or they are not trained")
    edits = []
    for use in accesses(module, definition, target.attr.value):
        item = module.parents[use]
        if module.is_within(use, method) or (
            isinstance(item, cst.Arg) and last_name(module.parents[item]) == "len"
        ):
            continue
        operation = module.parents[item]
        if not isinstance(item, cst.Subscript) or not isinstance(operation, cst.BinaryOperation):
            raise Declined("an item is used in a way that shows no device")
        other = operation.right if operation.left is item else operation.left
        if not isinstance(other, cst.Name) or not _comes_from_input(module, other, set()):
            raise Declined("the other operand may not be a tensor")
        edits.append(module.insert(module.end(item), f".to({other.value}.device)"))
    if edits:
        yield Repair(edits, f"the items of `{module.code(target)}` are now copied to the device at each use")


def _feeds(module: ParsedModule, node: cst.CSTNode, target: cst.Attribute) -> bool:
    statement = module.small_statement(node)
    return statement is not None and any(
        a.attr.value == target.attr.value for a in find(statement, cst.Attribute)
    )


def _comes_from_input(module: ParsedModule, name: cst.Name, seen: set[str]) -> bool:
    """Whether it is the method's first input, or is computed from that by layers and tensor operations."""
    method = module.owner(name.value, name)
    if not isinstance(method, cst.FunctionDef) or name.value in seen:
        return False
    if name.value in [param.name.value for param in positional(method)[1:2]]:
        return True
    values = [module.assigned_value(binding) for binding in module.bindings(name)]
    return all(
        value is not None
        and not {"shape", "size", "item", "len"} & {word.value for word in find(value, cst.Name)}
        and any(_comes_from_input(module, source, seen | {name.value}) for source in module.variables(value))
        for value in values
    )
