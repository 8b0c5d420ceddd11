"""Run statements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torchmp_lint.analysis.core import (
    by_name,
    cleanup,
    containers,
    definitions,
    flags,
    guards,
    hooks,
    imports,
    loops,
    names,
    platform_tests,
    traces,
)
from torchmp_lint.analysis.core.branches import branch
from torchmp_lint.analysis.core.events import Access, Departure
from torchmp_lint.analysis.core.expressions import operate
from torchmp_lint.analysis.core.frames import leave
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import targets_in
from torchmp_lint.analysis.core.ranks import as_seen
from torchmp_lint.analysis.core.surroundings import shape
from torchmp_lint.analysis.core.values import (
    BUFFER,
    DELETED,
    FALSE,
    INHERITED,
    MAYBE_MODULE,
    NEVER,
    NONE,
    PARAMETER,
    PRIVATE,
    SMALL,
    UNKNOWN,
    Const,
    Items,
    Sequence,
    Tensor,
    Unknown,
    Value,
    instances,
    one_for_each,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import TOP_LEVEL, Site

_ONE = ir.Literal(1)


def run_block(m: Machine, block: ir.Block) -> bool:
    for node in block:  # noqa: SIM110 - `all` would add a generator to the hottest loop
        if not _STATEMENTS[type(node)](m, node):
            return False
    return True


def _path(m: Machine, block: ir.Block) -> Value | None:
    return NONE if run_block(m, block) else None


def assign(m: Machine, target: ir.Expr, value: Value, source: Site) -> None:
    if isinstance(target, ir.Name):
        names.bind(m, target.name, value, target.at)
        if m.frame.function is None:
            by_name.note_variable(m, target.name, value)
    elif isinstance(target, ir.Attribute):
        owner = m.evaluate(target.base)
        if (
            isinstance(owner, Unknown)
            and isinstance(target.base, ir.Name)
            and (known := hooks.identify_by_attribute.run(m, target.name, value, m.site(target.base.at)))
        ):
            owner = known
            assign(m, target.base, owner, source)
        m.set_attribute(owner, target.name, value, m.site(target.at), source)
    elif isinstance(target, ir.Subscript):
        base, site = m.evaluate(target.base), m.site(target.at)
        read = m.log.events[-1] if m.log.events and isinstance(target.base, ir.Attribute) else None
        containers.set_item(m, base, m.evaluate(target.key), value, site)
        if (
            traits_of(base) & PRIVATE
            and isinstance(read, Access)
            and read.name == getattr(target.base, "name", "")
        ):
            m.emit(Access(site, read.owner, read.name, read.function, value, in_place=True))
    elif isinstance(target, ir.Display):
        _unpack(m, target.items, value, source)


def _unpack(m: Machine, targets: tuple[ir.Expr, ...], value: Value, source: Site) -> None:
    given = [option for option in options(value) if option != NONE]
    if len(given) > 1 and any(isinstance(option, Sequence) for option in given):
        # Where a function returns a pair of loaders or else one, a caller that unpacks gets the pair.
        given = [option for option in given if not instances(option, "loader")]
    alternatives = [m.iterate(option, source) for option in given]
    has_star = any(isinstance(target, ir.Starred) for target in targets)
    fitting = [items for items in alternatives if has_star or not items.exact or items.count == len(targets)]
    flags.note_unpacking(m, targets, fitting)
    after_star = False
    for index, target in enumerate(targets):
        if isinstance(target, ir.Starred):
            after_star, beyond = True, len(targets) - index - 1
            rest = [
                item
                for items in fitting
                for item in (
                    items.values[index : len(items.values) - beyond] if items.exact else items.values
                )
            ]
            assign(m, target.value, m.new_sequence(source, some_of(rest)), source)
        else:
            place = index - len(targets) if after_star else index
            part = one_for_each(value, (_nth(items, place) for items in fitting))
            if index and _may_be_several_things(value):
                part = Unknown(traits=traits_of(value) & INHERITED)
            if value.trace:
                part = traces.follow(m, value, traces.Step("item", source, "unpacked", Const(place)), part)
            assign(m, target, part, source)


def _may_be_several_things(value: Value) -> bool:
    """In `model, preprocess = load(device=gpu)`, only the first is taken to be on that device."""
    return type(value) is Tensor and bool(value.traits & MAYBE_MODULE)


def _nth(items: Items, index: int) -> Value:
    return (
        items.values[index]
        if items.exact and -len(items.values) <= index < len(items.values)
        else items.element
    )


def _assign(m: Machine, node: ir.Assign) -> bool:
    first = node.targets[0]
    if (
        m.frame.scope is m.frame.module
        and not m.imports.is_eager
        and isinstance(node.value, (ir.Call, ir.Display, ir.DictDisplay))
        and isinstance(first, ir.Name)
        and len(node.targets) == 1
    ):
        # Libraries keep tables of thousands of rows at module level, and few are ever read.
        m.store.write(m.frame.module, first.name, imports.Deferred(m, _evaluate_later, node, first.name))
        m.interpreters.deferred_sites[m.frame.file, first.name] = first.at
        return True
    value = m.evaluate(node.value)
    if value is NEVER and isinstance(node.value, ir.Yield):
        return False
    if not m.ranks:
        value = as_seen(m, value)
    is_global_literal = m.frame.scope is m.frame.module and isinstance(node.value, ir.Literal)
    if is_global_literal and isinstance(first, ir.Name) and _is_a_switch_for_ranks(m, first.name, value):
        value = Unknown(first.name, SMALL)
    for target in node.targets:
        if type(target) is ir.Name and m.frame.function:
            names.bind(m, target.name, value, target.at)
        else:
            assign(m, target, value, m.site(node.at))
    return True


def _is_a_switch_for_ranks(m: Machine, name: str, value: Value) -> bool:
    """A script's `distributed = False`, which nothing else sets, is there for its users to edit."""
    if value != FALSE or m.frame.file != m.entry.file or not suggests("has_ranks", name):
        return False
    assigned = targets_in(m.code.block(m.frame.file, TOP_LEVEL))
    return sum(isinstance(each, ir.Name) and each.name == name for each in assigned) == 1


