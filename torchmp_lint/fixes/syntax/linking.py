"""Follow names from one file of the project to another."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.names import import_origin
from torchmp_lint.fixes.syntax.tree import Definition, dotted, last_name
from torchmp_lint.syntax.index import Import

_MAX_HOPS = 6


def resolve(draft: Draft, module: ParsedModule, node: cst.CSTNode) -> tuple[ParsedModule, Definition] | None:
    """The `def` or `class` in the project that an expression names."""
    if isinstance(node, cst.Name) and (definition := module.definition(node)):
        return module, definition
    return _resolve_dotted(draft, module, module.qualified(node), _MAX_HOPS)


def _resolve_dotted(
    draft: Draft, module: ParsedModule, name: str, hops: int
) -> tuple[ParsedModule, Definition] | None:
    if not name or not hops:
        return None
    if "." in name:
        origin, _, member = name.rpartition(".")
        origins = [origin if origin.strip(".") else f"{origin}."]
    else:
        origins, member = _star_origins(module), name
    for origin in origins:
        if (path := draft.imported_file(module.path, origin)) is None:
            continue
        other = draft.module(path)
        binding = next(filter(other.is_stored, other.occurrences(member, other.tree)), None)
        if binding is not None and (definition := other.definition(binding)):
            return other, definition
        if found := _resolve_dotted(draft, other, other.qualified(binding) if binding else member, hops - 1):
            return found
    return None


def _star_origins(module: ParsedModule) -> list[str]:
    stars = (module.parents[node] for node in module.every(cst.ImportStar))
    return [import_origin(statement) for statement in stars if isinstance(statement, cst.ImportFrom)]


def is_from_project(draft: Draft, module: ParsedModule, qualified: str) -> bool:
    return (
        qualified.startswith(".") or draft.imported_file(module.path, qualified.partition(".")[0]) is not None
    )


def lineage(
    draft: Draft, module: ParsedModule, definition: cst.ClassDef
) -> list[tuple[ParsedModule, cst.ClassDef]]:
    """A class and those of its bases that the project defines."""
    classes = [(module, definition)]
    for owner, current in classes:
        for base in current.bases:
            found = resolve(draft, owner, base.value)
            if found and isinstance(found[1], cst.ClassDef) and found not in classes:
                classes.append((found[0], found[1]))
    return classes


def references(draft: Draft, module: ParsedModule, name: str) -> Iterator[tuple[ParsedModule, cst.CSTNode]]:
    """Each read in the project of a variable or an attribute with the name of one of `module`'s."""
    for other in dict.fromkeys([module, *draft.modules_using(name)]):
        nodes: list[cst.CSTNode] = [
            *filter(other.is_variable, other.every(cst.Name)),
            *other.every(cst.Attribute),
        ]
        yield from ((other, node) for node in nodes if last_name(node) == name and not other.is_stored(node))


class Importer(NamedTuple):
    module: ParsedModule
    names: set[str]
    """The globals that it takes from the imported file."""


def importers(draft: Draft, module: ParsedModule) -> list[Importer]:
    found = []
    for path in dict.fromkeys(path for path, _ in _imports_of(draft, module)):
        if taken := list(_names_taken(draft, draft.module(path), module)):
            found.append(Importer(draft.module(path), set().union(*taken)))
    return found


def _imports_of(draft: Draft, module: ParsedModule) -> Iterator[tuple[Path, Import]]:
    """The imports in other files that may mean this one."""
    stem = module.path.stem
    words = (module.path.parent.name, "from .") if stem == "__init__" else (stem,)
    for path, index in draft.indexes_with(*words, "import __main__", "from __main__"):
        for item in index.imports if path != module.path else ():
            whole = item.module + "." * (not item.module.endswith(".")) + item.name
            names = (item.module, whole) if item.name not in ("", "*") else (item.module,)
            if item.module == "__main__" or any(_may_mean(draft, path, each, module) for each in names):
                yield path, item


def _may_mean(draft: Draft, importer: Path, dotted: str, module: ParsedModule) -> bool:
    """A name that is not found may be this file's, on a search path that is set out of sight."""
    found = draft.imported_file(importer, dotted)
    is_namesake = module.path.as_posix().endswith(f"/{dotted.replace('.', '/')}.py")
    return found == module.path or (found is None and is_namesake)


def _names_taken(draft: Draft, other: ParsedModule, module: ParsedModule) -> Iterator[set[str]]:
    """One set for each import of `module` in `other`."""

    def is_it(name: str) -> bool:
        return name == "__main__" or (bool(name) and draft.imported_file(other.path, name) == module.path)

    own = {
        name.value
        for name in module.variables(module.tree)
        if module.is_stored(name) and module.is_global(name)
    }
    if any(map(is_it, _star_origins(other))):
        yield own & {name.value for name in other.variables(other.tree) if other.is_global(name)}
    for alias in other.every(cst.ImportAlias):
        statement, binding = other.parents[alias], other.variables(alias)[0]
        if isinstance(statement, cst.ImportFrom) and is_it(import_origin(statement)):
            if dotted(alias.name) in own:
                yield {dotted(alias.name)}
        elif is_it(
            other.imported_name(binding) if isinstance(statement, cst.ImportFrom) else dotted(alias.name)
        ):
            spelled = binding.value if alias.asname else dotted(alias.name)
            names = set()
            for node in other.parents:
                if isinstance(node, cst.Name | cst.Attribute) and dotted(node) == spelled:
                    parent = other.parents[node]
                    if isinstance(parent, cst.Attribute):
                        names |= {parent.attr.value} if parent.value is node else set()
                    elif not isinstance(parent, cst.ImportAlias | cst.AsName | cst.ImportFrom):
                        names |= own  # the module itself is passed on
            yield names


def star_importers_words(draft: Draft, module: ParsedModule) -> set[str]:
    """A new global must not be one of these, or it could shadow a name in a file that imports `*`."""
    paths = {path for path, item in _imports_of(draft, module) if item.name == "*"}
    return {name.value for path in paths for name in draft.module(path).every(cst.Name)}


def new_global(draft: Draft, module: ParsedModule, wishes: list[str]) -> str:
    return module.fresh_name(wishes, star_importers_words(draft, module))
