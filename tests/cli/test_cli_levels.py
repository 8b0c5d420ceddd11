"""`--min-severity`, and one block for a class's findings."""

import json
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest

from torchmp_lint import Settings, check, flake8_plugin
from torchmp_lint.engine.results import Standing

ERROR, WARNING = "sure.py:4:59: TMP202", "doubtful.py:4:59: TMP202"
TWO_LOCKS = """\
import threading

from torch.utils.data import DataLoader, Dataset


class Pairs(Dataset):
    def __init__(self):
        self.reading = threading.Lock()
        self.writing = threading.Lock()


if __name__ == "__main__":
    list(DataLoader(Pairs(), num_workers=2))
"""


@pytest.fixture
def mixed(project, lambda_script, monkeypatch):
    """An error in sure.py and a warning in doubtful.py, whatever levels the rules give."""
    found = Standing.findings

    def findings(self, files):
        for file, alike in found(self, files):
            level = "warning" if alike[0].location.path.stem == "doubtful" else "error"
            yield file, [replace(each, severity=level) for each in alike]

    monkeypatch.setattr(Standing, "findings", findings)
    return project({"sure.py": lambda_script, "doubtful.py": lambda_script})


def test_a_warning_alone_exits_1_unless_it_is_left_out(mixed, cli):
    outcome = cli("doubtful.py")
    assert (outcome.status, outcome.out.split()[0]) == (1, "warning")
    assert cli("doubtful.py", "--min-severity", "error").status == 0


def test_the_option_replaces_the_setting(mixed, write, places):
    assert places() == [WARNING, ERROR]
    write({"pyproject.toml": '[tool.torchmp-lint]\nmin-severity = "Error"'})
    assert places() == [ERROR]
    assert places("--min-severity", "warning") == [WARNING, ERROR]
    assert len(check(["."], Settings(min_severity="warning")).findings) == 2


def test_what_is_left_out_is_not_fixed_but_is_recorded(mixed, cli):
    assert "Recorded 2 findings" in cli("--min-severity", "error", "--write-baseline", "known.json").out
    assert cli("--min-severity", "error", "--fix").status == 0
    assert ["lambda" in (mixed / name).read_text() for name in ("sure.py", "doubtful.py")] == [False, True]


@pytest.mark.parametrize(("level", "count"), [("", 1), ("error", 0)])
def test_flake8s_option_leaves_warnings_out(mixed, monkeypatch, level, count):
    plugin = flake8_plugin.Plugin
    for name in ("_settings", "_named_folders"):
        monkeypatch.setattr(plugin, name, getattr(plugin, name))
    others = {"torchmp_start_method": [], "torchmp_platform": [], "torchmp_strict": False, "filenames": []}
    plugin.parse_options(Namespace(torchmp_min_severity=level, **others))
    lines = Path("doubtful.py").read_text().splitlines(keepends=True)
    assert len(list(plugin(None, lines, "doubtful.py").run())) == count


def test_a_classes_findings_share_a_block_and_are_silenced_one_by_one(project, cli, places):
    project({"a.py": TWO_LOCKS})
    text = cli().out
    assert (text.count("TMP204"), "2 places in `Pairs`" in text, "Found 2 findings" in text) == (
        1,
        True,
        True,
    )
    cli("--write-baseline", "known.json")
    assert len(json.loads(Path("known.json").read_text())["findings"]) == 2
    project({"a.py": TWO_LOCKS.replace("Lock()", "Lock()  # noqa: TMP204", 1)})
    assert places() == ["a.py:9:24: TMP204"]


def test_only_a_terminal_gets_wrapped_text(project, cli, lambda_script, monkeypatch):
    project({"a.py": lambda_script})
    monkeypatch.setenv("COLUMNS", "50")
    assert max(map(len, cli().out.splitlines())) > 50
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert max(map(len, cli("--color", "never").out.splitlines())) <= 50
    assert len(cli("--output-format", "concise", "--quiet").out.splitlines()) == 1


def test_a_functions_findings_share_a_block_too(project, cli):
    loader = "    list(DataLoader([1], num_workers=2, collate_fn=lambda b: b))\n"
    main = f'def main():\n{loader * 2}if __name__ == "__main__":\n    main()\n'
    project({"a.py": f"from torch.utils.data import DataLoader\n{main}"})
    assert "(2 places in `main`)" in " ".join(cli().out.split())


def test_a_long_block_gives_only_the_lines_of_its_later_places(project, cli):
    locks = "".join(f"        self.lock{number} = threading.Lock()\n" for number in range(7))
    head = "import multiprocessing, threading\nclass Job:\n    def __init__(self):\n"
    start = 'if __name__ == "__main__":\n    multiprocessing.Process(target=print, args=(Job(),)).start()\n'
    project({"a.py": head + locks + start})
    text = cli().out
    assert "--> and 2 more, at line 9, 10\n" in text and "self.lock4 =" in text and "lock5" not in text
    assert "Found 7 findings" in text
