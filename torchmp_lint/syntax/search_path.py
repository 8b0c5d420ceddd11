"""The folders that a file adds to `sys.path`, as far as it spells them out."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from torchmp_lint.syntax.references import dotted

_ADDING = ("sys.path.append", "sys.path.insert")
_VARIABLES_DEEP = 3


def added_folders(tree: ast.Module) -> tuple[str, ...]:
    """Each without the part that is computed or leads upwards: `ROOT / "../src/lib"` gives "src/lib"."""
    nodes = list(ast.walk(tree))
    variables = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    calls = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    spelled = ("/".join(_texts(call.args[-1], variables)) for call in calls if dotted(call.func) in _ADDING)
    parts = ([part for part in text.replace("\\", "/").split("/") if part.strip(".")] for text in spelled)
    return tuple(dict.fromkeys("/".join(each) for each in parts if each))


def _texts(node: ast.AST, variables: Mapping[str, ast.expr], depth: int = _VARIABLES_DEEP) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Name) and node.id in variables and depth:
        yield from _texts(variables[node.id], variables, depth - 1)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _texts(child, variables, depth)
