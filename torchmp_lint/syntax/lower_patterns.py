"""A libcst visitor that lowers a pattern of a `match` to the condition that it amounts to."""

from __future__ import annotations

from collections.abc import Iterable

import libcst as cst

from torchmp_lint.syntax import ir
from torchmp_lint.syntax.lower_expressions import OPAQUE, ExpressionLowering

TRUE = ir.Literal(True)
_MATCH_THEMSELVES = ("bool", "bytes", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple")


def all_of(tests: Iterable[ir.Expr]) -> ir.Expr:
    operands = tuple(test for test in tests if test is not TRUE)
    return ir.Logic("and", operands) if len(operands) > 1 else operands[0] if operands else TRUE


class PatternLowering(cst.CSTVisitor):
    """As in `ExpressionLowering`, each method lowers its own children. Captures become `:=`."""

    def __init__(self, expressions: ExpressionLowering) -> None:
        super().__init__()
        self._expressions = expressions
        self._subject: ir.Expr = OPAQUE
        self._test: ir.Expr = OPAQUE

    def test(self, pattern: cst.CSTNode, subject: ir.Expr) -> ir.Expr:
        outer, self._subject = self._subject, subject
        pattern.visit(self)
        self._subject = outer
        return self._test

    def _give(self, tests: Iterable[ir.Expr]) -> bool:
        self._test = all_of(tests)
        return False

    def _capture(self, name: cst.Name | None, value: ir.Expr) -> ir.Expr:
        if name is None:
            return TRUE
        return ir.Logic("or", (ir.Walrus(self._expressions.expression(name), value), TRUE))

    def _is_a(self, kind: ir.Expr, at: int) -> ir.Expr:
        return ir.Call(ir.Name("isinstance", at), (self._subject, kind), (), at)

    def _compare(self, operator: str, node: cst.MatchValue | cst.MatchSingleton) -> bool:
        value = self._expressions.expression(node.value)
        return self._give([ir.Compare(self._subject, operator, value, self._expressions.number(node.value))])

    def visit_MatchValue(self, node: cst.MatchValue) -> bool:
        return self._compare("==", node)

    def visit_MatchSingleton(self, node: cst.MatchSingleton) -> bool:
        return self._compare("is", node)

    def visit_MatchAs(self, node: cst.MatchAs) -> bool:
        inner = self.test(node.pattern, self._subject) if node.pattern else TRUE
        return self._give([inner, self._capture(node.name, self._subject)])

    def visit_MatchOr(self, node: cst.MatchOr) -> bool:
        choices = tuple(self.test(choice.pattern, self._subject) for choice in node.patterns)
        return self._give([ir.Logic("or", choices)])

    def visit_MatchClass(self, node: cst.MatchClass) -> bool:
        subject, kind = self._subject, self._expressions.expression(node.cls)
        at = self._expressions.number(node.cls)
        tests = [self._is_a(kind, at)]
        for place, part in enumerate(node.patterns):
            field = ir.Subscript(ir.Attribute(kind, "__match_args__", at), ir.Literal(place), at)
            by_place = ir.Call(ir.Name("getattr", at), (subject, field), (), at)
            is_whole = isinstance(kind, ir.Name) and kind.name in _MATCH_THEMSELVES
            tests.append(self.test(part.value, subject if is_whole else by_place))
        tests += [self.test(part.pattern, ir.Attribute(subject, part.key.value, at)) for part in node.kwds]
        return self._give(tests)

    def visit_MatchMapping(self, node: cst.MatchMapping) -> bool:
        subject, at = self._subject, self._expressions.number(node)
        tests = [self._is_a(ir.Name("dict", at), at)]
        for element in node.elements:
            key = self._expressions.expression(element.key)
            tests.append(ir.Compare(key, "in", subject, at))
            tests.append(self.test(element.pattern, ir.Subscript(subject, key, at)))
        return self._give([*tests, self._capture(node.rest, subject)])

    def _sequence(self, node: cst.MatchList | cst.MatchTuple) -> bool:
        subject, at, parts = self._subject, self._expressions.number(node), node.patterns
        star = next((place for place, part in enumerate(parts) if isinstance(part, cst.MatchStar)), None)
        length = ir.Call(ir.Name("len", at), (subject,), (), at)
        tests = [
            self._is_a(ir.Display("tuple", (ir.Name("list", at), ir.Name("tuple", at)), at), at),
            ir.Compare(
                length, "==" if star is None else ">=", ir.Literal(len(parts) - (star is not None)), at
            ),
        ]
        for place, part in enumerate(parts):
            if isinstance(part, cst.MatchStar):
                bounds = ir.Literal(place), ir.Literal(place + 1 - len(parts) or None), ir.Literal(None)
                tests.append(self._capture(part.name, ir.Subscript(subject, ir.Slice(bounds), at)))
            else:
                index = place if star is None or place < star else place - len(parts)
                tests.append(self.test(part.value, ir.Subscript(subject, ir.Literal(index), at)))
        return self._give(tests)

    def visit_MatchList(self, node: cst.MatchList) -> bool:
        return self._sequence(node)

    def visit_MatchTuple(self, node: cst.MatchTuple) -> bool:
        return self._sequence(node)
