"""Every example in docs/fixes.md is what the tool does."""

import re
from pathlib import Path

import pytest

from torchmp_lint.rules import all_rules

REPAIRS = {rule.code for rule in all_rules() if rule.profile.fixes}
PAGE = (Path(__file__).parents[2] / "docs/fixes.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^### (TMP\d+).*?^This one is (safe|unsafe).*?^```diff\n(.*?)^```", PAGE, re.M | re.S)


def side(diff, sign):
    return "".join(
        line[1:] or "\n" for line in diff.splitlines(keepends=True) if line[0] in (sign, " ", "\n")
    )


def test_each_repair_is_shown():
    assert {code for code, _, _ in EXAMPLES} == set(REPAIRS)
    assert len(EXAMPLES) == PAGE.count("```diff")


@pytest.mark.parametrize(("code", "applicability", "diff"), EXAMPLES, ids=[code for code, _, _ in EXAMPLES])
def test_the_example_is_true(code, applicability, diff, project, fix_here):
    path = project({"main.py": side(diff, "-")}) / "main.py"
    result = fix_here(unsafe=True)
    assert (code, applicability) in {(finding.code, finding.fix) for finding in result.fixed}
    assert result.remaining.findings == ()
    assert path.read_text() == side(diff, "+")
