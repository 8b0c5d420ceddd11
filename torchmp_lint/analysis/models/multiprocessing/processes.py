"""`Process`, and threads, which run their target in the process that starts them."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.events import Action, Boundary, Start
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import finisher, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import CLOSED, NONE, TRUE, UNKNOWN, External, Instance, Mark, Value
from torchmp_lint.analysis.processes import children
from torchmp_lint.analysis.processes.unpicklable import BY_VALUE
from torchmp_lint.syntax.places import Site


def own_method(m: Machine, instance: Instance) -> Mark | None:
    """The start method that comes with an object: from its context, or from what its library always uses."""
    via = instance.notes.via
    if isinstance(via, External) and via.method is not None:
        return Mark(via.site or instance.site, via.method)
    if defaults := instance.option("own_default"):
        return Mark(m.nowhere, defaults[m.host.platform])
    return Mark(instance.site, name) if (name := instance.option("method")) else None


def boundary_of(instance: Instance, kind: str, label: str, workers: int | None = None) -> Boundary:
    by_value, skips_main = instance.option("pickler") in BY_VALUE, instance.option("skips_main")
    return Boundary(kind, label, instance.site, instance, workers, by_value, not skips_main)


def call_with(m: Machine, site: Site, args: Value | None, keywords: Value | None = None) -> Call:
    """The call `f(*args, **keywords)`."""
    call = Call(site)
    if args is not None and args != NONE:
        call.spread(m.iterate(args, site))
    if keywords is not None:
        containers.spread_keywords(m, call, keywords)
    return call


@initialiser("process thread")
def _process(m: Machine, process: Instance, call: Call) -> None:
    keep_arguments(m, process, call)
    process.notes.copies = m.repeats_since(0) if not any(loop.unrolled for loop in m.context.loops) else None


@method("process thread", "run")
def _run_target(m: Machine, process: Instance, call: Call) -> Value:
    cell = process.cell
    target = cell.get(process.option("runs") or "target", UNKNOWN)
    return m.call(target, call_with(m, process.site, cell.get("args"), cell.get("kwargs")))


@method("thread", "start")
def _start_thread(m: Machine, thread: Instance, call: Call) -> Value:
    m.invoke(thread, "run", call.site)
    return NONE


@method("process", "start")
def _start(m: Machine, process: Instance, call: Call) -> Value:
    _launch(m, process, call.site, seen=True)
    return NONE


@finisher("process")
def _assume_started(m: Machine, process: Instance) -> None:
    # One that has replaced its own `start` runs in place, at least on the path that did so.
    if "start" not in process.cell and not _others_are_started(m, process):
        _launch(m, process, process.site, seen=False)


def _others_are_started(m: Machine, process: Instance) -> bool:
    """Code that starts some workers of a class, and not this one, uses it in place as a plain object."""
    started = (each.boundary.subject for each in m.log.events if isinstance(each, Start) and each.seen)
    return process.cls is not None and any(
        other and other.cls is process.cls and other.site[:2] == process.site[:2] for other in started
    )


def _launch(m: Machine, process: Instance, site: Site, *, seen: bool) -> None:
    process.notes.used = True
    is_subclass = process.cls is not None
    label = f"`{process.cls.qualname}`" if process.cls else "`Process`"
    boundary = boundary_of(
        process, "process-subclass" if is_subclass else "process", label, process.notes.copies
    )
    payload = (
        {"self": process}
        if is_subclass
        else {name: process.cell.get(name) for name in ("target", "args", "kwargs")}
    )
    started = children.start(m, boundary, site, own_method(m, process), payload, seen=seen)
    own_run = find(process.cls, "run") if process.cls else None
    started.targets.append(own_run or process.cell.get("target", NONE))
    children.run_in_child(m, started, lambda: m.invoke(process, "run", site))


@method("process", "join")
def _join(m: Machine, process: Instance, call: Call) -> Value:
    if (not call.values or call.first == NONE) and CLOSED not in process.cell:
        m.signal(call.site, Action.JOIN, process)
    return NONE


@method("process", "terminate kill")
def _terminate(m: Machine, process: Instance, call: Call) -> Value:
    m.store.write(process, CLOSED, TRUE)
    return NONE
