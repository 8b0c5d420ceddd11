"""Evaluate expressions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torchmp_lint.analysis.core import (
    constants,
    containers,
    definitions,
    guards,
    hooks,
    loops,
    names,
    operators,
    platform_tests,
    settled_tests,
    traces,
)
from torchmp_lint.analysis.core.branches import assume_absent, branch
from torchmp_lint.analysis.core.events import ALL_RANKS, GUESSED_TYPE, Action
from torchmp_lint.analysis.core.frames import leave
from torchmp_lint.analysis.core.machine import Call, Machine, Pause
from torchmp_lint.analysis.core.marking import with_traits
from torchmp_lint.analysis.core.ranks import as_seen
from torchmp_lint.analysis.core.readings import read
from torchmp_lint.analysis.core.surroundings import shape
from torchmp_lint.analysis.core.values import (
    AGREED,
    ANYTHING,
    EMPTY,
    FALSE,
    LABELS,
    NEVER,
    NONE,
    SMALL,
    TRUE,
    UNKNOWN,
    Const,
    Dictionary,
    Items,
    Scope,
    Sequence,
    SliceValue,
    Union,
    Value,
    join_all,
    note_choice_by_rank,
    options,
    traits_of,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def evaluate(m: Machine, node: ir.Expr) -> Value:
    return _EXPRESSIONS[type(node)](m, node)


def _attribute(m: Machine, node: ir.Attribute) -> Value:
    base = node.base
    return m.attribute(_EXPRESSIONS[type(base)](m, base), node.name, m.site(node.at))


def _call(m: Machine, node: ir.Call) -> Value:
    callee = node.callee
    subject = evaluate(m, callee.base if isinstance(callee, ir.Attribute) else callee)
    call = Call(m.site(node.at))
    call.node = node
    for argument in node.args:
        if isinstance(argument, ir.Starred):
            call.spread(m.iterate(evaluate(m, argument.value), call.site))
        elif call.extra is None:
            call.args += (_EXPRESSIONS[type(argument)](m, argument),)
        else:
            call.spread(Items((evaluate(m, argument),)))
    for name, argument in node.keywords:
        if name is None:
            containers.spread_keywords(m, call, evaluate(m, argument))
        else:
            call.keywords[name] = evaluate(m, argument)
    return (
        m.call_method(subject, callee.name, call)
        if isinstance(callee, ir.Attribute)
        else m.call(subject, call)
    )


def _display(m: Machine, node: ir.Display) -> Value:
    site = m.site(node.at)
    if not any(isinstance(item, ir.Starred) for item in node.items):
        return m.new_sequence(site, Items(tuple(evaluate(m, item) for item in node.items)), node.kind)
    items = EMPTY
    for item in node.items:
        more = (
            m.iterate(evaluate(m, item.value), site)
            if isinstance(item, ir.Starred)
            else Items((evaluate(m, item),))
        )
        items = containers.chained(items, more)
    return m.new_sequence(site, items, node.kind)


def _dictionary(m: Machine, node: ir.DictDisplay) -> Value:
    dictionary = m.new_dictionary(m.site(node.at), {})
    for key, value in node.pairs:
        if key is None:
            containers.update(m, dictionary, evaluate(m, value), dictionary.site)
        else:
            containers.set_item(m, dictionary, evaluate(m, key), evaluate(m, value), dictionary.site)
    return dictionary


def _operation(m: Machine, node: ir.Operation) -> Value:
    value, site = evaluate(m, node.first), m.site(node.at)
    for operator, operand in node.rest:
        value = operate(m, value, operator, evaluate(m, operand), site)
    return value


def operate(m: Machine, left: Value, operator: str, right: Value, site: Site) -> Value:
    result = operators.binary(m, left, operator, right, site)
    if operator == "/" and traits_of(left) & LABELS and not traits_of(left) & (AGREED | SMALL):
        result = with_traits(result, 0, AGREED)  # a loss over a count of all ranks is still this rank's own
    if left.trace or right.trace:
        return traces.follow_any(m, (left, right), traces.Step("operand", site, operator), result)
    return result


def _not(m: Machine, node: ir.Not) -> Value:
    value = evaluate(m, node.operand)
    return settled_tests.negated(value, constants.negate(value))


def _logic(m: Machine, node: ir.Logic) -> Value:
    goes_on = node.operator == "and"
    value = evaluate(m, node.operands[0])
    for operand in node.operands[1:]:
        outcome = constants.truth(value)
        if outcome is not None:
            if outcome != goes_on:
                break
            value = evaluate(m, operand)
            continue
        ranks, reaching = m.ranks, constants.possible_ranks(value, goes_on)
        m.ranks = ranks if reaching is None else ranks & reaching
        context = m.context
        if not goes_on:
            assume_absent(m, node.operands[0])
        right = guards.operand(m, node, operand, value) if m.watches_ranks else evaluate(m, operand)
        m.ranks, m.context = ranks, context
        pick = partial(_short_circuit, goes_on)
        value = constants.across_ranks(pick, value, right) or pick(value, right)
    if m.watches_ranks and type(value) is Union and read(m, node, value).may_be_about_ranks:
        note_choice_by_rank(value)
    return value


def _short_circuit(goes_on: bool, left: Value, right: Value) -> Value:
    outcome = constants.truth(left)
    if outcome is not None:
        return right if outcome == goes_on else left
    if goes_on and constants.truth(right) is False:
        return FALSE
    if not goes_on and right == TRUE:
        return TRUE
    return join_all([*(option for option in options(left) if constants.truth(option) != goes_on), right])


def _conditional(m: Machine, node: ir.Conditional) -> Value:
    def side(expression: ir.Expr) -> Value:
        return as_seen(m, evaluate(m, expression))

    then, otherwise = partial(side, node.then), partial(side, node.otherwise)
    condition = platform_tests.evaluate_test(m, node.test)
    is_open = m.passes.wrappers and not isinstance(condition, Const)
    paths = hooks.sides_of.run(m, node, then, otherwise) if is_open else (then, otherwise)
    return branch(m, node.test, condition, *paths) or UNKNOWN


def _comprehension(m: Machine, node: ir.Comprehension) -> Value:
    site, frame = m.site(node.at), m.frame
    result = m.new_dictionary(site, {}) if node.kind == "dict" else m.new_sequence(site, EMPTY, node.kind)
    if node.kind == "generator" and m.context.guessed_type:
        result.doubt = GUESSED_TYPE
    first_source = _source_of(m, node, node.clauses[0])  # Python evaluates this one in the outer scope
    outer, frame.scope = frame.scope, m.new(Scope, site)
    frame.scope.parent = outer

    def add() -> Value:
        if isinstance(result, Dictionary):
            key = UNKNOWN if node.key is None else evaluate(m, node.key)
            containers.set_item(m, result, key, evaluate(m, node.element), site)
        else:
            containers.append(m, result, Items((evaluate(m, node.element),)), site)
        return NONE

    def run_clause(index: int) -> Value:
        if index == len(node.clauses):
            return add()
        clause = node.clauses[index]
        source = m.site(clause.at)
        test: ir.Expr = ir.Logic("and", clause.tests) if clause.tests else ir.Literal(True)

        def body(item: Value) -> bool:
            m.assign(clause.target, item, source)
            branch(m, test, evaluate(m, test), partial(run_clause, index + 1), lambda: NONE)
            return True

        iterated, trace = _source_of(m, node, clause) if index else first_source
        if node.kind in ("list", "generator"):
            result.order |= containers.order_of(iterated)
            if isinstance(iterated, Sequence) and iterated.trace:
                # It is as empty as a list of the same items would be.
                traces.follow_any(m, (iterated,), traces.Step("argument", site, "list"), result)
        items = m.iterate(iterated, source)
        loops.each_item(m, ANYTHING if items == EMPTY and node.kind != "dict" else items, source, body)
        result.trace = trace or result.trace
        return NONE

    run_clause(0)
    frame.scope = outer
    return result


def _source_of(m: Machine, node: ir.Comprehension, clause: ir.Clause) -> tuple[Value, traces.Trace | None]:
    """What a clause iterates, and the table's trace in `{key: f(value) for key, value in table.items()}`."""
    source = clause.source
    targets = clause.target.items if isinstance(clause.target, ir.Display) else ()
    asked = source.callee if isinstance(source, ir.Call) and not source.args else None
    keeps_keys = len(node.clauses) == 1 and bool(targets) and shape(targets[0]) == shape(node.key)
    if not (keeps_keys and isinstance(source, ir.Call) and isinstance(asked, ir.Attribute)):
        return evaluate(m, source), None
    table, call = evaluate(m, asked.base), Call(m.site(source.at))
    call.node = source
    if asked.name == "items" and type(table) is not Union and table.trace and table.trace.is_of_keys:
        return m.call_method(traces.attach(table, None), asked.name, call), table.trace
    return m.call_method(table, asked.name, call), None


