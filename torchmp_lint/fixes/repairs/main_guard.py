"""Move a script's work under `if __name__ == "__main__":`.

A spawned child runs what is left at module level. So what children and other modules read must stay there,
with everything that it is computed from, and the rest should go.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair
from torchmp_lint.fixes.syntax.children import child_code, globals_read
from torchmp_lint.fixes.syntax.effects import Does
from torchmp_lint.fixes.syntax.guard import gather, put_under_guard, steps_of
from torchmp_lint.fixes.syntax.linking import importers
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import (
    Definition,
    Import,
    dotted,
    find,
    is_docstring,
    is_main_guard,
    last_name,
    only_statement,
    receiver,
    walk,
)

_WORK = Does.PRINTS | Does.ACTS


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module = draft.module(finding.location.path)
    if module.document.source.is_notebook or module.path.stem == "__init__":
        raise Declined("this file is never run as a script")
    users = importers(draft, module)
    # A module that this script imports may import it back for a global; it never wanted the work done twice.
    own_imports = {draft.imported_file(module.path, name) for name in _imported_modules(module)}
    outsiders = [user for user in users if user.module.path not in own_imports]
    if any(not user.names for user in outsiders):
        raise Declined("another file imports this one to run it")
    exported = {name for user in users for name in user.names}

    for surely in (False, True):
        try:
            split = _Split(draft, module, finding, exported, surely=surely)
        except Declined:
            continue
        groups = gather(draft, module, split.steps, split.moving)
        edits = [edit for group in groups for edit in put_under_guard(module, split.steps, group)]
        safe = split.safe and not surely and not outsiders
        yield Repair(edits, "" if safe else "a child or an importer may now see other globals", alone=True)


def _imported_modules(module: ParsedModule) -> Iterator[str]:
    for alias in find(module.tree, cst.ImportAlias):
        name = module.imported_name(module.variables(alias)[0])
        yield from filter(None, (name, name.rpartition(".")[0], dotted(alias.name)))


def _set_by_initializers(module: ParsedModule) -> set[str]:
    """The globals that each worker gets afresh, so that the parent's need not stay."""
    names = set()
    for arg in find(module.tree, cst.Arg):
        is_initializer = last_name(arg.keyword) == "initializer" and isinstance(arg.value, cst.Name)
        function = (
            module.definition(arg.value) if is_initializer and isinstance(arg.value, cst.Name) else None
        )
        for line in function.body.body if function else ():
            if isinstance(assignment := only_statement(line), cst.Assign):
                variables = list(filter(module.is_global, module.variables(assignment)))
                read = {name.value for name in variables if not module.is_stored(name)}
                names |= {name.value for name in variables} - read
    return names


