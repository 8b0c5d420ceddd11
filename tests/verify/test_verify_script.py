"""`verify SCRIPT.py` runs a user's program and ties what happens to the findings."""

import json

import pytest

from torchmp_lint.verify.computer import is_installed, this_computer
from torchmp_lint.verify.local_imports import files_of

needs_torch = pytest.mark.skipif(not is_installed("torch"), reason="needs torch")

LAUNCHER = {
    "train.py": """\
import sys

from jobs.launch import launch

if __name__ == "__main__":
    print("arguments", sys.argv[1:])
    if "--skip" not in sys.argv:
        launch()
""",
    "jobs/launch.py": """\
import multiprocessing as mp


def launch():
    process = mp.Process(target=lambda: None)
    process.start()
    process.join()
""",
}
JOIN_FIRST = """\
import multiprocessing as mp


def fill(queue):
    queue.put(bytes(1_000_000))


if __name__ == "__main__":
    queue = mp.Queue()
    process = mp.Process(target=fill, args=(queue,))
    process.start()
    process.join()
    queue.get()
"""
CUDA_IF_AVAILABLE = """\
import multiprocessing as mp

import torch


def work(device):
    torch.ones(1).to(device)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    process = mp.Process(target=work, args=(device,))
    process.start()
    process.join()
"""


@pytest.fixture
def without_gpu():
    if this_computer().gpus:
        pytest.skip("needs a machine without a GPU")


@needs_torch
@pytest.mark.posix
def test_each_method_is_run_and_a_failure_is_tied_to_its_finding(cli, project):
    project(LAUNCHER)
    outcome = cli("verify", "train.py")
    assert outcome.status == 1
    assert outcome.out.startswith("This executes train.py")
    assert "fork: ran cleanly" in outcome.out
    assert outcome.out.count("TMP202 lambda-crosses-process, predicted at jobs/launch.py:5:33") == 2
    assert "jobs/launch.py:6 in launch: process.start()" in outcome.out
    assert "did not occur" not in outcome.out
    assert outcome.out.endswith("Fails under forkserver, spawn.\nRuns cleanly under fork.\n")


@needs_torch
def test_a_finding_that_did_not_occur_names_its_config(cli, project):
    script = """\
import json, sys
from torch.utils.data import DataLoader
class Plain(list):
    pass
class Lazy(list):
    def __init__(self):
        self.change = lambda item: item
if __name__ == "__main__":
    config = json.load(open(sys.argv[1] + "_config.json")) if sys.argv[2:] else json.load(open("lazy.json"))
    list(DataLoader(globals()[config["kind"]](), num_workers=1))
"""
    project({"train.py": script, "lazy.json": '{"kind": "Lazy"}', "plain_config.json": '{"kind": "Plain"}'})
    outcome = cli("verify", "--start-method", "spawn", "train.py", "--", "plain", "now")
    assert "\n    under the config at lazy.json:1" in outcome.out


@needs_torch
def test_arguments_are_passed_and_findings_that_did_not_occur_are_listed(cli, project):
    project(LAUNCHER)
    outcome = cli("verify", "--start-method", "spawn", "train.py", "--show-output", "--", "--skip", "--all")
    assert outcome.status == 0
    assert "| arguments ['--skip', '--all']" in outcome.out
    assert "Findings that did not occur:\n  jobs/launch.py:5:33: TMP202" in outcome.out


@needs_torch
def test_json(cli, project):
    project(LAUNCHER)
    outcome = cli("verify", "train.py", "--start-method=fork,spawn", "--output-format=json")
    assert outcome.err.startswith("This executes train.py")
    fork, spawn = json.loads(outcome.out)["results"]
    assert (fork["outcome"], spawn["outcome"], spawn["code"]) == ("passed", "failed", "TMP202")
    assert [(f["path"], f["line"]) for f in spawn["failures"][0]["findings"]] == [("jobs/launch.py", 5)]


@needs_torch
def test_a_hang_shows_each_process_and_its_finding(cli, project):
    project({"main.py": JOIN_FIRST})
    outcome = cli("verify", "main.py", "--start-method", "fork", "--timeout", "300")
    assert outcome.status == 1
    assert "fork: hangs" in outcome.out
    assert "TMP504 join-before-drain, predicted at main.py:12:" in outcome.out
    assert "the main process:\n      main.py:12 in <module>: process.join()" in outcome.out
    assert "    child " in outcome.out


@needs_torch
def test_a_script_that_is_still_going_is_no_failure(cli, project):
    project({"main.py": "import time\ntime.sleep(600)"})
    outcome = cli("verify", "main.py", "--start-method", "fork", "--timeout", "1")
    assert outcome.status == 0
    assert "fork: no failure in 1 s" in outcome.out


