"""Name a library object the way the file does, adding an import if it has none."""

from __future__ import annotations

import sys

import libcst as cst

from torchmp_lint.fixes.edits import Declined, Edit
from torchmp_lint.fixes.syntax.layout import insert_above, insert_below
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.names import import_origin
from torchmp_lint.fixes.syntax.tree import Import, dotted, is_docstring, only_statement

_IMPORTED_BY_NAME = ("functools.partial", "torch.nn")


def reference(module: ParsedModule, qualified: str, at: cst.CSTNode) -> tuple[str, list[Edit]]:
    """An expression for `qualified` that works at a node, and the edits that make it work."""
    if spelled := existing_reference(module, qualified, at):
        return spelled, []
    for prefix in _IMPORTED_BY_NAME:
        package, _, name = prefix.rpartition(".")
        if f"{qualified}.".startswith(f"{prefix}.") and not module.is_taken(name):
            return name + qualified[len(prefix) :], [_add_import(module, f"from {package} import {name}", at)]
    package = qualified.partition(".")[0]
    if module.owner(package, at) is not module.tree or any(
        module.is_stored(name) and module.imported_name(name) != package
        for name in module.occurrences(package, module.tree)
    ):
        raise Declined(f"the name `{package}` is taken")
    return qualified, [_add_import(module, f"import {package}", at)]


def existing_reference(module: ParsedModule, qualified: str, at: cst.CSTNode) -> str | None:
    spellings = []
    for binding in module.import_bindings():
        origin = module.qualified(binding)
        if not origin or not f"{qualified}.".startswith(f"{origin}."):
            continue
        scope = module.scope(binding)
        block = next(a for a in module.ancestors(binding) if isinstance(a, cst.Module | cst.BaseSuite))
        is_visible = module.owner(binding.value, at) is scope and module.is_within(at, block)
        if is_visible and module.start(binding) < module.start(at):
            spellings.append(binding.value + qualified[len(origin) :])
    return min(spellings, key=lambda spelled: spelled.count("."), default=None)


def _add_import(module: ParsedModule, line: str, at: cst.CSTNode) -> Edit:
    body = list(module.tree.body)
    before = body[: body.index(module.top_statement(at))]  # type: ignore[arg-type]
    block: list[tuple[cst.CSTNode, tuple[int, bool, str]]] = []
    for statement in before:
        if isinstance(imported := only_statement(statement), Import):
            is_from = isinstance(imported, cst.ImportFrom)
            name = (
                import_origin(imported)
                if isinstance(imported, cst.ImportFrom)
                else dotted(imported.names[0].name)
            )
            block.append((statement, _sort_key(name, is_from)))
        elif block:
            break
    key = _sort_key(line.split()[1], line.startswith("from"))
    if earlier := [(statement, other) for statement, other in block if other[0] <= key[0] and other <= key]:
        above, other = max(earlier, key=lambda pair: (pair[1][0], module.start(pair[0])))
        return insert_below(module, above, [line] if other[0] == key[0] else ["", line])
    if block:
        return insert_above(module, block[0][0], [line] if block[0][1][0] == key[0] else [line, ""])
    if before and is_docstring(before[0]):
        return insert_below(module, before[0], ["", line])
    return insert_above(module, body[0], [line, ""])


def _sort_key(name: str, is_from: bool) -> tuple[int, bool, str]:
    """As isort orders imports."""
    section = 0 if name == "__future__" else 1 if name.partition(".")[0] in sys.stdlib_module_names else 2
    return section, is_from, name
