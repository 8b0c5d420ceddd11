"""Run fixtures and judge whether they behave as their rules predict."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from torchmp_lint.verify.computer import Computer, is_installed, ranks_can_meet, this_computer
from torchmp_lint.verify.failures import Failure
from torchmp_lint.verify.fixtures import Fixture
from torchmp_lint.verify.frames import without_frames
from torchmp_lint.verify.runner import Conditions, Run, run_program
from torchmp_lint.verify.static import scratch_copy, static_objection

Outcome = Literal["confirmed", "refuted", "skipped"]
Evidence = Literal["gpu", "cpu", "simulated"]

FIXTURE_SECONDS = 600.0
"""Only a backstop, far above what a busy machine needs: errors and hangs are recognised as they happen."""
TWO_THREADS = {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2", "MKL_DYNAMIC": "false"}
"""Hosts differ in their cores, and with one thread torch cannot hang after a fork."""
_GPUS_NEEDED = {"cpu": 0, "gpu": 1, "two-gpus": 2, "windows-gpu": 1}
_HARDWARE = {"gpu": "a GPU", "two-gpus": "two GPUs", "windows-gpu": "Windows with a GPU"}


@dataclass(frozen=True)
class Result:
    fixture: Fixture
    start_method: str
    outcome: Outcome
    evidence: Evidence | None
    """`None` if nothing was run."""
    reason: str
    """What was seen, or why it was skipped."""
    output: str = ""
    """What the program printed, if that refutes the fixture."""
    seconds: float = 0.0

    @property
    def prediction(self) -> str:
        return self.fixture.failure if self.start_method in self.fixture.fails_under else "harmless"


def evidence_for(fixture: Fixture, machine: Computer) -> Evidence:
    """The strongest evidence that the machine can give."""
    if fixture.needs == "cpu":
        return "cpu"
    wrong_platform = fixture.needs == "windows-gpu" and machine.platform != "windows"
    return "simulated" if wrong_platform or len(machine.gpus) < _GPUS_NEEDED[fixture.needs] else "gpu"


def skip_reason(
    fixture: Fixture, start_method: str, machine: Computer, *, simulate: bool = True
) -> str | None:
    if start_method not in machine.start_methods:
        return f"this platform has no {start_method}"
    # Only Windows has a stand-in, which is for its GPUs.
    if fixture.needs != "windows-gpu" and fixture.platforms and machine.platform not in fixture.platforms:
        return f"holds only on {' and '.join(fixture.platforms)}"
    if missing := [module for module in fixture.requires if not is_installed(module)]:
        return f"needs {' and '.join(missing)}"
    if not simulate and evidence_for(fixture, machine) == "simulated":
        return f"needs {_HARDWARE[fixture.needs]}"
    if fixture.has_ranks and not ranks_can_meet():
        return "two gloo ranks cannot reach each other here"
    return None


def run_like(
    fixture: Fixture,
    program: Path,
    start_method: str | None = None,
    *,
    timeout: float = FIXTURE_SECONDS,
    seen_enough: Callable[[Sequence[Failure]], bool] = lambda failures: True,
    cancel: threading.Event | None = None,
) -> Run:
    """Run `main.py` in a copy of the folder `program`, under the conditions in which the fixture fails.

    The result's `clean` says whether it ran to its end with no failure in any process.
    """
    machine = this_computer()
    evidence, gpus = evidence_for(fixture, machine), _GPUS_NEEDED[fixture.needs]
    environment = {**TWO_THREADS, "PYTHONSAFEPATH": ""}  # a fixture imports the files beside it
    if evidence != "simulated":
        # As many real GPUs as the stand-in would have, from among those that the user has left visible.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible[:gpus])
    conditions = Conditions(
        start_method or (fixture.fails_under or ("spawn",))[0],
        simulated_gpus=gpus if evidence == "simulated" else 0,
        simulated_windows=fixture.needs == "windows-gpu" or machine.platform == "windows",
        open_files=1024,
        environment=environment,
    )
    with scratch_copy(program) as copy:
        return run_program(
            copy / "main.py", conditions, cwd=copy, timeout=timeout, seen_enough=seen_enough, cancel=cancel
        )


def confirm_by_running(
    fixture: Fixture,
    start_method: str,
    *,
    simulate: bool = True,
    timeout: float = FIXTURE_SECONDS,
    cancel: threading.Event | None = None,
) -> Result:
    """The runtime half of the proof, under one start method."""
    machine = this_computer()
    if reason := skip_reason(fixture, start_method, machine, simulate=simulate):
        return Result(fixture, start_method, "skipped", None, reason)
    runs: list[Run] = []

    def run(program: Path, seen_enough: Callable[[Sequence[Failure]], bool] = lambda _: True) -> Run:
        runs.append(
            run_like(fixture, program, start_method, timeout=timeout, seen_enough=seen_enough, cancel=cancel)
        )
        return runs[-1]

    def result(outcome: Outcome, reason: str) -> Result:
        output = runs[-1].output if outcome == "refuted" else ""
        seconds = sum(run.seconds for run in runs)
        return Result(fixture, start_method, outcome, evidence_for(fixture, machine), reason, output, seconds)

    if start_method not in fixture.fails_under:
        bad = run(fixture.bad)
        if bad.clean:
            return result("confirmed", "bad/ ran cleanly, as predicted")
        return result("refuted", f"bad/ should be harmless here: {bad.summary}")

    bad = run(fixture.bad, lambda failures: bool(_predicted_error(fixture, failures)))
    seen = _predicted_hang(fixture, bad) or _predicted_error(fixture, bad.failures)
    if not seen:
        expected = "hang" if fixture.failure == "hang" else f"fail with /{fixture.message}/"
        happened = f"failed for another reason: {bad.summary}" if bad.failed else bad.summary
        return result("refuted", f"bad/ should {expected}, but {happened}")
    good = run(fixture.good)
    if not good.clean:
        return result("refuted", f"the control, good/, does not run cleanly: {good.summary}")
    return result("confirmed", seen)


def _predicted_error(fixture: Fixture, failures: Sequence[Failure]) -> str | None:
    """The error, if it is the one that the fixture states. The program's own prints prove nothing."""
    if fixture.failure == "hang":
        return None
    for failure in failures:
        text = without_frames(failure.text)
        if re.search(fixture.message, text) and (fixture.failure == "error" or "AssertionError" in text):
            return failure.error
    return None