@needs_torch
def test_an_unrelated_error_is_blamed_on_no_rule_and_cannot_drive_the_terminal(cli, project):
    project({"main.py": r"raise ValueError('\x1b[2Jboom')"})
    outcome = cli("verify", "main.py", "--start-method", "fork", "--show-output")
    assert outcome.status == 1
    assert "boom" in outcome.out
    assert "TMP" not in outcome.out and "\x1b" not in outcome.out


@needs_torch
def test_a_cuda_finding_is_tried_on_the_stand_in_and_labelled(cli, project, without_gpu):
    project({"main.py": CUDA_IF_AVAILABLE})
    simulated = cli("verify", "main.py", "--start-method", "fork")
    assert simulated.status == 1
    assert "fork: failed (simulated)" in simulated.out
    assert "TMP101 cuda-before-fork, predicted at main.py:12:" in simulated.out
    real = cli("verify", "main.py", "--start-method", "fork", "--no-simulate")
    assert real.status == 0
    assert "fork: ran cleanly (cpu)" in real.out
    assert "did not occur" in real.out


@needs_torch
def test_import_time_cuda_fails_under_forkserver_as_on_python_3_14(cli, project, without_gpu):
    script = CUDA_IF_AVAILABLE.replace("    device = ", "    # ").replace(
        "import torch\n", "import torch\nfrom settings import device\n"
    )
    settings = "import sys, torch\nassert sys.argv[1:] == ['x']\n"
    settings += "device = 'cuda' if torch.cuda.is_available() else 'cpu'"
    project({"app/main.py": script, "app/settings.py": settings})
    outcome = cli("verify", "app/main.py", "--start-method", "forkserver", "--", "x")
    assert "forkserver: failed (simulated)" in outcome.out
    assert "TMP101 cuda-before-fork, predicted at" in outcome.out


@needs_torch
@pytest.mark.parametrize("opening", ["", "assert torch.cuda.is_available()"])
def test_a_script_that_needs_cuda_is_simulated_or_not_verified(cli, project, without_gpu, opening):
    project({"main.py": f"import torch\n{opening}\nassert torch.ones(1).cuda().is_cuda"})
    simulated = cli("verify", "main.py", "--start-method", "fork")
    assert simulated.status == 0
    assert "fork: ran cleanly (simulated)" in simulated.out
    real = cli("verify", "main.py", "--start-method", "fork", "--no-simulate")
    assert real.status == 2
    assert "needs a GPU" in real.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "missing.py does not exist"),
        (["jobs"], "jobs is not a file"),
        (["notes.ipynb"], "is a notebook"),
        (["train.py", "TMP101"], "name one script"),
        (["train.py", "--epochs", "3"], "go after `--`"),
        (["train.py", "--all"], "--all is for the fixtures"),
        (["train.py", "--timeout", "0"], "positive number"),
        (["train.py", "--start-method", "spwan"], "did you mean `spawn`"),
        (["train.py", "--platform", "windows", "--start-method", "fork"], "no start method but spawn"),
        (["TMP109"], "unknown rule `TMP109`"),
        (["--jobs", "0"], "at least 1"),
        (["TMP101", "--", "x"], "none was named"),
        (["--"], "no command"),
        (["--", "no-such-launcher", "train.py"], "`no-such-launcher` was not found; activate its"),
        (["--", "./jobs/launch.txt"], "was not found"),
        (["--python", "jobs", "train.py"], "neither an interpreter nor"),
        (["--batches", "0", "train.py"], "at least 1"),
        (["--batches", "2"], "none was named"),
        (["-m", "jobs.launch", "--scale", "2"], "go after `--`"),
        (["-m", "jobs.launch", "train.py"], "name a module and nothing else"),
        (["-m", "jobs/launch"], "dotted name"),
        (["--simulate"], "none was named"),
    ],
)
def test_a_wrong_call_is_named_and_runs_nothing(cli, project, arguments, message):
    project(LAUNCHER)
    outcome = cli("verify", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_a_scripts_own_files(write):
    folder = write(
        {
            "main.py": "import os, a.b\nfrom c import d, name",
            "a/__init__.py": "",
            "a/b.py": "from . import e\nfrom ..broken import x\nimport main",
            "a/e.py": "",
            "c/d.py": "",
            "broken.py": "def (",
            "unused.py": "",
        }
    )
    names = {file.relative_to(folder).as_posix() for file in files_of(folder / "main.py")}
    assert names == {"main.py", "a/__init__.py", "a/b.py", "a/e.py", "c/d.py", "broken.py"}
