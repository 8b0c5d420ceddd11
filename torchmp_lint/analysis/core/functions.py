"""Run a function of the project, if the policy allows it."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core import cleanup, hooks, imports, platform_tests
from torchmp_lint.analysis.core.definitions import defines, find
from torchmp_lint.analysis.core.events import GUESSED_TYPE, Access, Pass
from torchmp_lint.analysis.core.frames import run_frame
from torchmp_lint.analysis.core.machine import Call, Frame, Machine, Pause
from torchmp_lint.analysis.core.nodes import targets_in
from torchmp_lint.analysis.core.ranks import by_name, only_on
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    INHERITED,
    LISTED,
    NEVER,
    NONE,
    ON_REPLICA,
    OPTIONAL,
    OTHERS,
    SKIPPED,
    SMALL,
    UNKNOWN,
    Function,
    Instance,
    Items,
    Scope,
    Tensor,
    Union,
    Unknown,
    Value,
    instances,
    join,
    named,
    names_a_class,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.core.work import History
from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.syntax import ir

_BUILDS = int(Effect.PICKS_BY_NAME | Effect.MAKES_DATASET | Effect.MAKES_MODULE)
_LIST_TYPES = ("list", "tuple", "sequence")
_EVERYWHERE = nullcontext()
_NOT_FOLLOWED = Unknown(traits=OPTIONAL)
"""Like an option that may be left out, it is not taken for a GPU that the user chose."""


def call_function(m: Machine, function: Function, call: Call) -> Value:
    if (variants := _for_each_config(call)) and not _walks_configs(m, function):
        paths = [partial(call_function, m, function, variant) for variant in variants]
        return m.policy.each_alternative(m, paths, call.site)
    if function.parallel:
        return hooks.call_compiled.run(m, function, call)
    if function.remembers:
        # The results live in the process, so a forked child inherits them and a spawned one does not.
        key = function.site, call.args, tuple(call.keywords.items())
        if key not in m.state.cell:
            m.store.write(m.state, key, run_function(m, function, call))
        return m.state.cell[key]
    if not function.is_generator:
        return _run_managed(m, function, call) if function.managers else run_function(m, function, call)
    if function.makes:
        made = m.new_instance(call.site, function.makes)
        made.notes.target, made.notes.call = function, call
        return made

    def produce() -> Items:
        return some_of([run_function(m, function, call)])

    generator = m.new_iterator(call.site, produce, "generator")
    generator.doubt = GUESSED_TYPE if m.context.guessed_type else ""
    return generator


def _for_each_config(call: Call) -> list[Call]:
    """Where an argument is one of several configs, a call for each keeps a class with its own arguments."""
    given: list[tuple[int | str, Value]] = [*enumerate(call.args), *call.keywords.items()]
    if any(type(value) is Union and instances(value) for _, value in given):
        return []  # which object goes with which config is lost, and trying every pair would show nothing new
    for place, value in given:
        if type(value) is Union and any(map(names_a_class, value.options)):
            variants = [call.with_args(*call.args) for _ in value.options]
            for variant, option in zip(variants, value.options, strict=True):
                if isinstance(place, str):
                    variant.keywords[place] = option
                else:
                    variant.args = (*call.args[:place], option, *call.args[place + 1 :])
            return variants
    return []


def _walks_configs(m: Machine, function: Function) -> bool:
    """Whether it calls itself and builds nothing, as a merge does.

    What it merges gives each level more configs to choose from, so a call for each would grow without end.
    """
    return bool(m.work.active.get(function)) and not m.policy.effects_of(m, function) & _BUILDS


def _run_managed(m: Machine, function: Function, call: Call) -> Value:
    outer = m.context
    for manager in function.managers:
        cleanup.enter(m, manager, call.site)
    result = run_function(m, function, call)
    m.context = outer
    for manager in reversed(function.managers):
        cleanup.leave(m, manager, call.site)
    return result


def run_function(m: Machine, function: Function, call: Call, pauses: list[Pause] | None = None) -> Value:
    """Given `pauses`, a generator runs only as far as its first `yield`, and adds each such place to them."""
    context = m.context
    receiver = call.args[0] if call.args and function.owner else None
    kind = receiver.cls if isinstance(receiver, Instance) else None
    mode = receiver.cell.get("training") if isinstance(receiver, Instance) else None
    manner = context.forward and (context.forward.is_split, context.forward.stored is None)
    setting = (function, kind, context.process, m.ranks, context.serving, manner, mode)
    memo: Hashable = (function, call.args, tuple(call.keywords.items()))
    if context.forward and function.name == "forward":
        # Blocks of one class differ in their weights, not in what they do. A child's may be elsewhere.
        memo = function, context.process
    work = m.work
    # What a recursive function has merged so far is booked only when its call returns.
    unbooked = m.store.joins if m.frame.function is function else 0
    history = History(
        work.runs.get(setting, 0),
        work.runs.get((setting, memo), 0),
        work.active.get(function, 0),
        work.joins.get(function.site, 0) + unbooked,
    )
    is_free = m.policy.is_free(function, call, history)
    allowance = work.allowance if is_free else m.policy.follow(m, function, call, history)
    if allowance is None:
        may_make_a_cause = m.policy.may_make_a_cause(m, function, call)
        if isinstance(receiver, Instance) and receiver.notes.constructing:
            receiver.notes.half_built = True
            receiver.notes.may_hide_a_cause |= may_make_a_cause
        elif m.passes.wrappers and isinstance(receiver, Instance) and receiver.is_module:
            _assume_writes(m, function, receiver, call)
        _assume_set_up(m, function)
        return work.results.get(
            memo, Unknown(traits=OPTIONAL | SKIPPED) if may_make_a_cause else _NOT_FOLLOWED
        )
    outer_allowance, work.allowance = work.allowance, allowance
    if not is_free:
        work.spent, work.total = work.spent + 1, work.total + 1
    work.runs[setting], work.runs[setting, memo] = history.runs + 1, history.repeats + 1
    work.active[function] = history.active + 1
    # One subclass's use of a constructor does not show how a library's users call it.
    is_inherited_constructor = (
        function.name == "__init__" and kind and kind is not function.owner and "__init__" in kind.cell
    )
    if m.entry.is_program or not is_inherited_constructor:
        m.log.executed.add((function.site.file, function.site.chunk))
    scope = m.new(Scope, function.site)
    scope.parent = function.closure
    _bind_arguments(m, function, call, scope)
    frame = Frame(scope, imports.local_copy(m, function.module), function.site.chunk, function.qualname)
    frame.function, frame.defining = function, function.owner
    frame.pauses = pauses
    frame.receiver = call.args[0] if call.args else None
    if function.grad_enabled is not None:
        m.context = context._replace(grad_enabled=function.grad_enabled)
    if (
        function.name == "forward"
        and isinstance(receiver, Instance)
        and receiver.is_module
        and not (context.forward or context.serving)
    ):
        m.context = m.context._replace(forward=Pass(receiver, m.store.tick()))  # called by name
    questions, callers_joins, m.store.joins = len(m.host.platform_questions), m.store.joins, 0
    with only_on(m, function.only_on) if function.only_on else _EVERYWHERE:
        result = run_frame(m, frame, function.node.body, call.site)
    m.context, work.active[function], work.allowance = context, history.active, outer_allowance
    work.joins[function.site] = work.joins.get(function.site, 0) + m.store.joins
    m.store.joins = callers_joins
    if function.is_generator:
        result = some_of(frame.yielded).element
    elif frame.raises and not function.owner and _is_straight(function.node.body):
        result = NEVER
    if len(m.host.platform_questions) > questions and platform_tests.is_kept_inside(m, function, result):
        del m.host.platform_questions[questions:]
    if len(call.args) + len(call.keywords) == 1 + (receiver is not None):
        result = hooks.located_by.run(m, function, call, result)
    work.results[memo] = result
    return result


def _assume_writes(m: Machine, skipped: Function, module: Instance, call: Call) -> None:
    """Record what a skipped method assigns, so that a later read is not taken to need a replica's value."""
    for target in () if m.context.forward else targets_in(skipped.node.body):
        if isinstance(target, ir.Attribute):
            m.emit(Access(call.site, module, target.name, skipped, UNKNOWN))