def _predicted_hang(fixture: Fixture, run: Run) -> str | None:
    """A hang that follows a crash is predicted only if the fixture states the crash's message."""
    if fixture.failure != "hang" or run.ending not in ("hang", "respawning"):
        return None
    if not fixture.message:
        return None if run.failures else run.summary
    text = without_frames("\n".join([run.output, *(failure.text for failure in run.failures)]))
    if not re.search(fixture.message, text):
        return None
    return f"hangs after {run.summary}" if run.failures else run.summary


def plan(
    fixtures: Sequence[Fixture], *, everything: bool, start_methods: Sequence[str]
) -> list[tuple[Fixture, str]]:
    """Each fixture under every method that it makes a claim about, or else one trial for each rule."""
    trials = [
        (fixture, method)
        for fixture in fixtures
        for method in (*fixture.fails_under, *fixture.harmless_under)
        if method in start_methods and not fixture.is_look_alike
    ]
    if everything:
        return trials

    def shortcomings(trial: tuple[Fixture, str]) -> tuple[bool, ...]:
        fixture, method = trial
        is_skipped = skip_reason(fixture, method, this_computer()) is not None
        return is_skipped, method not in fixture.fails_under, not fixture.primary

    codes = dict.fromkeys(fixture.code for fixture, _ in trials)
    return [min((trial for trial in trials if trial[0].code == code), key=shortcomings) for code in codes]


def confirm_all(
    trials: Sequence[tuple[Fixture, str]],
    *,
    jobs: int,
    simulate: bool = True,
    timeout: float = FIXTURE_SECONDS,
    cancel: threading.Event | None = None,
) -> Iterator[Result]:
    """Both halves of the proof for each trial, in parallel and in the order in which they finish."""
    cancel = cancel or threading.Event()
    objections: dict[Fixture, str | None] = {}
    with ThreadPoolExecutor(jobs) as executor:
        futures = [
            executor.submit(confirm_by_running, *trial, simulate=simulate, timeout=timeout, cancel=cancel)
            for trial in trials
        ]
        try:
            for future in as_completed(futures):
                result = future.result()
                if result.outcome == "confirmed":
                    if result.fixture not in objections:
                        objections[result.fixture] = static_objection(result.fixture)
                    if objection := objections[result.fixture]:
                        result = replace(result, outcome="refuted", reason=objection)
                yield result
        except BaseException:
            cancel.set()
            raise
