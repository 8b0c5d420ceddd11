import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from torchmp_lint import __version__, engine
from torchmp_lint.cli import terminal
from torchmp_lint.finding import CheckResult, Environment, FileProblem
from torchmp_lint.report import summary

COMMAND = [sys.executable, "-m", "torchmp_lint"]
IN_SCRIPT = ["a.py:4:59: TMP202"]
ACROSS_FILES = ["data/collate.py:2:12: TMP202"]


def test_a_clean_project_exits_0(project, cli):
    project({"a.py": "x = 1\n"})
    assert cli() == cli("check", ".") == (0, "All checks passed (1 file).\n0 boundaries checked.\n", "")


def test_an_empty_folder_warns(project, cli):
    outcome = cli()
    assert (outcome.status, outcome.err) == (0, "warning: no Python files or notebooks were found\n")


def test_the_default_output_shows_both_ends_and_the_repair(project, cli, split_program):
    project(split_program)
    outcome = cli()
    assert outcome.status == 1
    for part in (
        "TMP202 lambda-crosses-process: ",
        "--> data/collate.py:2:12",
        "--> train.py:6:",
        "= help: ",
    ):
        assert part in outcome.out
    assert "Found 1 finding in 1 file: 1 error.\n1 boundary checked.\n1 fixable with --fix.\n" in outcome.out


@pytest.mark.parametrize("paths", [[], ["."], ["train.py"], ["data"], ["--", "train.py", "data"]])
def test_naming_either_end_reports_the_finding_once(project, places, split_program, paths):
    project(split_program)
    assert places(*paths) == ACROSS_FILES


def test_paths_are_relative_to_the_working_directory(project, places, split_program, monkeypatch):
    monkeypatch.chdir(project(split_program) / "data")
    assert places("../train.py") == ["collate.py:2:12: TMP202"]


def test_one_call_spans_projects_with_their_own_settings(write, places, lambda_script):
    ignoring = '[tool.torchmp-lint]\nignore = ["TMP202"]'
    write(
        {
            "x/pyproject.toml": ignoring,
            "x/a.py": lambda_script,
            "y/pyproject.toml": "",
            "y/a.py": lambda_script,
        }
    )
    assert places("x", "--no-cache", "y") == places() == ["y/a.py:4:59: TMP202"]


@pytest.mark.parametrize(
    ("options", "is_reported"),
    [
        ("--select TMP2", True),
        ("--select tmp101,lambda-crosses-process", True),
        ("--select TMP1", False),
        ("--select TMP1 --extend-select TMP202", True),
        ("--ignore TMP202", False),
        ("--per-file-ignores b.py:TMP101,a.py:TMP201,TMP202", False),
        ("--per-file-ignores b.py:TMP202", True),
        ("--start-method fork", False),
        ("--start-method fork --start-method spawn", True),
        ("--platform windows --jobs 1", True),
        ("--exclude b.py,./a.py", False),
        ("--exclude a.py a.py", True),
        ("--exclude a.py --force-exclude a.py", False),
    ],
)
def test_options_that_choose_findings(project, places, lambda_script, options, is_reported):
    project({"a.py": lambda_script})
    assert places(*options.split()) == (IN_SCRIPT if is_reported else [])


def test_an_exclude_is_relative_to_where_it_was_typed(write, places, lambda_script):
    write({"app/pyproject.toml": "", "app/old/a.py": lambda_script, "app/a.py": lambda_script})
    assert places("--exclude", "app/old") == ["app/a.py:4:59: TMP202"]


