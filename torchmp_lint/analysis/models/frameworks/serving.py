"""What celery and gunicorn share: code is registered as a file is imported, and run in forked workers."""

from __future__ import annotations

from enum import Enum, auto
from functools import partial

from torchmp_lint.analysis.core.events import Signal
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.values import NONE, Bound, Function, Heap, Instance, Key, Value
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of, own_method
from torchmp_lint.analysis.processes import children
from torchmp_lint.knowledge import Fact

_AS_IMPORTED = Key("the state when the last handler was registered")


class Served(Enum):
    """The kinds of `Signal` whose subject is a function that the server calls."""

    TASK = auto()
    ROUTE = auto()
    SET_UP = auto()
    """This one runs in the parent, before it forks."""


def register(m: Machine, call: Call, kind: Served) -> Value:
    """A decorator that may be used with or without arguments."""
    handlers = [value for value in call.values if isinstance(value, (Function, Bound))]
    if call.args and call.args[0] in handlers:
        return _note(m, call, kind, call.args[0])
    if call.name.startswith("add_") and handlers:
        return _note(m, call, kind, handlers[0])
    return m.new_instance(call.site, Fact("registrar", kind.name))


@method("registrar", "__call__")
def _decorate(m: Machine, registrar: Instance, call: Call) -> Value:
    return _note(m, call, Served[registrar.fact.name], call.first) if registrar.fact else call.first


def _note(m: Machine, call: Call, kind: Served, handler: Value) -> Value:
    m.signal(call.site, kind, handler)
    if isinstance(handler, Function):
        handler.signature_known = False
    if m.imports.is_eager and m.entry.is_program and _has_guard(m):
        imported = m.new(Heap, call.site)
        imported.cell.update(m.state.cell)
        m.state.cell[_AS_IMPORTED] = imported
    return handler


def _has_guard(m: Machine) -> bool:
    return m.code.index(m.entry.file).guarded is not None


def registered(m: Machine, kind: Served) -> list[Signal]:
    signals = (event for event in m.log.events if isinstance(event, Signal) and event.kind is kind)
    return [signal for signal in signals if signal.process is m.context.process]


def fork_workers(
    m: Machine, server: Instance, label: str, kind: Served, workers: int | None, *, imports: bool
) -> None:
    """If the server `imports` the file, it does not run the main guard, which comes after the handlers."""
    handlers = [signal.subject for signal in registered(m, kind) if signal.subject]
    if not handlers or not m.host.is_on("linux"):
        return
    before = dict(m.state.cell)
    for signal in registered(m, Served.SET_UP) if kind is Served.TASK else ():
        m.call(signal.subject or NONE, Call.from_outside(server.site))
    set_up = {key: value for key, value in m.state.cell.items() if before.get(key) is not value}
    boundary = boundary_of(server, "fork", label, workers)
    started = children.start(m, boundary, server.site, own_method(m, server), {})
    if imports and isinstance(imported := m.state.cell.get(_AS_IMPORTED), Heap):
        started.inherited = imported.cell | set_up
    started.targets += handlers

    def serve() -> Value:
        for handler in handlers:
            m.either(partial(m.call, handler, Call.from_outside(server.site)), lambda: NONE)
        return NONE

    children.run_in_child(m, started, serve)
