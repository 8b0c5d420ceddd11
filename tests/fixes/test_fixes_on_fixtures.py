"""Each fixture is fixed as its `case.toml` says, and then runs."""

import shutil
from importlib.util import find_spec

import pytest

from torchmp_lint import Settings, check
from torchmp_lint.fixes import mark_fixable
from torchmp_lint.rules import all_rules
from torchmp_lint.verify.computer import this_computer
from torchmp_lint.verify.confirm import run_like, skip_reason
from torchmp_lint.verify.fixtures import load_fixtures

REPAIRS = {rule.code for rule in all_rules() if rule.profile.fixes}
FIXTURES = [fixture for fixture in load_fixtures() if fixture.code in REPAIRS and not fixture.is_look_alike]
FIXABLE = [fixture for fixture in FIXTURES if fixture.fix]


def name(fixture):
    return fixture.name


@pytest.fixture
def copy(project):
    return lambda fixture: shutil.copytree(fixture.bad, project({}), dirs_exist_ok=True)


def test_every_repair_has_a_fixture():
    assert {fixture.code for fixture in FIXABLE} == set(REPAIRS)


@pytest.mark.parametrize("fixture", FIXTURES, ids=name)
def test_a_check_promises_what_the_fix_does(fixture, copy, fix_here):
    settings = Settings(cache=False, platforms=fixture.platforms)
    found = mark_fixable(check([copy(fixture)], settings), settings).findings
    assert {finding.fix for finding in found if finding.code == fixture.code} == {fixture.fix}
    for unsafe, allowed in ((False, {"safe"}), (True, {"safe", "unsafe"})):
        result = fix_here(unsafe=unsafe, write=False, platforms=fixture.platforms)
        assert set(result.fixed) == {finding for finding in found if finding.fix in allowed}


@pytest.mark.parametrize("fixture", FIXABLE, ids=name)
def test_the_fixed_program_runs(fixture, copy, fix_here):
    if not find_spec("torch"):
        pytest.skip("needs torch")
    if reason := skip_reason(fixture, fixture.fails_under[0], this_computer()):
        pytest.skip(reason)
    folder = copy(fixture)
    assert fix_here(unsafe=True).remaining.findings == ()
    assert fix_here(unsafe=True).changes == ()
    run = run_like(fixture, folder)
    assert run.clean, run.output
