"""Functions that a user interface, a web framework or a search is given, and calls in this same process."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import only_on
from torchmp_lint.analysis.core.registry import finisher
from torchmp_lint.analysis.core.surroundings import names_in
from torchmp_lint.analysis.core.values import (
    Bound,
    Const,
    External,
    Function,
    Instance,
    Sequence,
    Value,
    constant,
    instances,
    is_local,
    options,
)
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.knowledge.effects import LEADING
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def note_handlers(m: Machine, callee: Value, call: Call) -> None:
    """Keep the handlers that an unknown call is given, to call them once the program is set up.

    A search for good settings calls its objective straight away.
    """
    if not m.entry.is_program:
        return
    if suggests("calls_at_once", _name(callee, call)):
        for objective in call.values:
            if _may_lead_to_a_boundary(m, objective):
                m.call(objective, Call.from_outside(call.site))
    takes_handlers = suggests("registers_a_handler", _name(callee, call))
    by_keyword = [value for name, value in call.keywords.items() if suggests("handler_keyword", name)]
    for value in call.values if takes_handlers else by_keyword:
        for handler in options(value):
            if _may_lead_to_a_boundary(m, handler):
                _keep(m, handler, call.site)


@hooks.decorated.model
def _note_decorated(m: Machine, decorator: ir.Expr, function: Function) -> None:
    if is_local(function) and "set_epoch" in names_in(function.node.body):
        m.signal(function.site, Action.SET_EPOCH)  # the decorator most likely has it called in each epoch
    named = decorator.callee if isinstance(decorator, ir.Call) else decorator
    if m.entry.is_program and isinstance(named, ir.Attribute):
        is_route = suggests("handler_decorator", named.name)
        if is_route and _may_lead_to_a_boundary(m, function):
            _keep(m, function, function.site)


def _keep(m: Machine, handler: Value, site: Site) -> None:
    m.log.unfinished.append(m.new_instance(site, Fact("handler"), function=handler, ranks=Const(m.ranks)))


def _name(callee: Value, call: Call) -> str:
    return callee.name.rpartition(".")[2] if isinstance(callee, External) else call.name


def _may_lead_to_a_boundary(m: Machine, handler: Value) -> bool:
    if instances(handler, "partial"):
        return True
    if isinstance(handler, Instance) and handler.cls and not handler.is_module:
        handler = find(handler.cls, "__call__") or handler
    return isinstance(handler, (Function, Bound)) and bool(m.policy.effects_of(m, handler) & LEADING)


@finisher("handler")
def _assume_an_event(m: Machine, handler: Instance) -> None:
    def handle() -> Value:
        result = m.call(handler.cell["function"], Call.from_outside(handler.site))
        if isinstance(result, Sequence) and result.produce:
            m.iterate(result, handler.site)  # a generator streams its replies
        return result

    def handle_events() -> Value:
        """A second event meets what the first has done to the process, such as starting CUDA."""
        before = dict(m.state.cell)
        result = handle()
        return handle() if m.state.cell != before else result

    with only_on(m, constant(handler.cell["ranks"])):
        m.aside(handle_events)