def _assume_set_up(m: Machine, skipped: Function) -> None:
    """In a child, a skipped function may have given a value to each global of its own that was `None`."""
    for name in skipped.node.global_names if m.imports.parent else ():
        module = imports.local_copy(m, skipped.module)
        is_assigned = any(
            type(each) is ir.Name and each.name == name for each in targets_in(skipped.node.body)
        )
        if is_assigned and module.cell.get(name) == NONE:
            m.store.write(module, name, _NOT_FOLLOWED)


def _is_straight(body: ir.Block) -> bool:
    """Only code without branches surely ends its caller too. A method that just raises may be abstract."""
    return all(isinstance(node, (ir.Evaluate, ir.Assign, ir.Import, ir.Jump)) for node in body)


def has_no_room(callee: Value, call: Call) -> bool:
    """Whether it has fewer positional parameters than the call has arguments."""
    if isinstance(callee, Instance) and callee.is_module and len(call.args) > 1:
        if callee.cls is None:
            return callee.fact is not None and suggests("takes_one_input", callee.fact.short_name)
        forward = None if defines(callee.cls, "__call__") else find(callee.cls, "forward")
        return forward is not None and has_no_room(forward, call.with_args(callee, *call.args))
    if not isinstance(callee, Function):
        return False
    kinds = [parameter.kind for parameter in callee.node.parameters]
    return "*" not in kinds and kinds.count("plain") < len(call.args)


