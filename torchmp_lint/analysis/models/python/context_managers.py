"""`contextlib`: a generator that runs in two halves around a block, and a stack of managers."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import cleanup, containers, guards
from torchmp_lint.analysis.core.frames import run_frame
from torchmp_lint.analysis.core.functions import run_function
from torchmp_lint.analysis.core.machine import Call, Frame, Machine, Pause
from torchmp_lint.analysis.core.process_state import GRAD_ENABLED
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    EMPTY,
    NONE,
    TRUE,
    UNKNOWN,
    Const,
    Function,
    Instance,
    Items,
    Key,
    Sequence,
    Value,
    options,
)
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir

_EXITS = Key("what to leave")
_GRAD_BEFORE = Key("the grad mode to go back to")


@function("suppress")
def _suppress(m: Machine, fact: Fact, call: Call) -> Value:
    manager = m.new_instance(call.site, fact)
    caught = tuple(getattr(kind, "name", "").rpartition(".")[2] for kind in call.args)
    manager.notes.context = {"caught": m.context.caught + caught}
    return manager


@function("context_manager")
def _decorate(m: Machine, fact: Fact, call: Call) -> Value:
    for decorated in options(call.first):
        if isinstance(decorated, Function) and decorated.is_generator:
            decorated.makes = fact
    return call.first


@method("context_manager", "__enter__")
def _first_half(m: Machine, manager: Instance, call: Call) -> Value:
    pauses: list[Pause] = []
    generator, arguments = manager.notes.target, manager.notes.call
    if not (isinstance(generator, Function) and arguments):
        return UNKNOWN
    yielded = run_function(m, generator, arguments, pauses)
    manager.notes.pauses = tuple(pauses)
    if pauses:
        # The block runs inside the generator's own `with torch.no_grad()` or `try`.
        context = pauses[0].context
        manager.notes.context = {"grad_enabled": context.grad_enabled, "caught": context.caught}
    return yielded


@method("context_manager", "__exit__")
def _second_half(m: Machine, manager: Instance, call: Call) -> Value:
    def resume(pause: Pause) -> Value:
        paused = pause.frame
        frame = Frame(paused.scope, paused.module, paused.chunk, paused.qualname)
        frame.function, frame.defining, frame.receiver = paused.function, paused.defining, paused.receiver
        m.ranks &= pause.ranks
        rest = _after(paused.function.node.body, pause.node) if paused.function else None
        return run_frame(m, frame, rest or (), call.site)

    ranks = m.ranks
    m.either(*(partial(resume, pause) for pause in manager.notes.pauses))
    m.ranks, manager.notes.pauses = ranks, ()
    return NONE


@initialiser("context_decorator")
def _context_decorator(m: Machine, manager: Instance, call: Call) -> None:
    """The base class keeps nothing. It only lets a subclass's objects decorate functions."""


@method("context_manager context_decorator", "__call__")
def _as_decorator(m: Machine, manager: Instance, call: Call) -> Value:
    if isinstance(decorated := call.first, Function):
        decorated.managers = (manager, *decorated.managers)
    return call.first


def _after(block: ir.Block, pause: ir.Yield) -> ir.Block | None:
    """The code that is left to run after a `yield`, or `None` if it is not in this block."""
    for place, node in enumerate(block):
        rest = _rest_of(node, pause)
        if rest is not None:
            return (*rest, *block[place + 1 :])
    return None


def _rest_of(node: ir.Statement, pause: ir.Yield) -> ir.Block | None:
    if isinstance(node, (ir.Evaluate, ir.Assign)):
        return () if node.value is pause else None
    if isinstance(node, ir.With) and (rest := _after(node.body, pause)) is not None:
        managers = ((ir.Name(cleanup.manager_variable(at), at), at) for _, _, at in reversed(node.items))
        none = (ir.Literal(None),) * 3
        exits = (ir.Call(ir.Attribute(name, "__exit__", at), none, (), at) for name, at in managers)
        return (ir.Try(rest, (), (), (), tuple(map(ir.Evaluate, exits))),)
    if isinstance(node, ir.Try):
        if (rest := _after(node.body, pause)) is not None:
            return (node._replace(body=rest),)
        rests = (_after(block, pause) for block in (*node.handlers, node.otherwise))
        rest = next((each for each in rests if each is not None), None)
        return _after(node.final, pause) if rest is None else (ir.Try(rest, (), (), (), node.final),)
    if isinstance(node, (ir.If, ir.For, ir.While)):
        rest = _after(node.body, pause)
        return _after(node.otherwise, pause) if rest is None else rest
    return None


@initialiser("exit_stack")
def _exit_stack(m: Machine, stack: Instance, call: Call) -> None:
    m.store.write(stack, _EXITS, m.new_sequence(call.site, EMPTY))


@method("exit_stack", "enter_context enter_async_context push push_async_exit callback push_async_callback")
def _push(m: Machine, stack: Instance, call: Call) -> Value:
    pushed = call.first
    if call.name.endswith("callback"):
        pushed = m.new_instance(call.site, Fact("exit_callback"))
        pushed.notes.target, pushed.notes.call = call.first, call.with_args(*call.args[1:])
    if isinstance(exits := stack.cell.get(_EXITS), Sequence):
        containers.append(m, exits, Items((pushed,)), call.site)
    if not call.name.startswith("enter"):
        return call.first
    # The grad mode lasts until the stack is left, which may be after this branch or function has ended.
    outer, entered = m.context, cleanup.enter(m, pushed, call.site)
    if m.context.grad_enabled != outer.grad_enabled:
        if _GRAD_BEFORE not in stack.cell:
            m.store.write(stack, _GRAD_BEFORE, m.state.cell.get(GRAD_ENABLED, TRUE))
        m.store.write(m.state, GRAD_ENABLED, Const(m.context.grad_enabled))
    return entered


@method("exit_callback", "__exit__")
def _call_back(m: Machine, callback: Instance, call: Call) -> Value:
    return m.call(callback.notes.target or UNKNOWN, callback.notes.call or call)


@method("exit_stack", "__exit__ close aclose pop_all")
def _unwind(m: Machine, stack: Instance, call: Call) -> Value:
    exits = stack.cell.get(_EXITS)
    _exit_stack(m, stack, call)
    if call.name == "pop_all":
        heir = m.new_instance(call.site, stack.fact)
        heir.cell[_EXITS] = exits or NONE
        return heir
    pushed, began = containers.stored(exits) if isinstance(exits, Sequence) else EMPTY, m.store.tick()
    for manager in reversed(pushed.values):
        cleanup.leave(m, manager, call.site)
    if m.watches_ranks and not pushed.exact:
        guards.note_lost_condition(m, began)  # some were pushed on some paths only
    if before := stack.cell.get(_GRAD_BEFORE):
        m.store.write(m.state, GRAD_ENABLED, before)
    return NONE
