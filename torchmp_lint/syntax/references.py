"""Collect what one function, class body or top level refers to, from CPython's own syntax tree."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

from torchmp_lint.syntax.index import ANY_ENDING, ITEM, PICKED, Feature, Import, Kept, References, Table
from torchmp_lint.syntax.places import Span

_TABLE_SIZE = 1_000
"""A literal is data if it has more constants than this and nothing else, or more rows that are alike."""
_MUTATORS = frozenset({"append", "add", "extend", "insert", "update", "setdefault"})
_NOT_CODE = ("ctx", "op", "ops", "annotation", "returns", "type_comment", "type_params", "kind", "conversion")
_CHILD_FIELDS: dict[type, tuple[str, ...]] = {}


class Assignment(NamedTuple):
    """A value as it is written. Its references may still start with local names."""

    maker: str
    references: list[str]
    alias: str = ""
    """The dotted name that it consists of, if it is no more than that."""


def dotted(node: ast.expr) -> str:
    """`a.b.c` if the node is just that, else nothing."""
    if isinstance(node, ast.Attribute):
        base = dotted(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _start_of(text: ast.expr) -> str:
    """`do_` for `"do_" + verb`, `f"do_{verb}"`, `"do_%s" % verb` and `"do_{}".format(verb)`."""
    match text:
        case ast.BinOp(left=first) | ast.JoinedStr(values=[first, *_]) | ast.Call(func=ast.Attribute(first)):
            if isinstance(first, ast.Constant) and isinstance(first.value, str):
                return first.value.partition("%")[0].partition("{")[0]
            return _start_of(first)
    return ""


def _span(first: ast.expr, last: ast.expr) -> Span:
    return first.lineno, first.col_offset, last.end_lineno or 0, last.end_col_offset or 0


class Collector:
    """Walks one scope. `ast.NodeVisitor` is three times slower, and every file of a project comes by."""

    def __init__(self, imports: list[Import], tables: list[Table], receiver: str = "") -> None:
        """`receiver` is a method's first parameter."""
        self.found: list[str] = []
        self.features = 0
        self.when = "later"
        self.bound: set[str] = set()
        self.declared_global: set[str] = set()
        self.variables: dict[str, list[Assignment]] = {}
        self.attributes: dict[str, list[Assignment]] = {}
        self.changed: set[str] = set()
        """The dotted names whose items or attributes it changes."""
        self._imports, self._tables, self._receiver = imports, tables, receiver
        self._constants = 0
        self._nesting = self._nested_scopes = 0

    def walk(self, node: ast.AST) -> None:
        _HANDLERS.get(type(node), Collector.walk_children)(self, node)

    def walk_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                _HANDLERS.get(type(node), Collector.walk_children)(self, node)

    def walk_children(self, node: ast.AST) -> None:
        kind = type(node)
        if kind not in _CHILD_FIELDS:
            fields = getattr(kind, "_fields", ())
            _CHILD_FIELDS[kind] = tuple(field for field in fields if field not in _NOT_CODE)
        for field in _CHILD_FIELDS[kind]:
            child = getattr(node, field, None)
            if type(child) is list:
                self.walk_all(child)
            elif isinstance(child, ast.AST):
                self.walk(child)

    def references(self, found: Iterable[str]) -> References:
        """`found` as the index has them: of a local variable, only the attributes count."""
        result: dict[str, None] = {}
        for reference in dict.fromkeys(found):
            root, _, rest = reference.partition(".")
            if root and root == self._receiver:
                if rest:
                    result[f"self.{rest}"] = None
            elif not self.is_local(root):
                result[reference] = None
            elif rest:
                result.update(dict.fromkeys(f".{name}" for name in rest.split(".")))
        return tuple(map(sys.intern, result))

    def is_local(self, name: str) -> bool:
        return name in self.bound and name not in self.declared_global

    def kept(self) -> tuple[Kept, ...]:
        values = (
            Kept(name, self._maker(value), self.references(self._traced(value.references, self.variables)))
            for name, assignments in self.attributes.items()
            for value in self._origins(assignments, set())
        )
        return tuple(dict.fromkeys(each for each in values if each.references))

    def changes(self) -> References:
        names = sorted(name.removesuffix(f".{ITEM}") for name in self.changed | self.declared_global)
        # What is stored in a local table is not itself changed.
        made = {name: [v for v in values if v.maker != ITEM] for name, values in self.variables.items()}
        return self.references(self._traced(list(filter(None, names)), made))

    def _maker(self, value: Assignment) -> str:
        return "" if self.is_local(value.maker.partition(".")[0]) else value.maker

    def _origins(self, assignments: list[Assignment], seen: set[str]) -> Iterator[Assignment]:
        """The assignments, with each bare local variable replaced by what was assigned to it."""
        for value in assignments:
            if value.alias not in self.variables:
                yield value
            elif value.alias not in seen:
                seen.add(value.alias)
                yield from self._origins(self.variables[value.alias], seen)

    @staticmethod
    def _traced(found: list[str], variables: dict[str, list[Assignment]]) -> list[str]:
        """`found`, and the references of all that was assigned to the local variables among them."""
        traced, seen = list(found), set()
        for reference in traced:
            root = reference.partition(".")[0]
            if root in variables and root not in seen:
                seen.add(root)
                traced += [each for value in variables[root] for each in value.references]
        return traced

    def _constant(self, node: ast.Constant) -> None:
        self._constants += 1

    def _name(self, node: ast.Name) -> None:
        if type(node.ctx) is ast.Load:
            self.found.append(node.id)
        else:
            self.bound.add(node.id)

    def _attribute(self, node: ast.Attribute) -> None:
        if name := dotted(node):
            self.found.append(name)
        elif isinstance(node.value, ast.Call) and dotted(node.value.func) == "super":
            self.found.append(f"super.{node.attr}")
        else:
            self.found.append(f".{node.attr}")
            self.walk(node.value)

    def _key(self, node: ast.expr) -> None:
        if isinstance(node, ast.Constant) and isinstance(key := node.value, str) and key.isupper():
            self.found += [f"'{key}"] if key.isidentifier() else []

    def _subscript(self, node: ast.Subscript) -> None:
        self.walk(node.value)
        self.walk(node.slice)
        self._key(node.slice)

    def _call(self, node: ast.Call) -> None:
        callee, args = node.func, node.args
        self.walk(callee)
        name, start = callee.id if isinstance(callee, ast.Name) else "", len(self.found)
        # A class that is only asked about is not used.
        self.walk_all(args[:1] if name in ("isinstance", "issubclass") else args)
        for keyword in node.keywords:
            self.found += [f"={keyword.arg}"] if keyword.arg else []
            # A sort key or an option's type is called at once, and nothing keeps it.
            is_used_up = keyword.arg in ("key", "type") and isinstance(keyword.value, ast.Lambda)
            self.walk(getattr(keyword.value, "body", keyword.value) if is_used_up else keyword.value)
        if not args:
            return
        self._key(args[0])
        if isinstance(callee, ast.Attribute) and callee.attr in _MUTATORS:
            self._store_item(callee.value, self.found[start:])
        elif name == "getattr" and len(args) > 1 and (prefix := _start_of(args[1])).isidentifier():
            self.found.append(f".{prefix}{ANY_ENDING}")
        elif name == "setattr":
            self.changed.add(dotted(args[0]))
            self.attributes.setdefault("", []).append(Assignment(ITEM, self.found[start:]))
        elif (name or getattr(callee, "attr", "")) in ("__import__", "import_module"):
            module = args[0].value if isinstance(args[0], ast.Constant) else None
            self._imports += [Import(module, "", "", "later")] if isinstance(module, str) else []

    def _display(self, node: ast.List | ast.Tuple | ast.Set | ast.Dict) -> None:
        before = len(self.found), self.features
        constants, tables = self._constants, len(self._tables)
        is_dictionary = isinstance(node, ast.Dict)
        parts = (node.keys, node.values) if isinstance(node, ast.Dict) else (node.elts,)
        if len(parts[0]) > _TABLE_SIZE:
            self._rows(list(zip(*parts, strict=True)), "**... " if is_dictionary else "*... ")
        else:
            self.walk_all(chain(*parts))
        if self._constants - constants > _TABLE_SIZE and before == (len(self.found), self.features):
            self._tables[tables:] = [(_span(node, node), "{**...}" if is_dictionary else "[*...]")]

    def _rows(self, rows: list[tuple[Any, ...]], stand_in: str) -> None:
        """Walk a long literal. Rows that name only what an earlier row names, as `Label(...)`, are data."""
        seen: set[frozenset[str]] = set()
        repeats = []
        for row in rows:
            start, scopes, tables = len(self.found), self._nested_scopes, len(self._tables)
            self.walk_all(row)
            names = frozenset(name for name in self.found[start:] if name[:1].isidentifier())
            is_plain = (scopes, tables) == (self._nested_scopes, len(self._tables)) and row[0] is not None
            repeats.append(is_plain and names in seen)
            seen.add(names)
        for is_repeat, group in groupby(zip(repeats, rows, strict=True), itemgetter(0)):
            stretch = [row for _, row in group]
            if is_repeat and len(stretch) > _TABLE_SIZE:
                self._tables.append((_span(stretch[0][0], stretch[-1][-1]), stand_in))

    def _assign(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr) -> None:
        if node.value is not None:
            values = self._values(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._store(target, values)
            if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.List):
                self.changed.add(f"{dotted(node.target)}.{ITEM}")

    def _values(self, node: ast.expr) -> list[Assignment]:
        if isinstance(node, ast.IfExp):
            self._branch(node.test)
            return self._values(node.body) + self._values(node.orelse)
        if isinstance(node, ast.GeneratorExp):
            self.features |= Feature.MAKES_GENERATOR
        start = len(self.found)
        self.walk(node)
        self._key(node)
        maker = dotted(node.func) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            maker = PICKED
        return [Assignment(maker, self.found[start:], dotted(node))]

    def _store(self, target: ast.expr, values: list[Assignment]) -> None:
        if isinstance(target, ast.Name):
            self.bound.add(target.id)
            self.variables.setdefault(target.id, []).extend(values)
        elif isinstance(target, ast.Attribute):
            self.walk(target.value)
            self.found.append(f".{target.attr}")
            self.changed.add(dotted(target.value))
            self.attributes.setdefault(target.attr, []).extend(values)
        elif isinstance(target, ast.Subscript):
            self.walk(target)
            self._store_item(target.value, [each for value in values for each in value.references])
        elif isinstance(target, ast.Starred):
            self._store(target.value, values)
        elif isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._store(part, [Assignment("", value.references) for value in values])

    def _store_item(self, container: ast.expr, references: list[str]) -> None:
        while isinstance(container, ast.Subscript):
            container = container.value
        self.changed.add(f"{dotted(container)}.{ITEM}")
        if isinstance(container, ast.Name):
            self.variables.setdefault(container.id, []).append(Assignment(ITEM, references))
        elif isinstance(container, ast.Attribute):
            self.attributes.setdefault(container.attr, []).append(Assignment(ITEM, references))

    def _loop(self, node: ast.For | ast.AsyncFor | ast.comprehension) -> None:
        self.features |= Feature.LOOPS
        for item in getattr(node.iter, "elts", ()):
            self._key(item)
        self._store(node.target, [Assignment("", value.references) for value in self._values(node.iter)])
        self.walk_all(node.ifs if isinstance(node, ast.comprehension) else [*node.body, *node.orelse])

    def _return(self, node: ast.Return) -> None:
        if node.value is not None:
            self._values(node.value)

    def _branch(self, node: ast.AST) -> None:
        self.features |= Feature.BRANCHES
        self.walk(node)

    def _choice(self, node: ast.If | ast.IfExp | ast.BoolOp | ast.Match | ast.While) -> None:
        self.features |= Feature.BRANCHES | Feature.LOOPS * isinstance(node, ast.While)
        self.walk_children(node)

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        self.features |= Feature.MAKES_GENERATOR | (0 if self._nesting else Feature.YIELDS)
        self.walk_children(node)

    def _nested(self, node: ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        self.features |= Feature.DEFINES_CODE | Feature.DEFINES_CLASS * isinstance(node, ast.ClassDef)
        self.bound.add(getattr(node, "name", ""))
        self._nesting += 1
        self._nested_scopes += 1
        self.walk_children(node)
        self._nesting -= 1

    def _parameter(self, node: ast.arg) -> None:
        self.found.append(f":{node.arg}")
        # A list of layers from a caller is as loose as one that is made here.
        given = node.annotation
        if isinstance(given, ast.Subscript) and dotted(given.value).lower().endswith("list"):
            item = dotted(given.slice)
            if item.endswith("Module"):
                self.found.append(item)
                self.variables.setdefault(node.arg, []).append(Assignment("", [item]))

    def _global(self, node: ast.Global) -> None:
        self.declared_global.update(node.names)

    def _import(self, node: ast.Import) -> None:
        for item in node.names:
            self._imports.append(Import(item.name, "", item.asname or "", self._when(node)))

    def _import_from(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for item in node.names:
            self._imports.append(Import(module, item.name, item.asname or item.name, self._when(node)))

    def _when(self, node: ast.AST) -> str:
        return "later" if getattr(node, "is_lazy", False) else self.when


_HANDLERS: dict[type, Callable[[Collector, Any], None]] = {
    ast.Constant: Collector._constant,
    ast.Name: Collector._name,
    ast.Attribute: Collector._attribute,
    ast.Subscript: Collector._subscript,
    ast.Call: Collector._call,
    ast.Return: Collector._return,
    ast.arg: Collector._parameter,
    ast.Global: Collector._global,
    ast.Import: Collector._import,
    ast.ImportFrom: Collector._import_from,
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set, ast.Dict), Collector._display),
    **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr), Collector._assign),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.comprehension), Collector._loop),
    **dict.fromkeys((ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.While), Collector._choice),
    **dict.fromkeys((ast.Yield, ast.YieldFrom), Collector._yield),
    **dict.fromkeys((ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), Collector._nested),
}
