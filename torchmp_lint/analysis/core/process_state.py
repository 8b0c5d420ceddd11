"""The keys under which a run keeps what has happened to a process."""

from torchmp_lint.analysis.core.values import Key

START_METHOD = Key("start method")  # a Mark whose text is the method
METHOD_FIXED = Key("start method fixed", is_for_set_up=True)  # a Mark; `set_start_method` now raises
SURELY_FIXED = Key("start method fixed on every path", is_for_set_up=True)
GROUP_ENDED = Key("the process group has been destroyed")
CUDA_STARTED = Key("CUDA started")  # a Mark
NVML_CHECK = Key("is_available asks NVML")
DEFAULT_DEVICE = Key("default device")
THREADS_STARTED = {"torch": Key("torch's threads started"), "numba": Key("numba's threads started")}  # Marks
FORK_SAFE = {"torch": Key("torch uses one thread"), "numba": Key("numba uses a fork-safe layer")}
GRAD_ENABLED = Key("grad mode")
SHARES_BY_FILE = Key("the sharing strategy is file_system")
