"""Import the project's modules, at once where their order of events matters and otherwise on first use."""

from __future__ import annotations

import posixpath
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from torchmp_lint.analysis.core import hooks, names, twins
from torchmp_lint.analysis.core.events import ALL_RANKS, Caller, Context
from torchmp_lint.analysis.core.frames import run_frame
from torchmp_lint.analysis.core.machine import Call, Frame, Imports, Machine
from torchmp_lint.analysis.core.process_state import NVML_CHECK
from torchmp_lint.analysis.core.values import (
    ITEMS,
    NEVER,
    TRUE,
    Const,
    External,
    Heap,
    Items,
    Lazy,
    Module,
    Sequence,
    Unknown,
    Value,
    named,
    traits_of,
)
from torchmp_lint.project.modules import Target, target_of
from torchmp_lint.source.file import is_notebook_name
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import TOP_LEVEL, Site

_FRAMEWORK_KINDS = ("accelerator", "lightning_trainer", "hf_trainer", "hf_arguments")


class Deferred(Lazy):
    """`action(machine, subject)`, put off. It still runs in this frame, as part of this process's imports."""

    __slots__ = ("action", "frame", "imports", "machine", "scope", "subject")

    def __init__(
        self, m: Machine, action: Callable[[Machine, Any], Value], subject: object, name: str
    ) -> None:
        self.machine, self.action, self.subject = m, action, subject
        self.frame, self.scope, self.imports = m.frame, m.frame.scope, m.imports
        self.previous, self.value = self.scope.cell.get(name), None

    def compute(self) -> Value:
        m, frame = self.machine, self.frame
        outer = m.frame, frame.scope
        m.frame, frame.scope = frame, self.scope
        try:
            return self._act()
        finally:
            m.frame, frame.scope = outer

    def _act(self) -> Value:
        return out_of_order(self.machine, self.imports, partial(self.action, self.machine, self.subject))


class _LazyImport(Deferred):
    """`lazy import`, which Python itself carries out only when the name is first read."""

    __slots__ = ()

    def _act(self) -> Value:
        return self.action(self.machine, self.subject)


def out_of_order(m: Machine, imports: Imports, compute: Callable[[], Value]) -> Value:
    outer = m.imports, m.context, m.state, m.ranks, imports.is_eager
    depth = m.context.caller.depth if m.context.caller else 0
    m.imports, m.ranks, imports.is_eager = imports, ALL_RANKS, False
    m.context = Context(imports.process, Caller(m.nowhere, False, None, depth + 1))
    m.state = m.new(Heap, m.nowhere)
    m.state.cell.update(imports.state.cell)
    position = len(m.store.trail)
    try:
        with m.unrecorded(), m.policy.for_lazy_value(m):
            return compute()
    finally:
        # It really happened earlier, so no branch that is open now may take it back.
        del m.store.trail[position:]
        m.imports, m.context, m.state, m.ranks, imports.is_eager = outer


def run_program(m: Machine, run_as: str) -> None:
    """Run the entry's file as the main module, or as a spawned child imports that module again."""
    file, target = m.entry.file, target_of(m.entry.file)
    if m.entry.kind == "command":
        import_file(m, file)  # the main module is a stub that does this
        return
    is_package_main = posixpath.basename(file) == "__main__.py"
    if run_as != "__main__" and (is_package_main or is_notebook_name(file)):
        # A child cannot import a notebook's cells, and does not import a package's `__main__.py`.
        m.imports.modules[file] = load(m, target._replace(stem="<notebook>", file=None), m.nowhere)
        m.imports.modules[file].site = m.nowhere
        return
    # A file with relative imports can only be run with `-m`, which imports its packages first.
    if is_package_main or m.code.imports_relatively(file):
        main = m.imports.modules[file] = m.new(Module, m.nowhere)  # keeps them from importing the file itself
        _run_packages(m, file)
        if m.imports.modules[file] is main:
            del m.imports.modules[file]
    load(m, target, m.nowhere, run_as)


def import_file(m: Machine, file: str) -> None:
    """Import a file by its full name, so that its packages run first."""
    _run_packages(m, file)
    load(m, target_of(file), m.nowhere)


