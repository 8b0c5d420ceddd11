"""Run entries: a program, or a function, method or class whose callers are out of sight."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from torchmp_lint.analysis.core import cleanup, imports, names
from torchmp_lint.analysis.core.codebase import Codebase
from torchmp_lint.analysis.core.definitions import defines, find
from torchmp_lint.analysis.core.interpreter import Interpreter
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.snapshot import Snapshot
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Class,
    Descriptor,
    Function,
    Instance,
    Sequence,
    Value,
    held,
    instances,
    is_local,
    join_all,
    options,
    overridable,
)
from torchmp_lint.analysis.core.work import Detail
from torchmp_lint.analysis.models import load_models
from torchmp_lint.analysis.models.torch.loose_values import holds_loose_values
from torchmp_lint.analysis.models.torch.modules import tree
from torchmp_lint.analysis.models.torch.wrapped_paths import WRAPPERS
from torchmp_lint.analysis.policy import Policy
from torchmp_lint.finding import Environment
from torchmp_lint.knowledge.effects import BOUNDARY
from torchmp_lint.project.plan import Entry
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import mangled, own_name


class Runner:
    """Runs the entries of one file. Its module, and the object whose methods are called, are built once."""

    def __init__(self, code: Codebase, policy: Policy, *, strict: bool) -> None:
        self._code = code
        self._policy = policy
        self._strict = strict
        self._set_ups: dict[tuple[Environment, bool, str], tuple[Snapshot, dict[Value, Value]]] = {}

    def run(self, entry: Entry, environment: Environment, detail: Detail) -> Machine:
        """The machine holds the outcome until the next run."""
        owner, method = entry.owner, entry.name.rpartition(".")[2]
        built: dict[Value, Value] = {}
        if entry.is_program:
            m = self._new_machine(entry, environment)
        else:
            key = environment, entry.kind == "class", owner
            if key not in self._set_ups:
                self._set_ups[key] = _set_up(self._new_machine(entry, environment), owner)
            snapshot, built = self._set_ups[key]
            m = snapshot.restore()
        m.entry, m.passes.detail = entry, detail
        if entry.is_program:
            imports.run_program(m, "__main__")
        for definition in _definitions(m, owner or entry.name) if entry.name else ():
            if isinstance(definition, Class) and definition in built:
                _call_method(m, definition, built[definition], mangled(method, own_name(owner)))
            else:
                _call_from_outside(m, definition)
        m.finish()
        return m

    def release(self, owner: str) -> None:
        """Drop the set-ups for one class's methods. Each holds a machine, and a file may have dozens."""
        self._set_ups = {key: set_up for key, set_up in self._set_ups.items() if key[2] != owner}

    def _new_machine(self, entry: Entry, environment: Environment) -> Machine:
        load_models()
        m = Interpreter(self._code, self._policy, entry, environment)
        m.passes.follows_every_pass = self._strict
        # A class is judged by itself, whatever the process has done before.
        m.imports.is_eager = entry.kind != "class"
        return m


def _set_up(m: Machine, owner: str) -> tuple[Snapshot, dict[Value, Value]]:
    """Import the entry's file and build an object of each class that `owner` may name."""
    with m.unrecorded():
        imports.import_file(m, m.entry.file)
        with m.policy.for_set_up(m):
            classes = [each for each in _definitions(m, owner) if isinstance(each, Class)] if owner else []
            built: dict[Value, Value] = {cls: m.call(cls, _unknown_arguments(m, cls)) for cls in classes}
    for instance in instances(join_all(built.values())):
        _open_placeholders(m, instance)
    m.work.total = 0
    return Snapshot(m), built


def _open_placeholders(m: Machine, instance: Instance) -> None:
    """Before a user calls one method, another may have replaced what the constructor set to `None`."""
    for cls in instance.cls.order if instance.cls else ():
        for name in m.code.set_after_construction(cls.site.file, cls.site.chunk):
            if instance.cell.get(name) == NONE:
                instance.cell[name] = overridable(NONE, name)


