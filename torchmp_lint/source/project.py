"""Group the named paths into projects, the unit that is analysed."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from torchmp_lint.finding import FileProblem
from torchmp_lint.settings import Settings, SettingsError
from torchmp_lint.source.config_file import is_config_folder, is_config_name
from torchmp_lint.source.patterns import PathPatterns
from torchmp_lint.source.spelling import Speller
from torchmp_lint.source.walk import PROJECT_MARKERS, SKIPPED_FOLDERS, Walk


@dataclass
class Project:
    root: Path
    settings: Settings
    files: list[str]
    """Every file that takes part, relative to `root` with forward slashes, sorted."""
    named: frozenset[str]
    """The files that were named or lie under a named folder."""
    problems: list[FileProblem]
    configs: frozenset[str] = frozenset()
    """The files that a program may load as configs, besides those among `files`."""
    named_configs: frozenset[str] = frozenset()


def find_projects(
    paths: Iterable[str | Path],
    settings_for: Callable[[Path], Settings],
    *,
    unsaved: Collection[Path] = (),
) -> list[Project]:
    """The projects that hold `paths`, sorted by folder. Only the paths in `unsaved` may be missing."""
    finder = _Finder(settings_for)
    buffers = {_absolute(path) for path in unsaved}
    folders: list[str] = []
    files: list[str] = []
    speller = Speller()
    for given in paths:
        path = _absolute(given)
        path = path if path in buffers else speller.on_disk(path)
        if path not in buffers and not os.path.lexists(path):
            raise SettingsError(f"no such file or folder: {os.fspath(given)}")
        (folders if path not in buffers and os.path.isdir(path) else files).append(path)
    # Outer folders first, so that what lies within one joins its project.
    for folder in sorted(folders):
        finder.add(folder, is_folder=True)
    for file in files:
        finder.add(file, is_folder=False)
    return finder.projects()


def project_root(path: str | Path) -> Path:
    """The folder of the project that a path would be checked in."""
    absolute = _absolute(path)
    folder = absolute if os.path.isdir(absolute) else os.path.dirname(absolute)
    return Path(_marked_root(folder) or _loose_root(folder)[0])


def has_marked_root(file: Path) -> bool:
    """Whether a `pyproject.toml` or `.git` says where the file's project starts."""
    return _marked_root(_absolute(file.parent)) is not None


@dataclass
class _Request:
    """What was named in one project, relative to its folder."""

    trees: set[str] = field(default_factory=set)
    """The folders that make up the project, besides the files at its top; "" is all of it."""
    folders: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)

    def is_under_named_folder(self, relative: str) -> bool:
        while relative not in self.folders:
            if not relative:
                return False
            relative = relative.rpartition("/")[0]
        return True


