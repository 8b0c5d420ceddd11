"""Which files import which, and what importing each one does."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from torchmp_lint.project.effects import Effects, spread, users_of
from torchmp_lint.project.modules import Modules, Target
from torchmp_lint.project.plan import closure
from torchmp_lint.project.symbols import Symbols
from torchmp_lint.syntax.index import Import
from torchmp_lint.syntax.places import TOP_LEVEL, DefId


class ImportGraph:
    def __init__(self, symbols: Symbols, modules: Modules, effects: Effects) -> None:
        self._symbols, self._modules = symbols, modules
        self.always: dict[str, list[str]] = {}
        """What importing each file is sure to import, in order."""
        self.maybe: dict[str, list[str]] = {}
        """What it imports under a condition, or if the script lies in a certain folder."""
        self.importers: dict[str, list[str]] = {file: [] for file in symbols.indexes}
        """The files that may import each one, at any time."""
        rivals = [rival for file in symbols.indexes for rival in self._add_imports(file)]
        # Each of many examples has its own `utils`. Another's counts only for code that it can reach.
        doubtful = {file for file, _, _ in rivals}
        users = {file: closure([file], self.importers.__getitem__) for file in doubtful}
        for file, item, target in rivals:
            base = target.stem[: -len(item.module)]
            if any(user.startswith(base) for user in users[file] if user != file):
                self._add(file, item, target, is_sure=False)
        self.total_effects = self._spread(effects)
        """What importing each file may do, through all that it imports."""
        self.own_effects = {file: effects.certain[DefId(file, TOP_LEVEL)] for file in self.always}
        """What running its own top level does. That includes the imports that it only may make."""
        for file, others in self.maybe.items():
            for other in others:
                self.own_effects[file] |= self.total_effects[other]

    def stands_alone(self, file: str) -> bool:
        """Whether a file lies outside any package, and nothing imports it."""
        return not (self._modules.is_package(posixpath.dirname(file)) or self.importers[file])

    def _spread(self, effects: Effects) -> dict[str, int]:
        total = {file: effects.certain[DefId(file, TOP_LEVEL)] for file in self.always}
        edges = {file: [*self.always[file], *self.maybe[file]] for file in total}
        spread(total, users_of(edges), {}, list(total))
        return total

    def _add_imports(self, file: str) -> Iterator[tuple[str, Import, Target]]:
        """Add what the imports mean from the file's own folder. Yields what else they could mean."""
        self.always[file], self.maybe[file] = [], []
        for item in self._symbols.indexes[file].imports:
            target = self._symbols.target(file, item)
            if target:
                self._add(file, item, target, is_sure=True)
            for other in self._symbols.namesakes(item):
                if target is None:
                    self._add(file, item, other, is_sure=False)
                elif other.stem != target.stem and not self._is_inside_a_package(other, item):
                    yield file, item, other

    def _is_inside_a_package(self, target: Target, item: Import) -> bool:
        base = target.stem[: -len(item.module)].rstrip("/")
        return self._modules.is_package(base) and self._modules.is_package(posixpath.dirname(base))

    def _add(self, file: str, item: Import, target: Target, *, is_sure: bool) -> None:
        for module in self._modules.run_by(target, item.module, item.name):
            if module.file in self.importers and module.file and module.file != file:
                if file not in self.importers[module.file][-1:]:
                    self.importers[module.file].append(file)
                imported = self.always[file] if is_sure and item.when == "always" else self.maybe[file]
                if item.when != "later" and module.file not in imported:
                    imported.append(module.file)
