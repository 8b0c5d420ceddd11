"""How many processes a check uses on each platform."""

import sys

import pytest

from torchmp_lint import Settings, check
from torchmp_lint.engine import workers


@pytest.mark.parametrize(
    ("script", "expected"),
    [("bin/torchmp-lint", 8), ("torchmp-lint.exe", 8), ("lib/torchmp_lint/__main__.py", 8), ("mine.py", 1)],
)
def test_without_fork_only_our_own_command_starts_workers(monkeypatch, script, expected):
    with monkeypatch.context() as patch:
        patch.setattr(workers.os, "cpu_count", lambda: 8)
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(sys, "argv", [script])
        assert workers.count(None, worthwhile=100) == expected


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert workers.count(64, worthwhile=100) == 61


@pytest.mark.parametrize(("script", "expected"), [("torchmp-lint", 2), ("flake8", 0)])
def test_our_own_command_shares_a_few_programs_out(project, lambda_script, monkeypatch, script, expected):
    project({f"run{number}.py": lambda_script for number in range(6)})
    counts, run = [], workers.run

    def noted(job, databases, tasks, count, alone=0):
        counts.append(count)
        return run(job, databases, tasks, count, alone)

    monkeypatch.setattr(workers, "run", noted)
    monkeypatch.setattr(sys, "argv", [script])
    result = check(["."], Settings(jobs=2, cache=False))
    assert counts[-1] == expected
    assert len(result.findings) == 6
    assert result == check(["."], Settings(jobs=1, cache=False))
