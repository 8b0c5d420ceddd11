import os
import subprocess

import pytest

from torchmp_lint.settings import Settings, SettingsError
from torchmp_lint.source.project import find_projects


def empty(*names):
    return dict.fromkeys(names, "")


def found(*paths, unsaved=(), **settings):
    """Each project's files and named files, by its folder."""
    projects = find_projects(paths, lambda root: Settings(**settings), unsaved=unsaved)
    return {
        os.path.relpath(project.root).replace(os.sep, "/"): (project.files, sorted(project.named))
        for project in projects
    }


def test_naming_a_file_brings_its_whole_project(project):
    project(empty("a.py", "sub/b.py", "sub/c.ipynb", "notes.txt"))
    everything = ["a.py", "sub/b.py", "sub/c.ipynb"]
    assert found("sub/b.py") == {".": (everything, ["sub/b.py"])}
    assert found("sub") == {".": (everything, ["sub/b.py", "sub/c.ipynb"])}
    assert found(".", "./a.py", "sub/../a.py") == {".": (everything, everything)}


def test_a_loose_file_brings_its_folder_but_no_subfolders(write):
    write(empty("a.py", "b.py", "other/c.py"))
    assert found("a.py") == {".": (["a.py", "b.py"], ["a.py"])}
    assert list(found("other/c.py", "other", ".")) == ["."]


def test_a_loose_package_is_seen_from_the_folder_that_imports_it(write):
    write(empty("run.py", "pkg/__init__.py", "pkg/sub/__init__.py", "pkg/sub/a.py", "other/b.py"))
    files = ["pkg/__init__.py", "pkg/sub/__init__.py", "pkg/sub/a.py", "run.py"]
    assert found("pkg/sub/a.py") == {".": (files, ["pkg/sub/a.py"])}


def test_the_home_folder_is_never_the_project(write, monkeypatch):
    home = write(empty(".git/HEAD", "work/a.py", "private/b.py"))
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(home))
    assert found("work/a.py") == {"work": (["a.py"], ["a.py"])}


def test_nested_projects_are_their_own(project):
    project(empty("a.py", "x/pyproject.toml", "x/b.py", "x/y/.git", "x/y/c.py"))
    assert found(".") == {".": (["a.py"],) * 2, "x": (["b.py"],) * 2, "x/y": (["c.py"],) * 2}
    assert found("a.py") == {".": (["a.py"],) * 2}


def test_environments_and_tool_folders_are_skipped(project):
    project(
        empty("build/a.py", ".venv/b.py", "env/pyvenv.cfg", "env/c.py", "conda/conda-meta/x", "conda/d.py")
    )
    assert found(".")["."][0] == ["build/a.py"]


@pytest.mark.git
def test_ignore_files_agree_with_git(project):
    names = [
        f"{folder}{name}.py"
        for folder in (
            "",
            "out/",
            "sub/",
            "sub/out/",
            "sub/deep/er/",
            "logs/",
            "logs/keep/",
            "a b/",
            "gen/x/",
        )
        for name in ("a", "top", "gen_1", "gen_keep", "x9", "#odd", "local")
    ]
    top = "# note\r\nout/\r\n/top.py\ngen_*.py\n!gen_keep.py\nlogs/*\n!logs/keep/\nx[0-9].py  \n\\#odd.py\n"
    project(
        empty(*names) | {".gitignore": top + "sub/**/a.py\na.py/\ngen/**\n[\n", "sub/.gitignore": "!gen_1.py"}
    )
    subprocess.run(["git", "init", "-q"], check=True)
    project({".git/info/exclude": "local.py\n"})
    listing = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard", "*.py"], text=True)
    assert found(".")["."][0] == sorted(listing.split("\0")[:-1])


def test_the_repository_ignores_files_in_a_project_within_it(write):
    write(empty(".git/HEAD", "app/pyproject.toml", "app/a.py", "app/gen.py") | {".gitignore": "gen.py"})
    assert found("app") == {"app": (["a.py"], ["a.py"])}


def test_an_ignored_subpackage_is_still_code(project):
    code = ["lib/__init__.py", "lib/data/__init__.py", "lib/data/sets.py"]
    project(empty(*code, "data/__init__.py", "lib/extra/data/make.py") | {".gitignore": "data/"})
    assert found(".") == {".": (code, code)}
    assert found(".", exclude=("data",)) == {".": (code[:1], code[:1])}


def test_ignored_configs_are_read_if_they_lie_in_a_config_folder(project):
    kept = ["TrainCfgs/small.yaml", "app/configs/model/big.json", "conf/train.yaml"]
    project(
        empty(*kept, "logs/hparams.yaml", "logs/conf/old.yaml", "confusion/run.yaml", "a.py")
        | {".gitignore": "*.yaml\nconfigs/\nlogs/"}
    )
    assert sorted(find_projects(["."], lambda root: Settings())[0].configs) == [*kept, "pyproject.toml"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission to execute")
def test_a_python_script_without_a_suffix_is_found(project):
    python, shell = "#!/usr/bin/env python3\n", "#!/bin/sh\npython a.py\n"
    project({"bin/train": python, "bin/launch": shell, "bin/template": python, "LICENSE": ""})
    for name in ("bin/train", "bin/launch", "LICENSE"):
        os.chmod(name, 0o755)
    assert found(".") == {".": (["bin/train"], ["bin/train"])}


def test_what_is_named_is_checked_unless_exclusion_is_forced(project):
    project(
        empty("a.py", "old/b.py", "old/lib/pyproject.toml", "old/lib/c.py", "tmp/d.py")
        | {".gitignore": "tmp"}
    )
    assert found(".", exclude=("old",)) == {".": (["a.py"], ["a.py"])}
    assert found("old/b.py", "tmp", exclude=("old",))["."][1] == ["old/b.py", "tmp/d.py"]
    forced = found("old/b.py", "old/lib/c.py", "tmp/d.py", exclude=("old",), force_exclude=True)
    assert forced == {".": (["a.py", "tmp/d.py"], ["tmp/d.py"])}


def test_an_excluded_project_is_checked_from_within(project, cli, lambda_script, monkeypatch):
    outer = '[tool.torchmp-lint]\nexclude = ["demo"]\n'
    project({"pyproject.toml": outer, "demo/pyproject.toml": "", "demo/train.py": lambda_script})
    assert cli("--force-exclude", "demo/train.py").status == 0
    monkeypatch.chdir("demo")
    assert cli("--force-exclude", "train.py").status == 1


@pytest.mark.parametrize(
    "pattern", ["gen", "src/gen", "./src/gen/", "src/*/b.py", "b*.py", "src\\gen", "**/gen"]
)
def test_spellings_of_an_exclude(project, pattern):
    project(empty("src/a.py", "src/gen/b.py"))
    assert found(".", exclude=(pattern,))["."][0] == ["src/a.py"]


@pytest.mark.posix
def test_links_neither_loop_nor_repeat_a_file(project):
    root = project(empty("a.py"))
    for link, target in [("again", "."), ("same.py", "a.py"), ("loop.py", "loop.py"), (".#a.py", "nowhere")]:
        (root / link).symlink_to(target)
    assert found(".")["."][0] == ["a.py", "loop.py"]


def test_only_unsaved_paths_may_be_missing(project):
    root = project(empty("tool"))
    assert found("tool", "new/a.py", unsaved=[root / "new/a.py"])["."][1] == ["new/a.py", "tool"]
    with pytest.raises(SettingsError, match=r"no such file or folder: new/a\.py"):
        found("new/a.py")
