"""Where the analysis starts."""

import pytest

BUILD = "from torch.utils.data import DataLoader\ndef build(workers):\n    return DataLoader([], workers)\n"
GUARD = "if __name__ == '__main__':\n    "


def test_code_without_effects_has_no_entry(entries):
    assert entries("a.py", {"a.py": f"def main():\n    print(1)\n{GUARD}main()\n"}) == []


def test_the_program_comes_first_and_callers_before_what_they_call(entries):
    text = f"def main():\n    build(2)\n{BUILD}{GUARD}main()\n"
    assert entries("a.py", {"a.py": text}) == [("script", ""), ("function", "main"), ("function", "build")]


@pytest.mark.parametrize(
    ("guarded", "kind"),
    [("build(0)", "smoke test"), ("import sys; build(int(sys.argv[1]))", "script")],
)
def test_a_guard_in_a_package_is_a_program_if_it_reads_the_command_line(entries, guarded, kind):
    files = {"pkg/__init__.py": "", "pkg/data.py": f"{BUILD}{GUARD}{guarded}\n"}
    assert entries("pkg/data.py", files)[0] == (kind, "")


def test_a_main_file_is_a_program_without_a_guard(entries):
    files = {
        "pkg/__init__.py": "",
        "pkg/data.py": BUILD,
        "pkg/__main__.py": "from .data import build\nbuild(2)",
    }
    assert entries("pkg/__main__.py", files) == [("script", "")]


@pytest.mark.parametrize("folder", ["", "src/", "packages/"])
def test_a_declared_command_is_a_program(entries, folder):
    files = {
        "pyproject.toml": "[project.scripts]\nfit = 'pkg.cli:main'\n",
        f"{folder}pkg/__init__.py": "",
        f"{folder}pkg/cli.py": "def main():\n    pass\n",
    }
    assert entries(f"{folder}pkg/cli.py", files) == [("command", "main")]


def test_a_script_is_a_program_through_commands_that_register_themselves(entries):
    files = {
        "base.py": "import typer\napp = typer.Typer()\n",
        "jobs.py": "from base import app\n" + BUILD.replace("def ", "@app.command()\ndef "),
        "run.py": f"import jobs\nfrom base import app\n{GUARD}app()\n",
    }
    assert entries("run.py", files) == [("script", "")]


@pytest.mark.parametrize(("move", "expected"), [("cuda", [("class", "Items")]), ("float", [])])
def test_a_dataset_is_an_entry_if_it_may_use_cuda(entries, move, expected):
    text = "import torch\nclass Items(torch.utils.data.Dataset):\n"
    text += f"    def __getitem__(self, x):\n        x.{move}()\n"
    assert entries("pkg/a.py", {"pkg/__init__.py": "", "pkg/a.py": text}) == expected
