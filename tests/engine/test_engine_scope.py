"""What is found depends on the project alone: not on which files are named, nor on the number of jobs."""

import subprocess
import sys

import pytest

from torchmp_lint import Settings, check, engine
from torchmp_lint.engine import queries

LOADER = "from torch.utils.data import DataLoader\n"
GUARD = "if __name__ == '__main__':\n    "
DATASET = (
    "import torch\nclass Items(torch.utils.data.Dataset):\n"
    "    def __getitem__(self, index):\n        return torch.ones(1).cuda()\n"
)
BUILD = f"{LOADER}def build():\n    return DataLoader([1], num_workers=2, collate_fn=lambda x: x)\n"
PROJECTS = {
    "cause-below-boundary": {
        "lib/__init__.py": "from .collate import make\n",
        "lib/collate.py": "def make():\n    return lambda x: x\n",
        "train.py": f"{LOADER}import lib\n{GUARD}DataLoader([1], num_workers=2, collate_fn=lib.make())\n",
    },
    "cause-above-boundary": {
        "loading.py": f"{LOADER}def build(f):\n    return DataLoader([1], num_workers=2, collate_fn=f)\n",
        "tools/run.py": "from loading import build\nlist(build(lambda x: x))\n",
    },
    "excused-by-a-caller": {
        "items.py": DATASET,
        "loading.py": BUILD,
        "train.py": f"{LOADER}import multiprocessing, items, loading\n{GUARD}"
        "multiprocessing.set_start_method('fork')\n"
        "    loading.build()\n    DataLoader(items.Items(), num_workers=0)\n",
        "unrelated.py": BUILD,
    },
    "saved-by-another-script": {
        "net.py": "import torch\nclass Net(torch.nn.Module):\n    pass\n",
        "saving.py": "import torch\ndef keep(model):\n    torch.save(model.state_dict(), 'last.pt')\n",
        "train.py": f"import torch, net, saving\n{GUARD}saving.keep(torch.nn.DataParallel(net.Net()))\n",
        "predict.py": f"import torch, net\n{GUARD}net.Net().load_state_dict(torch.load('last.pt'))\n",
    },
    "group-made-by-another-script": {
        "head.py": "import torch\nclass Head(torch.nn.Module):\n"
        "    def forward(self, x):\n        torch.distributed.all_reduce(x)\n",
        "train.py": f"{LOADER}import os, torch\n{GUARD}if 'RANK' in os.environ:\n"
        "        torch.distributed.init_process_group('gloo')\n    DataLoader([1])\n",
    },
    "imported-by-name": {
        "collate.py": "def make():\n    return lambda x: x\n",
        "train.py": f"{LOADER}import importlib\n{GUARD}"
        "DataLoader([1], num_workers=2, collate_fn=importlib.import_module('collate').make())\n",
    },
    "imported-through-sys-path": {
        "lib/collate.py": "def make():\n    return lambda x: x\n",
        "train.py": f"{LOADER}import sys\nsys.path.append('lib')\nimport collate\n{GUARD}"
        "DataLoader([1], num_workers=2, collate_fn=collate.make())\n",
    },
    "imported-from-the-folder-of-the-script": {
        "app/collate.py": "def make():\n    return lambda x: x\n",
        "shared.py": "from collate import make\n",
        "app/train.py": f"{LOADER}import shared\n{GUARD}"
        "DataLoader([1], num_workers=2, collate_fn=shared.make())\n",
    },
}


@pytest.mark.parametrize("cache", [False, True])
def test_several_projects_give_together_what_each_gives_alone(write, cache):
    for name, files in PROJECTS.items():
        root = write({f"{name}/{file}": text for file, text in {**files, "pyproject.toml": ""}.items()})
    alone = [each for name in PROJECTS for each in check([root / name], Settings(cache=False)).findings]
    together = check([root / name for name in PROJECTS], Settings(cache=cache)).findings
    assert len(together) >= len(PROJECTS)
    assert sorted(together, key=repr) == sorted(alone, key=repr)


def test_a_namesake_in_another_example_is_not_analysed(project):
    script = f"{LOADER}import utils\n{GUARD}DataLoader([1], num_workers=2, collate_fn=utils.make())\n"
    example = {"train.py": script, "utils.py": "def make():\n    return lambda x: x\n"}
    project({f"{folder}/{name}": text for folder in "ab" for name, text in example.items()})
    steps = []
    result = check(["a/utils.py"], Settings(cache=False), progress=lambda done, total: steps.append(total))
    assert (len(result.findings), steps) == (1, [1])


def ends(finding):
    return {
        finding.location.path,
        *(other.location.path for other in finding.related if other.role != "step"),
    }


@pytest.mark.parametrize("name", PROJECTS)
def test_naming_a_file_only_filters(project, name):
    root, settings = project(PROJECTS[name]), Settings(cache=False)
    everything = check([root], settings).findings
    assert everything
    for file in PROJECTS[name]:
        expected = tuple(finding for finding in everything if root / file in ends(finding))
        assert check([file], settings).findings == expected, file