def _run_packages(m: Machine, file: str) -> None:
    if m.imports.is_eager:
        _run_modules(m, m.code.modules.packages_around(file), m.nowhere)


def load(m: Machine, target: Target, site: Site, run_as: str = "") -> Module:
    key = target.file or f"{target.stem}/"
    if module := m.imports.modules.get(key):
        return module
    module = m.imports.modules[key] = m.new(Module, Site(key, TOP_LEVEL, 0))
    module.name = run_as or target.stem.replace("/", ".")
    module.folder = target.stem if target.is_package else posixpath.dirname(target.stem)
    module.is_package = target.is_package
    module.cell["__name__"] = Const(module.name)
    module.cell["__package__"] = Const(module.folder.replace("/", "."))
    if target.file:
        m.log.executed.add((target.file, TOP_LEVEL))
        position, module.is_loading = len(m.store.trail), not run_as
        with nullcontext() if run_as else m.policy.for_import(m):
            run_frame(m, Frame(module, module, TOP_LEVEL), m.code.block(target.file, TOP_LEVEL), site)
        module.is_loading = False
        m.store.keep(position, module.born)
    # However late it was loaded, it is older than any branch or child that writes to it.
    module.born = 0
    return module


def local_copy(m: Machine, module: Module) -> Module:
    """The running process's own copy of a module: a spawned child imports each afresh."""
    if own := m.imports.modules.get(module.file):
        return own
    loaded = out_of_order(m, m.imports, lambda: load(m, target_of(module.file), m.nowhere))
    return loaded if isinstance(loaded, Module) else module


def module_attribute(m: Machine, module: Module, name: str, site: Site) -> Value:
    if _is_left_to_getattr(m, module, name):
        answer = m.call(names.settle(module.cell["__getattr__"]), Call(site, Const(name)))
        return Unknown(name) if answer is NEVER else named(answer, name)
    if (parent := m.imports.parent) and traits_of(module.cell.get(name, TRUE)) & twins.VARIES:
        # The parent has a value of its own, even if it has not read it yet.
        out_of_order(m, parent, partial(load, m, target_of(module.file), m.nowhere))
    found = names.read_global(m, module, name, site)
    if found is None and (target := _submodule(m, module, name)):
        return out_of_order(m, m.imports, lambda: _as_bound_in(m, module, name, load(m, target, site)))
    return found or Unknown(name)


def _is_left_to_getattr(m: Machine, module: Module, name: str) -> bool:
    """Whether a module has a `__getattr__`, and no global or file of this name."""
    if "__getattr__" not in module.cell or name in module.cell or name.startswith("__"):
        return False
    return not (_submodule(m, module, name) or names.from_stars(m, module, name, set()))


def _submodule(m: Machine, module: Module, name: str) -> Target | None:
    return m.code.modules.at(posixpath.join(module.folder, name)) if module.is_package else None


def import_module(m: Machine, dotted: str, site: Site) -> Value:
    target = resolve(m, dotted, None)
    if target is None:
        return Unknown() if dotted.startswith(".") else External(m.knowledge.canonical_path(dotted), True)
    return load(m, target, site)


def run_import(m: Machine, node: ir.Import) -> bool:
    bound_name = _bound_name(node)
    if not m.imports.is_eager and node.name != "*":
        # By far the most common statement, and most of its names are never read.
        m.store.write(m.frame.scope, bound_name, Deferred(m, _import, node, bound_name))
        return True
    if node.is_lazy:
        value: Value = _LazyImport(m, _import_in_order, node, bound_name)
    elif m.imports.is_eager:
        value = _import_in_order(m, node)
    else:
        value = Deferred(m, _import, node, bound_name)
    if node.name == "*":
        module, value = m.frame.module, names.settle(value) if m.imports.is_eager else value
        module.stars += (value,)
        # Other names are found through the star when they are read.
        if isinstance(value, Module):
            for name in [name for name in module.cell if name in value.cell and _is_public(value, str(name))]:
                m.store.write(module, name, value.cell[name])
    else:
        names.bind(m, bound_name, value, node.at)
    return True


def _project_target(m: Machine, node: ir.Import) -> Target | None:
    return None if _is_modelled(m, node) else resolve(m, node.module, node.name)


