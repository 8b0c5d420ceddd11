"""`verify -- COMMAND` observes every Python process under a launcher, a shell script or a test runner."""

import json
import os
import sys
import venv
from pathlib import Path

import psutil
import pytest

from torchmp_lint.verify.computer import is_installed

needs_torch = pytest.mark.skipif(not is_installed("torch"), reason="needs torch")
PATIENT = ("--timeout", "600")

WORK = """\
import multiprocessing as mp


class Job:
    def __init__(self, scale):
        self.steps = {"scale": [abs, lambda x: x * scale]}


def run(job):
    pass


def main(scale=2):
    process = mp.Process(target=run, args=(Job(scale),))
    process.start()
    process.join()


if __name__ == "__main__":
    main()
"""
ROUTE = "pickle refused `job.steps['scale'][1]`, which is a lambda, from {}:6: self.steps ="
DEADLOCK = """\
import os

import psutil
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
with open(f"rank{dist.get_rank()}", "w") as file:
    ours = (psutil.Process(), psutil.Process().parent())
    addresses = [each.laddr.ip for process in ours for each in process.net_connections()]
    print(os.getpid(), os.getppid(), *addresses, file=file)
if dist.get_rank() == 0:
    dist.all_reduce(torch.ones(1))
dist.barrier()
"""


@pytest.fixture(scope="module")
def bare_environment(tmp_path_factory):
    """One with neither torch nor torchmp-lint."""
    folder = tmp_path_factory.mktemp("an environment")
    venv.create(folder, symlinks=os.name == "posix")
    return folder


@pytest.fixture
def verify(cli, bare_environment):
    def run(*arguments, method="spawn"):
        return cli("verify", "--python", bare_environment, "--start-method", method, *PATIENT, *arguments)

    return run


@needs_torch
@pytest.mark.posix
def test_a_deadlock_under_torchrun_names_each_rank_stays_on_loopback_and_leaves_nothing(cli, project):
    folder = project({"train.py": DEADLOCK})
    torchrun = Path(sys.executable).with_name("torchrun")
    outcome = cli("verify", *PATIENT, "--", torchrun, "--standalone", "--nproc-per-node", "2", "train.py")
    assert outcome.status == 1
    assert "rank 0 waits in `all_reduce` at train.py:14\n" in outcome.out
    assert "rank 1 waits in `barrier` at train.py:15\n" in outcome.out
    assert "TMP601 rank-conditional-collective, predicted at train.py:14:" in outcome.out
    assert outcome.out.count(": hangs") == 3 and outcome.err.count("running under") == 1
    for rank in ("rank0", "rank1"):
        pid, launcher, *addresses = (folder / rank).read_text().split()
        assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
        running = {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != psutil.STATUS_ZOMBIE}
        assert not running & {int(pid), int(launcher)}


def test_a_module_is_run_with_its_arguments_by_an_interpreter_without_torch(verify, project):
    main = "import sys\nfrom .work import main\n\nif __name__ == '__main__':\n    main(int(sys.argv[1]))\n"
    project({"pkg/__init__.py": "", "pkg/work.py": WORK, "pkg/train.py": main})
    for call in (("-m", "pkg.train", "--", "2"), ("--", "python", "-m", "pkg.train", "2")):
        outcome = verify(*call, method="spawn")
        assert outcome.status == 1
        assert "without torch" in outcome.out
        assert ROUTE.format("pkg/work.py") in outcome.out
        assert "TMP202 lambda-crosses-process, predicted at pkg/work.py:6:" in outcome.out


@pytest.mark.posix
def test_a_console_script_is_run_by_its_own_interpreter(cli, project, bare_environment):
    script = f"#!/bin/sh\n'''exec' '{bare_environment}/bin/python' \"$0\" \"$@\"\n' '''\nimport work\n"
    folder = project({"train": script + "if __name__ == '__main__':\n    work.main()", "work.py": WORK})
    (folder / "train").chmod(0o755)
    outcome = cli("verify", "--start-method", "spawn", *PATIENT, "--", "./train")
    assert f"without torch ({bare_environment}/bin/python)" in outcome.out
    assert "TMP202 lambda-crosses-process, predicted at work.py:6:" in outcome.out


@pytest.mark.posix
@pytest.mark.parametrize(
    "script",
    [
        "python -c 'import not_installed' || echo absent\npython work.py 2>&1 | tee log\necho done",
        "export PYTHONPATH=.\npython -m work",
        "python work.py &",
        "python -c 'import subprocess, sys; subprocess.run([sys.executable, \"work.py\"], env={})'",
    ],
)
def test_a_shell_script_does_not_hide_its_programs_error(verify, project, script):
    project({"run.sh": script, "work.py": WORK})
    outcome = verify("--", "run.sh")
    assert outcome.status == 1
    assert ROUTE.format("work.py") in outcome.out
    assert "not_installed" not in outcome.out


def test_pytest_fails_by_start_method_and_as_a_script_verifies_nothing(verify, project):
    tests = "import work\n\n\ndef test_work():\n    work.main()\n"
    expected = "import pytest\n\n\n@pytest.mark.xfail\ndef test_known():\n    raise ValueError('known')\n"
    project({"test_work.py": tests, "test_x.py": expected, "work.py": WORK})
    command = ("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest")
    outcome = verify("--", *command)
    assert outcome.status == 1
    assert "in the test test_work.py::test_work: " in outcome.out
    assert "TMP202 lambda-crosses-process, predicted at work.py:6:" in outcome.out
    assert "known" not in outcome.out
    as_script = verify("test_work.py")
    assert as_script.status == 0
    assert "spawn: nothing was verified" in as_script.out and "cleanly" not in as_script.out
    assert "`torchmp-lint verify -- pytest test_work.py`" in as_script.out


