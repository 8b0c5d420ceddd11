"""What this machine has to run programs on."""

from __future__ import annotations

import functools
import importlib.util
import json
import multiprocessing
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass

INSTALL_HELP = "run `pip install torch numpy psutil`, or install torchmp-lint with its `verify` extra"

_PROBE = """
import json, torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
names = [torch.cuda.get_device_name(index) for index in range(count)]
print("\\n" + json.dumps([torch.__version__, torch.backends.cuda.is_built(), names]))
"""


class MissingDependency(RuntimeError):
    """Something that `verify` needs is not installed, or does not load. The message says what to do."""


@dataclass(frozen=True)
class Computer:
    python: str
    platform: str
    torch: str
    cuda_build: bool
    gpus: tuple[str, ...]
    start_methods: tuple[str, ...]

    @property
    def description(self) -> str:
        return f"Python {self.python} on {self.platform}, torch {self.torch}, {self.device}"

    @property
    def device(self) -> str:
        if self.gpus:
            return ", ".join(f"{self.gpus.count(name)} x {name}" for name in dict.fromkeys(self.gpus))
        return "CPU only (a CUDA build of torch, but no GPU)" if self.cuda_build else "CPU only"


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


@functools.cache
def this_computer() -> Computer:
    """Ask torch in another process, so that this one stays small and never touches CUDA."""
    if missing := [module for module in ("torch", "psutil") if not is_installed(module)]:
        raise MissingDependency(f"verify needs {' and '.join(missing)}; {INSTALL_HELP}")
    with tempfile.TemporaryDirectory() as empty:  # `-c` imports from the working directory
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE], cwd=empty, capture_output=True, text=True, errors="replace"
        )
    if probe.returncode != 0:
        reason = probe.stderr.strip().rpartition("\n")[2] or f"status {probe.returncode}"
        raise MissingDependency(f"torch does not load ({reason}); {INSTALL_HELP}")
    version, cuda_build, gpus = json.loads(probe.stdout.splitlines()[-1])
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    methods = tuple(sorted(multiprocessing.get_all_start_methods()))
    return Computer(platform.python_version(), system, version, cuda_build, tuple(gpus), methods)
