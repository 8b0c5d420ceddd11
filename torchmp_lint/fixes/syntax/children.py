"""Which of a file's definitions may run in a child process, and which globals they read."""

from __future__ import annotations

from collections.abc import Iterable

import libcst as cst

from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import Definition, find, last_name, methods, walk

_RUN_IN_WORKERS = frozenset({"__getitem__", "__getitems__", "__iter__", "__call__"})


def globals_read(module: ParsedModule, definitions: Iterable[Definition]) -> set[str]:
    """The definitions' names, and the globals that they use, also through other definitions."""
    work = list(definitions)
    names = {definition.name.value for definition in work}
    for definition in work:
        for name in filter(module.is_global, module.variables(definition)):
            if name.value not in names:
                names.add(name.value)
                work += [
                    d for d in map(module.parents.get, module.bindings(name)) if isinstance(d, Definition)
                ]
    return names


def child_code(module: ParsedModule, *, surely: bool) -> list[Definition]:
    """The file's definitions that a child may run. Functions that are only ever called stay in the parent."""
    found: list[Definition] = []
    for node in walk(module.tree, into_functions=False):
        if isinstance(node, Definition) and module.scope(node) is module.tree:
            is_passed = any(_is_passed(module, use) for use in module.uses(node.name))
            if isinstance(node, cst.ClassDef):
                is_worker = "run" in methods(node) and any(
                    "Process" in last_name(b.value) for b in node.bases
                )
                is_sent = (
                    is_worker
                    or _has_passed_method(module, node)
                    or not _RUN_IN_WORKERS.isdisjoint(methods(node))
                )
                found += [node] if is_sent or not surely else []
            elif is_passed or (
                not surely and any("grad" not in last_name(d.decorator) for d in node.decorators)
            ):
                found.append(node)
    return found


def _is_passed(module: ParsedModule, use: cst.CSTNode) -> bool:
    parent = module.parents[use]
    keyword = last_name(parent.keyword) if isinstance(parent, cst.Arg) else ""
    return not module.is_callee(use) and keyword not in ("callback", "error_callback", "key")


def _has_passed_method(module: ParsedModule, definition: cst.ClassDef) -> bool:
    plain = {name for name, method in methods(definition).items() if not method.decorators}
    passed = (arg.value for arg in find(module.tree, cst.Arg))
    return any(
        isinstance(v, cst.Attribute) and v.attr.value in plain and _is_passed(module, v) for v in passed
    )
