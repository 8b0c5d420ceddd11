"""What the references in an index mean: library names, modules, and the project's own definitions."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from torchmp_lint.knowledge import Knowledge
from torchmp_lint.project.modules import Modules, Target, target_of
from torchmp_lint.syntax.index import FileIndex, Import, Variable
from torchmp_lint.syntax.places import DefId, own_name, owner_of

Symbol = str | Target | DefId
"""A library's dotted name, a module, or a definition or variable."""
VARIABLE = "="
"""In front of a `DefId`'s chunk: a global, or an attribute of a class or of its objects."""


class Meaning(NamedTuple):
    symbols: tuple[Symbol, ...]
    attributes: tuple[str, ...]
    """The attributes that were read from a value of which only that is known."""


class Symbols:
    def __init__(self, indexes: Mapping[str, FileIndex], modules: Modules, knowledge: Knowledge) -> None:
        self.indexes = indexes
        self._modules = modules
        self._knowledge = knowledge
        self._bindings: dict[str, dict[str, list[Import | DefId]]] = {}
        self._members: dict[DefId, dict[str, list[DefId]]] = {}
        self._named: dict[tuple[str, str], tuple[Symbol, ...]] = {}
        self._meanings: dict[tuple[str, str, str], Meaning] = {}
        self._lineages: dict[DefId, tuple[DefId | str, ...]] = {}
        self._targets: dict[tuple[str, str, str], Target | None] = {}
        self._held: dict[DefId, list[DefId]] = {}

    def meaning(self, file: str, cls: str, reference: str) -> Meaning:
        """`cls` is the class whose body or method holds the reference, if any."""
        root, *attributes = reference.split(".")
        key = file, cls if root in ("self", "super") else "", reference
        if key not in self._meanings:
            self._meanings[key] = Meaning((), ())
            if not root or root[0] in "=:'":
                self._meanings[key] = Meaning((), tuple(attributes))
            elif key[1] and attributes:
                found = self.attribute(DefId(file, cls), attributes[0], skip_own=root == "super")
                inner = self._follow(found, attributes[1:])
                self._meanings[key] = inner._replace(attributes=tuple(attributes))
            else:
                self._meanings[key] = self._follow(self._global(file, root), attributes)
        return self._meanings[key]

    def is_class(self, symbol: Symbol) -> bool:
        if not isinstance(symbol, DefId) or symbol.chunk.startswith(VARIABLE):
            return False
        return self.indexes[symbol.file].definitions[symbol.chunk].kind == "class"

    def lineage(self, cls: DefId) -> tuple[DefId | str, ...]:
        """A class and all its bases, nearest first. Those from libraries are dotted names."""
        if cls not in self._lineages:
            self._lineages[cls] = (cls,)
            found: list[DefId | str] = [cls]
            for reference in self.indexes[cls.file].definitions[cls.chunk].bases:
                for base in self.meaning(cls.file, "", reference).symbols:
                    if isinstance(base, DefId) and self.is_class(base):
                        found += self.lineage(base)
                    elif isinstance(base, str):
                        found.append(base)
            self._lineages[cls] = tuple(dict.fromkeys(found))
        return self._lineages[cls]

    def attribute(self, cls: DefId, name: str, *, skip_own: bool = False) -> tuple[Symbol, ...]:
        """What `name` is on a class or its objects. A library base's constructor is that base."""
        bases = self.lineage(cls)[skip_own:]
        for base in bases:
            if isinstance(base, DefId) and (found := self.members(base).get(name)):
                return tuple(found)
        return tuple(base for base in bases if isinstance(base, str)) if name == "__init__" else ()

    def members(self, cls: DefId) -> dict[str, list[DefId]]:
        """A class's own methods and variables, and the attributes that its methods assign to."""
        if cls not in self._members:
            index, members = self.indexes[cls.file], self._members.setdefault(cls, {})
            children = index.definitions[cls.chunk].children
            for child in children:
                members.setdefault(own_name(child), []).append(DefId(cls.file, child))
            names = [kept.attribute for child in children for kept in index.definitions[child].kept]
            names += [own_name(name) for name in index.variables if owner_of(name) == cls.chunk]
            for name in dict.fromkeys(filter(None, names)):
                members.setdefault(name, []).append(DefId(cls.file, f"{VARIABLE}{cls.chunk}.{name}"))
        return self._members[cls]

    def variable(self, symbol: DefId) -> Variable:
        """All that is assigned to a global or an attribute."""
        index, name = self.indexes[symbol.file], symbol.chunk.removeprefix(VARIABLE)
        own = index.variables.get(name, Variable((), ()))
        if not owner_of(name):
            return own
        methods = map(index.definitions.__getitem__, index.definitions[owner_of(name)].children)
        values = (kept for method in methods for kept in method.kept if kept.attribute == own_name(name))
        return own._replace(references=own.references + tuple(r for kept in values for r in kept.references))

    def target(self, file: str, item: Import) -> Target | None:
        """The module that an import means when the importer itself is the script."""
        folder = posixpath.dirname(file)
        key = item.module, item.name, folder
        if key not in self._targets:
            self._targets[key] = self._modules.resolve(item.module, item.name, folder, folder)
        return self._targets[key]

    def namesakes(self, item: Import) -> list[Target]:
        """The modules that an import would mean if a script beside them were the one being run."""
        top = item.module.partition(".")[0]
        if not top or self._knowledge.is_core(top):
            return []
        path = "/" + item.module.replace(".", "/")
        last = item.module.rpartition(".")[2]
        return [each for each in self._by_last_name.get(last, ()) if f"/{each.stem}".endswith(path)]

    @cached_property
    def _by_last_name(self) -> dict[str, list[Target]]:
        targets = {target.stem: target for target in map(target_of, self.indexes)}
        for stem in list(targets):
            while stem := posixpath.dirname(stem):
                targets.setdefault(stem, Target(stem, None, True))
        by_name: dict[str, list[Target]] = {}
        for target in targets.values():
            by_name.setdefault(posixpath.basename(target.stem), []).append(target)
        return by_name

    def _follow(self, symbols: Iterable[Symbol], attributes: list[str]) -> Meaning:
        """Read attributes from some symbols. A variable that is passed on the way stays in the result."""
        current, passed, unresolved = list(symbols), [], []
        for name in attributes:
            values = [each for each in current if isinstance(each, DefId) and not self.is_class(each)]
            passed += values
            current = [found for symbol in current for found in self._member(symbol, name)]
            unresolved += [name] if values or not current or isinstance(current[0], str) else []
        return Meaning(tuple(dict.fromkeys(passed + current)), tuple(unresolved))

    def _member(self, symbol: Symbol, name: str) -> Iterable[Symbol]:
        if isinstance(symbol, str):
            return [self._knowledge.canonical(f"{symbol}.{name}")]
        if isinstance(symbol, Target):
            return self._in_module(symbol, name) or self._in_module(symbol, "__getattr__")
        if self.is_class(symbol):
            return self.attribute(symbol, name)
        return [found for cls in self._classes_held(symbol) for found in self.attribute(cls, name)]

    def _in_module(self, module: Target, name: str) -> tuple[Symbol, ...]:
        inner = self._modules.inside(module, name)
        bound = self._bound(module.file, name) if module.file else ()
        return (*bound, inner) if inner and inner not in bound else bound

    def _classes_held(self, symbol: DefId) -> list[DefId]:
        """The classes that are named where a variable is assigned."""
        if symbol not in self._held and symbol.chunk.startswith(VARIABLE):
            self._held[symbol] = []
            cls = owner_of(symbol.chunk.removeprefix(VARIABLE))
            meanings = (self.meaning(symbol.file, cls, each) for each in self.variable(symbol).references)
            found = (each for meaning in meanings for each in meaning.symbols if isinstance(each, DefId))
            self._held[symbol] = list(dict.fromkeys(filter(self.is_class, found)))
        return self._held.get(symbol, [])

    def _global(self, file: str, name: str) -> tuple[Symbol, ...]:
        return self._bound(file, name) or (f"builtins.{name}",)

    def _bound(self, file: str, name: str) -> tuple[Symbol, ...]:
        if (file, name) not in self._named and file in self.indexes:
            self._named[file, name] = ()  # for import cycles
            bindings = self._bindings_of(file)
            found = [each for binding in bindings.get(name, ()) for each in self._value(file, binding)]
            for star in bindings.get("*", ()) if not found else ():
                for source in self._value(file, star):
                    members = (
                        self._in_module(source, name)
                        if isinstance(source, Target)
                        else self._member(source, name)
                    )
                    found += [m for m in members if not isinstance(source, str) or m in self._knowledge.facts]
            self._named[file, name] = tuple(dict.fromkeys(found))
        return self._named.get((file, name), ())

    def _value(self, file: str, binding: Import | DefId) -> Iterator[Symbol]:
        if isinstance(binding, DefId):
            yield binding
            for alias in self.variable(binding).aliases if binding.chunk.startswith(VARIABLE) else ():
                yield from self.meaning(file, "", alias).symbols
            return
        target, top = self.target(file, binding), binding.module.partition(".")[0]
        is_library = self._knowledge.is_library(top)
        modules: list[Symbol] = [target] if target else [] if is_library else [*self.namesakes(binding)]
        if top and (is_library or not target):
            # A known library keeps its facts where its source is part of the project.
            modules.append(self._knowledge.canonical_path(binding.module))
        for module in modules:
            if binding.name not in ("", "*"):
                yield from self._member(module, binding.name)
            elif binding.alias:
                yield module
            elif isinstance(module, Target):
                yield [*self._modules.packages_above(module, binding.module), module][0]
            else:
                yield self._knowledge.canonical(top)

    def _bindings_of(self, file: str) -> dict[str, list[Import | DefId]]:
        """A file's global names. An import counts wherever it stands."""
        if file not in self._bindings:
            index, bindings = self.indexes[file], self._bindings.setdefault(file, {})
            for item in index.imports:
                bindings.setdefault(item.alias or item.module.partition(".")[0], []).append(item)
            for chunk in index.definitions[""].children:
                bindings.setdefault(own_name(chunk), []).append(DefId(file, chunk))
            for name in index.variables:
                if not owner_of(name):
                    bindings.setdefault(name, []).append(DefId(file, VARIABLE + name))
        return self._bindings[file]
