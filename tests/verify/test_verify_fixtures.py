"""`verify` confirms every rule, and can say no."""

import json
import shutil
from dataclasses import replace

import pytest

from torchmp_lint.rules import RULE_NAMES
from torchmp_lint.settings import START_METHODS
from torchmp_lint.verify import computer, confirm, fixtures
from torchmp_lint.verify.computer import Computer, is_installed, this_computer
from torchmp_lint.verify.fixtures import FixtureError, load_fixture, load_fixtures

needs_torch = pytest.mark.skipif(not is_installed("torch"), reason="needs torch")
PAIRS = [fixture for fixture in load_fixtures() if not fixture.is_look_alike]
BY_NAME = {fixture.name: fixture for fixture in PAIRS}
QUICK = "local-definition-crosses-process/nested-target"


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The only fixture there is: a copy of a real one, to spoil."""
    shutil.copytree(BY_NAME[QUICK].folder, tmp_path / QUICK)
    monkeypatch.setattr(fixtures, "fixtures_root", lambda: tmp_path)
    return tmp_path / QUICK


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@needs_torch
def test_every_rule_is_confirmed_by_default(cli):
    outcome = cli("verify", "--output-format", "json")
    results = json.loads(outcome.out)["results"]
    assert [result["code"] for result in results] == list(RULE_NAMES)
    if this_computer().platform != "linux":
        results = [result for result in results if result["outcome"] != "skipped"]
    assert [result for result in results if result["outcome"] != "confirmed"] == []
    assert outcome.status == 0
    if not this_computer().gpus:
        for result in results:
            assert result["evidence"] == ("cpu" if BY_NAME[result["fixture"]].needs == "cpu" else "simulated")


@needs_torch
@pytest.mark.parametrize(
    "fixture",
    [
        pytest.param(pair, id=pair.name, marks=pytest.mark.gpu(row=f"{pair.code} fixtures"))
        for pair in PAIRS
        if pair.needs != "cpu"
    ],
)
def test_confirmed_on_real_gpus(fixture):
    for method in (*fixture.fails_under, *fixture.harmless_under):
        result = confirm.confirm_by_running(fixture, method, simulate=False)
        if result.outcome == "skipped":
            pytest.skip(result.reason)
        assert (result.outcome, result.evidence) == ("confirmed", "gpu"), result.reason


@needs_torch
@pytest.mark.posix
def test_the_table_has_each_start_method(cli, copied):
    outcome = cli("verify", "TMP203", "--all")
    lines = outcome.out.splitlines()
    assert lines[0] == this_computer().description
    assert lines[2].split() == ["Rule", *START_METHODS, "Evidence", "Outcome"]
    assert lines[3].split()[2:] == ["runs", "fails", "fails", "cpu", "confirmed"]
    assert "[3/3] TMP203" in outcome.err
    assert outcome.status == 0


@needs_torch
def test_a_fixture_finds_its_own_modules_where_the_user_has_set_a_safe_path(cli, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    outcome = cli("verify", "TMP206", "--all")
    assert outcome.status == 0
    assert " 0 refuted, 0 skipped." in outcome.out


@needs_torch
@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("bad/main.py", "target=train", "target=print", "but ran cleanly"),
        ("bad/main.py", "process.start()", "1 / 0", "another reason: ZeroDivisionError"),
        ("bad/main.py", "process.start()", "print('local object train'); 1 / 0", "another reason"),
        ("good/main.py", "args=(3,)", "args=()", "the control, good/, does not run cleanly: TypeError"),
        pytest.param(
            "case.toml", '["spawn", "forkserver"]', '["fork"]', "but ran cleanly", marks=pytest.mark.posix
        ),
        ("case.toml", 'failure = "error"', 'failure = "hang"', "should hang"),
        ("case.toml", 'failure = "error"', 'failure = "wrong-result"', "another reason"),
        (
            "bad/main.py",
            "def main():",
            "def main():  # expect: TMP203",
            "does not report TMP203 at bad/main.py:4",
        ),
        ("bad/main.py", "# expect: TMP203", "", "no line of bad/ is marked"),
        (
            "good/main.py",
            "def main():",
            "def unused():\n    mp.Process(target=lambda: 1).start()\n\n\ndef main():",
            "reports TMP202 in the control",
        ),
    ],
)
def test_a_spoiled_fixture_is_refuted(cli, copied, file, old, new, reason):
    edit(copied / file, old, new)
    outcome = cli("verify", "--output-format", "json")
    (result,) = json.loads(outcome.out)["results"]
    assert (outcome.status, result["outcome"]) == (1, "refuted")
    assert reason in result["reason"]


@needs_torch
def test_a_false_claim_of_harmlessness_is_refuted():
    fixture = replace(BY_NAME[QUICK], fails_under=("forkserver",), harmless_under=("spawn",))
    result = confirm.confirm_by_running(fixture, "spawn")
    assert result.outcome == "refuted"
    assert "should be harmless" in result.reason


@needs_torch
def test_no_simulate_skips_with_the_reason(cli):
    if this_computer().platform == "windows":
        pytest.skip("needs a platform that has to be simulated")
    outcome = cli("verify", "cuda-ipc-on-windows", "--no-simulate")
    assert outcome.status == 0
    assert "needs Windows with a GPU" in outcome.out
    assert "0 confirmed, 0 refuted, 1 skipped" in outcome.out


@pytest.mark.parametrize(
    ("needs", "platform", "gpus", "evidence"),
    [
        ("cpu", "linux", 2, "cpu"),
        ("gpu", "linux", 0, "simulated"),
        ("gpu", "linux", 1, "gpu"),
        ("two-gpus", "linux", 1, "simulated"),
        ("two-gpus", "linux", 2, "gpu"),
        ("windows-gpu", "linux", 2, "simulated"),
        ("windows-gpu", "windows", 1, "gpu"),
    ],
)
def test_the_strongest_evidence_is_chosen(needs, platform, gpus, evidence):
    host = Computer("3.11", platform, "2", True, ("A100",) * gpus, START_METHODS)
    assert confirm.evidence_for(replace(BY_NAME[QUICK], needs=needs), host) == evidence


def test_what_the_machine_lacks_is_a_reason_to_skip():
    host = Computer("3.11", "windows", "2", False, (), ("spawn",))
    fixture = replace(BY_NAME[QUICK], requires=("json", "not_installed"))
    assert confirm.skip_reason(fixture, "fork", host) == "this platform has no fork"
    assert confirm.skip_reason(fixture, "spawn", host) == "needs not_installed"
    linux_only = replace(BY_NAME[QUICK], platforms=("linux",))
    assert confirm.skip_reason(linux_only, "spawn", host) == "holds only on linux"


@needs_torch
@pytest.mark.parametrize(
    ("reduction", "meets"), [("group.allreduce([sums[rank]]).wait()", True), ("pass", False)]
)
def test_rank_fixtures_are_skipped_where_no_collective_gets_through(monkeypatch, reduction, meets):
    if not computer.ranks_can_meet():
        pytest.skip("needs gloo ranks")
    probe = computer._RANKS_PROBE.replace("group.allreduce([sums[rank]]).wait()", reduction)
    monkeypatch.setattr(computer, "_RANKS_PROBE", probe)
    monkeypatch.setattr(confirm, "ranks_can_meet", computer.ranks_can_meet.__wrapped__)
    reason = confirm.skip_reason(
        BY_NAME["sampler-epoch-not-set/same-order-every-epoch"], "spawn", this_computer()
    )
    assert reason == (None if meets else "two gloo ranks cannot reach each other here")


def test_the_default_run_takes_what_can_fail_on_this_platform(monkeypatch):
    monkeypatch.setattr(
        confirm, "this_computer", lambda: Computer("3.11", "windows", "2", False, (), ("spawn",))
    )
    trials = confirm.plan(PAIRS, everything=False, start_methods=START_METHODS)
    chosen = {fixture.code: (fixture, method) for fixture, method in trials}
    assert list(chosen) == list(RULE_NAMES)
    assert chosen["TMP302"][0].primary and chosen["TMP302"][1] == "spawn"  # its first method is fork
    assert "spawn" in chosen["TMP301"][0].fails_under  # its primary fixture fails only under fork
    assert chosen["TMP102"][1] in chosen["TMP102"][0].harmless_under


def test_without_torch_it_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setattr(computer, "is_installed", lambda module: module != "torch")
    monkeypatch.setattr("torchmp_lint.cli.verify.this_computer", this_computer.__wrapped__)
    outcome = cli("verify")
    assert outcome.status == 2
    assert "verify needs torch; run `pip install torch" in outcome.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("primary", "primery", "unknown key `primery`"),
        ("true", '"yes"', "`primary` must be a bool"),
        ('"cpu"', '"tpu"', "`needs` takes"),
        ('"spawn"', '"thread"', "`fails-under` takes"),
        ("local object", "(", "not a regular expression"),
        ("message", "# message", "needs the `message`"),
        ("description =", "description", "case.toml: "),
    ],
)
def test_a_malformed_case_is_named(copied, old, new, message):
    edit(copied / "case.toml", old, new)
    with pytest.raises(FixtureError, match=message):
        load_fixture(copied)
