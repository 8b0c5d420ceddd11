"""Ray's remote functions and actors."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Instance,
    Value,
)
from torchmp_lint.analysis.models.multiprocessing import pools
from torchmp_lint.knowledge import Fact


@function("ray_remote")
def _remote(m: Machine, fact: Fact, call: Call) -> Value:
    remote = m.new_instance(call.site, fact)
    return _remote_decorate(m, remote, call) if call.args else remote


@method("ray_remote", "__call__")
def _remote_decorate(m: Machine, decorator: Instance, call: Call) -> Value:
    remote = m.new_instance(call.site, decorator.fact)
    remote.notes.target = call.first
    return remote


@method("ray_remote", "options remote")
def _remote_call(m: Machine, remote: Instance, call: Call) -> Value:
    if call.name == "options":
        return remote
    # An actor stays where it is built, and a task's result is fetched only on demand.
    target = remote.notes.target or UNKNOWN
    pools.run_task(m, m.new_instance(call.site, remote.fact), target, call, returns=False)
    return UNKNOWN