def test_two_jobs_find_what_one_does(project, cache_folder, cached):
    count = 2 * queries.FILES_PER_WORKER
    script = "from loading import build\nlist(build(lambda x: x))\n"
    project({**PROJECTS["cause-above-boundary"], **{f"run_{n}.py": script for n in range(count)}})
    # A fresh process, because a pool is not forked from one that has threads, as a test runner may.
    command = [sys.executable, "-X", "importtime", "-m", "torchmp_lint", "--output-format", "json"]
    one = subprocess.run([*command, "--jobs", "1", "--no-cache"], capture_output=True, text=True)
    two = subprocess.run([*command, "--jobs", "2"], capture_output=True, text=True)
    assert "multiprocessing.popen" in two.stderr
    assert "multiprocessing.popen" not in one.stderr
    assert (two.returncode, two.stdout) == (1, one.stdout)
    assert len(cached(jobs=1)) == 2 * (count + 1)


@pytest.mark.parametrize(("file", "line"), [("data/collate.py", 2), ("train.py", 6)])
@pytest.mark.parametrize(
    ("comment", "count"),
    [("noqa", 0), ("noqa: TMP202", 0), ("noqa: lambda-crosses-process", 0), ("noqa: TMP201", 1)],
)
def test_noqa_works_at_either_end(project, split_program, cached, file, line, comment, count):
    project(split_program)
    assert len(cached()) == 1
    lines = split_program[file].splitlines()
    lines[line - 1] += f"  # {comment}"
    project({file: "\n".join(lines)})
    assert [len(cached(named)) for named in (".", *split_program)] == [count] * 3


def test_noqa_at_one_boundary_leaves_another(project, split_program, cached):
    silenced = split_program["train.py"].replace("build_collate())", "build_collate())  # noqa")
    project({**split_program, "another.py": silenced})
    assert cached() == ["collate.py:2 TMP202"]


def test_one_cause_is_reported_once_and_from_each_of_its_boundaries(project, split_program, cached):
    project({**split_program, "another.py": split_program["train.py"]})
    assert cached() == cached("train.py") == cached("another.py") == ["collate.py:2 TMP202"]


@pytest.mark.parametrize(
    ("pin", "methods"),
    [("", {"fork", "forkserver", "spawn"}), (", multiprocessing_context='spawn'", {"spawn"})],
)
def test_boundaries_says_where_how_and_what(project, split_program, pin, methods):
    script = split_program["train.py"].replace("num_workers=2", f"num_workers=2{pin}")
    root = project({**split_program, "train.py": script})
    [entry] = engine.boundaries([root])
    [boundary] = entry.boundaries
    assert (entry.path, entry.name, entry.budget_spent) == (root / "train.py", "", False)
    assert boundary.location.line == 6
    assert set(boundary.start_methods) == methods
    assert root / "data/collate.py" in {item.location.path for item in boundary.crossings if item.location}
    assert boundary.lost == ()


def test_boundaries_says_where_it_lost_track(project):
    script = (
        f"import multiprocessing, plugins\n{GUARD}multiprocessing.Process(target=plugins.find()).start()\n"
    )
    [entry] = engine.boundaries([project({"run.py": script})])
    assert any("target" in item.text for item in entry.boundaries[0].lost)


def test_boundaries_says_that_a_loader_without_workers_sends_nothing(project, lambda_script):
    [entry] = engine.boundaries([project({"run.py": lambda_script.replace("=2", "=0")})])
    assert [(boundary.start_methods, boundary.crossings) for boundary in entry.boundaries] == [((), ())]


TWO_LOADERS = """\
from torch.utils.data import DataLoader
if __name__ == "__main__":
    collate = lambda batch: batch
    list(DataLoader([1], num_workers=2, collate_fn=collate)){}
    list(DataLoader([2], num_workers=2, collate_fn=collate)){}
"""


@pytest.mark.parametrize(
    ("comments", "lines"), [(("", ""), [4]), (("  # noqa", ""), [5]), (("  # noqa", "  # noqa"), [])]
)
def test_noqa_at_one_boundary_leaves_another_in_the_same_program(project, comments, lines):
    findings = check([project({"train.py": TWO_LOADERS.format(*comments)})]).findings
    assert [each.location.line for finding in findings for each in finding.related] == lines


def test_a_named_script_tells_of_the_findings_that_lie_wholly_in_other_files(project, cli, lambda_script):
    library = lambda_script.replace('if __name__ == "__main__":', "def train():")
    project(
        {
            "library.py": library,
            "main.py": 'import library\nif __name__ == "__main__":\n    library.train()\n',
        }
    )
    outcome = cli("main.py")
    assert (outcome.status, "All checks passed" in outcome.out) == (0, False)
    assert "runs into 1 finding in other files" in outcome.out
    assert (check(["main.py"]).in_other_files, check(["."]).in_other_files) == (1, 0)