def _bind_arguments(m: Machine, function: Function, call: Call, scope: Scope) -> None:
    if function.is_configured:
        call = call.with_args(*call.args)
        call.open = True
    keywords = dict(call.keywords)
    used = 0
    for parameter in function.node.parameters:
        name = parameter.name
        value: Value
        if parameter.kind == "*":
            rest = call.args[used:]
            value = m.new_sequence(
                call.site, some_of([*rest, call.extra]) if call.extra else Items(rest), "tuple"
            )
        elif parameter.kind == "**":
            value = further = m.new_dictionary(call.site, keywords)
            further.kind = "keywords"
            if call.open:
                further.cell[OTHERS] = some_of([Unknown(traits=FOREIGN | OPTIONAL)])
        elif parameter.kind == "plain" and used < len(call.args):
            value, used = call.args[used], used + 1
        else:
            given = keywords.pop(name, None)
            value = given or default_argument(name, function.defaults.get(name), call)
            if type(value) is Unknown and value.traits & FOREIGN:
                value = hooks.identify_parameter.run(m, function, parameter) or value
        if parameter.annotation == "int" and m.context.forward and type(value) in (Unknown, Tensor):
            # A number is on no device, and a tensor that stands for one has no dimensions.
            value = Unknown(traits=traits_of(value) & INHERITED & ~ON_REPLICA | SMALL)
        elif type(value) is Unknown and parameter.annotation.lower().startswith(_LIST_TYPES):
            value = replace(value, traits=value.traits | LISTED)
        scope.cell[name] = named(value, name)


def default_argument(name: str, default: Value | None, call: Call) -> Value:
    """The value of a parameter that the call does not visibly give."""
    if default is None:
        return call.extra or by_name(name) or Unknown(name, FOREIGN)
    if call.open or call.extra:
        return join(default, by_name(name) or Unknown(name, FOREIGN | OPTIONAL))
    return default
