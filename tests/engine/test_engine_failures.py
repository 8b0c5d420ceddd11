"""A failure never looks like a pass, and costs no more than it must."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from torchmp_lint import check
from torchmp_lint.engine import running
from torchmp_lint.project.graph import Graph

TWO_ENTRIES = """\
import multiprocessing


def first():
    multiprocessing.Pool().map(lambda x: x, [1])


def second():
    multiprocessing.Pool().map(lambda y: y, [1])
"""
STUCK_WORKERS = """\
import os, time
from torchmp_lint.engine import workers

def job(database, file):
    os.write(1, b"working\\n")
    time.sleep(600)

list(workers.run(job, [None], [(0, str(n)) for n in range(100)], 2))
"""


@pytest.fixture
def crash_in(monkeypatch):
    """Make the analysis of one entry raise."""
    monkeypatch.delenv("TORCHMP_LINT_DEBUG", raising=False)
    analyse = running._analyse_entry

    def arrange(file, name=""):
        def faulty(database, runner, entry, *more):
            return (
                1 / 0 if (entry.file, entry.name) == (file, name) else analyse(database, runner, entry, *more)
            )

        monkeypatch.setattr(running, "_analyse_entry", faulty)

    return arrange


@pytest.mark.parametrize("command", ["check", "boundaries"])
def test_a_crash_is_reported_though_its_entry_was_not_named(project, split_program, cli, crash_in, command):
    project(split_program)
    crash_in("train.py")
    outcome = cli(command, "data/collate.py")
    assert outcome.status == 2
    assert outcome.err.startswith("error: train.py: internal error")
    assert "All checks passed" not in outcome.out


def test_a_crash_keeps_the_files_other_results_and_is_not_cached(project, crash_in):
    root = project({"a.py": TWO_ENTRIES})
    crash_in("a.py", "first")
    result = check([root])
    assert [finding.location.line for finding in result.findings] == [9]
    assert [(each.is_internal, "(in `first`)" in each.message) for each in result.problems] == [(True, True)]
    crash_in("another.py")
    result = check([root])
    assert (len(result.findings), result.problems) == (2, ())


@pytest.mark.parametrize("faulty", [["a.py"], ["c.py"], ["b.py", "d.py"]])
def test_a_crash_in_planning_costs_only_its_file_and_is_not_cached(project, monkeypatch, faulty):
    root = project(dict.fromkeys(("a.py", "b.py", "c.py", "d.py"), TWO_ENTRIES))
    monkeypatch.delenv("TORCHMP_LINT_DEBUG", raising=False)
    add = Graph._add_definition

    def add_or_crash(graph, where, definition):
        return 1 / 0 if where.file in faulty and where.chunk else add(graph, where, definition)

    with monkeypatch.context() as patch:
        patch.setattr(Graph, "_add_definition", add_or_crash)
        for _ in range(2):
            result = check([root])
            assert [each.path.name for each in result.problems if each.is_internal] == faulty
            assert len(result.findings) == 2 * (4 - len(faulty))
    result = check([root])
    assert (len(result.findings), result.problems) == (8, ())


@pytest.mark.skipif(sys.platform != "linux", reason="the job reaches the workers by fork")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_no_worker_outlives_its_parent_and_holds_the_output_open(name):
    command = [sys.executable, "-c", STUCK_WORKERS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0, start_new_session=True) as parent:
        try:
            assert [parent.stdout.readline() for _ in range(2)] == [b"working\n"] * 2
            parent.send_signal(getattr(signal, name))
            assert parent.communicate(timeout=60)[0] == b""
        finally:
            with suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)