def _definitions(m: Machine, name: str) -> tuple[Value, ...]:
    outermost, *inner = name.split(".")
    found = names.read_global(m, m.imports.modules[m.entry.file], outermost, m.nowhere) or UNKNOWN
    for part in inner:
        found = m.attribute(found, part, m.nowhere)
    return options(found)


def _call_from_outside(m: Machine, definition: Value) -> None:
    if m.entry.kind != "class" or not isinstance(definition, Class):
        # A console command's function gets no arguments.
        is_command = m.entry.kind == "command"
        result = m.call(definition, Call(m.nowhere) if is_command else _unknown_arguments(m, definition))
        _use_up(m, result)
        _call_hooks(m, result)
        return
    kind = definition.fact.kind if definition.fact else ""
    if kind in ("module", "module_container", "layer"):
        if m.passes.follows_every_pass or _may_hold_loose_values(m, definition):
            m.call(definition, _unknown_arguments(m, definition))
    elif kind == "dataset":
        # A dataset's options keep their defaults: one that opts in to a device is no fault.
        m.call(definition, Call(definition.site))


def _call_method(m: Machine, cls: Class, instance: Value, method: str) -> None:
    for hook in (instance.option("setup_hooks") if isinstance(instance, Instance) else None) or ():
        if hook != method and defines(cls, hook):
            m.call_method(instance, hook, _unknown_arguments(m, cls))
    found = find(cls, method)
    bound = m.attribute(instance, method, cls.site)
    if not (isinstance(found, Descriptor) and found.kind.endswith("property")):
        _use_up(m, m.call(bound, _unknown_arguments(m, cls)))
    # No base calls a private method that it does not have itself.
    if not method.startswith("_") or _may_be_a_hook(cls, method):
        _call_hooks(m, instance)


def _may_be_a_hook(cls: Class, name: Hashable) -> bool:
    return cls.has_unknown_base or any(name in base.cell for base in cls.order[1:])


def _call_hooks(m: Machine, owner: Value) -> None:
    """Once an object keeps a wrapped model, call the methods that use it, as its base would."""
    if not (isinstance(owner, Instance) and owner.cls):
        return
    wrapped = {name for name, value in owner.cell.items() if instances(value, *WRAPPERS)}
    for name, value in list(owner.cls.cell.items()) if wrapped else ():
        method = names.settle(value)
        if not isinstance(method, Function) or method.name.startswith("_"):
            continue
        if not _may_be_a_hook(owner.cls, name):
            continue
        read = {node.name for node in walk(method.node.body) if isinstance(node, ir.Attribute)}
        if read & wrapped and method.site.definition not in m.log.executed:
            m.aside(partial(m.call_method, owner, str(name), _unknown_arguments(m, owner.cls)))


def _use_up(m: Machine, result: Value) -> None:
    """The code of a generator, a returned function or a context manager runs only when its caller uses it."""
    if isinstance(result, Sequence) and result.produce:
        m.iterate(result, result.site)
    for made in held(result):
        if isinstance(made, Function) and is_local(made) and m.policy.effects_of(m, made) & BOUNDARY:
            m.aside(partial(m.call, made, _unknown_arguments(m, made)))
    for manager in instances(result, "context_manager"):
        with m.within():
            cleanup.enter(m, manager, manager.site)
        cleanup.leave(m, manager, manager.site)


def _may_hold_loose_values(m: Machine, cls: Class) -> bool:
    """Build a module without its submodules, which is nearly all of the work, and see what it keeps."""
    m.passes.builds_submodules = False
    with m.unrecorded(), m.policy.own_budget(m, m.work.budget):
        modules = instances(m.aside(partial(m.call, cls, _unknown_arguments(m, cls))))
    m.passes.builds_submodules = True
    m.work.runs.clear()
    return any(holds_loose_values(part) for module in modules for part in tree(module))


def _unknown_arguments(m: Machine, definition: Value) -> Call:
    return Call.from_outside(getattr(definition, "site", m.nowhere))
