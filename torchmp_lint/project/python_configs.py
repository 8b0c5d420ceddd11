"""Read one of mmengine's Python configs as data. Only literals, names, `dict` and `_base_` mean anything."""

from __future__ import annotations

import ast
import posixpath
import warnings
from collections.abc import Callable

from torchmp_lint.project.config_trees import merged, nested
from torchmp_lint.syntax.config_parser import MAX_NODES, NOTHING, ConfigError, Node


def read_python_config(file: str, text: str, load: Callable[[str], Node]) -> Node:
    """`load` gives another config by its path from this one's folder."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(text)
        reader = _Reader(file, load)
        reader.run(module.body)
    except SyntaxError as error:
        raise ConfigError(f"line {error.lineno} is not valid Python: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError):
        raise ConfigError("not a Python config that can be read") from None
    return merged(reader.base, Node(reader.names, file))


class _Reader:
    def __init__(self, file: str, load: Callable[[str], Node]) -> None:
        self._file, self._load = file, load
        self.base = Node({}, file)
        self.names: dict[str, Node] = {}
        self._imported: dict[str, str] = {}

    def run(self, body: list[ast.stmt]) -> None:
        for statement in body:
            match statement:
                case ast.Assign([ast.Name("_base_")], value):
                    for each in self._value(value).items:
                        if (base := self._load(each.text)).entries:
                            self.base = merged(self.base, base)
                case ast.Assign(targets, value):
                    for target in targets:
                        self._assign(target, self._value(value))
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, self._value(value))
                case ast.Expr(ast.Call(ast.Attribute(target, "update" | "merge")) as call):
                    self._assign(target, merged(self._value(target), self._dictionary(call)))
                case ast.With(body=inner):
                    self.run(inner)
                case ast.ImportFrom():
                    self._import(statement)

    def _import(self, statement: ast.ImportFrom) -> None:
        module = statement.module or ""
        # Under `with read_base():`, a relative import names another config.
        path = posixpath.join(*[".."] * (statement.level - 1), module.replace(".", "/") + ".py")
        other = self._load(path) if statement.level else NOTHING
        for alias in statement.names:
            if alias.name == "*":
                self.names |= other.entries
            elif alias.name in other.entries:
                self.names[alias.asname or alias.name] = other.get(alias.name)
            else:
                self._imported[alias.asname or alias.name] = f"{module}.{alias.name}"

    def _assign(self, target: ast.expr, node: Node) -> None:
        match target:
            case ast.Name("_base_"):
                self.base = node
            case ast.Name(name):
                self.names[name] = node
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key))):
                holder = self._value(owner)
                self._assign(owner, holder.holding(holder.entries | nested([key], node).entries))
            case ast.Subscript(owner, ast.Constant(int(index))) if index < len(self._value(owner).items):
                items = list(self._value(owner).items)
                items[index] = node
                self._assign(owner, node.holding(items))

    def _value(self, expression: ast.expr) -> Node:
        found = self._read(expression)
        node = found if isinstance(found, Node) else Node(found, self._file, expression.lineno)
        if node.size > MAX_NODES:
            raise ConfigError(f"line {expression.lineno} expands to over {MAX_NODES:,} values")
        return node

    def _read(self, expression: ast.expr) -> object:
        match expression:
            case ast.Constant(str(value) | bool(value)):
                return value
            case ast.Name(name):
                return self.base if name == "_base_" else self.names.get(name) or self._imported.get(name)
            case ast.Set([ast.Set([inner])]):  # `{{_base_.name}}`
                return self._value(inner)
            case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key))):
                return self._value(owner).get(key)
            case ast.Subscript(owner, ast.Constant(int(index))):
                return next(iter(self._value(owner).items[index:]), None)
            case ast.List(parts) | ast.Tuple(parts):
                items: list[Node] = []
                for part in parts:
                    items += (
                        self._value(part.value).items
                        if isinstance(part, ast.Starred)
                        else [self._value(part)]
                    )
                return items
            case ast.BinOp(left, ast.Add(), right):
                first, second = self._value(left).value, self._value(right).value
                return first + second if isinstance(first, list) and isinstance(second, list) else None
            case ast.Dict(keys, values):
                entries: dict[str, Node] = {}
                for spelled, each in zip(keys, map(self._value, values), strict=True):
                    entries |= {self._value(spelled).text: each} if spelled else each.entries
                return entries
            case ast.Call(ast.Name("dict")):
                return self._dictionary(expression)
            case ast.Call(ast.Name("deepcopy") | ast.Attribute(_, "deepcopy"), [inner]):
                return self._value(inner)
            case ast.Call(ast.Attribute(inner, "copy"), []):
                return self._value(inner)
        return None

    def _dictionary(self, call: ast.Call) -> Node:
        entries = dict(self._value(call.args[0]).entries) if call.args else {}
        for keyword in call.keywords:
            node = self._value(keyword.value)
            entries |= {keyword.arg: node} if keyword.arg else node.entries
        return Node(entries, self._file, call.lineno)
