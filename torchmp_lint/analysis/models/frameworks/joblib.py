"""joblib's `Parallel`."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Const,
    Instance,
    Key,
    Value,
    constant,
    instances,
    options,
    some_of,
)
from torchmp_lint.analysis.models.multiprocessing import pools
from torchmp_lint.knowledge import Fact

_CONFIG = Key("joblib's defaults")
_SETTINGS = ("n_jobs", "backend", "prefer", "require")
_PLAIN_POOL = Fact("pool", "joblib.Parallel", options={"pickler": "pickle"})


@initialiser("joblib_parallel")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)
    for name in _SETTINGS:
        if instance.cell.get(name, NONE) == NONE:
            m.store.write(instance, name, m.state.cell.get((_CONFIG, name), NONE))


@initialiser("joblib_config")
def _set_defaults(m: Machine, config: Instance, call: Call) -> None:
    """It holds from here, with or without a `with` statement."""
    given = {"n_jobs": Const(config.option("n_jobs"))} | call.named(config.fact)
    config.notes.arguments = {name: m.state.cell.get((_CONFIG, name), NONE) for name in _SETTINGS}
    for name in _SETTINGS:
        if given.get(name, NONE) != NONE:
            m.store.write(m.state, (_CONFIG, name), given[name])


@method("joblib_config", "__exit__ unregister")
def _restore_defaults(m: Machine, config: Instance, call: Call) -> Value:
    for name, value in config.notes.arguments.items():
        m.store.write(m.state, (_CONFIG, name), value)
    return NONE


def _stays_in_process(parallel: Instance) -> bool:
    """A backend that is not known may well be threads."""
    n_jobs, backend, prefer, require = (parallel.cell.get(name, NONE) for name in _SETTINGS)
    if n_jobs in (NONE, Const(1)) or require != NONE:
        return True
    if backend == NONE:
        return prefer not in (NONE, Const("processes"))
    return any(
        not isinstance(option, Const) or option.value in ("threading", "sequential")
        for option in options(backend)
    )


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
    in_process, backend = _stays_in_process(parallel), constant(parallel.cell.get("backend"))
    pool = m.new_instance(parallel.site, _PLAIN_POOL if backend == "multiprocessing" else parallel.fact)
    results = []
    for task in instances(m.iterate(call.first, call.site).element, "joblib_delayed"):
        target, arguments = task.cell["function"], task.notes.call or Call(call.site)
        results.append(
            m.call(target, arguments) if in_process else pools.run_task(m, pool, target, arguments)
        )
    return m.new_sequence(call.site, some_of(results or [UNKNOWN]))
