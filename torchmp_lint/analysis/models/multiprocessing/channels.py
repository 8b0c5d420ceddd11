"""Queues, pipes, locks and managers' proxies: what processes use to talk."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import FALSE, NONE, UNKNOWN, Instance, Value
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of, own_method
from torchmp_lint.analysis.processes import children
from torchmp_lint.analysis.processes.defaults import default_method, package_of
from torchmp_lint.knowledge import Fact


@initialiser("queue primitive")
def _primitive(m: Machine, primitive: Instance, call: Call) -> None:
    # A lock belongs to the context that made it; `Value(lock=False)` has none.
    if call.keywords.get("lock") != FALSE:
        made_for = own_method(m, primitive) or default_method(m, call.site, package_of(primitive))
        primitive.notes.method = made_for.text


@initialiser("shared_memory")
def _shared_memory(m: Machine, memory: Instance, call: Call) -> None:
    """It has no lock, and every process sees the same bytes."""


@function("pipe")
def _pipe(m: Machine, fact: Fact, call: Call) -> Value:
    ends = [m.new_instance(call.site, Fact("connection", fact.name, options=fact.options)) for _ in range(2)]
    ends[0].notes.other_end, ends[1].notes.other_end = ends[1], ends[0]
    return m.new_tuple(call.site, *ends)


@method(
    "manager",
    "Queue JoinableQueue Lock RLock Event Condition Semaphore Barrier Value Array Namespace list dict",
)
def _proxy(m: Machine, manager: Instance, call: Call) -> Value:
    return m.new_instance(call.site, Fact("proxy", call.name, options={"pickler": manager.option("pickler")}))


@method("queue proxy", "put put_nowait")
@method("connection", "send")
@method("proxy", "append __setitem__")
def _put(m: Machine, channel: Instance, call: Call) -> Value:
    label = {"queue": "the queue", "connection": "the pipe", "proxy": "the manager"}[channel.kind]
    item = call.args[-1] if call.name == "__setitem__" and call.args else call.first
    children.send(m, boundary_of(channel, "queue", label), call.site, "item", {"item": item}, None)
    return NONE


@method("queue proxy", "get get_nowait")
@method("connection", "recv recv_bytes")
def _get(m: Machine, channel: Instance, call: Call) -> Value:
    m.signal(call.site, Action.GET, channel.notes.other_end or channel)
    return UNKNOWN


@method("primitive proxy", "wait acquire is_set")
@method("queue proxy", "join empty")
@method("connection", "poll")
def _wait(m: Machine, primitive: Instance, call: Call) -> Value:
    if call.name not in ("is_set", "empty") or m.context.loops:
        m.signal(call.site, Action.WAIT, primitive)
    return UNKNOWN


@method("queue", "cancel_join_thread")
def _cancel_join(m: Machine, queue: Instance, call: Call) -> Value:
    queue.notes.never_blocks_exit = True
    return NONE
