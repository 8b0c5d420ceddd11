"""joblib's `Parallel`."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Const,
    Instance,
    Value,
    constant,
    instances,
    some_of,
)
from torchmp_lint.analysis.models.multiprocessing import pools
from torchmp_lint.knowledge import Fact


@initialiser("joblib_parallel")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)


@function("joblib_delayed")
def _delayed(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact, function=call.first)


@method("joblib_delayed", "__call__")
def _delayed_call(m: Machine, delayed: Instance, call: Call) -> Value:
    task = m.new_instance(call.site, delayed.fact, function=delayed.cell["function"])
    task.notes.call = call
    return task


@method("joblib_parallel", "__call__")
def _parallel(m: Machine, parallel: Instance, call: Call) -> Value:
    backend, preference = (constant(parallel.cell.get(name)) for name in ("backend", "prefer"))
    in_process = backend == "threading" or preference == "threads" or "require" in parallel.cell
    in_process = in_process or parallel.cell.get("n_jobs", NONE) in (NONE, Const(1))
    pool = m.new_instance(
        parallel.site, Fact("pool", "joblib.Parallel") if backend == "multiprocessing" else parallel.fact
    )
    results = []
    for task in instances(m.iterate(call.first, call.site).element, "joblib_delayed"):
        target, arguments = task.cell["function"], task.notes.call or Call(call.site)
        results.append(
            m.call(target, arguments) if in_process else pools.run_task(m, pool, target, arguments)
        )
    return m.new_sequence(call.site, some_of(results or [UNKNOWN]))
