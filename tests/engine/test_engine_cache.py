"""The cache never changes a result. The `cached` fixture compares each run with one that has no cache."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from torchmp_lint import Settings, check
from torchmp_lint.engine import cache, environments, queries

FAULTY = "def build_collate():\n    return lambda batch: batch\n"
SOUND = "def build_collate():\n    return sorted  # picklable\n"
FOUND = ["collate.py:2 TMP202"]
COMMAND = [sys.executable, "-m", "torchmp_lint", "--output-format", "concise", "--quiet"]


@pytest.fixture
def warm(project, split_program, cached):
    root = project(split_program)
    assert cached() == FOUND
    return root


def files_analysed():
    steps = []
    check(["."], progress=lambda done, total: steps.append(done))
    return len(steps)


def stored(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


def test_only_what_an_edit_concerns_is_analysed_again(warm, write, lambda_script):
    assert files_analysed() == 0
    write({"other.py": lambda_script})
    assert files_analysed() == 1
    write({"data/collate.py": SOUND})
    assert files_analysed() == 1


def test_a_result_outlasts_edits_to_definitions_that_it_did_not_use(warm, write, cached):
    unused = "def describe():\n    return 1\n\n\n"
    write({"data/collate.py": unused + FAULTY})
    assert cached() == ["collate.py:6 TMP202"]
    write({"data/collate.py": unused.replace("return 1", "count = 2\n    return count") + FAULTY})
    assert files_analysed() == 0
    assert cached() == ["collate.py:7 TMP202"]
    write({"data/collate.py": unused + SOUND})
    assert files_analysed() == 1
    assert cached() == []


def test_an_edit_to_an_imported_file(warm, write, cached):
    write({"data/collate.py": SOUND})
    assert cached() == []
    write({"data/collate.py": "\n\n" + FAULTY})
    assert cached() == ["collate.py:4 TMP202"]


def test_an_edit_that_keeps_the_size_and_time(warm, cached):
    path = warm / "data/collate.py"
    before = path.stat()
    path.write_bytes(SOUND.encode())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert cached() == []


def test_an_imported_file_is_deleted_and_comes_back(warm, write, cached):
    (warm / "data/collate.py").unlink()
    assert cached() == []
    write({"data/collate.py": FAULTY})
    assert cached() == FOUND


def test_the_script_is_renamed_and_then_deleted(warm, cached):
    (warm / "train.py").rename(warm / "fit.py")
    assert cached() == FOUND
    (warm / "fit.py").unlink()
    assert cached() == []


def test_a_folder_is_renamed_and_renamed_back(warm, cached):
    (warm / "data").rename(warm / "old")
    assert cached() == []
    (warm / "old").rename(warm / "data")
    assert cached() == FOUND


def test_a_new_package_hides_a_module(warm, write, cached):
    write({"data/collate/__init__.py": SOUND})
    assert cached() == []


def test_a_new_caller_excuses_a_function(project, cached):
    build = (
        "from torch.utils.data import DataLoader\n"
        "def build():\n    return DataLoader([1], num_workers=2, collate_fn=lambda x: x)\n"
    )
    project({"loading.py": build})
    assert cached() == ["loading.py:3 TMP202"]
    project(
        {
            "train.py": "import multiprocessing, loading\nif __name__ == '__main__':\n"
            "    multiprocessing.set_start_method('fork')\n    loading.build()\n"
        }
    )
    assert cached() == []


def test_an_imported_file_breaks_and_is_mended(warm, write, cached):
    write({"data/collate.py": "def build_collate(:\n"})
    assert cached() == cached() == []
    assert [problem.path.name for problem in check(["."]).problems] == ["collate.py"]
    write({"data/collate.py": FAULTY})
    assert cached() == FOUND


def test_a_few_edits_to_a_large_project_are_stored_beside_it(warm, write, cached, cache_folder):
    write({f"filler{number}.py": "" for number in range(200)})
    assert cached() == FOUND
    whole = max(cache_folder.glob("projects/*.json"), key=lambda path: path.stat().st_size)
    before = whole.read_bytes()
    write({"data/collate.py": SOUND})
    assert cached() == []
    (warm / "filler0.py").unlink()
    assert cached() == []
    assert (files_analysed(), whole.read_bytes()) == (0, before)
    # Changes to an edition that has been replaced must not come back.
    write({f"filler{number}.py": "x = 1\n" for number in range(200)} | {"data/collate.py": FAULTY})
    assert cached() == FOUND
    assert files_analysed() == 0
    assert whole.read_bytes() != before


def test_a_copy_of_the_project_reports_its_own_paths(warm, cached, tmp_path_factory):
    copy = shutil.copytree(warm, tmp_path_factory.mktemp("copy") / "project")
    assert cached(copy) == FOUND
    assert check([copy]).findings[0].location.path == copy / "data/collate.py"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ('start-methods = ["fork"]', []),
        ('platforms = ["macos"]', FOUND),
        ('ignore = ["TMP202"]', []),
        ('exclude = ["train.py"]', []),
        ('per-file-ignores = { "data/*" = ["TMP2"] }', []),
        ("strict = true", FOUND),
    ],
)
def test_a_setting_changes_and_changes_back(warm, write, cached, setting, expected):
    write({"pyproject.toml": f"[tool.torchmp-lint]\n{setting}\n"})
    assert cached() == expected
    write({"pyproject.toml": ""})
    assert cached() == FOUND


def test_a_narrow_first_run_hides_nothing_from_the_next(project, split_program, lambda_script, cached):
    project({**split_program, "other.py": lambda_script})
    assert cached("other.py", select=("TMP1",)) == []
    assert cached() == [*FOUND, "other.py:4 TMP202"]


def test_a_launcher_is_taught_later(project, cached):
    project({"run.py": "import kit\nif __name__ == '__main__':\n    kit.launch(lambda: 1)\n"})
    assert cached() == []
    assert cached(launchers=("kit.launch",)) == ["run.py:3 TMP202"]


def test_another_version_starts_afresh(warm, monkeypatch, request):
    request.addfinalizer(cache.tool_digest.cache_clear)
    monkeypatch.setattr(cache, "__version__", "999")
    cache.tool_digest.cache_clear()
    assert files_analysed() == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"\xff\0" * 40,
        lambda data: b"[]",
        lambda data: data.replace(b"TMP202", b"TMP203").replace(b"<lambda>", b"a_lambda"),
    ],
    ids=["empty", "truncated", "binary", "other-json", "altered"],
)
def test_a_damaged_cache_is_replaced(warm, cached, cache_folder, damage):
    files = stored(cache_folder)
    assert files
    for path, data in files.items():
        path.write_bytes(damage(data))
    assert cached() == FOUND
    assert files_analysed() == 0


def test_a_read_only_cache(warm, write, cached, cache_folder, monkeypatch):
    # File modes do not bind the superuser, so the refusal is made here.
    def refuse(path, *arguments, **options):
        raise PermissionError(13, "Permission denied", str(path))

    before = stored(cache_folder)
    write({"data/collate.py": SOUND})
    for writer in ("write_text", "touch", "mkdir"):
        monkeypatch.setattr(Path, writer, refuse)
    assert cached() == cached() == []
    assert stored(cache_folder) == before


def test_a_file_in_the_place_of_the_cache(warm, cached, cache_folder):
    shutil.rmtree(cache_folder)
    cache_folder.write_text("mine")
    assert cached() == FOUND
    assert cache_folder.read_text() == "mine"


def test_no_cache_writes_nothing(project, split_program, cache_folder, places):
    project(split_program)
    assert places("--no-cache")
    assert list(cache_folder.iterdir()) == []


def test_two_runs_at_once(project, split_program, cached, cache_folder, monkeypatch):
    monkeypatch.setattr(environments, "sys", sys)  # this process must see the platform that the runs see
    project(split_program)
    runs = [subprocess.Popen(COMMAND, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (run.communicate()[0] for run in runs)
    assert first == second
    assert "TMP202" in first
    assert files_analysed() == 0
    assert cached() == FOUND
    assert not list(cache_folder.rglob("*.tmp"))


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("name", ["data/collate.py", "data/collate/__init__.py"])
def test_unsaved_text_is_never_cached(project, split_program, cached, cache_folder, name, is_warm):
    root = project({**split_program, "data/collate/notes.txt": ""})
    if is_warm:
        cached()
    unsaved = "import unsaved_module\n" + FAULTY.replace("batch", "unsaved_name")
    assert cached(overlays={root / name: unsaved}) == [f"{Path(name).name}:3 TMP202"]
    assert not any(re.search(rb"unsaved_(module|name)", data) for data in stored(cache_folder).values())
    assert cached() == FOUND


def test_a_warm_run_does_not_import_libcst(project, split_program, cache_folder):
    project(split_program)
    command = [sys.executable, "-X", "importtime", *COMMAND[1:]]
    cold, warm = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert "TMP202" in cold.stdout
    assert warm.stdout == cold.stdout
    assert "libcst" in cold.stderr
    assert "libcst" not in warm.stderr


LOADING = "from torch.utils.data import DataLoader\nfrom collate import build_collate\n"
GUARD = "if __name__ == '__main__':\n    "
SCRIPTS = [
    f"from loading import build\n{GUARD}list(build())\n",
    "import loading\nlist(loading.build())\n",
    f"import multiprocessing, loading\n{GUARD}multiprocessing.set_start_method('fork'); loading.build()\n",
    f"from lib import *\n{GUARD}list(build())  # noqa: TMP202\n",
]
COLLATORS = [FAULTY, SOUND, "\n" + FAULTY, "def build_collate(:\n", "from lib.collate import *\n"]
VERSIONS = {
    "train.py": SCRIPTS,
    "tools/run.py": SCRIPTS,
    "tests/test_run.py": SCRIPTS,
    "loading.py": [
        f"{LOADING}def build():\n    return DataLoader([1], num_workers=2, collate_fn=build_collate())\n",
        f"{LOADING}def build():\n    return DataLoader([1], num_workers=0, collate_fn=build_collate())\n",
        "def build():\n    return [1]\n",
    ],
    "collate.py": COLLATORS,
    "collate/__init__.py": COLLATORS,
    "tools/collate.py": COLLATORS,
    "lib/collate.py": COLLATORS,
    "lib/__init__.py": ["", "from loading import build\n"],
}


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_edits(project, cached, seed):
    chance = random.Random(seed)
    root = project({name: VERSIONS[name][0] for name in ("train.py", "loading.py", "collate.py")})
    assert cached() == FOUND
    for _ in range(25):
        name = chance.choice(list(VERSIONS))
        path, text = root / name, chance.choice(VERSIONS[name])
        action = chance.choice(["write", "write", "write", "delete", "rename", "overlay"])
        overlays = None
        if action == "write" or not path.exists():
            project({name: text})
        elif action == "delete":
            path.unlink()
        elif action == "rename":
            target = root / chance.choice([other for other in VERSIONS if VERSIONS[other] is VERSIONS[name]])
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
        else:
            overlays = {path: text}
        named = chance.choice([root, root, *sorted(root.rglob("*.py"))[:3], path])
        methods = chance.choice([None, None, None, ("fork",)])
        cached(named if named.exists() else root, overlays=overlays, start_methods=methods)


def test_an_unchanged_project_gets_its_last_result_without_its_answers(warm, cache_folder, cached):
    shutil.rmtree(cache_folder / cache.PROJECTS)
    assert files_analysed() == 0
    assert cached() == FOUND


def test_the_last_result_keeps_all_that_is_shown(warm, cli, cache_folder):
    first = cli("--output-format", "json"), cli()
    shutil.rmtree(cache_folder / cache.PROJECTS)
    assert (cli("--output-format", "json"), cli()) == first
    assert not (cache_folder / cache.PROJECTS).exists()


def test_the_last_result_depends_on_the_baseline(warm, write, cli):
    cli("--write-baseline", "known.json")
    assert cli("--baseline", "known.json").status == 0
    write({"data/collate.py": SOUND})
    cli("--write-baseline", "empty.json")
    write({"data/collate.py": FAULTY})
    assert cli("--baseline", "known.json").status == 0
    os.replace(warm / "empty.json", warm / "known.json")
    assert cli("--baseline", "known.json").status == 1


def test_the_last_result_depends_on_a_config_that_only_a_worker_read(project, cached, monkeypatch):
    monkeypatch.setattr(queries, "FILES_PER_WORKER", 1)
    script = (
        "import sys, yaml\nimport sets\nfrom torch.utils.data import DataLoader\n"
        "if __name__ == '__main__':\n    config = yaml.safe_load(open('run.yaml'))\n"
        "    list(DataLoader(getattr(sets, config['kind'])(), num_workers=2))\n"
    )
    sets = (
        "from torch.utils.data import Dataset\nclass Plain(Dataset): pass\n"
        "class Odd(Dataset):\n    def __init__(self):\n        self.step = lambda x: x\n"
    )
    root = project({"a.py": script, "b.py": script, "sets.py": sets, "run.yaml": "kind: Odd\n"})
    before = check(["."], Settings(jobs=2)).findings
    (root / "run.yaml").write_text("\n\nkind: Odd\n")
    after = check(["."], Settings(jobs=2)).findings
    assert after == check(["."], Settings(cache=False)).findings != before


def test_an_edit_to_the_search_path_in_another_file(project, cached):
    main = "from torch.utils.data import DataLoader\nimport paths\nfrom collate import build_collate\n"
    main += (
        "if __name__ == '__main__':\n    list(DataLoader([1], num_workers=2, collate_fn=build_collate()))\n"
    )
    paths = "import sys\nsys.path.append('{}')\n"
    project(
        {
            "main.py": main,
            "paths.py": paths.format("first"),
            "first/collate.py": FAULTY,
            "second/collate.py": SOUND,
        }
    )
    assert cached() == FOUND
    project({"paths.py": paths.format("second")})
    assert cached() == []


def test_a_nearer_module_of_the_same_name_changes_the_result(project, cached):
    loading = (
        "from torch.utils.data import DataLoader\ndef run(f):\n    list(DataLoader([1], {}collate_fn=f))\n"
    )
    script = "from driver import run\nif __name__ == '__main__':\n    run(lambda x: x)\n"
    project({"egs/a/local/train.py": script, "egs/shared/driver.py": loading.format("num_workers=2, ")})
    assert cached() == ["train.py:3 TMP202"]
    project({"egs/a/helpers/driver.py": loading.format("")})
    assert cached() == []


def test_the_warning_for_a_candidate_comes_and_goes_with_its_caller(project, cached):
    library = (
        "from torch.utils.data import DataLoader, Dataset\n"
        "class Odd(Dataset):\n    def __init__(self):\n        self.step = lambda x: x\n"
        "def load(dataset):\n    return list(DataLoader(dataset, num_workers=2))\n"
    )
    for call, expected in (
        ("pass", ["data.py:4 TMP202"]),
        ("load([1])", []),
        ("print()", ["data.py:4 TMP202"]),
    ):
        project(
            {
                "data.py": library,
                "main.py": f"from data import load\nif __name__ == '__main__':\n    {call}\n",
            }
        )
        assert cached() == cached() == expected
