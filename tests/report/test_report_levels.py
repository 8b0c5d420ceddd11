"""Levels, one block for a class's findings, the count of boundaries, and wrapping."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from torchmp_lint import CheckResult, Environment, FileProblem, Finding, Location, Related, Unfollowed, report
from torchmp_lint.report import summary
from torchmp_lint.report.context import Context
from torchmp_lint.report.line_hashes import line_hashes

ROOT = Path("/project")
PLAIN = Context(ROOT)
LOADER = Related(Location(ROOT / "my code/train.py", 31, 14, 31, 40), "the loader has workers", "boundary")
LOST = Unfollowed("loader", LOADER.location, ("dataset is unknown",))


def finding(line, **changes):
    plain = Finding(
        "TMP301",
        "cuda-in-dataset",
        "this moves data to the GPU inside a dataset",
        Location(ROOT / "data.py", line, 5, line, 13, None, "x = y.cuda()"),
        (LOADER,),
        consequence="fails under fork (Linux up to Python 3.13)",
        error="Cannot re-initialize CUDA in forked subprocess",
        help="return CPU tensors, and move each batch in the loop that consumes it",
        environments=(Environment("linux", "fork"),),
    )
    return replace(plain, **changes)


def render(output_format, *findings, context=PLAIN, **fields):
    return report.render(output_format, CheckResult(findings, **fields), context)


def titles(*findings):
    return re.findall(r"(?m)^(?:error|warning) TMP\d+", render("full", *findings))


MIXED = finding(1, severity="warning"), finding(2)


def test_full_shows_errors_first():
    assert titles(*MIXED) == ["error TMP301", "warning TMP301"]


def test_the_level_is_in_every_format_but_concise():
    levels = ["warning", "error"]
    assert [each["severity"] for each in json.loads(render("json", *MIXED))] == levels
    assert [each["level"] for each in json.loads(render("sarif", *MIXED))["runs"][0]["results"]] == levels
    assert re.findall(r"(?m)^::(\w+)", render("github", *MIXED)) == levels
    assert render("concise", MIXED[0]) == render("concise", finding(1))


def test_one_block_says_once_what_its_findings_share():
    findings = finding(1, owner="Pairs#1", fix="safe"), finding(2, owner="Pairs#1", message="so does this")
    text = render("full", *findings)
    assert "dataset (2 places in `Pairs`)\n  --> data.py:1:5\n" in text
    assert "--> data.py:2:5  so does this\n" in text
    assert [text.count(part) for part in ("TMP301", "train.py", "fails under", "help:")] == [1] * 4
    assert "(--fix does this for 1 of them)" in text
    assert len(render("concise", *findings).splitlines()) == len(json.loads(render("json", *findings))) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"owner": "Other"},
        {"code": "TMP305"},
        {"severity": "warning"},
        {"location": Location(ROOT / "other.py", 1, 1, 1, 2)},
    ],
)
def test_a_block_has_one_class_rule_level_and_file(change):
    assert len(titles(finding(1, owner="Pairs"), finding(2, **{"owner": "Pairs", **change}))) == 2


def test_findings_outside_a_class_are_never_joined():
    assert len(titles(finding(1), finding(2))) == 2


@pytest.mark.parametrize("columns", [32, 45, 60, 80])
def test_wrapping_keeps_words_and_places_whole(columns):
    narrow = replace(PLAIN, width=columns)
    text = render("full", *MIXED, context=narrow)
    assert max(map(len, text.splitlines())) <= columns
    assert text.split() == render("full", *MIXED).split()
    assert text.count("my code/train.py:31:14") == 2
    coloured = render("full", *MIXED, context=replace(narrow, colour=True))
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == text


@pytest.mark.parametrize("columns", range(36, 90, 7))
def test_a_source_line_is_cut_between_words(columns):
    line = "batches = DataLoader(dataset, num_workers=2, collate_fn=lambda batch: batch, persistent=True)"
    at = Location(ROOT / "a.py", 1, line.index("lambda") + 1, 1, line.index(", persistent") + 1, None, line)
    text = render("full", finding(1, location=at), context=replace(PLAIN, width=columns))
    source, carets = re.search(r"\n( 1 \|.*)\n(.*)", text).groups()
    assert len(source) <= columns
    assert set(re.findall(r"\w+", source[4:])) <= set(re.findall(r"\w+", line))
    assert source.index("lambda") == carets.index("^")


def test_the_summary_counts_levels_and_boundaries():
    result = CheckResult((*MIXED, finding(3)), boundaries_checked=3, unfollowed=(LOST,), baselined=2)
    assert summary.render(result, PLAIN).splitlines() == [
        "Found 3 findings in 1 file: 2 errors, 1 warning.",
        "3 boundaries checked.",
        "1 boundary could not be followed; `torchmp-lint boundaries` shows where and why.",
        "2 findings in the baseline not shown.",
    ]


def test_checks_pass_only_if_every_boundary_was_followed():
    clean = CheckResult(files=(ROOT / "a.py",), boundaries_checked=1)
    assert summary.render(clean, PLAIN) == "All checks passed (1 file).\n1 boundary checked.\n"
    assert summary.render(replace(clean, unfollowed=(LOST,)), PLAIN).startswith("No findings in 1 file.\n")


@pytest.mark.parametrize("columns", range(30, 100, 9))
def test_advice_that_is_to_be_copied_stays_on_one_line(columns):
    machine = Environment("macos", "spawn")
    text = summary.render(CheckResult(MIXED), replace(PLAIN, width=columns), machine=machine)
    assert max(map(len, text.splitlines())) <= columns
    assert "--platform macos" in text
    assert 'platforms = ["macos"]' in text


@pytest.mark.parametrize("is_internal", [False, True])
def test_sarif_says_what_its_results_do_not_cover(is_internal):
    problem = FileProblem(ROOT / "a.py", "trouble", is_internal)
    run = json.loads(render("sarif", problems=(problem,), unfollowed=(LOST,)))["runs"][0]
    (invocation,) = run["invocations"]
    assert invocation["executionSuccessful"] is not is_internal
    assert [
        (each["level"], each["message"]["text"]) for each in invocation["toolExecutionNotifications"]
    ] == [
        ("error", "trouble"),
        ("note", "loader could not be followed: dataset is unknown"),
    ]


FOUR_LINES = ["271789c17abda88f:1", "54703d4cd895b18:1", "180aee12dab6264:1", "a23a3dc5e078b07b:1"]


@pytest.mark.parametrize(
    ("content", "hashes"),
    [
        (b"", ["c129715d7a2bc9a3:1"]),
        (b" a\nb\n  \t\tc\n d", FOUR_LINES),
        (b" a\r\nb\r  \t\tc\r\n d", FOUR_LINES),
    ],
)
def test_line_hashes_are_the_ones_that_github_computes(tmp_path, content, hashes):
    (tmp_path / "a.py").write_bytes(content)
    assert line_hashes(tmp_path / "a.py", 9) == hashes


def test_sarif_gives_each_finding_its_lines_hash(tmp_path):
    path = tmp_path / "data.py"
    path.write_text("\n" * 300)
    findings = [finding(1, location=Location(path, line, 1, line, 2)) for line in (7, 2)]
    results = json.loads(render("sarif", *findings, context=Context(tmp_path)))["runs"][0]["results"]
    whole = line_hashes(path, 300)
    assert [each["partialFingerprints"]["primaryLocationLineHash"] for each in results] == [
        whole[6],
        whole[1],
    ]
    assert whole[6].endswith(":7")