class _Split:
    """Decides which statements stay. With `surely`, code that a child only might run is the parent's."""

    def __init__(
        self, draft: Draft, module: ParsedModule, finding: Finding, exported: set[str], *, surely: bool
    ) -> None:
        self.module = module
        definitions = [node for node in module.tree.body if isinstance(node, Definition)]
        shared = [definition for definition in definitions if definition.name.value in exported]
        self.child_reads = globals_read(module, child_code(module, surely=True))
        self.child_reads |= set(finding.hints.get("child_globals", ()))
        needed = self.child_reads | globals_read(module, [*child_code(module, surely=surely), *shared])
        self.steps = steps_of(draft, module, [d for d in definitions if d.name.value in self.child_reads])

        body: list[cst.CSTNode] = list(module.tree.body)
        marks = (finding.location, *finding.marks.get("starts", ()))
        self.starts = {body.index(module.covering(mark)[0]) for mark in marks if mark.path == module.path}
        self.guards = {index for index, node in enumerate(body) if is_main_guard(node)} - self.starts
        self.first, self.last = min(self.starts), max(self.starts | self.guards)
        self.staying: set[int] = set()
        self.safe = not any(module.is_taken(name) for name in ("globals", "eval", "exec"))

        for name in sorted(exported):
            self._keep(*self._writers(name, len(body)))
        handed_over = _set_by_initializers(module)
        self.child_reads -= handed_over
        for name in sorted(needed - handed_over):
            self._keep_for_children(name)
        self._keep_set_up()
        self._keep_what_is_harmless()
        self._check_what_children_compute()
        self.moving = set(range(len(body))) - self.staying - self.guards

    def _writers(self, name: str, before: int) -> list[int]:
        writers = []
        for index, step in enumerate(self.steps[:before]):
            is_work = step.effects.does & _WORK or index >= self.first
            if name in step.effects.changes or (name in step.effects.may_mutate and not is_work):
                writers.append(index)
        return [index for index in writers if index not in self.guards]

    def _keep(self, *indices: int) -> None:
        """Keep these statements and all that they are computed from, or decline and keep nothing."""
        work = [index for index in indices if index not in self.staying]
        for index in work:
            effects = self.steps[index].effects
            if index in self.starts:
                raise Declined("a global that children need comes from the started processes")
            if effects.does & Does.ACTS or (index > self.first and effects.does & Does.READS_FILES):
                raise Declined("a global that children need comes from work that must happen once")
            sources = {source for name in effects.reads for source in self._writers(name, index)}
            if effects.does & Does.DRAWS:  # the same numbers come only after the same seed and draws
                sources |= {
                    i for i in range(min(index, self.first)) if self._does(i, Does.SEEDS | Does.DRAWS)
                }
            work += sorted(sources - self.staying - self.guards - set(work))
        self.staying.update(work)

    def _try_to_keep(self, index: int) -> bool:
        try:
            self._keep(index)
        except Declined:
            return False
        return True

    def _does(self, index: int, what: Does) -> bool:
        return bool(self.steps[index].effects.does & what)

    def _keep_for_children(self, name: str) -> None:
        writers = self._writers(name, self.last + 1)
        binders = [index for index in writers if name in self.steps[index].effects.binds]
        is_imported = all(map(self.module.imported_name, self._bindings(name)))
        if not is_imported and any(index >= self.first and index not in binders[:1] for index in writers):
            raise Declined(f"`{name}` changes between starts, and a spawned child would not see that")
        self._keep(*writers)

    def _bindings(self, name: str) -> list[cst.Name]:
        return list(filter(self.module.is_stored, self.module.occurrences(name, self.module.tree)))

    def _keep_set_up(self) -> None:
        for index, step in enumerate(self.steps):
            is_late = self.first <= index <= max(self.starts) and index not in self.guards
            if is_late and self._does(index, Does.CONFIGURES):
                raise Declined("another module is configured where spawned children would not see it")
            if index in self.starts or index in self.guards:
                continue
            holds = [
                node
                for node in walk(step.node, into_functions=False)
                if isinstance(node, Import | Definition)
            ]
            is_declaration = holds and (step.is_inert or index < self.first or holds[0] is step.node)
            if is_declaration or (index == 0 and is_docstring(step.node)):
                self._try_to_keep(index)
            elif index < self.first and self._does(index, Does.SETS_UP | Does.SEEDS):
                self.safe &= self._try_to_keep(index) or not self._does(index, Does.SETS_UP)
            elif index < self.last and self._does(index, Does.SETS_UP):
                self.safe = False

    def _keep_what_is_harmless(self) -> None:
        """Constants, and whatever would otherwise need a guard of its own."""
        barrier = max((i for i in self.staying if i < self.first and not self.steps[i].is_inert), default=-1)
        moved: set[str] = set()
        has_moved = False
        for index, step in enumerate(self.steps):
            if index in self.staying or index in self.guards:
                continue
            binds = step.effects.binds
            is_constant = bool(binds) and all(name.isupper() or name.startswith("__") for name in binds)
            is_first_binding = all(len(self._bindings(name)) == 1 for name in binds)
            is_harmless = (index < barrier and not self._does(index, _WORK | Does.DIFFERS)) or (
                step.is_inert and bool(binds) and is_first_binding and (is_constant or not has_moved)
            )
            is_independent = not (step.effects.reads | binds) & moved
            if not (is_harmless and is_independent and self._try_to_keep(index)):
                moved |= step.effects.changes
                has_moved = True

    def _check_what_children_compute(self) -> None:
        """Each child computes the staying globals again, and must come to the parent's values."""
        sources = {index for name in self.child_reads for index in self._writers(name, self.last + 1)}
        for index in sorted(self.staying, reverse=True):
            if index in sources:
                sources |= {i for name in self.steps[index].effects.reads for i in self._writers(name, index)}
        for index in sources & self.staying:
            if self._does(index, Does.DIFFERS):
                raise Declined("children read a global that each process would make for itself")
            is_seeded = any(self._does(earlier, Does.SEEDS) for earlier in range(index + 1))
            self.safe &= not self._does(index, Does.DRAWS) or (is_seeded and index < self.first)
        for call in find(self.module.tree, cst.Call):
            subject = receiver(call)
            if last_name(call) in ("parameters", "share_memory", "share_memory_") and isinstance(
                subject, cst.Name
            ):
                is_lent = self.module.is_global(subject) and isinstance(
                    self.module.parents[call], cst.Arg | cst.Expr
                )
                if is_lent and subject.value in self.child_reads:
                    raise Declined("children read a global that the parent trains or shares")
