"""A finding names start methods only where they decide whether it occurs."""

import pytest

import torchmp_lint
from torchmp_lint.engine.environments import consequence, environments
from torchmp_lint.settings import Settings

CHECKED = environments(Settings())
WITH_CUDA = [each for each in CHECKED if each.platform != "macos"]


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        (dict.fromkeys(WITH_CUDA), "fails on Linux and Windows"),
        (dict.fromkeys(CHECKED[:1]), "fails under fork (Linux up to Python 3.13)"),
        (
            {each: each.start_method for each in CHECKED if each.platform == "linux"},
            "fails under fork (Linux up to Python 3.13) and forkserver (Linux from Python 3.14)",
        ),
    ],
)
def test_where_it_occurs(methods, expected):
    assert consequence(None, methods, CHECKED, says_where=False) == expected


@pytest.mark.parametrize("mode", ["r", "rb", "ab", "r+b"])
def test_the_predicted_error_names_the_class_that_open_gives(project, mode):
    loading = f"list(DataLoader([open('a.py', '{mode}')], num_workers=2))"
    project({"a.py": f"from torch.utils.data import DataLoader\nif __name__ == '__main__':\n    {loading}\n"})
    (finding,) = (each for each in torchmp_lint.check(["."]).findings if each.code == "TMP204")
    with open("a.py", mode) as file:
        assert f"_io.{type(file).__name__}'" in finding.error
