"""Which parts of what a dataset or `collate_fn` returns are on the device because of some transfers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, NamedTuple

import libcst as cst

from torchmp_lint.fixes.edits import Declined
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import dotted, find, is_constant, last_name, string_value

_LEAVES_DEVICE = ("cpu", "item", "numpy", "tolist", "size", "dim", "numel", "shape", "len", "int", "float")


class Shape(NamedTuple):
    kind: Literal["tensor", "tuple", "dict", "every-value"]
    moved: tuple[str, ...] = ()
    """The positions or the keys, as they are written."""
    length: int = 0


def shape_of_items(
    module: ParsedModule, function: cst.FunctionDef, transfers: Collection[cst.CSTNode]
) -> Shape:
    """Declines unless the function does as well on the CPU: nothing else it uses may be on the device."""
    flow = _Flow(module, function, transfers)
    kind = cst.Yield if find(function.body, cst.Yield, into_functions=False) else cst.Return
    results: list[cst.CSTNode] = list(find(function.body, kind, into_functions=False))
    shapes = {flow.shape(getattr(result, "value", None)) for result in results}
    if len(shapes) != 1:
        raise Declined("it returns items of several shapes")
    return shapes.pop()


class _Flow:
    def __init__(
        self, module: ParsedModule, function: cst.FunctionDef, transfers: Collection[cst.CSTNode]
    ) -> None:
        self._module, self._function = module, function
        self._moved: set[cst.CSTNode] = set()
        """The expressions whose values are on the device."""
        self._placed: set[cst.CSTNode] = set()
        """Those that are items of a container, or results, and have not been found in the batch yet."""
        work: list[cst.CSTNode] = list(transfers)
        self._operands: list[cst.CSTNode] = []
        for node in work:
            self._moved.add(node)
            work += [after for after in self._next(node) if after not in work]
        if not all(operand in self._moved or self._is_number(operand) for operand in self._operands):
            raise Declined("it is combined with something that may be on the device")

    def _next(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        module = self._module
        parent = module.parents[node]
        if targets := [n for n in module.variables(self._function) if module.assigned_value(n) is node]:
            return [
                use
                for target in targets
                for use in module.uses(target)
                if module.start(use) >= module.end(node)
            ]
        if isinstance(parent, cst.Attribute):
            call = module.parents[parent]
            leaves = parent.attr.value in _LEAVES_DEVICE[:-3]
            if not leaves and isinstance(call, cst.Call) and call.func is parent:
                self._operands += [arg.value for arg in call.args if not _is_option(module, arg)]
                return [call]
            return [] if leaves or parent.attr.value in ("device", "dtype") else [parent]
        if isinstance(parent, cst.BinaryOperation):
            self._operands += [parent.left, parent.right]
            return [parent]
        if isinstance(parent, cst.UnaryOperation) or (
            isinstance(parent, cst.Subscript) and parent.value is node
        ):
            return [parent]
        if isinstance(parent, cst.Arg) and isinstance(call := module.parents[parent], cst.Call):
            if dotted(call.func) in _LEAVES_DEVICE:
                return []
            if module.qualified(call.func).startswith("torch."):
                self._operands += [arg.value for arg in call.args if not _is_option(module, arg)]
                return [call]
        if isinstance(parent, cst.Element | cst.DictElement | cst.DictComp | cst.Return | cst.Yield):
            self._placed.add(node)
            return []
        raise Declined("what is moved goes somewhere that cannot be followed")

    def _is_number(self, node: cst.CSTNode) -> bool:
        if isinstance(node, cst.Tuple | cst.List):
            return all(self._is_number(element.value) for element in node.elements)
        return is_constant(self._module.only_value(node) or node)

    def shape(self, result: cst.CSTNode | None) -> Shape:
        if result is None:
            raise Declined("it returns nothing")
        module = self._module
        if isinstance(result, cst.Name) and result not in self._moved:
            if len(module.uses(result)) > 1:
                raise Declined("the item is built in several steps")
            result = module.only_value(result) or result
        parts: dict[str, cst.CSTNode]
        if isinstance(result, cst.Tuple | cst.List) and all(
            isinstance(e, cst.Element) for e in result.elements
        ):
            parts = {str(index): element.value for index, element in enumerate(result.elements)}
            shape = Shape("tuple", length=len(parts))
        elif isinstance(result, cst.Dict) and all(
            string_value(getattr(e, "key", None)) for e in result.elements
        ):
            parts = {module.code(e.key): e.value for e in result.elements if isinstance(e, cst.DictElement)}
            shape = Shape("dict")
        elif isinstance(result, cst.DictComp):
            parts, shape = {"": result.value}, Shape("every-value")
        else:
            parts, shape = {"": result}, Shape("tensor")
        moved = tuple(key for key, part in parts.items() if part in self._moved)
        statement = module.small_statement(result)
        is_lost = any(
            node not in parts.values()
            and (module.is_within(node, statement or result) or not _is_result(module, node))
            for node in self._placed
        )
        if not moved or is_lost:
            raise Declined("the work on the device is not part of the batch")
        return shape._replace(moved=moved)


def _is_result(module: ParsedModule, node: cst.CSTNode) -> bool:
    return any(isinstance(ancestor, cst.Return | cst.Yield) for ancestor in module.ancestors(node))


def _is_option(module: ParsedModule, arg: cst.Arg) -> bool:
    return last_name(arg.keyword) in ("dim", "dtype", "device", "non_blocking") or module.qualified(
        arg.value
    ).startswith("torch.")
