"""The conditions under which a place in the code is reached, read from the code when a model asks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torchmp_lint.analysis.core.codebase import Codebase
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import targets_in, walk
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import CONFIG, NOWHERE, Site

Nesting = list[tuple[tuple[object, ...], int]]
"""The nodes around a place, outermost first, each with the number of its part that leads there."""


class Guard(NamedTuple):
    chunk: tuple[str, str]
    test: ir.Expr
    outcome: bool
    statement: ir.If | ir.Conditional | None = None
    is_assertion: bool = False

    @property
    def meaning(self) -> tuple[object, bool]:
        """Equal for the same condition in another place."""
        test, outcome = self.test, self.outcome
        while isinstance(test, ir.Not):
            test, outcome = test.operand, not outcome
        if isinstance(test, ir.Compare) and test.operator == "!=":
            test, outcome = test._replace(operator="=="), not outcome
        return shape(test), outcome


def nesting(m: Machine, site: Site) -> Nesting:
    return m.code.memoised(_nesting, m.code, site)


def _nesting(code: Codebase, site: Site) -> Nesting:
    def search(node: tuple[object, ...]) -> Nesting | None:
        for index, part in enumerate(node):
            if isinstance(part, tuple) and (found := search(part)) is not None:
                return [(node, index), *found]
        return [(node, -1)] if getattr(node, "at", None) == site.at else None

    is_in_code = site.at != NOWHERE and site.chunk != CONFIG
    return (search(code.block(site.file, site.chunk)) if is_in_code else None) or []


def node_at(m: Machine, site: Site) -> object:
    around = nesting(m, site)
    return around[-1][0] if around else None


def route_to(m: Machine, site: Site) -> tuple[Site, ...]:
    """A place in the running code and the calls that led to it, innermost first."""
    sites, caller = [site], m.context.caller
    while caller:
        sites.append(caller.site)
        caller = caller.outer
    return tuple(sites)


def guards_on(m: Machine, route: Iterable[Site]) -> list[Guard]:
    return [guard for site in route for guard in within(site, nesting(m, site))]


def within(site: Site, around: Nesting) -> Iterator[Guard]:
    chunk = site.file, site.chunk
    for place, (node, index) in enumerate(around):
        if isinstance(node, (ir.If, ir.Conditional)) and index in (1, 2):
            if not isinstance(node.test, ir.Literal):  # a method's chunk is wrapped in `if 1:`
                yield Guard(chunk, node.test, index == 1, node)
        elif isinstance(node, ir.While) and index == 1:
            yield Guard(chunk, node.test, True)
        elif isinstance(node, ir.Logic):
            earlier = node.operands[: around[place + 1][1]]
            yield from (Guard(chunk, operand, node.operator == "and") for operand in earlier)
        elif isinstance(node, ir.Call) and index == -1 and (name := _name_that_picks(node.callee)):
            yield Guard(chunk, name, True)
        elif isinstance(node, ir.Comprehension):
            yield from (Guard(chunk, test, True) for clause in node.clauses for test in clause.tests)
        elif type(node) is tuple:
            for statement in node[:index]:
                if isinstance(statement, ir.If) and leaves(statement.body) != leaves(statement.otherwise):
                    yield Guard(chunk, statement.test, leaves(statement.otherwise), statement)
                elif isinstance(statement, ir.Evaluate) and _is_an_assertion(statement.value):
                    yield Guard(chunk, statement.value, True, is_assertion=True)


def _name_that_picks(callee: ir.Expr) -> ir.Expr | None:
    """`getattr(solver, args.mode)()` decides by the mode as an `if` would."""
    if isinstance(callee, ir.Call) and shape(callee.callee) == "getattr" and len(callee.args) > 1:
        return None if isinstance(callee.args[1], ir.Literal) else callee.args[1]
    return None


def are_alternatives(m: Machine, first: Site, second: Site, *, in_one_pass: bool) -> bool:
    """Whether two places lie in different arms of one `if`, which no loop repeats unless `in_one_pass`."""
    pairs = zip(nesting(m, first), nesting(m, second), strict=False) if first[:2] == second[:2] else ()
    for (node, own), (_, other) in pairs:
        if isinstance(node, (ir.For, ir.While)) and not in_one_pass:
            return False
        if own != other:
            return isinstance(node, ir.If) and {own, other} == {1, 2}
    return False


def is_in_other_arm(m: Machine, own: Site, other: Site) -> bool:
    """Whether `other` lies in the other arm of the innermost `if` around `own`."""
    arms = [(node, index) for node, index in nesting(m, own) if isinstance(node, ir.If) and index in (1, 2)]
    around = nesting(m, other) if own[:2] == other[:2] else []
    return any(node is inner and index == 3 - arm for inner, arm in arms[-1:] for node, index in around)


def exclude_each_other(m: Machine, first: Site, second: Site) -> bool:
    """Whether two places of one function ask opposite things of a setting that it never assigns."""
    if first[:2] != second[:2]:
        return False
    assigned = m.code.memoised(_assigned_in, m.code, first.file, first.chunk)

    def demands(site: Site) -> set[tuple[object, bool]]:
        # An earlier jump is among the guards of what follows it, and would exclude every later place.
        around = nesting(m, site)
        enclosing = (
            each for each in within(site, around) if any(each.statement is node for node, _ in around)
        )
        parts = (part for guard in enclosing for part in _conjuncts(guard.test, guard.outcome))
        return {(name, outcome) for name, outcome in parts if name not in assigned}

    return not demands(first).isdisjoint((name, not outcome) for name, outcome in demands(second))


def _assigned_in(code: Codebase, file: str, chunk: str) -> set[object]:
    return set(map(shape, targets_in(code.block(file, chunk))))


def _conjuncts(test: ir.Expr, outcome: bool) -> Iterator[tuple[object, bool]]:
    """The variables and attributes whose truth follows from the outcome of a test."""
    if isinstance(test, ir.Not):
        yield from _conjuncts(test.operand, not outcome)
    elif isinstance(test, ir.Logic) and (test.operator == "and") == outcome:
        yield from (part for each in test.operands for part in _conjuncts(each, outcome))
    elif isinstance(test, (ir.Name, ir.Attribute)):
        yield test.name, outcome


def leaves(block: object) -> bool:
    """Whether a block ends with a jump."""
    return type(block) is tuple and bool(block) and isinstance(block[-1], ir.Jump)


def _is_an_assertion(value: ir.Expr) -> bool:
    if isinstance(value, ir.Call):
        return isinstance(value.callee, ir.Name) and value.callee.name in ("isinstance", "hasattr")
    return not isinstance(value, (ir.Literal, ir.Yield, ir.Opaque))


def is_tried(m: Machine, site: Site, exception: str) -> bool:
    """Whether the place is in a `try` of its own function that catches this, or in that one's handler.

    The handler of a `try` that catches everything counts only if it or the body takes a `.module`
    that the other does without.
    """
    return any(
        isinstance(node, ir.Try)
        and (index == 0 or (index == 1 and (exception in node.caught or _tries_both_sides(node))))
        and not {exception, "Exception", "BaseException"}.isdisjoint(node.caught)
        # One around a loop is there for whatever may go wrong, not for this.
        and (
            _repeats_bare(node.body, node.handlers)
            or not any(isinstance(part, (ir.For, ir.While)) for part in walk(node.body))
        )
        for node, index in nesting(m, site)
    )


def _repeats_bare(wrapped: object, bare: object) -> bool:
    """Whether the second code reads `model.head` where the first reads `model.module.head`."""
    reads = (each for each in walk(wrapped) if isinstance(each, ir.Attribute))
    inner = {
        each.name for each in reads if isinstance(each.base, ir.Attribute) and each.base.name == "module"
    }
    return any(isinstance(each, ir.Attribute) and each.name in inner for each in walk(bare))


def _tries_both_sides(node: ir.Try) -> bool:
    takes_module = any(isinstance(each, ir.Attribute) and each.name == "module" for each in walk(node.body))
    return takes_module or _repeats_bare(node.handlers, node.body)


def shape(node: object, without: str = "") -> object:
    """Code without its places, and of each variable only the last name. `without` drops an attribute."""
    if isinstance(node, ir.Attribute) and node.name == without:
        return shape(node.base, without)
    if isinstance(node, (ir.Name, ir.Attribute)):
        return node.name
    if not isinstance(node, tuple):
        return node
    parts = node[:-1] if getattr(node, "_fields", ("",))[-1:] == ("at",) else node
    return type(node), *(shape(part, without) for part in parts)


def names_in(code: object) -> set[str]:
    """The variables, functions and texts that code mentions. Of `args.world_size` only the last counts."""
    nodes = list(walk(code))
    bases = {id(node.base) for node in nodes if isinstance(node, (ir.Attribute, ir.Subscript))}
    return {
        node.value if isinstance(node, ir.Literal) else node.name  # type: ignore[misc]
        for node in nodes
        if (isinstance(node, (ir.Name, ir.Attribute)) and id(node) not in bases)
        or (isinstance(node, ir.Literal) and isinstance(node.value, str))
    }
