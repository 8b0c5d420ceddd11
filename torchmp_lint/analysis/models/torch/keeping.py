"""Whether what a loop over a loader puts into a container piles up there."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import containers, surroundings
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.surroundings import names_in, shape
from torchmp_lint.analysis.core.traces import Step
from torchmp_lint.analysis.core.values import UNKNOWN, Container, Instance, Value, integer, options
from torchmp_lint.analysis.models.torch import epochs
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_MANY_BATCHES = 256
"""So many use up the descriptors of a process with the lowest usual limit."""
_EMPTYING = ("clear", "pop", "popleft", "remove", "popitem")


def is_for_good(m: Machine, loader: Instance, source: tuple[Site, ...], step: Step) -> bool:
    """Whether each batch of the loop adds to the container, and nothing in the loop bounds or empties it.

    `source` is the place that iterates the loader, and the calls that led there.
    """
    keeper = step.other
    if not isinstance(keeper, Container) or keeper.is_bounded:
        return False
    if step.name == "collected":
        # Programs mostly make a list of a small loader, so one of unknown length is not suspected.
        is_whole = epochs.is_call_over(m, step.site, source) and m.first_time("kept", step.site, loader)
        return is_whole and (_batch_count(m, loader) or 0) > _MANY_BATCHES
    loop = next((each for each in m.context.loops[::-1] if epochs.is_loop_over(m, each, source)), None)
    if loop is None:
        return False
    loop_site = loop.site
    if not m.first_time("kept", step.site, loop_site, loader):
        return False
    if (count := _batch_count(m, loader)) is not None and count <= epochs.FEW_BATCHES:
        return False
    route = surroundings.route_to(m, step.site)
    inside = route[: 1 + next((n for n, each in enumerate(route) if each[:2] == loop_site[:2]), len(route))]
    nestings = [surroundings.nesting(m, each) for each in inside]
    head = next((n for n, (node, _) in enumerate(nestings[-1]) if _is_the_loop(node, loop_site)), None)
    if head is None:
        return False
    nestings[-1] = nestings[-1][head:]
    statement, change = nestings[-1][0][0], nestings[0][-1][0]
    guards = [
        guard
        for site, around in zip(inside, nestings, strict=True)
        for guard in surroundings.within(site, around)
        if not (guard.is_assertion or (isinstance(statement, ir.While) and guard.test is statement.test))
    ]
    if not all(_is_a_switch(guard.test) for guard in guards):
        return False
    if isinstance(statement, ir.Comprehension):
        return statement.kind == "list" and keeper.born < loop.began
    holder = _holder(change, statement, _arguments(nestings))
    code = (statement, *(around[0][0] for around in nestings[:-1]))
    names = names_in(_root(holder))
    flags = names_in(tuple(guard.test for guard in guards))
    # What is looked up, as in `results[name].append(...)`, may be made on the way by a table that is older.
    outlives = keeper.born < loop.began or isinstance(holder, (ir.Subscript, ir.Call))
    return bool(names) and outlives and (names | flags).isdisjoint(_changed_in(code, change))


def _is_a_switch(test: ir.Expr) -> bool:
    """Whether a condition only reads a flag or a mode, as `phase == "val"` does."""
    if isinstance(test, ir.Not):
        return _is_a_switch(test.operand)
    if isinstance(test, ir.Compare) and isinstance(test.right, ir.Literal):
        return isinstance(test.right.value, str) and _is_a_switch(test.left)
    return isinstance(test, (ir.Name, ir.Attribute))


def _is_the_loop(node: object, site: Site) -> bool:
    heads = (
        node.clauses
        if isinstance(node, ir.Comprehension)
        else (node,)
        if isinstance(node, (ir.For, ir.While))
        else ()
    )
    return any(head.at == site.at for head in heads)


def _batch_count(m: Machine, loader: Instance) -> float | None:
    """The most batches that a loader may give, if that is known."""

    def length(dataset: Value) -> int | None:
        if isinstance(dataset, Container):
            return containers.stored(dataset).count
        if isinstance(dataset, Instance):
            return integer(m.aside(partial(m.invoke, dataset, "__len__", loader.site)))
        return None

    with m.unrecorded():
        lengths = [length(each) for each in options(loader.cell.get("dataset", UNKNOWN))]
    size = integer(loader.cell.get("batch_size")) or 1
    return None if None in lengths else max(each or 0 for each in lengths) / size


def _arguments(nestings: list[surroundings.Nesting]) -> dict[object, object]:
    """What the loop passes for each parameter of a helper that it calls."""
    call = nestings[-1][-1][0]
    helper = next((node for node, _ in nestings[0] if isinstance(node, ir.FunctionDef)), None)
    if len(nestings) != 2 or helper is None or not isinstance(call, ir.Call):
        return {}
    names = (each.name for each in helper.parameters if each.name != "self")
    return dict((*zip(names, call.args, strict=False), *call.keywords))


def _holder(change: object, loop: object, arguments: dict[object, object]) -> object:
    """The expression for the container that a statement adds to."""
    if isinstance(change, ir.Call) and isinstance(change.callee, ir.Attribute):
        return change.callee.base
    if isinstance(change, ir.Update):
        return change.target
    # Under any key but the name of a sample or the number of the batch, a later one may take its place.
    is_counted = (
        isinstance(loop, ir.For)
        and "enumerate" in names_in(loop.source)
        and isinstance(loop.target, ir.Display)
    )
    if (
        isinstance(change, ir.Subscript)
        and isinstance(change.key, ir.Name)
        and suggests("sample_name", change.key.name)
    ):
        return change.base
    if isinstance(change, ir.Subscript) and is_counted:
        key = arguments.get(shape(change.key), change.key)
        return change.base if shape(key) == shape(loop.target.items[0]) else None  # type: ignore[attr-defined]
    return None


def _root(holder: object) -> object:
    """The variable or attribute in which a container is found."""
    if isinstance(holder, ir.Subscript):
        return _root(holder.base)
    if isinstance(holder, ir.Call):
        return _root(holder.callee.base) if isinstance(holder.callee, ir.Attribute) else None
    return holder


def _changed_in(code: object, change: object) -> set[str]:
    """The variables that code assigns or takes items from, other than by `change`."""
    changed: list[object] = []
    for node in walk(code):
        if isinstance(node, ir.Assign):
            changed += [part for each in node.targets for part in getattr(each, "items", (each,))]
        elif isinstance(node, (ir.For, ir.Delete)):
            changed.append(node.target)
        elif isinstance(node, ir.Attribute) and node.name in _EMPTYING:
            changed.append(node.base)
    return names_in(tuple(_root(each) for each in changed if each is not change))