class _Finder:
    def __init__(self, settings_for: Callable[[Path], Settings]) -> None:
        self._settings_for = settings_for
        self._settings: dict[str, Settings] = {}
        self._excludes: dict[str, PathPatterns] = {}
        self._marked_roots: dict[str, str | None] = {}
        self._loose_folders: dict[str, str] = {}
        self._requests: dict[str, _Request] = {}

    def add(self, path: str, *, is_folder: bool) -> None:
        folder = path if is_folder else os.path.dirname(path)
        if not is_folder and is_config_name(path) and not self._marked_root(folder):
            folder = _above_config_folder(folder)
        root, tree = self._place(folder, is_folder)
        if self._settings_at(root).force_exclude and self._is_excluded(root, path, is_folder):
            return
        request = self._requests.setdefault(root, _Request())
        if tree is not None:
            request.trees.add(tree)
        (request.folders if is_folder else request.files).add(_relative(path, root))

    def projects(self) -> list[Project]:
        projects = []
        while self._requests:
            root = min(self._requests)  # before any project nested in it, to which it may add
            projects.append(self._project(root, self._requests.pop(root)))
        return projects

    def _project(self, root: str, request: _Request) -> Project:
        settings = self._settings_at(root)
        walk = Walk(root, settings.exclude or ())
        if "" not in request.trees:
            walk.add("", recursive=False)
        for tree in sorted(request.trees | request.folders):
            walk.add(tree)
        for nested in filter(request.is_under_named_folder, walk.nested_projects):
            inner = self._requests.setdefault(f"{root.rstrip('/')}/{nested}", _Request())
            inner.trees.add("")
            inner.folders.add("")
        found = walk.files
        named_configs = frozenset(filter(is_config_name, request.files))
        configs = walk.configs | named_configs
        if "" not in request.trees:
            # Only some files of an unmarked folder were named, and their configs lie beside them.
            beside = Walk(root, settings.exclude or ())
            for folder in filter(is_config_folder, next(os.walk(root), ("", [], []))[1]):
                beside.add(folder)
            configs |= beside.configs | beside.files
        named = (request.files - named_configs).union(
            filter(request.is_under_named_folder, found) if request.folders else ()
        )
        problems = [item for folder, item in walk.problems.items() if request.is_under_named_folder(folder)]
        return Project(
            Path(root),
            settings,
            sorted(found | named),
            frozenset(named),
            problems,
            frozenset(configs),
            named_configs,
        )

    def _place(self, folder: str, is_named: bool) -> tuple[str, str | None]:
        """The root of a folder's project, and the tree in it that the folder brings along."""
        if root := self._marked_root(folder):
            return root, ""
        for outer, root in self._loose_folders.items():
            if f"{folder}/".startswith(outer.rstrip("/") + "/"):
                return root, None
        root, package = _loose_root(folder)
        if is_named:
            self._loose_folders[folder] = root
            return root, package or ""
        return root, package

    def _is_excluded(self, root: str, path: str, is_folder: bool) -> bool:
        """Whether a walk of this project, or of one around it in the same repository, would skip the path.

        Someone who works in the inner project has chosen it, whatever the outer one excludes.
        """
        relative = _relative(path, root)
        if root not in self._excludes:
            self._excludes[root] = PathPatterns(root, self._settings_at(root).exclude or ())
        if self._excludes[root].covers(relative, is_folder) or SKIPPED_FOLDERS & set(relative.split("/")):
            return True
        is_outermost = os.path.lexists(f"{root}/.git") or Path.cwd().is_relative_to(root)
        outer = None if is_outermost else self._marked_root(os.path.dirname(root))
        return outer is not None and self._is_excluded(outer, root, is_folder=True)

    def _marked_root(self, folder: str) -> str | None:
        if folder not in self._marked_roots:
            self._marked_roots[folder] = _marked_root(folder)
        return self._marked_roots[folder]

    def _settings_at(self, root: str) -> Settings:
        if root not in self._settings:
            self._settings[root] = self._settings_for(Path(root))
        return self._settings[root]


def _marked_root(folder: str) -> str | None:
    while not _is_too_wide(folder):
        if any(os.path.lexists(f"{folder}/{marker}") for marker in PROJECT_MARKERS):
            return folder
        folder = os.path.dirname(folder)
    return None


def _loose_root(folder: str) -> tuple[str, str | None]:
    """The root when nothing marks one, and the package in it that holds `folder`, if any.

    A package is imported from the folder above it, so that is where its project starts.
    """
    package = None
    while os.path.isfile(f"{folder}/__init__.py") and not _is_too_wide(folder):
        parent, package = os.path.split(folder)
        if _is_too_wide(parent) or os.path.basename(parent) in SKIPPED_FOLDERS:
            return folder, ""
        folder = parent
    return folder, package


def _above_config_folder(folder: str) -> str:
    """Where the scripts are that a config in an unmarked folder belongs to."""
    inside = (each for each in (Path(folder), *Path(folder).parents) if is_config_folder(each.name))
    above = next((each.parent.as_posix() for each in inside), folder)
    return folder if _is_too_wide(above) else above


def _is_too_wide(folder: str) -> bool:
    return folder == os.path.dirname(folder) or folder == _absolute(os.path.expanduser("~"))


def _absolute(path: str | Path) -> str:
    return os.path.abspath(path).replace(os.sep, "/")


def _relative(path: str, root: str) -> str:
    return path[len(root) :].lstrip("/")
