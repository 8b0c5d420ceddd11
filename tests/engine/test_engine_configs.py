"""Config files through the whole engine: places, the cache, naming one, and files that are broken."""

import json

import pytest

from torchmp_lint import check

PROGRAM = {
    "train.py": """\
import hydra
from torch.utils.data import DataLoader

@hydra.main(config_path="conf", config_name="train")
def main(cfg):
    list(DataLoader(hydra.utils.instantiate(cfg.data), num_workers=2))

if __name__ == "__main__":
    main()
""",
    "sets.py": """\
from torch.utils.data import Dataset

class Plain(Dataset):
    def __getitem__(self, i):
        return i

class Scaled(Plain):
    def __init__(self):
        self.scale = lambda x: x
""",
    "conf/train.yaml": "defaults:\n  - data: plain\n",
    "conf/data/plain.yaml": "_target_: sets.Plain\n",
}
OPTION = "conf/data/scaled.yaml"
FAULTY = "size: 3\n_target_: sets.Scaled\n"
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


def config_lines(result):
    places = (step.location for finding in result.findings for step in finding.related)
    return [(place.path.name, place.line) for place in places if place.path.suffix == ".yaml"]


@pytest.mark.parametrize("style", ["full", "json", "sarif", "github"])
def test_formats_show_the_config(project, cli, style):
    project(PROGRAM | {OPTION: FAULTY})
    outcome = cli("check", "--output-format", style)
    assert outcome.status == 1
    assert "scaled.yaml" in outcome.out
    assert "this config names" in outcome.out


def test_adding_editing_and_deleting_a_config_reach_through_the_cache(project):
    root = project(PROGRAM)
    assert check([root]).findings == ()
    project({OPTION: FAULTY})
    assert config_lines(check([root])) == [("scaled.yaml", 2)]
    project({OPTION: f"# moved down\n{FAULTY}"})
    assert config_lines(check([root])) == [("scaled.yaml", 3)]
    project({OPTION: FAULTY.replace("Scaled", "Plain")})
    assert check([root]).findings == ()
    project({OPTION: FAULTY})
    assert check([root]).findings
    (root / OPTION).unlink()
    assert check([root]).findings == ()


@pytest.mark.parametrize("is_marked", [True, False])
@pytest.mark.parametrize("named", [OPTION, "conf/train.yaml", "train.py"])
def test_naming_a_config_checks_the_programs_that_read_it(write, named, is_marked):
    root = write(PROGRAM | {OPTION: FAULTY} | ({"pyproject.toml": ""} if is_marked else {}))
    result = check([root / named])
    assert config_lines(result) == [("scaled.yaml", 2)]
    assert result.problems == ()


def test_naming_an_unrelated_file_reports_nothing(project, cli):
    project(PROGRAM | {OPTION: FAULTY, "deploy.yaml": "{{ torch: [", "pins.json": json.dumps({"torch": 2})})
    assert cli("check", "deploy.yaml", "pins.json").status == 0


def test_a_fix_leaves_the_config_alone(project, cli):
    root = project(PROGRAM | {OPTION: FAULTY})
    assert cli("check", "--fix", OPTION, "sets.py").status == 0
    assert "lambda" not in (root / "sets.py").read_text()
    assert (root / OPTION).read_text() == FAULTY


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + FAULTY.encode(),
        FAULTY.encode("utf-16"),
        FAULTY.replace("\n", "\r\n"),
        b"# caf\xe9\n_target_: sets.Scaled\n",
        "\t# a comment\n_target_: sets.Scaled\t# another\n",
        "# first\nshared: &name sets.Scaled\n_target_: *name\n",
        "size: 3\n<<: {_target_: sets.Scaled}\n",
        "---\n_target_: sets.Scaled\n---\nsize: 3\n---\n",
        "size: !degrees [1, 2]\n_target_: !name sets.Scaled\nf: !!python/name:os.getcwd ''\n",
    ],
)
def test_configs_read_the_same_however_they_are_saved(project, saved):
    result = check([project(PROGRAM | {OPTION: saved})])
    assert config_lines(result) == [("scaled.yaml", 2)]
    assert result.problems == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: c: d\n", "line 2 is not valid YAML"),
        ("a: 1\nb: *missing\n", "line 2 is not valid YAML"),
        ("a: 1\nb: &b [*b]\n", "line 2 has an alias that expands without end"),
        (ALIAS_BOMB, "has aliases that expand"),
        ("[" * 200 + "]" * 200, "line 1 is nested too deeply"),
    ],
    ids=["syntax", "anchor", "circle", "doubling", "depth"],
)
def test_a_broken_config_is_named_once_and_the_others_are_read(project, text, message):
    root = project(PROGRAM | {OPTION: FAULTY, "conf/data/broken.yaml": text, "again.py": PROGRAM["train.py"]})
    result = check([root])
    assert [(each.path.name, message in each.message) for each in result.problems] == [("broken.yaml", True)]
    assert len(result.findings) == 1


