import re

import pytest

from torchmp_lint.cli import check_options
from torchmp_lint.engine.config import _READERS
from torchmp_lint.explain.manual import COMMAND, generated_pages
from torchmp_lint.rules import RULE_NAMES


def test_the_generated_pages_are_current(repository):
    docs = repository / "docs"
    on_disk = {
        file.relative_to(docs).as_posix(): file.read_text(encoding="utf-8")
        for file in [docs / "errors.md", docs / "libraries.md", *docs.glob("rules/*.md")]
    }
    assert on_disk == generated_pages(), f"run `{COMMAND}`"


def test_every_link_in_the_manual_leads_to_a_file(repository):
    broken = [
        (page.name, target)
        for page in [repository / "README.md", *repository.glob("docs/**/*.md")]
        for target in re.findall(r"\]\(([\w./-]+\.md)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8"))
        if not (page.parent / target).exists()
    ]
    assert broken == []


def test_every_option_and_setting_is_in_the_manual(repository):
    usage, settings = (
        (repository / "docs" / name).read_text("utf-8") for name in ("usage.md", "settings.md")
    )
    options = set(re.findall(r"--[a-z-]+", check_options._parser().format_help()))
    assert [option for option in options if option not in usage] == []
    assert [key for key in _READERS if f"`{key}`" not in settings] == []


def test_explain_lists_every_rule(cli):
    assert dict(re.findall(r"(TMP\d+) +([a-z-]+)", cli("explain").out)) == RULE_NAMES
    assert re.findall(r"(?m)^  (TMP\d+)", cli("explain", "TMP6").out) == [f"TMP60{n}" for n in range(1, 10)]


@pytest.mark.parametrize("code", RULE_NAMES)
def test_a_rules_page_is_whole(cli, code):
    page = cli("explain", code.lower()).out
    assert page == cli("explain", RULE_NAMES[code]).out
    sections = ["What you see", "Why it happens", "Example", "Repair", "How it is verified"]
    assert re.findall(r"(?m)^## (.*)\n\n[^#]", page) == sections
    assert f"# <- {code}" in page
    assert "```diff" in page


def test_an_unknown_rule_gets_the_nearest(cli):
    outcome = cli("explain", "missing-guard")
    assert (outcome.status, "missing-main-guard" in outcome.err) == (2, True)


def test_the_readme_shows_what_its_example_prints(repository, cli, monkeypatch):
    monkeypatch.chdir(repository)
    readme = (repository / "README.md").read_text("utf-8")
    shown = readme.partition("The first command prints:\n\n```\n")[2].partition("   = fails")[0]
    outcome = cli(re.search(r"bin/torchmp-lint (\S+)", readme)[1])
    assert (outcome.status, outcome.out.partition("   = fails")[0]) == (1, shown)
