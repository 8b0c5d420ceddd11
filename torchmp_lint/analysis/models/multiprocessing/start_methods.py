"""Choosing and asking for the start method, and asking which process this is."""

from __future__ import annotations

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.events import Action, StartMethodClash
from torchmp_lint.analysis.core.host import Aspect
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.process_state import SHARES_BY_FILE
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    FALSE,
    NONE,
    NUMBER,
    TRUE,
    Const,
    External,
    Items,
    Mark,
    ProcessId,
    Value,
    constant,
    join_all,
    options,
)
from torchmp_lint.analysis.processes import defaults, fork_server
from torchmp_lint.analysis.processes.defaults import default_method, package_of
from torchmp_lint.knowledge import Fact
from torchmp_lint.settings import START_METHODS


@function("get_context")
def _get_context(m: Machine, fact: Fact, call: Call) -> Value:
    package = package_of(fact)

    def context(name: Value) -> Value:
        if name == NONE:
            default_method(m, call.site, package)
            return External(package.name)
        return External(
            package.name,
            method=constant(name) if constant(name) in START_METHODS else "",
            site=call.site,
        )

    names = options(call.named(fact).get("method", NONE))
    # Of several methods, a queue and a process from this context share one, whichever it is.
    return join_all(map(context, names if NONE in names or len(names) == 1 else [NUMBER]))


@function("set_start_method")
def _set_start_method(m: Machine, fact: Fact, call: Call) -> Value:
    arguments, package = call.named(fact), package_of(fact)
    earlier, is_sure = m.state.cell.get(package.fixed), defaults.is_surely_fixed(m, package)
    if isinstance(earlier, Mark) and is_sure and truth(arguments.get("force", FALSE)) is False:
        if not m.context.catches("RuntimeError"):
            m.emit(StartMethodClash(call.site, earlier))
        return NONE
    named = [name for name in map(constant, options(arguments.get("method", NONE))) if name in START_METHODS]
    if not named and _is_optional(m, call):
        return NONE
    # A method that is not known pins something: nothing can be said of what it lets through.
    name = named[0] if len(named) == 1 else ""
    method = Mark(call.site, name, m.context.tested, defaults.is_under_a_launcher(m, call.site))
    defaults.pin(m, method, "the start method was set here", package)
    return NONE


def _is_optional(m: Machine, call: Call) -> bool:
    """Whether the method is set only if a setting names one, as under `if method is not None:`."""
    given = surroundings.names_in(call.node.args[:1]) if call.node else set()
    tests = (each.test for each in surroundings.guards_on(m, [call.site]) if each.statement and each.outcome)
    return any(given and surroundings.names_in(test) - {*START_METHODS} == given for test in tests)


@function("set_preload")
def _set_preload(m: Machine, fact: Fact, call: Call) -> Value:
    names = {constant(name) for name in options(m.iterate(call.first, call.site).element)}
    files = names & {fork_server.SCRIPT}
    folder = m.entry.file.rpartition("/")[0]
    for name in names - files:
        if isinstance(name, str) and (target := m.code.modules.resolve(name, None, folder, folder)):
            files.add(target.file)
    m.store.write(m.state, fork_server.PRELOAD, Const(frozenset(files)))
    return NONE


@function("get_start_method")
def _get_start_method(m: Machine, fact: Fact, call: Call) -> Value:
    package = package_of(fact)
    if truth(call.named(fact).get("allow_none", FALSE)) and package.fixed not in m.state.cell:
        return NONE
    m.host.consulted.add(Aspect.METHOD_NAME)
    name = default_method(m, call.site, package).text
    return Const(name) if name else NUMBER


@function("all_start_methods")
def _all_start_methods(m: Machine, fact: Fact, call: Call) -> Value:
    available = ("spawn",) if m.host.is_on("windows") else START_METHODS
    return m.new_sequence(call.site, Items(tuple(map(Const, available))))


@function("current_process")
def _current_process(m: Machine, fact: Fact, call: Call) -> Value:
    if m.frame.function and "daemon" in surroundings.names_in(m.frame.function.node.body):
        m.signal(call.site, Action.ASKS_IF_DAEMON)
    return m.new_instance(
        call.site, None, name=Const("MainProcess" if m.context.process.kind == "main" else "Process-1")
    )


@function("parent_process")
def _parent_process(m: Machine, fact: Fact, call: Call) -> Value:
    # It is set only after the child has imported the script.
    return NONE if m.context.process.kind in ("main", "reimport") else m.new_instance(call.site, None)


@function("set_sharing_strategy")
def _set_sharing_strategy(m: Machine, fact: Fact, call: Call) -> Value:
    if constant(call.first) != "file_descriptor":
        m.signal(call.site, Action.SHARES_BY_FILE)
        m.store.write(m.state, SHARES_BY_FILE, TRUE)
    return NONE


@function("process_id")
def _process_id(m: Machine, fact: Fact, call: Call) -> Value:
    start = m.context.process.start
    return ProcessId(f"<process {start.order if start else 0}>")
