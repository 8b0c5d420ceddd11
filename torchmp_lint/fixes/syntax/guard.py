"""Put module-level statements under a main guard, without changing the order of anything that matters."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

import libcst as cst

from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Edit, apply
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.effects import Does, Effects, effects_of
from torchmp_lint.fixes.syntax.linking import is_from_project
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import Definition, find, is_main_guard, last_name, only_statement


class Step(NamedTuple):
    """A module-level statement."""

    node: cst.CSTNode
    effects: Effects

    @property
    def is_inert(self) -> bool:
        """Whether all that it does is bind names."""
        does = self.effects.does & ~Does.CALLS if isinstance(self.node, Definition) else self.effects.does
        return (
            not does
            and not self.effects.mutates
            and not isinstance(self.node, cst.For | cst.While | cst.With)
        )

    @property
    def is_open_guard(self) -> bool:
        """Whether it is a guard to which statements can be added."""
        node = self.node
        is_plain = (
            isinstance(node, cst.If) and node.orelse is None and isinstance(node.body, cst.IndentedBlock)
        )
        return is_plain and is_main_guard(node)


def steps_of(draft: Draft, module: ParsedModule, skip: Container[cst.CSTNode] = ()) -> list[Step]:
    return [Step(node, effects_of(draft, module, node, skip)) for node in module.tree.body]


def gather(
    draft: Draft, module: ParsedModule, steps: Sequence[Step], moving: Container[int]
) -> list[list[int]]:
    """The statements of each guard, existing ones included. One guard is enough unless order forbids it."""
    groups: list[list[int]] = [[]]
    for index, step in enumerate(steps):
        has_guard = any(steps[member].is_open_guard for member in groups[-1])
        if step.is_open_guard or index in moving:
            if step.is_open_guard and has_guard:
                groups.append([])
            groups[-1].append(index)
        elif has_guard or not all(_can_overtake(draft, module, step, steps[member]) for member in groups[-1]):
            groups.append([])
    return [group for group in groups if any(index in moving for index in group)]


def _can_overtake(draft: Draft, module: ParsedModule, later: Step, earlier: Step) -> bool:
    if later.effects.reads & (earlier.effects.changes | earlier.effects.may_mutate):
        return False
    # A message may come a little later, so long as the output keeps its order and its values.
    is_message = (
        earlier.effects.does == Does.CALLS | Does.PRINTS
        and isinstance(only_statement(earlier.node), cst.Expr)
        and not later.effects.does & (Does.PRINTS | Does.READS_FILES)
        and not earlier.effects.reads & (later.effects.changes | later.effects.may_mutate)
        and len(find(earlier.node, cst.Call)) == 1
        and last_name(find(earlier.node, cst.Call)[0]) == "print"
    )
    if is_message or not later.is_inert:
        return is_message
    for name in module.variables(later.node, into_functions=False):
        if module.is_stored(name) and module.is_global(name):
            origin = module.imported_name(name)
            # An import may read the files, settings or start method that the earlier statement made.
            if (
                origin
                and earlier.effects.does & (Does.ACTS | Does.SETS_UP)
                and is_from_project(draft, module, origin)
            ):
                return False
            is_rebound = len(module.bindings(name)) > 1 and not module.qualified(name)
            if is_rebound or (name.value in earlier.effects.reads and not origin):
                return False
    return True


def put_under_guard(module: ParsedModule, steps: Sequence[Step], group: Sequence[int]) -> list[Edit]:
    guard = next((index for index in group if steps[index].is_open_guard), None)
    anchor = group[-1] if guard is None else guard
    while guard is None and anchor - 1 in group:
        anchor -= 1
    node = steps[anchor].node
    is_open = guard is not None and isinstance(node, cst.If)
    first = layout.block_of(node)[0] if is_open and isinstance(node, cst.If) else None
    indent = layout.indent_of(module, first) if first else module.tree.default_indent

    edits, sunk = [], ""
    for index in group:
        start, end = _extent(module, steps, index)
        indenting = layout.reindent(module, steps[index].node, start, end, "", indent)
        if index < anchor:
            sunk += apply(module.text, indenting, start, end)
            edits.append(module.splice(start, end, ""))
        elif index != guard:
            edits += indenting
    gap = (
        "\n"
        if sunk.startswith("\n") or (sunk and module.text[_extent(module, steps, anchor)[0]] == "\n")
        else ""
    )
    sunk = sunk.lstrip("\n") + gap
    if first is not None:
        return [module.insert(layout.top_of(module, first), sunk), *edits]

    top = start = _extent(module, steps, anchor)[0]
    while not module.text[top : layout.next_line(module, top)].strip():
        top = layout.next_line(module, top)
    blank_lines = module.text.count("\n", start, top)
    wanted = 0 if anchor == 0 else 2 if isinstance(steps[anchor - 1].node, Definition) else 1
    header = "\n" * max(wanted - blank_lines, 0) + f"if __name__ == {module.quoted('__main__')}:\n"
    end = _extent(module, steps, group[-1])[1]
    if module.text[end : end + 1].strip():
        edits.append(module.insert(end, "\n"))
    return [module.insert(top, header + sunk), *edits]


def _extent(module: ParsedModule, steps: Sequence[Step], index: int) -> tuple[int, int]:
    """A statement's lines, with the comments and blank lines since the one before."""
    node = steps[index].node
    start = layout.bottom_of(module, steps[index - 1].node) if index else layout.top_of(module, node)
    return start, layout.bottom_of(module, node)
