"""Whether a loop or a call goes through all of a loader's batches, read from the code on the way to them.

A route is the place that iterates the loader and the calls that led to it, innermost first.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.events import Loop
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.surroundings import names_in
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

FEW_BATCHES = 32
"""So many cannot use up a process's descriptors, of which it has at least 256."""
_CUTTING = ("islice", "range", "next", "takewhile", "filter")
_ADAPTERS = ("enumerate", "zip", "iter", "list", "tuple", "tqdm", "cycle")
"""These give an item for each one that they are given."""


def is_loop_over(m: Machine, loop: Loop, route: tuple[Site, ...]) -> bool:
    """Whether each pass of the loop takes a new batch, and nothing ends it early."""
    head = surroundings.node_at(m, loop.site)
    if not isinstance(head, (ir.For, ir.Clause, ir.While)):
        return False
    for site in _outwards(m, route):
        variables = _assigned_to(m, site)
        here = site.at if site[:2] == loop.site[:2] else None
        if not isinstance(head, ir.While) and (site == loop.site or _gives(head.source, here, variables)):
            return not _is_cut_short(head)
        if not isinstance(head, ir.Clause) and _advances(head.body, variables):
            return _is_long(head, loop)
    return False


def picks_the_loader(m: Machine, loop: Loop, iterated: Site | None) -> bool:
    """Whether a loop goes through several loaders, as `for name, loader in loaders.items()` does."""
    if iterated is None or iterated[:2] != loop.site[:2] or loop.counts_only:
        return False
    outer, inner = surroundings.node_at(m, loop.site), surroundings.node_at(m, iterated)
    return (
        isinstance(outer, ir.For)
        and isinstance(inner, ir.For)
        and _gives(inner.source, None, names_in(outer.target))
    )


def counts_epochs(m: Machine, loop: Loop) -> bool:
    head = surroundings.node_at(m, loop.site)
    return isinstance(head, ir.For) and any(suggests("epoch", name) for name in names_in(head.target))


def is_call_over(m: Machine, call: Site, route: tuple[Site, ...]) -> bool:
    """The same for a call such as `list(loader)`."""
    node = surroundings.node_at(m, call)
    places = (site.at for site in _outwards(m, route) if site[:2] == call[:2])
    return not _picks(node) and any(_gives(node, at) for at in places)


def _outwards(m: Machine, route: tuple[Site, ...]) -> Iterator[Site]:
    """The route, as far as each function on it hands all the batches to its caller."""
    for site in route:
        yield site
        if not any(_hands_on(node, site.at) for node, _ in surroundings.nesting(m, site)):
            return


def _hands_on(node: object, at: int) -> bool:
    if isinstance(node, ir.For) and (node.at == at or _gives(node.source, at)):
        always = (each.value for each in node.body if isinstance(each, ir.Evaluate))
        return any(isinstance(each, ir.Yield) for each in always) and not _is_cut_short(node)
    if isinstance(node, ir.Yield):
        return node.delegates and (node.at == at or _gives(node.value, at)) and not _picks(node)
    return isinstance(node, ir.Jump) and _gives(node.value, at) and not _picks(node)


def _gives(code: object, at: int | None, variables: Collection[str] = ()) -> bool:
    """Whether an expression is the one at that place, or one of the variables, perhaps inside `enumerate`."""
    if isinstance(code, (ir.Name, ir.Attribute)):
        return code.name in variables
    if isinstance(code, ir.Comprehension):
        return code.clauses[0].at == at or _gives(code.clauses[0].source, at, variables)
    if not isinstance(code, ir.Call):
        return False
    is_adapter = not names_in(code.callee).isdisjoint(_ADAPTERS)
    return code.at == at or (is_adapter and any(_gives(each, at, variables) for each in code.args))


def _assigned_to(m: Machine, site: Site) -> set[str]:
    """The variables that get all the batches here, as in `bar = tqdm(enumerate(loader))`."""
    made = next((node for node, _ in surroundings.nesting(m, site) if isinstance(node, ir.Assign)), None)
    return names_in(made.targets) if made and _gives(made.value, site.at) and not _picks(made) else set()


def _picks(code: object) -> bool:
    """Whether an expression may take only some of the items."""
    return not names_in(code).isdisjoint(_CUTTING) or any(
        isinstance(node, ir.Clause) and node.tests for node in walk(code)
    )


def _is_cut_short(loop: ir.For | ir.Clause) -> bool:
    return _picks(loop.source) or bool(_exits(loop))


def _exits(code: object) -> list[ir.Jump]:
    return [node for node in walk(code) if isinstance(node, ir.Jump) and node.kind in ("break", "return")]


def _advances(block: ir.Block, iterators: set[str]) -> bool:
    """Whether the block always takes the next item of one of these."""
    for statement in block:
        if isinstance(statement, ir.Try) and _advances(statement.body, iterators):
            return True
        call = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(call, ir.Call) and names_in(call.callee) & {"next", "__next__"}:
            source = call.callee.base if isinstance(call.callee, ir.Attribute) else call.args[:1]
            if not iterators.isdisjoint(names_in(source)):
                return True
    return False


def _is_long(head: ir.For | ir.While, loop: Loop) -> bool:
    """Whether a loop that calls `next` runs until the batches end, for a measured length, or many times."""
    at_the_end = [
        jump
        for node in walk(head.body)
        if isinstance(node, ir.Try) and "StopIteration" in node.caught
        for jump in _exits(node.handlers)
    ]
    if any(jump not in at_the_end for jump in _exits(head.body)):
        return False
    if isinstance(head, ir.While):
        return loop.endless
    if loop.count is not None:
        return loop.count > FEW_BATCHES
    return "range" in names_in(head.source) and not loop.counts_only
