"""Which file an import means. This is the only import resolver."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from torchmp_lint.knowledge import Knowledge

Answer = TypeVar("Answer")


class Target(NamedTuple):
    """A module of the project. A folder without `__init__.py` has no file."""

    stem: str
    file: str | None
    is_package: bool


class Files(Protocol):
    """What the resolver asks about a project. A folder's name ends in "/"."""

    def has(self, folder: str, name: str) -> bool: ...

    def may_bind(self, file: str, name: str) -> bool:
        """Whether `from file import name` can succeed."""

    def added_folders(self) -> Sequence[str]:
        """Those that any of the project's files puts on `sys.path`."""

    def distributions(self) -> Sequence[str]:
        """What `plan.distributions_among` gives for the project's files."""

    def called(self, name: str) -> Sequence[str]:
        """The project's files that have this name, in whatever folder."""

    def memoised(self, ask: Callable[..., Answer], *arguments: Hashable) -> Answer:
        """`ask(*arguments)`, worked out once."""


def target_of(file: str) -> Target:
    is_package = posixpath.basename(file) == "__init__.py"
    return Target(posixpath.dirname(file) if is_package else posixpath.splitext(file)[0], file, is_package)


class Modules:
    def __init__(self, root_name: str, knowledge: Knowledge, files: Files) -> None:
        self._root_name = root_name
        self._knowledge = knowledge
        self._files = files

    def is_package(self, folder: str) -> bool:
        return self._files.has(folder, "__init__.py")

    def at(self, stem: str) -> Target | None:
        if not stem:
            return Target("", "__init__.py" if self.is_package("") else None, True)
        folder, _, name = stem.rpartition("/")
        is_folder = self._files.has(folder, f"{name}/")
        if is_folder and self.is_package(stem):
            return Target(stem, f"{stem}/__init__.py", True)
        if self._files.has(folder, f"{name}.py"):
            return Target(stem, f"{stem}.py", False)
        return Target(stem, None, True) if is_folder else None

    def inside(self, package: Target, name: str | None) -> Target | None:
        """The module that `from package import name` may mean."""
        return self.at(posixpath.join(package.stem, name)) if name and package.is_package else None

    def resolve(self, module: str, name: str | None, folder: str, script_folder: str) -> Target | None:
        """What `from module import name` means in a file in `folder`, when a script is run from another.

        The search path is not known, so if the nearest module lacks the name, one that has it is taken.
        """
        if module.startswith("."):
            script_folder = ""  # so that all scripts share the answer
        candidates = self._files.memoised(self._candidates, module, folder, script_folder)
        if len(candidates) > 1 and name and name != "*":
            return next((each for each in candidates if self._offers(each, name)), candidates[0])
        if candidates or not name or name == "*":
            return candidates[0] if candidates else None
        # A plain folder such as `datasets` is no library where the import names a file in it.
        inner = self._files.memoised(self._candidates, f"{module}.{name}", folder, script_folder)
        found = next((self.at(posixpath.dirname(each.stem)) for each in inner if each.file), None)
        return found or self._files.memoised(self._nearest_elsewhere, module, name, script_folder or folder)

    def _nearest_elsewhere(self, module: str, name: str, folder: str) -> Target | None:
        """A folder may be put on the path out of sight. Take the one nearest module with the name."""
        top, path = module.partition(".")[0], "/" + module.replace(".", "/") + ".py"
        if not top or self._knowledge.is_core(top) or self._knowledge.is_library(top):
            return None
        nearness = {
            file: len(posixpath.commonpath([file, folder]))
            for file in self._files.called(posixpath.basename(path))
            if file.endswith(path)
            and not self.is_package(file.removesuffix(path))
            and self._files.may_bind(file, name)
        }
        nearest = [file for file, shared in nearness.items() if shared == max(nearness.values())]
        return target_of(nearest[0]) if len(nearest) == 1 else None

    def packages_above(self, target: Target, module: str) -> list[Target]:
        """The packages that importing `module` runs first, outermost first."""
        stems, stem = [], target.stem
        for _ in range(module.lstrip(".").count(".")):
            stem = posixpath.dirname(stem)
            stems.append(stem)
        return [package for stem in reversed(stems) if (package := self.at(stem))]

    def packages_around(self, file: str) -> list[Target]:
        """The packages that run before a file when it is imported by its full name, outermost first."""
        packages: list[Target] = []
        folder = target_of(file).stem
        while folder and self.is_package(folder := posixpath.dirname(folder)):
            packages.insert(0, target_of(posixpath.join(folder, "__init__.py")))
        return packages

    def run_by(self, target: Target, module: str, name: str | None) -> list[Target]:
        """All the modules that one import names, in the order in which they run."""
        inner = self.inside(target, name)
        return [*self.packages_above(target, module), target, *([inner] if inner else [])]

    def _offers(self, target: Target, name: str) -> bool:
        return bool(self.inside(target, name) or (target.file and self._files.may_bind(target.file, name)))

    def _candidates(self, module: str, folder: str, script_folder: str) -> list[Target]:
        return list(dict.fromkeys(self._search(module, folder, script_folder)))

    def _search(self, module: str, folder: str, script_folder: str) -> Iterator[Target]:
        name = module.lstrip(".")
        relative = name.replace(".", "/")
        if name != module:
            for _ in range(len(module) - len(name) - 1):
                folder = posixpath.dirname(folder)
            yield from filter(None, [self.at(posixpath.join(folder, relative) if relative else folder)])
            return
        top = name.partition(".")[0]
        is_library, is_core = self._knowledge.is_library(top), self._knowledge.is_core(top)
        bases = dict.fromkeys([*_upwards(script_folder), *_upwards(folder), "src"])
        # A package's folder is on the path only when a script in it is run.
        for base in sorted(bases, key=lambda base: base != script_folder and self.is_package(base)):
            if self.at(posixpath.join(base, top)) and (target := self.at(posixpath.join(base, relative))):
                # `pkg/multiprocessing.py` or a data folder called `lmdb` does not hide the library.
                hides_nothing = not target.file or self.is_package(base)
                is_beside_script = target.file and not is_core and base == script_folder
                if not (is_library and hides_nothing) or is_beside_script:
                    yield target
        if top == self._root_name and self.is_package(""):
            yield from filter(None, [self.at(relative.partition("/")[2])])
        elif not is_core:
            found = self._on_edited_path(relative, script_folder)
            # `utils/hydra.py` is a part of its package, and does not hide the library either.
            yield from (each for each in found if not (is_library and self._is_in_a_package(each, name)))
            if top == self._root_name and not is_library:
                # It is run from the folder above, as a package without an `__init__.py`.
                yield from filter(None, [self.at(relative.partition("/")[2])])
            if not is_library:
                yield from self._installed(top, relative)

    def _installed(self, top: str, relative: str) -> Iterator[Target]:
        """A module in a package that just one of the project's distributions has."""
        bases = [base for folder in self._files.distributions() for base in (folder, f"{folder}/src")]
        having = [base for base in bases if self.is_package(f"{base}/{top}") and not self.is_package(base)]
        if len(having) == 1 and (target := self.at(f"{having[0]}/{relative}")):
            yield target

    def _is_in_a_package(self, target: Target, dotted: str) -> bool:
        return self.is_package(target.stem.removesuffix(dotted.replace(".", "/")).rstrip("/"))

    def _on_edited_path(self, relative: str, script_folder: str) -> Iterator[Target]:
        """Scripts add folders such as `lib` to `sys.path`. Take a module that just one of them has."""
        names = sorted({*self._knowledge.guesses["import_folder"].names, *self._files.added_folders()})
        for above in _upwards(script_folder):
            near = (name for name in names if self._files.has(above, f"{name.partition('/')[0]}/"))
            folders = (posixpath.join(above, name) for name in near)
            found = (self.at(f"{folder}/{relative}") for folder in folders)
            if len(files := [target for target in found if target and target.file]) == 1:
                yield files[0]


def _upwards(folder: str) -> list[str]:
    folders = [folder]
    while folder:
        folder = posixpath.dirname(folder)
        folders.append(folder)
    return folders