@pytest.mark.parametrize(
    ("name", "anchor"), [("train.py", "build_collate())"), ("data/collate.py", ": batch")]
)
def test_noqa_works_at_either_end(project, places, split_program, name, anchor):
    project(split_program | {name: split_program[name].replace(anchor, anchor + "  # noqa: TMP202")})
    assert places() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--selct TMP1", "unknown option `--selct`; did you mean `--select`?"),
        ("--select TMP211", "unknown rule `TMP211`; did you mean `TMP210`?"),
        ("--start-method frok", "did you mean `fork`?"),
        ("--output-format xml", "invalid choice"),
        ("--jobs 0", "`jobs` must be"),
        ("missing.py", "no such file or folder: missing.py"),
        ("verfy train.py", "verfy; did you mean `torchmp-lint verify ...`?"),
        ("--no-cache boundaries", "did you mean `torchmp-lint boundaries ...`?"),
        ("fix", "did you mean `torchmp-lint --fix`?"),
        ("explain lost.log", "lost.log is neither a rule nor a file"),
        ("- other.py", "standard input cannot be checked together"),
        ("--baseline missing.json", "no such baseline: missing.json"),
        ("--write-baseline b.json --fix", "--write-baseline cannot be used"),
        ("--statistics --output-format sarif", "--statistics cannot be used"),
        ("--per-file-ignores TMP201", "PATTERN:RULES"),
    ],
)
def test_a_wrong_call_exits_2_with_one_line(project, cli, options, message):
    outcome = cli(*options.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


def test_a_crash_exits_2_and_not_as_a_finding(project, cli, monkeypatch):
    monkeypatch.setattr(engine.Checker, "check", lambda *args, **kwargs: 1 / 0)
    outcome = cli()
    assert outcome.status == 2
    assert "internal error" in outcome.err
    assert "ZeroDivisionError" in outcome.err


def test_a_crash_in_one_file_exits_2_even_with_exit_zero(project, cli, monkeypatch):
    problem = FileProblem(Path("a.py").absolute(), "internal error", is_internal=True)
    monkeypatch.setattr(engine.Checker, "check", lambda *args, **kwargs: CheckResult(problems=(problem,)))
    outcome = cli("--exit-zero")
    assert (outcome.status, outcome.err) == (2, "error: a.py: internal error\n")


def test_version(cli):
    assert cli("--version").out == f"torchmp-lint {__version__}\n"


def test_standard_input_stands_in_for_a_file_of_the_project(project, places, split_program, lambda_script):
    project(split_program)
    edited = "\n\n" + split_program["data/collate.py"]
    assert places("-", "--stdin-filename", "data/collate.py", stdin=edited) == [
        "data/collate.py:4:12: TMP202"
    ]
    assert places() == ACROSS_FILES
    assert places("-", stdin=lambda_script) == ["stdin:4:59: TMP202"]


def test_unreadable_input_is_reported_and_passed_through_a_fix(project, cli):
    outcome = cli("-", "--fix", stdin=b"\0\1")
    assert (outcome.status, outcome.out) == (1, "\0\1")
    assert "stdin: binary data" in outcome.err


def test_fix_writes_and_diff_does_not(project, cli, lambda_script):
    project({"a.py": lambda_script})
    shown = cli("--diff")
    assert (shown.status, Path("a.py").read_text()) == (1, lambda_script)
    assert "\n+def " in shown.out
    assert "1 would be fixed" in shown.err
    assert cli("--fix") == (0, "Found 1 finding (1 fixed, 0 remaining).\n1 boundary checked.\n", "")
    assert "lambda" not in Path("a.py").read_text()
    assert cli("--diff")[:2] == (0, "")


def test_fixing_standard_input_prints_what_fixing_the_file_writes(project, cli, lambda_script):
    saved = lambda_script.replace("\n", "\r\n").encode("utf-8-sig")
    project({"a.py": saved})
    filtered = cli("--fix", "--stdin-filename", "a.py", "-", stdin=saved)
    assert (filtered.status, Path("a.py").read_bytes()) == (0, saved)
    cli("--fix")
    assert saved != filtered.out.encode() == Path("a.py").read_bytes()


def test_a_baseline_hides_old_findings_from_checks_and_fixes(
    project, cli, places, lambda_script, monkeypatch
):
    root = project({"a.py": lambda_script, "sub/x.py": ""})
    assert cli("--write-baseline", "known.json") == (0, "Recorded 1 finding in known.json.\n", "")
    project({"a.py": "import os\n\n" + lambda_script, "b.py": lambda_script})
    assert places("--baseline", "known.json") == ["b.py:4:59: TMP202"]
    assert "1 finding in the baseline not shown" in cli("--baseline", "known.json").out
    monkeypatch.chdir("sub")
    assert cli("..", "--baseline", "../known.json", "--fix").status == 0
    assert ["lambda" in (root / name).read_text() for name in ("a.py", "b.py")] == [True, False]


def test_machine_formats_hold_nothing_but_their_document(project, cli, split_program, monkeypatch):
    monkeypatch.chdir(project(split_program | {".git/HEAD": ""}) / "data")
    assert [item["code"] for item in json.loads(cli("--output-format", "json").out)] == ["TMP202"]
    assert json.loads(cli("--output-format", "json", "--statistics").out)[0]["count"] == 1
    (result,) = json.loads(cli("--output-format", "sarif").out)["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "data/collate.py"
    (command,) = cli("--output-format", "github").out.splitlines()
    assert "file=data/collate.py,line=2" in command


def test_exit_zero(project, cli, lambda_script):
    project({"a.py": lambda_script})
    assert cli("--exit-zero", "--statistics", "-q") == (0, "1  TMP202  lambda-crosses-process\n", "")


def test_the_setting_that_the_summary_suggests_drops_those_findings(project, cli, lambda_script, monkeypatch):
    monkeypatch.setattr(summary, "this_machine", lambda: Environment("linux", "fork"))
    project({"a.py": lambda_script})
    assert 'start-methods = ["fork"]' in cli().out
    project({"pyproject.toml": '[tool.torchmp-lint]\nstart-methods = ["fork"]'})
    assert cli().status == 0
    project({"pyproject.toml": '[tool.torchmp-lint]\nplatforms = ["windows"]'})
    assert "cannot occur" not in cli().out


def test_colour_follows_the_conventions(project, cli, lambda_script, monkeypatch):
    project({"a.py": lambda_script})
    assert "\x1b[" not in cli().out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in cli().out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in cli().out
    assert "\x1b[" in cli("--color", "always").out


def test_progress_is_drawn_and_erased_on_a_terminal_only(capsys, monkeypatch):
    with terminal.progress() as draw:
        assert draw is None
    monkeypatch.setattr(terminal, "is_terminal", lambda stream: True)
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with terminal.progress() as draw:
        draw(1, 2)
    _, bar, erased, rest = capsys.readouterr().err.split("\r")
    assert (bar[-4:], erased, rest) == (" 1/2", " " * len(bar), "")


def test_an_ascii_terminal_gets_escapes(project, lambda_script):
    project({"é.py": lambda_script})
    for arguments in ([], ["boundaries"]):
        environment = os.environ | {"PYTHONIOENCODING": "ascii"}
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, env=environment)
        assert (b"\\xe9.py:4:" in done.stdout, done.stderr) == (True, b"")


def test_a_closed_pipe_is_quiet_and_keeps_the_exit_status(project):
    project({"a.py": ""})
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(COMMAND, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_boundaries_shows_the_loader(project, cli, split_program):
    project(split_program)
    outcome = cli("boundaries", "--start-method", "spawn")
    assert outcome.status == 0
    assert "train.py:6:14  under spawn\n" in outcome.out


def test_unsafe_fixes_alone_changes_nothing_and_says_so(project, cli, split_program):
    project(split_program)
    plain, outcome = cli(), cli("--unsafe-fixes")
    assert outcome.err == "warning: --unsafe-fixes does nothing without --fix or --diff\n"
    assert (outcome.status, outcome.out) == (plain.status, plain.out) == cli()[:2]


@pytest.mark.parametrize(
    ("file", "comment", "status"),
    [
        ("train.py", "# flake8: noqa", 1),
        ("train.py", "# flake8: noqa: TMP202", 0),
        ("train.py", "# torchmp-lint: noqa", 0),
        ("data/collate.py", "# flake8: noqa", 0),
    ],
)
def test_another_tools_blanket_noqa_covers_only_causes_in_its_file(
    file, comment, status, project, split_program, cli
):
    project(split_program | {file: f"{comment}\n{split_program[file]}"})
    assert cli().status == status
