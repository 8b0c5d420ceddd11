"""Fix a project on disk, and run what comes out."""

from pathlib import Path
from textwrap import dedent

import pytest

from torchmp_lint import Settings
from torchmp_lint.fixes import fix
from torchmp_lint.verify.runner import Conditions, run_program

# Sends a function to a child, which fork allows for any function, and prints what it returns there.
LAUNCHER = """\
import multiprocessing


def report(function, args):
    print(function(*args))


def in_child(function, *args):
    process = multiprocessing.Process(target=report, args=(function, args))
    process.start()
    process.join()
"""


@pytest.fixture
def program(project):
    """Write a `main.py`, or several files of which each after the first starts with `# file: NAME`."""

    def write_program(text):
        main, *others = dedent(text).lstrip("\n").split("# file: ")
        files = dict(other.split("\n", 1) for other in others) | {"main.py": main}
        if "from launcher import" in text:
            files["launcher.py"] = LAUNCHER
        return project(files)

    return write_program


@pytest.fixture
def fix_here():
    def run_fix(*paths, unsafe=False, write=True, overlays=None, **settings):
        settings = Settings(cache=False, jobs=1, **settings)
        result = fix(paths or ["."], settings, unsafe=unsafe, write=write, overlays=overlays)
        assert not [problem for problem in result.remaining.problems if problem.is_internal]
        return result

    return run_fix


@pytest.fixture
def run():
    def run_main(start_method, gpus=0):
        conditions = Conditions(start_method, gpus, environment={"OMP_NUM_THREADS": "2"})
        return run_program(Path("main.py").resolve(), conditions, cwd=Path.cwd(), timeout=120)

    return run_main


@pytest.fixture
def contents():
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
