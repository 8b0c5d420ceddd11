"""The console commands that a project declares, each of which runs a function as a program."""

from __future__ import annotations

import ast
import configparser
import sys
from collections.abc import Iterator
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_GROUPS = ("console_scripts", "gui_scripts")
_TOML_TABLES = (
    ("project", "scripts"),
    ("project", "gui-scripts"),
    ("tool", "poetry", "scripts"),
    *(("project", "entry-points", group) for group in _GROUPS),
)


def declared_commands(file: str, text: str) -> list[tuple[str, str]]:
    """Each command's module and function. A file that its own tools would reject declares none."""
    read = {"pyproject.toml": _in_toml, "setup.cfg": _in_cfg, "setup.py": _in_script}[file]
    try:
        targets = list(read(text))
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return []
    # A target reads `name = package.module:function [extra]`, with the first and last part optional.
    pairs = (target.rpartition("=")[2].partition("[")[0].partition(":") for target in targets)
    return [(module.strip(), function.strip()) for module, colon, function in pairs if colon]


def _in_toml(text: str) -> Iterator[str]:
    document = tomllib.loads(text)
    for keys in _TOML_TABLES:
        table: Any = document
        for key in keys:
            table = table.get(key) if isinstance(table, dict) else None
        for target in table.values() if isinstance(table, dict) else ():
            # Poetry also allows a table, with the target under one of two keys.
            named = target.get("reference", target.get("callable")) if isinstance(target, dict) else target
            if isinstance(named, str):
                yield named


def _in_cfg(text: str) -> Iterator[str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    for group in _GROUPS:
        yield from parser.get("options.entry_points", group, fallback="").splitlines()


def _in_script(text: str) -> Iterator[str]:
    """`setup.py` is never run, so take the strings that stand under the key, or in a section of that name."""
    nodes = list(ast.walk(ast.parse(text)))
    assigned: dict[str, list[ast.AST]] = {}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                key = target.slice if isinstance(target, ast.Subscript) else target
                name = key.value if isinstance(key, ast.Constant) else getattr(key, "id", "")
                assigned.setdefault(str(name), []).append(node.value)
    values = [value for group in _GROUPS for value in assigned.pop(group, ())]
    for node in nodes:
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            values += [value for key, value in pairs if getattr(key, "value", None) in _GROUPS]
        elif isinstance(node, ast.keyword) and node.arg in _GROUPS:
            values.append(node.value)
        elif isinstance(node, ast.Constant) and "[console_scripts]" in str(node.value):
            values.append(node)
    while values:
        for part in ast.walk(values.pop(0)):
            if isinstance(part, ast.Name):
                values += assigned.pop(part.id, ())
            elif isinstance(part, ast.Constant) and isinstance(part.value, str):
                yield from part.value.splitlines()
