"""Ignite's `Engine`, which iterates a loader and calls a step and its handlers, and its `Parallel`."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import containers, surroundings
from torchmp_lint.analysis.core.events import Iteration
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import RANK
from torchmp_lint.analysis.core.registry import initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    Bound,
    External,
    Function,
    Instance,
    Items,
    Key,
    Mark,
    Sequence,
    Value,
    instances,
    integer,
)
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of
from torchmp_lint.analysis.models.python import callbacks
from torchmp_lint.analysis.models.torch import loaders
from torchmp_lint.analysis.processes import children
from torchmp_lint.knowledge import Fact
from torchmp_lint.source.file import is_notebook_name

_HANDLERS = Key("handlers")


@initialiser("ignite_engine")
def _set_up(m: Machine, engine: Instance, call: Call) -> None:
    keep_arguments(m, engine, call)
    m.store.write(engine, _HANDLERS, m.new_sequence(call.site, EMPTY))
    engine.notes.route = surroundings.route_to(m, call.site)


@method("ignite_engine", "on")
def _on(m: Machine, engine: Instance, call: Call) -> Value:
    decorator = m.new_instance(call.site, Fact("ignite_decorator"), engine=engine)
    decorator.notes.call = call
    return decorator


@method("ignite_decorator", "__call__")
def _decorate(m: Machine, decorator: Instance, call: Call) -> Value:
    if (given := decorator.notes.call) and given.args:
        arguments = given.with_args(given.first, call.first, *given.args[1:])
        m.call_method(decorator.cell["engine"], "add_event_handler", arguments)
    return call.first


@method("ignite_engine", "add_event_handler")
def _add_handler(m: Machine, engine: Instance, call: Call) -> Value:
    """A handler for each epoch or step waits for `run`. Any other is called here, under these conditions."""
    if len(call.args) < 2:
        return UNKNOWN
    event, handler, *extra = call.args
    kept = m.new_instance(call.site, Fact("ignite_handler"))
    kept.notes.target = handler
    kept.notes.call = call.with_args(*[engine] * _takes_the_engine(handler, len(extra)), *extra)
    repeats = isinstance(event, External) and event.name.rpartition(".")[2].startswith(("EPOCH", "ITERATION"))
    shared = surroundings.guards_on(m, engine.notes.route)
    is_sure = all(each in shared for each in surroundings.guards_on(m, surroundings.route_to(m, call.site)))
    if repeats and is_sure and isinstance(waiting := engine.cell.get(_HANDLERS), Sequence):
        containers.append(m, waiting, Items((kept,)), call.site)
        callbacks.note_handlers(m, UNKNOWN, call)  # in case `run` is not seen
    else:
        _fire(m, kept)
    return UNKNOWN


def _takes_the_engine(handler: Value, others: int) -> bool:
    function = handler.function if isinstance(handler, Bound) else handler
    if not isinstance(function, Function):
        return True
    places = sum(each.kind == "plain" for each in function.node.parameters) - isinstance(handler, Bound)
    return places > others or any(each.kind == "*" for each in function.node.parameters)


def _fire(m: Machine, handler: Instance) -> None:
    if handler.notes.target and handler.notes.call:
        m.aside(partial(m.call, handler.notes.target, handler.notes.call))


@method("ignite_engine", "run")
def _run(m: Machine, engine: Instance, call: Call) -> Value:
    data = call.get(0, "data") or NONE
    loaders.consume(m, data, call.site)
    if step := engine.cell.get("process_function"):
        m.aside(partial(m.call, step, Call(call.site, engine, UNKNOWN)))
    for handler in instances(containers.spread_out(engine.cell.get(_HANDLERS, NONE))):
        _fire(m, handler)
    if call.get(1, "max_epochs"):
        for loader in loaders.held_in(data):
            m.emit(Iteration(call.site, loader, None, True))
    return UNKNOWN


@initialiser("ignite_parallel")
def _set_ranks_up(m: Machine, parallel: Instance, call: Call) -> None:
    keep_arguments(m, parallel, call)


@method("ignite_parallel", "__enter__")
def _enter(m: Machine, parallel: Instance, call: Call) -> Value:
    return parallel


@method("ignite_parallel", "run")
def _run_as_rank(m: Machine, parallel: Instance, call: Call) -> Value:
    """Whether the function runs in a new rank, a launcher's or alone is up to settings, and is left open."""
    count = parallel.cell.get("nproc_per_node", NONE)
    if count != NONE and not is_notebook_name(m.entry.file):
        boundary = boundary_of(parallel, "launcher", "`Parallel`", integer(count))
        method = children.chosen_method(parallel.cell.get("start_method"), parallel.site)
        sent = {"func": call.first, "args": m.new_tuple(call.site, *call.values[1:])}
        children.start(m, boundary, call.site, method or Mark(parallel.site, "spawn"), sent)
    m.call(call.first, call.with_args(RANK, *call.args[1:]))
    return NONE
