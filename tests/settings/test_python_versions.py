"""`requires-python` decides which of Linux's default start methods a project can meet."""

import pytest

from torchmp_lint import Environment, Settings, SettingsError, check
from torchmp_lint.engine.python_versions import linux_defaults
from torchmp_lint.report import summary

BOTH = ("fork", "forkserver")
CUDA_THEN_FORK = """\
import multiprocessing

import torch


def work():
    torch.zeros(1).cuda()


if __name__ == "__main__":
    torch.zeros(1).cuda()
    multiprocessing.Process(target=work).start()
"""


def requiring(versions):
    return {"pyproject.toml": f'[project]\nrequires-python = "{versions}"\n'}


@pytest.mark.parametrize(
    ("versions", "methods"),
    [
        *((each, ("forkserver",)) for each in (">=3.14", "~=3.14.2", "==3.15.*", ">= 3.14.0rc1, <4")),
        *((each, ("fork",)) for each in (">=3.9,<3.14", "~=3.11.0", "==3.13.5")),
        *((each, BOTH) for each in (None, "", ">=3.9", ">3.13", "~=3.12", "3.14", "^3.14", "<3")),
    ],
)
def test_the_defaults_that_a_requirement_allows(versions, methods):
    assert linux_defaults(versions) == methods


def test_fork_is_checked_for_a_project_that_needs_3_14_only_on_request(write, places):
    write(requiring(">=3.10") | {"a.py": CUDA_THEN_FORK})
    found = places()
    assert [place[-6:] for place in found] == ["TMP101"]
    write(requiring(">=3.14"))
    assert places() == []
    assert places("--start-method", "fork") == found
    write({"a.py": CUDA_THEN_FORK.replace("multiprocessing.P", 'multiprocessing.get_context("fork").P')})
    assert places() == found


def test_a_project_that_needs_3_14_is_not_told_to_assume_fork(write, cli, lambda_script, monkeypatch):
    monkeypatch.setattr(summary, "this_machine", lambda: Environment("linux", "fork"))
    write(requiring(">=3.10") | {"a.py": lambda_script})
    assert "--start-method fork" in cli().out
    write(requiring(">=3.14"))
    assert "fork" not in (cli().out + cli("boundaries").out).replace("forkserver", "")


@pytest.mark.parametrize("text", ["[project]\nrequires-python = 3.14", "[project\nrequires-python ="])
def test_a_broken_requirement_narrows_nothing(write, places, text):
    write({"pyproject.toml": text, "a.py": CUDA_THEN_FORK})
    assert len(places()) == 1


def test_the_api_can_replace_the_requirement(write):
    root = write(requiring(">=3.14") | {"a.py": CUDA_THEN_FORK})
    assert len(check([root], Settings(requires_python=">=3.10")).findings) == 1
    with pytest.raises(SettingsError, match="must be a string"):
        check([root], Settings(requires_python=3.14))
