"""The fixtures give the same findings when nothing is left out, and after changes that alter nothing."""

import harmless_changes
import pytest

from torchmp_lint import Settings
from torchmp_lint.analysis.policy import Exhaustive
from torchmp_lint.engine.checker import Checker
from torchmp_lint.verify.fixtures import load_fixtures

PROGRAMS = [
    pytest.param(fixture, folder, id=f"{fixture.name}/{folder.name}")
    for fixture in load_fixtures()
    for folder in ([fixture.good] if fixture.is_look_alike else [fixture.bad, fixture.good])
]


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in folder.rglob("*.py")}


@pytest.fixture
def findings(write, fixture):
    def check(place, files, policy=None):
        root = write({f"{place}/{path}": text for path, text in (files | {"pyproject.toml": ""}).items()})
        settings = Settings(platforms=fixture.platforms, cache=False, jobs=1)
        result = Checker(policy).check([root / place], settings)
        assert result.problems == ()
        return result.findings

    return check


def places(findings):
    return [(each.location.path.name, each.location.line, each.location.column) for each in findings]


def verdicts(findings):
    return sorted((each.location.path.name, each.code, each.severity, each.consequence) for each in findings)


@pytest.mark.parametrize(("fixture", "folder"), PROGRAMS)
def test_neither_the_policy_nor_a_harmless_change_alters_the_findings(findings, folder):
    files = files_in(folder)
    usual = findings("usual", files)
    exhaustive = findings("exhaustive", files, Exhaustive())
    assert (verdicts(exhaustive), places(exhaustive)) == (verdicts(usual), places(usual))
    for change in (harmless_changes.renamed, harmless_changes.padded, harmless_changes.in_a_package):
        assert verdicts(findings(change.__name__, change(files))) == verdicts(usual), change.__name__