def resolve(m: Machine, module: str, name: str | None) -> Target | None:
    folder, script_folder = m.frame.file.rpartition("/")[0], m.entry.file.rpartition("/")[0]
    return m.code.modules.resolve(module, name, folder, script_folder)


def _import(m: Machine, node: ir.Import) -> Value:
    target = _project_target(m, node)
    return _import_local(m, node, target, m.site(node.at)) if target else _import_external(m, node)


def _is_public(module: Module, name: str) -> bool:
    listed = names.settle(module.cell.get("__all__", TRUE))
    items = listed.cell.get(ITEMS) if isinstance(listed, Sequence) else None
    return Const(name) in items.values if isinstance(items, Items) else not name.startswith("_")


def _is_modelled(m: Machine, node: ir.Import) -> bool:
    """A known library's class keeps its model where the library's source is part of the project."""
    if not m.knowledge.is_library(node.module.partition(".")[0]):
        return False
    fact = m.knowledge.facts.get(m.knowledge.canonical_path(f"{node.module}.{node.name}"))
    return fact is not None and fact.kind in _FRAMEWORK_KINDS


def _run_modules(m: Machine, targets: list[Target], site: Site) -> bool:
    """Run what importing these does, as far as the policy wants it now. Returns whether they have all run."""
    for target in targets:
        if target.file and target.file not in m.imports.modules:
            for file in m.policy.modules_to_run(m, target.file, site):
                load(m, target_of(file), site)
    return all(target.file in m.imports.modules for target in targets if target.file)


def _import_in_order(m: Machine, node: ir.Import) -> Value:
    target = _project_target(m, node)
    if target and not _run_modules(m, m.code.modules.run_by(target, node.module, node.name), m.site(node.at)):
        if target.file and target.file not in m.imports.modules:
            # The module itself can wait, but the libraries that it imports may change this process.
            for item in m.code.index(target.file).imports:
                if item.when == "always":
                    hooks.library_imported.run(m, f"{item.module}.{item.name}", m.site(node.at))
        return Deferred(m, _import, node, _bound_name(node))
    return _import(m, node)


def _bound_name(node: ir.Import) -> str:
    return node.alias or node.name or node.module.partition(".")[0]


def _import_local(m: Machine, node: ir.Import, target: Target, site: Site) -> Value:
    module = load(m, target, site)
    if node.name is None:
        above = [] if node.alias else m.code.modules.packages_above(target, node.module)
        return load(m, above[0], site) if above else module
    name = node.name
    if name == "*":
        return module
    bound = module.cell.get(name)
    # In a package's own `from . import x`, the name is already bound to this very import.
    is_pending = module is m.frame.module or (isinstance(bound, Lazy) and bound.value is not None)
    is_reexport = (
        isinstance(bound, Lazy) and module is not m.frame.module and not isinstance(bound.value, Unknown)
    )
    if (bound is None or is_pending) and not is_reexport and (submodule := _submodule(m, module, name)):
        return _as_bound_in(m, module, name, load(m, submodule, site))
    return bound or Deferred(m, lambda m, name: module_attribute(m, module, name, site), name, "")


def _as_bound_in(m: Machine, package: Module, name: str, submodule: Module) -> Value:
    """After a package's `from .launch import *`, its `launch` is that file's function and not the file."""
    imports = m.code.index(package.file).imports if package.stars and name in submodule.cell else ()
    is_starred = any(each.name == "*" and each.module.rpartition(".")[2] == name for each in imports)
    return submodule.cell[name] if is_starred and _is_public(submodule, name) else submodule


def _import_external(m: Machine, node: ir.Import) -> Value:
    if node.module.startswith("."):
        return Unknown(node.name or "")
    dotted = m.knowledge.canonical_path(node.module)
    top = node.module.partition(".")[0]
    if (fact := m.knowledge.fact(top)) and fact.kind == "nvml_import":
        m.store.write(m.state, NVML_CHECK, TRUE)
    hooks.library_imported.run(m, f"{node.module}.{node.name}", m.site(node.at))
    if node.name in (None, "*"):
        return External(dotted if node.alias or node.name else m.knowledge.canonical(top), True)
    return names.external(m, f"{dotted}.{node.name}")
