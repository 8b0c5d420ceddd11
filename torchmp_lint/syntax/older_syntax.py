"""Rewrite syntax that is newer than the running Python, so that `ast` can index it. Every line stays put."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

import libcst as cst

from torchmp_lint.syntax.limits import check_nesting

_Definition = TypeVar("_Definition", cst.FunctionDef, cst.ClassDef)
_STRINGS = ("FormattedString", "TemplatedString", "ConcatenatedString")
_code = cst.Module(()).code_for_node


def in_older_syntax(text: str) -> str:
    """Raises `SyntaxError` if libcst does not take it either."""
    check_nesting(text)
    try:
        return cst.parse_module(text).visit(_Rewriter()).code
    except Exception as error:  # libcst raises several unrelated types, which differ between its versions
        raise SyntaxError(str(error)) from error


def upgrade_advice() -> str:
    """What to add to a syntax error if the fault may lie with an old libcst."""
    reads_newest = hasattr(cst, "LazyImport")
    return "" if reads_newest else "; if it is syntax from Python 3.14 or later, upgrade libcst to 1.10"


def _line_breaks(node: cst.CSTNode | None) -> int:
    return _code(node).count("\n") if node else 0


def _fields(node: Any) -> Iterator[cst.BaseExpression]:
    """The expressions inside a string."""
    if isinstance(node, cst.ConcatenatedString):
        yield from _fields(node.left)
        yield from _fields(node.right)
    else:
        yield from (part.expression for part in getattr(node, "parts", ()) if hasattr(part, "expression"))


class _Rewriter(cst.CSTTransformer):
    def on_visit(self, node: cst.CSTNode) -> bool:
        return type(node).__name__ not in _STRINGS

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if type(original_node).__name__ not in _STRINGS:
            return super().on_leave(original_node, updated_node)
        # A string becomes the tuple of its fields, whatever quotes and comments they hold.
        fields = (field.visit(self) for field in _fields(original_node))
        items = "".join(f"({_code(field)})," for field in fields if isinstance(field, cst.CSTNode))
        padding = "\n" * (_line_breaks(original_node) - items.count("\n"))
        return cst.parse_expression(f"({items}{padding})")

    def _without_type_parameters(self, node: _Definition) -> _Definition:
        padding = cst.SimpleWhitespace("\\\n" * _line_breaks(node.type_parameters))
        changes = {"type_parameters": None, "whitespace_after_name": padding}
        return node.with_changes(**changes) if node.type_parameters else node

    def leave_FunctionDef(self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef) -> Any:
        return self._without_type_parameters(updated_node)

    def leave_ClassDef(self, original_node: cst.ClassDef, updated_node: cst.ClassDef) -> Any:
        return self._without_type_parameters(updated_node)

    def leave_TypeAlias(self, original_node: cst.TypeAlias, updated_node: cst.TypeAlias) -> Any:
        blank = cst.parse_expression("(" + "\n" * _line_breaks(original_node) + ")")
        return cst.Expr(blank, semicolon=updated_node.semicolon)

    def leave_LazyImport(self, original_node: Any, updated_node: Any) -> Any:
        return cst.Import(updated_node.names, updated_node.semicolon)

    def leave_LazyImportFrom(self, original_node: Any, updated_node: Any) -> Any:
        parts = ("module", "names", "relative", "lpar", "rpar", "semicolon", "whitespace_after_import")
        return cst.ImportFrom(**{part: getattr(updated_node, part) for part in parts})

    def leave_ExceptHandler(self, original_node: cst.ExceptHandler, updated_node: Any) -> Any:
        kinds = updated_node.type
        if isinstance(kinds, cst.Tuple) and not kinds.lpar:
            kinds = kinds.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        return updated_node.with_changes(type=kinds)

    def leave_TryStar(self, original_node: cst.TryStar, updated_node: cst.TryStar) -> Any:
        plain = (
            cst.ExceptHandler(each.body, each.type, each.name, each.leading_lines)
            for each in updated_node.handlers
        )
        handlers = [self.leave_ExceptHandler(each, each) for each in plain]
        node = updated_node
        return cst.Try(node.body, handlers, node.orelse, node.finalbody, node.leading_lines)

    def leave_Index(self, original_node: cst.Index, updated_node: cst.Index) -> Any:
        return cst.Index(updated_node.value)

    def leave_Annotation(self, original_node: cst.Annotation, updated_node: cst.Annotation) -> Any:
        starred = updated_node.annotation
        is_starred = isinstance(starred, cst.StarredElement)
        return updated_node.with_changes(annotation=getattr(starred, "value") if is_starred else starred)  # noqa: B009

    def _without_star(self, original_node: Any, updated_node: Any) -> Any:
        element = updated_node.elt
        return updated_node.with_changes(
            elt=element.value if isinstance(element, cst.StarredElement) else element
        )

    leave_ListComp = leave_SetComp = leave_GeneratorExp = _without_star

    def leave_StarredDictComp(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        return cst.SetComp(node.value, node.for_in, node.lbrace, node.rbrace, node.lpar, node.rpar)
