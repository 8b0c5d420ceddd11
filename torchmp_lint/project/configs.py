"""Which of a project's config files a program may mean, and what they hold together."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple, Protocol, TypeVar

from torchmp_lint.project.config_trees import Blend, blend, interpolated, merged, without
from torchmp_lint.project.hydra_defaults import Composer
from torchmp_lint.project.python_configs import read_python_config
from torchmp_lint.source.config_file import is_config_folder
from torchmp_lint.syntax.config_parser import NOTHING, NULL, YAML, ConfigError, Node, parse_config

Answer = TypeVar("Answer")
_INHERITS = ("_base_", "_BASE_", "BASE")
_PYTHON_CONFIG_NAMES = frozenset(
    {"_base_", "read_base", "train_dataloader", "test_dataloader", "workers_per_gpu"}
)
_SEPARATORS = {code: " " for code in range(128) if not (chr(code).isalnum() or chr(code) in "_.")}


class Files(Protocol):
    def config_files(self) -> Collection[str]:
        """The project's YAML, JSON and TOML files, and the Python files that may be configs."""

    def config_text(self, file: str) -> str:
        """Empty for a file that is missing, or so large that it is data."""

    def code_names(self) -> tuple[frozenset[str], dict[str, list[str]]]:
        """The names of the project's classes, and its files by the last part of their module's name."""

    def may_bind(self, file: str, name: str) -> bool: ...

    def memoised(self, ask: Callable[..., Answer], *arguments: Hashable) -> Answer: ...


class Loaded(NamedTuple):
    blend: Blend | None
    files: frozenset[str]
    """All that were read for it."""
    problems: Mapping[str, str]


class _Document(NamedTuple):
    node: Node
    files: frozenset[str]
    problems: Mapping[str, str]


