"""Run a user's script under each start method, on a stand-in GPU if it needs one that the machine lacks."""

from __future__ import annotations

import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import psutil

from torchmp_lint.engine import Checker
from torchmp_lint.finding import CheckResult, Finding
from torchmp_lint.rules import load_rule
from torchmp_lint.settings import Settings
from torchmp_lint.verify.attribution import Diagnose, Incident, applies_under, attribute
from torchmp_lint.verify.computer import Computer
from torchmp_lint.verify.confirm import TWO_THREADS, Evidence
from torchmp_lint.verify.local_imports import files_of
from torchmp_lint.verify.runner import Conditions, Run, run_program

_SIMULATED_GPUS = 2
_USES_CUDA = re.compile(rb"cuda|DataParallel|accelerator")
_NO_CUDA = (
    "not compiled with CUDA",
    "not linked with support for cuda",
    "Found no NVIDIA driver",
    "No CUDA GPUs are available",
    "CUDA driver version is insufficient",
    "torch.cuda.is_available() is False",
    "Cannot access accelerator device",
    "has no attribute '_cuda_",
    "Tensor not available",
    "Tried to instantiate dummy base class",
    "with arguments from the 'CUDA' backend",
    "without ATen_cuda library",
    "doesn't have NCCL built in",
    "ProcessGroupNCCL is only supported with GPUs",
)


@dataclass(frozen=True)
class Request:
    script: Path
    arguments: tuple[str, ...]
    start_methods: tuple[str, ...]
    timeout: float
    simulate: bool | None = None
    """Always, never, or with `None` when the script or a finding in it needs what is not here."""
    windows: bool = False
    """Also fail where Windows cannot share CUDA tensors."""


@dataclass(frozen=True)
class ScriptResult:
    start_method: str
    outcome: Literal["passed", "failed", "no-failure", "skipped"]
    """`no-failure`: it was still going when its time was up."""
    evidence: Evidence | None
    reason: str
    run: Run | None = None
    incidents: tuple[Incident, ...] = ()
    stand_ins: tuple[str, ...] = ()
    """What was simulated."""


def predictions(request: Request) -> CheckResult:
    platforms = ("windows",) if request.windows else None
    files = files_of(request.script.resolve())
    settings = Settings(start_methods=request.start_methods, platforms=platforms, cache=False)
    return Checker().check(files, settings, unfiltered=True)


def verify_script(
    request: Request,
    machine: Computer,
    findings: Sequence[Finding],
    diagnose: Diagnose,
    *,
    announce: Callable[[str], None] = lambda message: None,
    cancel: threading.Event | None = None,
) -> Iterator[ScriptResult]:
    """One method after the other, because the runs would share the script's files and ports."""
    gpus = request.simulate
    if gpus is None:
        gpus = _findings_need_stand_in(request, machine, findings)
        if gpus:
            announce("a finding needs GPUs that are not here, so they are simulated")

    def run_under(method: str, *, preload: bool = False) -> Run:
        announce(f"running under {method}")
        # With one core torch uses one thread, which hides the hang that any larger machine would show.
        add_thread = psutil.cpu_count(logical=False) == 1 and "OMP_NUM_THREADS" not in os.environ
        conditions = Conditions(
            method,
            simulated_gpus=_SIMULATED_GPUS if gpus else 0,
            simulated_windows=request.windows,
            simulated_preload=preload,
            environment=TWO_THREADS if add_thread else {},
        )
        return run_program(
            request.script, conditions, arguments=request.arguments, timeout=request.timeout, cancel=cancel
        )

    for method in request.start_methods:
        if method not in machine.start_methods:
            yield ScriptResult(method, "skipped", None, f"this platform has no {method}")
            continue
        run = run_under(method)
        if _lacked_cuda(run) and request.simulate is None and not gpus:
            announce("the script needs CUDA, so it is run again on simulated GPUs")
            gpus = True
            run = run_under(method)
        stand_ins = ["two GPUs"] if gpus else []
        if method == "forkserver" and not run.failed and _findings_need_preload(request, findings):
            announce(
                "a finding needs Python 3.14's fork server, so the script is run again on a simulated one"
            )
            run = run_under(method, preload=True)
            stand_ins.append("Python 3.14's fork server")
        evidence: Evidence = "simulated" if stand_ins else "gpu" if machine.gpus else "cpu"
        result = ScriptResult(method, "passed", evidence, run.summary, run, stand_ins=tuple(stand_ins))
        if _lacked_cuda(run):
            need = "a part of CUDA that is not simulated" if gpus else "a GPU"
            yield replace(result, outcome="skipped", reason=f"needs {need}: {run.summary}")
        elif run.failed:
            yield replace(
                result, outcome="failed", incidents=tuple(attribute(run, method, findings, diagnose))
            )
        elif run.ending == "timeout":
            yield replace(result, outcome="no-failure", reason=f"no failure in {request.timeout:g} s")
        else:
            yield result


def not_seen(findings: Sequence[Finding], results: Sequence[ScriptResult]) -> list[Finding]:
    seen = [finding for result in results for incident in result.incidents for finding in incident.findings]
    return [finding for finding in findings if finding not in seen]


def _findings_need_stand_in(request: Request, machine: Computer, findings: Sequence[Finding]) -> bool:
    profiles = [load_rule(finding.code).profile for finding in findings]
    if request.windows and machine.platform != "windows" and any(each.needs_windows for each in profiles):
        return True
    if all(each.gpus <= len(machine.gpus) for each in profiles):
        return False
    return any(_USES_CUDA.search(file.read_bytes()) for file in files_of(request.script.resolve()))


def _findings_need_preload(request: Request, findings: Sequence[Finding]) -> bool:
    from multiprocessing import forkserver

    # Patch releases gained the preload too, so the version number does not tell.
    if request.simulate is False or "init_main_from_path" in inspect.getsource(forkserver):
        return False
    return any(load_rule(f.code).profile.is_inherited and applies_under(f, "forkserver") for f in findings)


def _lacked_cuda(run: Run) -> bool:
    return any(text in failure.error for failure in run.failures[:1] for text in _NO_CUDA)
