"""List a project's Python files, notebooks and configs."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable
from pathlib import Path

from torchmp_lint.finding import FileProblem
from torchmp_lint.source.config_file import is_config_folder, is_config_name
from torchmp_lint.source.errors import SourceError
from torchmp_lint.source.file import read_bytes
from torchmp_lint.source.patterns import PathPatterns, Patterns

SUFFIXES = (".py", ".ipynb")
PROJECT_MARKERS = ("pyproject.toml", ".git")
SKIPPED_FOLDERS = frozenset(
    """
    .bzr .direnv .eggs .git .git-rewrite .hg .ipynb_checkpoints .mypy_cache .nox .pants.d .pyenv .pytest_cache
    .pytype .ruff_cache .svn .tox .venv .vscode __MACOSX __pycache__ __pypackages__ _build buck-out dist
    dist-packages node_modules site-packages venv
    """.split()  # noqa: SIM905
)
_LONGEST_SHEBANG = 256
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


class Walk:
    """What lies under some of a project's folders. Paths are relative to `root`, with forward slashes."""

    def __init__(self, root: str, exclude: Iterable[str]) -> None:
        self._prefix = root.rstrip("/") + "/"
        self._exclude = PathPatterns(root, exclude)
        self._walked: set[str] = set()
        self._links: set[str] = set()
        self._files: set[str] = set()
        self.configs: set[str] = set()
        self.nested_projects: list[str] = []
        self.problems: dict[str, FileProblem] = {}

    @property
    def files(self) -> set[str]:
        """Each file once: a link to another of them is left out."""
        if not self._links:
            return self._files
        real_prefix = os.path.join(os.path.realpath(self._prefix), "")
        return self._files - {
            link
            for link in self._links
            if (target := os.path.realpath(self._prefix + link).removeprefix(real_prefix)) != link
            and target.replace(os.sep, "/") in self._files
        }

    def add(self, start: str, *, recursive: bool = True) -> None:
        """Walk a folder, even one that is itself excluded. Links to folders are not followed."""
        top = f"{self._prefix}{start}/" if start else self._prefix
        pending = [(top, _ignore_files_above(top))]
        while pending:
            folder, ignores = pending.pop()
            if folder in self._walked:
                continue
            entries = self._entries(folder)
            if folder != top:
                if any(marker in entries for marker in _ENVIRONMENT_MARKERS):
                    continue
                if any(marker in entries for marker in PROJECT_MARKERS):
                    self.nested_projects.append(self._relative(folder))
                    continue
            if recursive:
                self._walked.add(folder)
            if ".gitignore" in entries:
                ignores = (_read_ignore_file(folder, ".gitignore"), *ignores)
            for name, entry in entries.items():
                if entry.is_dir(follow_symlinks=False):
                    if recursive and name not in SKIPPED_FOLDERS and self._keeps(folder, name, True, ignores):
                        pending.append((f"{folder}{name}/", ignores))
                elif name.endswith(SUFFIXES) and self._keeps(folder, name, False, ignores):
                    self._add_file(entry, self._relative(folder + name))
                elif "." not in name and self._keeps(folder, name, False, ignores):
                    if _is_a_python_script(entry):
                        self._add_file(entry, self._relative(folder + name))
                elif is_config_name(name) and name[0] != "." and self._keeps(folder, name, False, ignores):
                    self.configs.add(self._relative(folder + name))

    def _add_file(self, entry: os.DirEntry[str], relative: str) -> None:
        if entry.name.startswith("._"):
            return  # the metadata that macOS leaves beside a file in archives
        if entry.is_symlink():
            if not _leads_to_file_or_loop(entry):
                return
            self._links.add(relative)
        self._files.add(relative)

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                return {entry.name: entry for entry in listing}
        except FileNotFoundError:
            return {}
        except OSError as error:
            reason = (error.strerror or str(error)).lower()
            self.problems[self._relative(folder)] = FileProblem(Path(folder), f"cannot be listed: {reason}")
            return {}

    def _keeps(self, folder: str, name: str, is_folder: bool, ignores: tuple[Patterns, ...]) -> bool:
        path = folder + name
        if self._exclude.matches(path, name, is_folder):
            return False
        for patterns in ignores:
            ignored = patterns.verdict(path, name, is_folder)
            if ignored is not None:
                is_code = is_folder and _is_subpackage(folder, name)
                return not ignored or is_code or self._is_among_configs(path, is_folder)
        return True

    def _is_among_configs(self, path: str, is_folder: bool) -> bool:
        """A program reads its configs whatever git does, and a line such as `*.yaml` is meant for logs."""
        is_inside = any(
            map(is_config_folder, self._relative(path if is_folder else os.path.dirname(path)).split("/"))
        )
        return is_inside and (is_folder or is_config_name(path))

    def _relative(self, path: str) -> str:
        return path[len(self._prefix) :].rstrip("/")


def _is_subpackage(folder: str, name: str) -> bool:
    """A pattern such as `data/` is meant for data, and may match a package that git still tracks."""
    return all(os.path.isfile(f"{each}__init__.py") for each in (folder, f"{folder}{name}/"))


def _is_a_python_script(entry: os.DirEntry[str]) -> bool:
    """Whether a file can be run, and its first line names Python."""
    try:
        if not (entry.is_file() and os.access(entry, os.X_OK)):
            return False
        with open(entry, "rb") as file:
            first_line = file.readline(_LONGEST_SHEBANG)
    except OSError:
        return False
    return first_line.startswith(b"#!") and b"python" in first_line


def _leads_to_file_or_loop(link: os.DirEntry[str]) -> bool:
    """A loop is worth a message. A link to nothing, such as an editor's lock, is not."""
    try:
        return link.is_file()
    except OSError as error:
        return error.errno == errno.ELOOP


def _ignore_files_above(folder: str) -> tuple[Patterns, ...]:
    """What the enclosing repository says about a folder, the nearest file first."""
    ignores: list[Patterns] = []
    current = folder.rstrip("/") or "/"
    home = os.path.expanduser("~").replace(os.sep, "/")
    while current != home and (parent := os.path.dirname(current)) != current:
        if os.path.lexists(f"{current}/.git"):
            return (*ignores, _read_ignore_file(current, ".git/info/exclude"))
        current = parent
        ignores.append(_read_ignore_file(current, ".gitignore"))
    return ()


def _read_ignore_file(folder: str, name: str) -> Patterns:
    try:
        text = read_bytes(Path(folder, name)).decode("utf-8-sig", "surrogateescape")
    except SourceError:
        text = ""
    return Patterns(folder, text.splitlines())
