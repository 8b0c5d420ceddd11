"""The vectorised environments of gymnasium and stable-baselines3."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import initialiser
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Instance,
)
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of, own_method
from torchmp_lint.analysis.processes import children


@initialiser("vector_env")
def _vector_env(m: Machine, env: Instance, call: Call) -> None:
    arguments = call.named(env.fact)
    makers = arguments.get("env_fns", UNKNOWN)
    choice = children.chosen_method(arguments.get(env.option("method_from")), call.site) or own_method(m, env)
    label = f"`{env.fact.short_name}`" if env.fact else ""
    started = children.start(m, boundary_of(env, "framework", label), call.site, choice, {"env_fns": makers})
    children.run_in_child(m, started, lambda: m.call(m.iterate(makers, call.site).element, Call(call.site)))