@pytest.mark.parametrize(
    ("handler", "status"),
    [
        ("print('Error executing job'); sys.exit(1)", 1),
        ("logging.exception('job failed'); raise SystemExit(1)", 1),
        ("os._exit(3)", 1),
        ("print('going on without workers')", 0),
    ],
)
def test_an_error_that_a_framework_caught_is_shown_though_the_check_lost_track(
    verify, project, handler, status
):
    main = f"""\
import logging, os, sys

if __name__ == "__main__":
    try:
        eval(open("config").read()).main()
    except Exception:
        {handler}
"""
    project({"main.py": main, "config": "__import__('work')", "work.py": WORK})
    outcome = verify("main.py")
    assert outcome.status == status
    assert "caught" in outcome.out and "Can't " in outcome.out
    assert ROUTE.format("work.py") in outcome.out


@pytest.mark.parametrize(
    ("send", "value", "route", "line"),
    [
        ("mp.Process(target=Holder().run).start()", "a `lock` object", "target.__self__.lock", 7),
        ("mp.Pool(1).apply(id, [[Holder()]])", "a `lock` object", "Holder.lock", 7),
        (
            "mp.Process(target=partial(id, local())).start()",
            "the class `Local`",
            "target.args[0].__class__",
            12,
        ),
        ("mp.Pool(1).map(lambda x: x, [1])", "a lambda", "", 18),
    ],
)
def test_the_route_to_what_pickle_refused(verify, project, send, value, route, line):
    main = f"""\
import multiprocessing as mp, threading
from functools import partial

class Holder:
    def __init__(self):
        self.lock = None
        self.lock = threading.Lock()
    def run(self):
        pass

def local():
    class Local:
        def method(self):
            pass
    return Local()

if __name__ == "__main__":
    {send}
"""
    project({"main.py": main})
    (result,) = json.loads(verify("main.py", "--output-format=json").out)["results"]
    culprit = result["failures"][0]["culprit"]
    assert (culprit["value"], culprit["route"], culprit["defined"]["line"]) == (value, route, line)


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        ("import os\nos.environ['LOCAL_RANK']", "verify -- torchrun --standalone --nproc-per-node 2 "),
        ("import os\nint(os.getenv('RANK'))", "needs a launcher"),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('data')\np.parse_args()",
            "required: data",
        ),
        ("import sys\nsys.argv[1]", "needs other arguments"),
        ("import sys\nsys.exit('Usage: train.py DATA')", "needs other arguments: Usage: train.py DATA"),
        ("import not_installed", "No module named 'not_installed'"),
        ("from . import data", "`torchmp-lint verify -m pkg.train`"),
        ("import pkg.data", "`torchmp-lint verify -m pkg.train`"),
        ("open('data.csv')", "needs a file"),
        ("raise OSError('no display name and no $DISPLAY')", "needs a display"),
        ("print 'hello'", "does not compile: SyntaxError"),
    ],
)
def test_a_script_that_cannot_run_is_told_why_and_fails_under_no_method(verify, project, program, advice):
    project({"pkg/__init__.py": "", "pkg/data.py": "", "pkg/train.py": program})
    outcome = verify("pkg/train.py", method="spawn,forkserver" if os.name == "posix" else "spawn")
    assert outcome.status == 2
    assert advice in outcome.out
    assert "Fails" not in outcome.out and outcome.err.count("running under") == 1


def test_a_script_with_too_few_arguments_is_shown_those_that_it_got(verify, project):
    project({"train.py": "import sys\nsys.argv[2]"})
    assert "Arguments go after `--`" in verify("train.py").out
    assert "It was given `data`." in verify("train.py", "--", "data").out


def test_an_exit_that_the_program_catches_is_no_failure_and_one_behind_a_pipe_is(verify, project):
    leave = (
        "import sys\ndef leave():\n    try:\n        int('x')\n    except ValueError:\n        sys.exit(1)\n"
    )
    project(
        {
            "stays.py": leave + "try:\n    leave()\nexcept SystemExit:\n    pass",
            "leaves.py": leave + "leave()",
        }
    )
    assert verify("stays.py").status == 0
    runner = "def test():\n    try:\n        leave()\n    except SystemExit:\n        pass\n"
    project({"runner.py": leave + runner + "raise SystemExit(test())"})
    assert verify("runner.py").status == 0
    if os.name == "posix":
        outcome = verify("--", "sh", "-c", "python leaves.py | cat")
        assert outcome.status == 1
        assert "which caught it and exited: ValueError" in outcome.out


def test_the_active_environment_is_used(cli, project, bare_environment, monkeypatch):
    project({"main.py": "import sys\nprint(sys.prefix)"})
    monkeypatch.setenv("VIRTUAL_ENV", str(bare_environment))
    assert f"| {bare_environment}\n" in cli("verify", "main.py", "--start-method=spawn", "--show-output").out


def test_an_import_that_only_a_child_lacks_is_a_failure(verify, project):
    main = "import multiprocessing as mp\n\nif __name__ == '__main__':\n    mp.Process().start()\n"
    project({"main.py": main + "else:\n    import not_installed"})
    outcome = verify("main.py")
    assert outcome.status == 1
    assert "Fails under spawn." in outcome.out


def test_a_python_that_shuts_the_observer_out_verifies_nothing(verify, project):
    project({"main.py": "import multiprocessing as mp\nif __name__ == '__main__':\n    mp.Process().start()"})
    outcome = verify("--", "python", "-I", "main.py")
    assert "nothing was verified\n  no Python process was observed" in outcome.out