def _walrus(m: Machine, node: ir.Walrus) -> Value:
    value = evaluate(m, node.value)
    m.assign(node.target, value, m.nowhere)
    return value


def _yield(m: Machine, node: ir.Yield) -> Value:
    value, site = evaluate(m, node.value), m.site(node.at)
    if node.delegates:
        value = m.iterate(value, site).element
    m.frame.yielded.append(value)
    m.frame.returned_at = site
    if m.ranks != ALL_RANKS:
        m.signal(site, Action.CALLBACK)
    if m.context.serving:
        m.signal(site, Action.YIELD, value)
    if m.frame.pauses is None:
        return UNKNOWN
    m.frame.pauses.append(Pause(m.frame, node, m.context, m.ranks))
    leave(m, value, is_pause=True)
    return NEVER


_EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = {
    ir.Opaque: lambda m, node: UNKNOWN,
    ir.Literal: lambda m, node: Const(node.value),
    ir.Name: names.lookup,
    ir.Attribute: _attribute,
    ir.Subscript: lambda m, node: m.item(evaluate(m, node.base), evaluate(m, node.key), m.site(node.at)),
    ir.Slice: lambda m, node: SliceValue(tuple(evaluate(m, bound) for bound in node.bounds)),
    ir.Starred: lambda m, node: evaluate(m, node.value),
    ir.Call: _call,
    ir.Display: _display,
    ir.DictDisplay: _dictionary,
    ir.Operation: _operation,
    ir.Compare: lambda m, node: operators.compare(
        m, evaluate(m, node.left), node.operator, evaluate(m, node.right), m.site(node.at)
    ),
    ir.Logic: _logic,
    ir.Not: _not,
    ir.Conditional: _conditional,
    ir.Comprehension: _comprehension,
    ir.Format: lambda m, node: constants.concatenate([evaluate(m, part) for part in node.parts]),
    ir.Walrus: _walrus,
    ir.Yield: _yield,
    ir.FunctionDef: definitions.make_function,
}
