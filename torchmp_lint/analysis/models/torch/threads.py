"""Thread pools inside torch and numba, which a forked child inherits without their threads."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.events import ParallelWork
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.process_state import FORK_SAFE, THREADS_STARTED
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.settled_tests import note_first
from torchmp_lint.analysis.core.values import (
    FALSE,
    NONE,
    NUMBER,
    TRUE,
    UNKNOWN,
    Const,
    Function,
    Instance,
    Mark,
    Value,
    integer,
    options,
)
from torchmp_lint.analysis.processes import defaults
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

PARALLEL_ELEMENTS = 32_768
"""torch splits elementwise work among its threads above this size."""
PARALLEL_PRODUCT = 2_048
"""The size of a matrix from which a product with it is taken to be split."""


def note_work(m: Machine, site: Site, library: str, text: str) -> None:
    if TRUE in options(m.state.cell.get(FORK_SAFE[library], FALSE)):
        return
    note_first(m, THREADS_STARTED[library], site, text)
    if m.first_time("work", m.context.process, library):
        m.emit(ParallelWork(site, library, text))


@function("set_num_threads")
def _set_num_threads(m: Machine, fact: Fact, call: Call) -> Value:
    m.store.write(m.state, FORK_SAFE["torch"], TRUE if integer(call.first) in (1, None) else FALSE)
    return NONE


@function("numba_threads")
def _count_numba_threads(m: Machine, fact: Fact, call: Call) -> Value:
    _launch_numba(m, call.site)
    return NUMBER


def _launch_numba(m: Machine, site: Site) -> None:
    defaults.fix(m, Mark(site, "numba sets its threads up here, which fixes the start method"))


@function("numba")
def _jit(m: Machine, fact: Fact, call: Call) -> Value:
    is_parallel = call.keywords.get("parallel") == TRUE or call.keywords.get("target") == Const("parallel")
    # With a signature it is compiled at once, and otherwise at its first call.
    if is_parallel and call.args and not isinstance(call.first, Function):
        _launch_numba(m, call.site)
    decorator = m.new_instance(call.site, fact, parallel=Const(is_parallel))
    return _compile(m, decorator, call) if isinstance(call.get(0), Function) else decorator


@method("numba", "__call__")
def _compile(m: Machine, decorator: Instance, call: Call) -> Value:
    if isinstance(compiled := call.first, Function):
        compiled.by_value, compiled.parallel = True, decorator.cell["parallel"] == TRUE
    return compiled


@hooks.call_compiled.model
def _call_compiled(m: Machine, function: Function, call: Call) -> Value:
    _launch_numba(m, call.site)
    note_work(m, call.site, "numba", f"`{function.name}`")
    return UNKNOWN
