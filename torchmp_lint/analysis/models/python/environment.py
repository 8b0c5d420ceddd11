"""Environment variables that bear on ranks, CUDA and threads, and the imports that change a process."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core import hooks, surroundings
from torchmp_lint.analysis.core.constants import text_ends
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import FORK_SAFE, NVML_CHECK
from torchmp_lint.analysis.core.rank_events import Sign
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    GLOBAL_RANK,
    SMALL,
    TRUE,
    Const,
    Key,
    Mark,
    PerRank,
    Unknown,
    Value,
    constant,
)
from torchmp_lint.analysis.processes import defaults
from torchmp_lint.analysis.processes.children import ONE_THREAD_ASKED
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax.places import Site

_ADDRESS = "MASTER_ADDR"
_TORCH_LOADED = Key("torch is loaded")
_RANK_AS_TEXT = PerRank(Const("0"), Const("1"))
_SWITCHES = {
    ("PYTORCH_NVML_BASED_CUDA_CHECK", "1"): NVML_CHECK,
    ("OMP_NUM_THREADS", "1"): ONE_THREAD_ASKED,
    ("NUMBA_THREADING_LAYER", "workqueue"): FORK_SAFE["numba"],
    ("NUMBA_THREADING_LAYER", "forksafe"): FORK_SAFE["numba"],
    ("NUMBA_THREADING_LAYER", "tbb"): FORK_SAFE["numba"],
    ("NUMBA_THREADING_LAYER", "safe"): FORK_SAFE["numba"],
}


@hooks.environment_variable.model
def variable(name: Value) -> Value:
    spelled = str(constant(name) or "")
    if suggests("global_rank_variable", spelled):
        return replace(_RANK_AS_TEXT, traits=BY_RANK | GLOBAL_RANK)
    return _RANK_AS_TEXT if suggests("rank_variable", spelled) else Unknown(spelled.lower(), SMALL)


def optional_variable(m: Machine, name: Value, default: Value | None, site: Site) -> Value:
    found = variable(name)
    if isinstance(found, PerRank) and constant(default) in (-1, "-1"):
        m.signal(site, Sign.RANK_MINUS_ONE)
    return found


@hooks.set_environment_variable.model
def set_variable(m: Machine, name: Value, value: Value, site: Site) -> None:
    if constant(name) == _ADDRESS and is_this_machine(value) and not _is_only_a_default(m, site):
        m.signal(m.nowhere, Sign.ONE_MACHINE)
    elif constant(name) == "CUDA_VISIBLE_DEVICES":
        m.store.write(m.state, "CUDA_VISIBLE_DEVICES", value)
    if key := _SWITCHES.get((constant(name), constant(value))):
        m.store.write(m.state, key, TRUE)
    if key is ONE_THREAD_ASKED and _TORCH_LOADED not in m.state.cell:
        m.store.write(m.state, FORK_SAFE["torch"], TRUE)


def _is_only_a_default(m: Machine, site: Site) -> bool:
    """Whether an address that a launcher has given is left as it is."""
    tests = tuple(guard.test for guard in surroundings.guards_on(m, [site]))
    is_tested = _ADDRESS in surroundings.names_in(tests)
    return is_tested or "setdefault" in surroundings.names_in(surroundings.node_at(m, site))


def is_this_machine(address: Value) -> bool:
    return any(host in text_ends(address)[0] for host in ("localhost", "127.0.0.1"))


@hooks.library_imported.model
def _library_imported(m: Machine, dotted: str, site: Site) -> None:
    library, _, rest = dotted.partition(".")
    facts = m.knowledge.facts
    fact = facts.get(f"{library}.<import>") or facts.get(f"{library}.{rest.partition('.')[0]}.<import>")
    if fact is None or (_TORCH_LOADED, library) in m.state.cell:
        return
    if fact.options.get("one_thread"):
        set_variable(m, Const("OMP_NUM_THREADS"), Const("1"), site)
    m.store.write(m.state, _TORCH_LOADED, TRUE)
    m.store.write(m.state, (_TORCH_LOADED, library), TRUE)
    method, platform = fact.options.get("pins"), fact.options.get("platform")
    if not method or (platform and not m.host.is_on(platform)):
        return
    if fact.options.get("forces") or not defaults.is_surely_fixed(m):
        defaults.pin(m, Mark(site, method), f"importing {library} sets the start method")