def test_interpolation_that_circles_or_doubles_is_unknown(project):
    doubling = "".join(f"a{n + 1}: ['${{.a{n}}}', '${{.a{n}}}']\n" for n in range(60))
    result = check([project(PROGRAM | {OPTION: FAULTY + "x: ${.y}\ny: ${.x}\na0: b\n" + doubling})])
    assert config_lines(result) == [("scaled.yaml", 2)]


def test_unrelated_and_large_files_are_never_parsed(project, monkeypatch):
    from torchmp_lint.project import configs

    parsed, parse = [], configs.parse_config
    monkeypatch.setattr(configs, "parse_config", lambda file, text: parsed.append(file) or parse(file, text))
    script = """\
import sys, yaml, sets
from torch.utils.data import DataLoader
if __name__ == "__main__":
    config = yaml.safe_load(open(sys.argv[1]))
    list(DataLoader(getattr(sets, config["type"])(), num_workers=2))
"""
    files = {"run.yaml": "type: Scaled\n", "chart.yaml": "{{ broken", "rows.yaml": "- Scaled\n" * 100_000}
    result = check([project(files | {"train.py": script, "sets.py": PROGRAM["sets.py"]})])
    assert config_lines(result) == [("run.yaml", 1)]
    assert parsed == ["run.yaml"]


def test_punctuation_in_a_config_names_no_code(project, cli, lambda_script):
    reading = "import yaml\nlabels = yaml.safe_load(open('labels.yaml'))\n"
    project({"train.py": reading + lambda_script, "labels.yaml": "labels: [':', '.']\n"})
    shown = cli("--no-cache").out
    assert "TMP202" in shown
    assert "this config names" not in shown


def test_an_option_that_includes_its_own_group_twice_is_included_once(project):
    pair = "defaults:\n  - /data@left: plain\n  - /data@right: plain\n  - /more@other: pair\n"
    padding = {f"conf/unused/{number}.yaml": "size: 1\n" for number in range(60)}
    twice = "defaults:\n  - /more@a: pair\n  - /more@b: pair\n"
    files = {OPTION: FAULTY, "conf/data/pair.yaml": pair, "conf/more/pair.yaml": twice}
    result = check([project(PROGRAM | padding | files)])
    assert (len(result.findings), result.problems) == (1, ())


def test_defaults_lists_that_double_at_each_step_are_refused(project):
    step = "defaults:\n  - /steps/{0}@left\n  - /steps/{0}@right\n"
    steps = {f"conf/steps/s{number}.yaml": step.format(f"s{number + 1}") for number in range(40)}
    result = check([project(PROGRAM | steps | {OPTION: FAULTY, "conf/data/deep.yaml": step.format("s0")})])
    assert len(result.findings) == 1
    assert ["expand to over 2,000 configs" in each.message for each in result.problems] == [True]


def test_an_added_group_that_just_fills_the_limit_is_no_fault(project):
    wide = "defaults:\n" + "".join(f"  - /parts/leaf@part{number}\n" for number in range(1999))
    files = {OPTION: FAULTY, "conf/experiment/wide.yaml": wide, "conf/parts/leaf.yaml": "size: 1\n"}
    result = check([project(PROGRAM | files)])
    assert len(result.findings) == 1
    assert ["expand to over 2,000 configs" in each.message for each in result.problems] == [True]
