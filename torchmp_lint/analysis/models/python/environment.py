"""Environment variables that bear on ranks, CUDA and threads."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import FORK_SAFE, NVML_CHECK
from torchmp_lint.analysis.core.values import SMALL, TRUE, Const, PerRank, Unknown, Value, constant
from torchmp_lint.knowledge import suggests

_RANK_AS_TEXT = PerRank(Const("0"), Const("1"))
_SWITCHES = {
    ("PYTORCH_NVML_BASED_CUDA_CHECK", "1"): NVML_CHECK,
    ("OMP_NUM_THREADS", "1"): FORK_SAFE["torch"],
    ("NUMBA_THREADING_LAYER", "workqueue"): FORK_SAFE["numba"],
    ("NUMBA_THREADING_LAYER", "forksafe"): FORK_SAFE["numba"],
    ("NUMBA_THREADING_LAYER", "tbb"): FORK_SAFE["numba"],
    ("NUMBA_THREADING_LAYER", "safe"): FORK_SAFE["numba"],
}


@hooks.environment_variable.model
def variable(name: Value) -> Value:
    spelled = str(constant(name) or "")
    return _RANK_AS_TEXT if suggests("rank_variable", spelled) else Unknown(spelled.lower(), SMALL)


@hooks.set_environment_variable.model
def set_variable(m: Machine, name: Value, value: Value) -> None:
    if key := _SWITCHES.get((constant(name), constant(value))):
        m.store.write(m.state, key, TRUE)