def _evaluate_later(m: Machine, node: ir.Assign) -> Value:
    value, target = m.evaluate(node.value), node.targets[0]
    if isinstance(target, ir.Name):
        by_name.note_variable(m, target.name, value)
    return value


def _annotated(m: Machine, node: ir.Annotated) -> bool:
    if m.frame.defining and m.frame.function is None:
        m.frame.defining.fields += (node.name,)
        m.frame.defining.annotations += ((node.name, node.annotation),)
    return node.assignment is None or _assign(m, node.assignment)


def _update(m: Machine, node: ir.Update) -> bool:
    site = m.site(node.at)
    old, operand = m.evaluate(node.target), m.evaluate(node.value)
    is_list = any(isinstance(option, Sequence) and option.kind == "list" for option in options(old))
    if node.operator == "+" and (is_list or instances(old, "module_container")):
        m.invoke(old, "extend", site, operand)
        return True
    hooks.update_in_place.run(m, old, operand, site)
    new = operate(m, old, node.operator, operand, site)
    if type(old) is Tensor and type(new) is Tensor and old.size is not None:
        new = replace(new, ndim=old.ndim, size=old.size)  # work in place keeps the shape
    if not traits_of(old) & (BUFFER | PARAMETER):
        assign(m, node.target, new, site)
        if (
            m.log.events
            and isinstance(write := m.log.events[-1], Access)
            and isinstance(node.target, ir.Attribute)
        ):
            write.accumulates = write.name == node.target.name
            write.changes_a_tensor = write.accumulates and type(old) is Tensor
    return True


def _evaluate(m: Machine, node: ir.Evaluate) -> bool:
    if m.watches_ranks:
        guards.note_statement(m, node.value)
    if m.evaluate(node.value) is not NEVER:
        return True
    if not isinstance(node.value, ir.Yield):
        if m.watches_ranks:
            guards.note_jump(m, "raise", m.nowhere)
        m.frame.raises.append(m.ranks)
        leave(m, UNKNOWN)
    return False


def _delete(m: Machine, node: ir.Delete) -> bool:
    for target in node.target.items if isinstance(node.target, ir.Display) else (node.target,):
        assign(m, target, DELETED, m.nowhere)
    return True


def _jump(m: Machine, node: ir.Jump) -> bool:
    site = m.site(node.at)
    if node.kind == "return":
        value = NONE if node.value is None else as_seen(m, m.evaluate(node.value))
        if m.ranks and m.ranks != m.frame.ranks:
            m.emit(Departure(site, "return", None, tuple(inner.loop for inner in m.frame.loops), value))
        for inner in m.frame.loops:
            inner.loop.breaks = True
        m.frame.returned_at = site
        leave(m, value)
    elif node.kind == "raise":
        m.frame.raises.append(m.ranks)
    else:
        loops.leave_loop(m, node.kind, site)
    if m.watches_ranks:
        guards.note_jump(m, node.kind, site)
    return False


def _if(m: Machine, node: ir.If) -> bool:
    questions = len(m.host.platform_questions)
    condition = platform_tests.evaluate_test(m, node.test)
    if isinstance(condition, Const) and not (node.is_joined and condition.value):
        if len(m.host.platform_questions) > questions and condition.value and not node.otherwise:
            return platform_tests.run_guarded_block(m, node.body, questions)
        return run_block(m, node.body if condition.value else node.otherwise)
    then, otherwise = partial(_then, m, node), partial(_path, m, node.otherwise)
    paths = hooks.sides_of.run(m, node, then, otherwise) if m.passes.wrappers else (then, otherwise)
    goes_on = branch(m, node.test, condition, *paths) is not None
    if goes_on and not isinstance(condition, Const) and (cap := _cap_at_one(node)):
        _assign(m, cap)
    return goes_on


def _cap_at_one(node: ir.If) -> ir.Assign | None:
    """After `if workers > 1: workers = 1`, a count stands at its most, as after `min(workers, 1)`."""
    test = node.test
    if not (type(test) is ir.Compare and test.operator == ">" and test.right == _ONE) or node.otherwise:
        return None
    caps = (each for each in node.body if type(each) is ir.Assign and each.value == _ONE)
    return next((cap for cap in caps if shape(cap.targets) == shape((test.left,))), None)


def _then(m: Machine, node: ir.If) -> Value | None:
    if not (node.is_joined and isinstance(node.test, ir.Compare)):
        return _path(m, node.body)
    compared = m.evaluate(node.test.left)
    if not run_block(m, node.body):
        return None
    return NONE if m.evaluate(node.test.left) == compared else _path(m, node.otherwise)


_STATEMENTS: dict[type, Callable[[Machine, Any], bool]] = {
    ir.Assign: _assign,
    ir.Annotated: _annotated,
    ir.Update: _update,
    ir.Evaluate: _evaluate,
    ir.Delete: _delete,
    ir.Jump: _jump,
    ir.If: _if,
    ir.Try: cleanup.run_try,
    ir.With: cleanup.run_with,
    ir.For: loops.run_for,
    ir.While: loops.run_while,
    ir.Import: imports.run_import,
    ir.FunctionDef: definitions.run_definition,
    ir.ClassDef: definitions.run_definition,
    ir.Deferred: definitions.run_deferred,
}