class Configs:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._loading: set[str] = set()

    def at(self, path: str, folder: str, *, is_whole: bool) -> tuple[str, ...]:
        """The files that a path may mean to a script in `folder`. Otherwise only the path's end is known."""
        files, path = self._files.config_files(), posixpath.normpath(path.replace("\\", "/"))
        for start in (folder, "") if is_whole else ():
            if (file := posixpath.normpath(posixpath.join(start, path))) in files:
                return (file,)
        ending = "/" + "/".join(part for part in path.split("/") if part not in ("", ".", ".."))
        found = [file for file in files if f"/{file}".endswith(ending)]
        return _nearest(found, folder)

    def candidates(
        self, suffixes: tuple[str, ...], folder: str, keys: frozenset[str] = frozenset()
    ) -> tuple[str, ...]:
        """The files that the command line may pick: those that name the project's code, or one of `keys`."""
        files = self._files.memoised(self._config_candidates, suffixes, keys)
        packages = self._files.memoised(self._files.code_names)[1].get(posixpath.basename(folder), ())
        if f"{folder}/__init__.py" not in packages:
            return _nearest(files, folder)
        # A script in a package is run from the folder above that, and may mean the configs there too.
        above = posixpath.join(posixpath.dirname(folder), "")
        shared = (file for file in files if _is_in_a_config_folder(file, above))
        return tuple(dict.fromkeys((*_nearest(files, folder), *shared)))

    def load(self, files: tuple[str, ...], *, interpolates: bool = False) -> Loaded:
        return self._files.memoised(self._blend_configs, files, interpolates)

    def hydra(self, folder: str, name: str, *, is_stored: bool) -> Loaded:
        return self._files.memoised(self._compose_with_hydra, folder, name, is_stored)

    def folders_with(self, name: str) -> list[str]:
        """Where Hydra may find a primary config, if the program computes the folder."""
        if not name:
            return self._files.memoised(self._hydra_roots)
        endings = tuple(f"/{name}{suffix}" for suffix in YAML)
        files = self._files.config_files()
        return [posixpath.dirname(file) for file in files if f"/{file}".endswith(endings)]

    def _hydra_roots(self) -> list[str]:
        """The outermost folders that hold a config with a defaults list."""
        files = (
            file for file in self._files.config_files() if file.endswith(YAML) and "/." not in f"/{file}"
        )
        folders = {
            posixpath.join(posixpath.dirname(file), "")
            for file in files
            if "defaults" in self._files.config_text(file) and self._document(file).node.get("defaults").items
        }
        roots = (each for each in folders if not any(map(each.startswith, folders - {each})))
        return sorted(each.rstrip("/") for each in roots)

    def always_sets(self, key: str) -> bool:
        """Whether the project's configs have this key, and none of them has null under it."""
        return self._files.memoised(self._key_is_always_set, key)

    def _key_is_always_set(self, key: str) -> bool:
        files = (file for file in self._files.config_files() if not file.endswith(".py"))
        documents = (self._document(file) for file in files if key in self._files.config_text(file))
        found = [node for each in documents for node in _under(key, each.node)]
        return bool(found) and NULL not in found

    def names_code(self, file: str, keys: frozenset[str] = frozenset()) -> bool:
        """Decided on the file's words, so that an unrelated file is never parsed."""
        text = self._files.config_text(file)
        words = set(text.translate(_SEPARATORS).split())
        if file.endswith(".py"):
            if "_base_" not in words and _has_code(text):
                return False
            if not words.isdisjoint(_PYTHON_CONFIG_NAMES):
                return True
            if not {"dict", "type"} <= words:
                return False
        elif not words.isdisjoint((*keys, "_target_", "class_path")):
            return True
        classes, modules = self._files.memoised(self._files.code_names)
        paths = [word.split(".") for word in words]
        return any(path[-1] in classes for path in paths) or any(
            self._files.may_bind(module, path[-1])
            for path in paths
            if len(path) > 1
            for module in modules.get(path[-2], ())
        )

    def _config_candidates(self, suffixes: tuple[str, ...], keys: frozenset[str]) -> list[str]:
        files = (file for file in self._files.config_files() if file.lower().endswith(suffixes))
        return [file for file in files if "/." not in f"/{file}" and self.names_code(file, keys)]

    def _blend_configs(self, files: tuple[str, ...], interpolates: bool) -> Loaded:
        documents = list(map(self._document, files))
        nodes = (each.node for each in documents)
        return _loaded(map(interpolated, nodes) if interpolates else nodes, documents)

    def _compose_with_hydra(self, folder: str, name: str, is_stored: bool) -> Loaded:
        prefix = f"{folder}/" if folder else ""
        files = {
            posixpath.splitext(file.removeprefix(prefix))[0]: file
            for file in self._files.config_files()
            if file.startswith(prefix) and file.endswith(YAML) and "/." not in f"/{file}"
        }
        documents: dict[str, _Document] = {}

        def load(file: str) -> Node:
            if file not in documents:
                documents[file] = self._document(file)
            return documents[file].node

        composer = Composer(files, load, self._package_header)
        variants = list(composer.variants(name, is_stored=is_stored))
        loaded = _loaded(map(interpolated, variants), documents.values())
        return loaded._replace(problems={**loaded.problems, **composer.problems})

    def _package_header(self, file: str) -> str:
        for line in self._files.config_text(file).split("\n"):
            words = line.replace("#", " ", 1).split()
            if words and not line.lstrip().startswith(("#", "---")):
                break
            if len(words) > 1 and words[0] == "@package":
                return words[1]
        return ""

    def _document(self, file: str) -> _Document:
        if file in self._loading:
            return _Document(NOTHING, frozenset(), {file: "it inherits from itself"})
        self._loading.add(file)
        try:
            return self._files.memoised(self._read_config, file)
        finally:
            self._loading.discard(file)

    def _base_file(self, path: str, heir: str) -> str:
        """`mmdet::a/b.py` is among the configs of that package, which the project may hold a copy of."""
        package, separator, inside = path.partition("::")
        if not separator:
            return posixpath.normpath(posixpath.join(posixpath.dirname(heir), path))
        modules = self._files.memoised(self._files.code_names)[1].get(package, ())
        folders = (posixpath.dirname(each) for each in modules if each.endswith("/__init__.py"))
        files = (
            posixpath.normpath(f"{folder}/{configs}/{inside}")
            for folder in folders
            for configs in ("../configs", ".mim/configs", "configs")
        )
        return next((file for file in files if file in self._files.config_files()), "")

    def _read_config(self, file: str) -> _Document:
        files, problems = {file}, dict[str, str]()

        def base(path: str) -> Node:
            path = self._base_file(path, file)
            if path not in self._files.config_files():
                return NOTHING
            document = self._document(path)
            files.update(document.files)
            problems.update(document.problems)
            return document.node

        text, node = self._files.config_text(file), NOTHING
        try:
            if file.endswith(".py"):
                node = read_python_config(file, text, base)
            elif documents := [each for each in parse_config(file, text) if each.size > 1] if text else []:
                node = reduce(merged, documents)
        except ConfigError as error:
            # A Jinja template, such as a conda recipe, is no config until it is filled in.
            if not any(line.lstrip().startswith("{%") for line in text.split("\n")):
                problems[file] = f"{error}; this config was skipped"
        if bases := [base(each.text) for key in _INHERITS for each in node.get(key).items]:
            node = reduce(merged, [*bases, without(node, *_INHERITS)])
        return _Document(node, frozenset(files), problems)


def _has_code(text: str) -> bool:
    """Whether a Python file defines something or is a script. A comment that says "class" does neither."""
    return any(line.lstrip().startswith(("def ", "class ", "if __name__")) for line in text.split("\n"))


def _loaded(nodes: Iterable[Node], documents: Iterable[_Document]) -> Loaded:
    mappings, documents = [node for node in nodes if node.entries], list(documents)
    return Loaded(
        blend(mappings) if mappings else None,
        frozenset(file for each in documents for file in each.files),
        {file: text for each in documents for file, text in each.problems.items()},
    )


def _under(key: str, node: Node) -> Iterator[Node]:
    if key in node.entries:
        yield node.entries[key]
    for inner in node.entries.values() or node.items if node.size > 1 else ():
        yield from _under(key, inner)


def _is_in_a_config_folder(file: str, above: str) -> bool:
    return file.startswith(above) and is_config_folder(
        posixpath.dirname(file[len(above) :]).partition("/")[0]
    )


def _nearest(files: list[str], folder: str) -> tuple[str, ...]:
    """A script with configs in or below its own folder does not mean those of its neighbours."""
    while folder:
        if near := tuple(file for file in files if file.startswith(f"{folder}/")):
            return near
        folder = posixpath.dirname(folder)
    return tuple(files)
