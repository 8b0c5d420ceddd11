"""A project as the analysis sees it. The engine provides this, and notes what each run reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from torchmp_lint.knowledge import Knowledge
from torchmp_lint.project.configs import Configs
from torchmp_lint.project.modules import Modules
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.index import FileIndex
from torchmp_lint.syntax.places import DefId

Answer = TypeVar("Answer")


class Codebase(Protocol):
    @property
    def knowledge(self) -> Knowledge: ...

    @property
    def modules(self) -> Modules: ...

    @property
    def configs(self) -> Configs: ...

    def report(self, problems: Mapping[str, str]) -> None:
        """Say why some files that the analysis needed could not be read."""

    def memoised(self, ask: Callable[..., Answer], *arguments: object) -> Answer:
        """`ask(*arguments)`, worked out once for the project as it is."""

    def block(self, file: str, chunk: str) -> ir.Block:
        """A chunk's code. That of a file that cannot be read is empty, and the problem is reported."""

    def index(self, file: str) -> FileIndex:
        """Only for looking up the children of a chunk whose `block` has been read."""

    def effects(self, file: str, chunk: str) -> int:
        """What calling a definition may do."""

    def effects_at_definition(self, file: str, chunk: str) -> int:
        """What its decorators, defaults and class body do."""

    def acting_imports(self, file: str) -> list[tuple[str, int]]:
        """The modules that do something when `file` is imported, in order, each with its effects."""

    def listed(self, key: str) -> list[DefId]:
        """One of the planner's lists of what can be reached by name. `project/plan.py` has the keys."""

    def may_bind(self, file: str, name: str) -> bool: ...

    def set_after_construction(self, file: str, cls: str) -> list[str]:
        """The attributes to which a class's other methods assign something that they compute."""

    def imports_relatively(self, file: str) -> bool: ...

    def unwrapping_definitions(self) -> list[tuple[str, str]]:
        """The file and chunk of all the code outside tests that uses both `isinstance` and a `.module`."""
