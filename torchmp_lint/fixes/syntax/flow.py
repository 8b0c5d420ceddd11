"""Simple facts about the order in which statements run."""

from __future__ import annotations

from collections.abc import Collection

import libcst as cst

from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import Comprehension, Function


def loops_around(module: ParsedModule, node: cst.CSTNode) -> list[cst.CSTNode]:
    """Within the node's own function, innermost first."""
    loops: list[cst.CSTNode] = []
    for ancestor in module.ancestors(node):
        if isinstance(ancestor, Function):
            break
        if isinstance(ancestor, cst.For | cst.While | Comprehension):
            loops.append(ancestor)
    return loops


def are_exclusive(module: ParsedModule, first: cst.CSTNode, second: cst.CSTNode) -> bool:
    """Whether two nodes are in different branches of an `if` that runs once."""
    for branch in module.ancestors(first):
        if isinstance(branch, cst.If) and branch.orelse is not None and not loops_around(module, branch):
            for one, other in ((first, second), (second, first)):
                if module.is_within(one, branch.body) and module.is_within(other, branch.orelse):
                    return True
    return False


def is_always_bound(module: ParsedModule, targets: Collection[cst.CSTNode], site: cst.CSTNode) -> bool:
    """Whether every way to `site` passes one of these assignment targets."""
    holders = {_holder(module, target) for target in targets}
    inner = site
    for outer in module.ancestors(site):
        if outer in holders and not isinstance(outer, cst.BaseSmallStatement):
            return True
        if isinstance(outer, cst.Module | cst.IndentedBlock):
            earlier = list(outer.body)[: list(outer.body).index(inner)]  # type: ignore[arg-type]
            if any(_always_passes(statement, holders) for statement in earlier):
                return True
        inner = outer
    return False


def always_binds(module: ParsedModule, targets: Collection[cst.CSTNode], function: cst.FunctionDef) -> bool:
    return _always_passes(function.body, {_holder(module, target) for target in targets})


def _holder(module: ParsedModule, target: cst.CSTNode) -> cst.CSTNode:
    parent = module.parents[target]
    if isinstance(parent, cst.FunctionDef | cst.ClassDef):
        return parent.name
    kinds = (cst.BaseSmallStatement, cst.BaseCompoundStatement, cst.ExceptHandler, cst.Lambda)
    return next(a for a in module.ancestors(target) if isinstance(a, (*kinds, Comprehension)))


def _always_passes(node: cst.CSTNode | None, holders: Collection[cst.CSTNode]) -> bool:
    """Or never goes on to the next statement."""
    if isinstance(node, cst.BaseSmallStatement):
        is_declaration = isinstance(node, cst.AnnAssign) and node.value is None
        return (node in holders and not is_declaration) or isinstance(
            node, cst.Raise | cst.Return | cst.Continue
        )
    if isinstance(node, cst.SimpleStatementLine | cst.BaseSuite):
        return any(_always_passes(statement, holders) for statement in node.body)
    if isinstance(node, cst.FunctionDef | cst.ClassDef):
        return node.name in holders
    if isinstance(node, cst.If):
        return _always_passes(node.body, holders) and _always_passes(node.orelse, holders)
    if isinstance(node, cst.Try):
        blocks = [node.body, *(handler.body for handler in node.handlers)]
        return all(_always_passes(block, holders) for block in blocks)
    if isinstance(node, cst.With | cst.Else):
        return node in holders or _always_passes(node.body, holders)
    return False
