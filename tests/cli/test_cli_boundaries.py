"""The summary, `boundaries` and the API give one account of what was followed."""

import json

import pytest

import torchmp_lint
from torchmp_lint.engine import running

HALF_KNOWN = """\
import plugins
from torch.utils.data import DataLoader

if __name__ == "__main__":
    list(DataLoader([1, 2], num_workers=2, collate_fn=sorted))
    list(DataLoader(plugins.load(), num_workers=2))
"""


def test_a_lost_boundary_is_counted_and_explained_but_is_no_finding(project, cli):
    project({"a.py": HALF_KNOWN})
    outcome = cli()
    assert outcome.status == 0
    assert "All checks passed" not in outcome.out
    assert "\n1 boundary checked.\n1 boundary could not be followed" in outcome.out
    tree = cli("boundaries").out
    assert "lost track: dataset is unknown" in tree
    assert "2 boundaries, reached from 1 entry.\n1 could not be followed" in tree


def test_an_unknown_dataset_inside_a_subset_is_lost_too(project, cli):
    subset = HALF_KNOWN.replace("plugins.load()", "torch.utils.data.Subset(plugins.load(), [0])")
    project({"a.py": f"import torch\n{subset}"})
    assert "lost track: dataset.dataset is unknown" in cli("boundaries").out


def test_the_json_form(project, cli):
    root = project({"a.py": HALF_KNOWN})
    (entry,) = json.loads(cli("boundaries", "--output-format", "json").out)
    assert (entry["filename"], entry["name"], entry["budget_spent"]) == (str(root / "a.py"), "", False)
    assert [(each["location"]["row"], each["followed"]) for each in entry["boundaries"]] == [
        (5, True),
        (6, False),
    ]
    assert entry["boundaries"][1]["lost"] == [
        {"message": "dataset is unknown", **dict.fromkeys(("filename", "cell", "location", "end_location"))}
    ]


def test_the_json_form_of_nothing(project, cli):
    project({"a.py": "print(1)"})
    assert cli("boundaries", "--output-format", "json") == (0, "[]\n", "")


def test_the_api_gives_the_place_and_the_reason(project):
    root = project({"a.py": HALF_KNOWN})
    result = torchmp_lint.check([root])
    (entry,) = torchmp_lint.boundaries([root])
    lost = entry.boundaries[1]
    assert (type(entry), type(lost)) == (torchmp_lint.EntryReport, torchmp_lint.BoundaryReport)
    assert lost.lost == (torchmp_lint.Crossing("dataset is unknown"),)
    assert result.boundaries_checked == 1
    assert result.unfollowed == (torchmp_lint.Unfollowed(lost.label, lost.location, ("dataset is unknown",)),)


@pytest.mark.parametrize("options", [[], ["--strict"], ["--platform", "macos"]])
def test_boundaries_describes_the_run_that_the_check_made(project, cli, monkeypatch, options):
    project({"a.py": HALF_KNOWN})
    cli(*options)
    monkeypatch.setattr(running, "analyse_file", lambda *args: pytest.fail("analysed again"))
    outcome = cli("boundaries", *options)
    assert (outcome.status, "2 boundaries" in outcome.out) == (0, True)


def test_a_named_file_counts_the_boundaries_that_its_classes_cross(project, cli):
    project(
        {
            "data.py": "class Items:\n    def __getitem__(self, index):\n        return index\n",
            "other.py": "SIZE = 2\n",
            "train.py": "from torch.utils.data import DataLoader\nimport data, other\n"
            "if __name__ == '__main__':\n    list(DataLoader(data.Items(), num_workers=other.SIZE))\n",
        }
    )
    assert "\n1 boundary checked." in cli("data.py").out
    assert "dataset: Items" in cli("boundaries", "data.py").out
    assert "\n0 boundaries checked." in cli("other.py").out


def test_a_long_list_of_crossings_keeps_what_cannot_be_pickled(project, cli):
    parts = "".join(f"        self.part{number} = Part()\n" for number in range(40))
    project(
        {
            "train.py": "from torch.utils.data import DataLoader\nclass Part: pass\n"
            f"class Items:\n    def __init__(self):\n{parts}        self.last = open('a')\n"
            "if __name__ == '__main__':\n    list(DataLoader(Items(), num_workers=2))\n"
        }
    )
    tree = cli("boundaries").out
    assert "dataset.last: an open file" in tree
    assert "dataset.part39" not in tree
    assert "and 11 more" in tree


def test_a_method_without_a_caller_does_not_undo_what_a_script_has_shown(project, cli):
    feeding = "def feed(items):\n    return list(DataLoader(items, num_workers=2))\n"
    project(
        {
            "tasks.py": f"from torch.utils.data import DataLoader\n{feeding}"
            "def score(items):\n    feed(items)\n",
            "train.py": "import tasks\nif __name__ == '__main__':\n    tasks.feed([1, 2])\n",
        }
    )
    assert "\n1 boundary checked.\n" in cli().out
    assert "lost track" not in cli("boundaries").out


def test_a_named_config_shows_the_boundaries_of_its_readers(project, cli):
    project(
        {
            "data.yaml": "kind: Items\n",
            "data.py": "class Items:\n    def __getitem__(self, index):\n        return index\n",
            "train.py": "import data, yaml\nfrom torch.utils.data import DataLoader\n"
            "if __name__ == '__main__':\n"
            "    kind = yaml.safe_load(open('data.yaml'))['kind']\n"
            "    list(DataLoader(getattr(data, kind)(), num_workers=2))\n",
        }
    )
    assert "\n1 boundary checked." in cli("data.yaml").out
    assert "dataset: Items" in cli("boundaries", "data.yaml").out
