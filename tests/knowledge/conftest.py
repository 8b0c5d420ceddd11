"""An environment with the modelled libraries, for the tests that run only under `-m libraries`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
VARIABLE = "TORCHMP_LINT_LIBRARIES_VENV"


def pytest_collection_modifyitems(config, items):
    if "libraries" not in config.getoption("markexpr"):
        unasked = [item for item in items if item.get_closest_marker("libraries")]
        config.hook.pytest_deselected(items=unasked)
        items[:] = [item for item in items if not item.get_closest_marker("libraries")]


@pytest.fixture(scope="session")
def ask_libraries(tmp_path_factory):
    """Run one of the scripts in probes/ beside the libraries, with a question and an answer in JSON."""
    given = os.environ.get(VARIABLE)
    venv = Path(given).absolute() if given else tmp_path_factory.mktemp("venv")
    python = venv / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not given:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        install = [python, "-m", "pip", "install", "-q", "--no-compile", "-r", HERE / "requirements.txt"]
        subprocess.run(install, check=True)

    def ask(script, question):
        folder = tmp_path_factory.mktemp("probe")
        (folder / "question.json").write_text(json.dumps(question))
        subprocess.run([python, "-I", HERE / "probes" / script], cwd=folder, check=True, timeout=900)
        return json.loads((folder / "answer.json").read_text())

    return ask
