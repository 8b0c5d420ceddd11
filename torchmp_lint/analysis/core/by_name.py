"""Reach definitions that the running code does not name: those in a registry, a module or a folder.

A project may register hundreds of classes, in modules that it imports by scanning a folder. So a registry is
filled when it is read, from the planner's list of who registers there, and however they came to be imported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from torchmp_lint.analysis.core import imports, names
from torchmp_lint.analysis.core.machine import Call, Imports, Machine
from torchmp_lint.analysis.core.values import (
    NONE,
    OTHERS,
    UNKNOWN,
    Class,
    Const,
    Container,
    Dictionary,
    Function,
    Instance,
    Items,
    Module,
    Setting,
    SomeModule,
    Text,
    Unknown,
    Value,
    constant,
    join,
    join_all,
    options,
    some_of,
)
from torchmp_lint.project import plan, roles
from torchmp_lint.project.modules import target_of
from torchmp_lint.syntax.places import TOP_LEVEL, DefId, Site, own_name

_NESTING = 3
"""How deep in a variable a table may lie: in a dictionary of tables that an object keeps."""


def in_sight(m: Machine, key: str) -> list[DefId]:
    """One of the planner's lists, less the tests and examples that the entry has nothing to do with."""
    return [each for each in m.code.listed(key) if is_in_sight(m, each.file)]


def is_in_sight(m: Machine, file: str) -> bool:
    if file in m.imports.modules:
        return True
    return not roles.is_in_test_suite(file) and m.entry.file.startswith(roles.examples_folder(file))


def module_in(m: Machine, file: str) -> Value:
    return imports.out_of_order(m, m.imports, partial(imports.load, m, target_of(file), m.nowhere))


def definition(m: Machine, where: DefId) -> Value:
    """What a listed definition's name means, once its module is imported."""
    module = module_in(m, where.file)
    if where.chunk == TOP_LEVEL or not isinstance(module, Module):
        return module
    return names.settle(module.cell.get(own_name(where.chunk), UNKNOWN))


class Registrants:
    """The definitions that may still put themselves into a table."""

    def __init__(self, m: Machine, table: Container) -> None:
        self._machine, self._table = m, table
        self._imports: Imports = m.imports
        self._keys: list[str] = []
        self._done: set[DefId] = set()

    def add(self, key: str) -> None:
        self._keys += [key] * (key not in self._keys)

    def __call__(self, wanted: Value) -> None:
        """Let them register. For a known key that stops as soon as the key is there."""
        m = self._machine
        if not m.work.is_registering and not self._has(wanted):
            m.work.is_registering = True
            try:
                imports.out_of_order(m, self._imports, partial(self._fill, wanted))
            finally:
                m.work.is_registering = False

    def _has(self, wanted: Value) -> bool:
        return all(isinstance(each, Const) and each.value in self._table.cell for each in options(wanted))

    def _fill(self, wanted: Value) -> Value:
        m = self._machine
        waiting = [each for key in self._keys for each in in_sight(m, key) if each not in self._done]
        spellings = set(map(constant, options(wanted)))
        for member in waiting:
            if own_name(member.chunk) in spellings:
                self._register_one(member)
        if waiting and not self._has(wanted):
            chosen = m.policy.registrants_to_run(m, waiting, self._table.site)
            self._register(chosen, wanted)
            if len(chosen) < len(waiting) and isinstance(self._table, Dictionary):
                others = self._table.cell.get(OTHERS)
                known = others.values if isinstance(others, Items) else ()
                self._table.cell[OTHERS] = some_of([*known, UNKNOWN])
        return NONE

    def _register(self, members: Iterable[DefId], wanted: Value) -> None:
        for member in members:
            if self._has(wanted):
                return
            self._register_one(member)

    def _register_one(self, member: DefId) -> None:
        """Plugins may each register a class of one name. A run imports one of them, and it may be any."""
        self._done.add(member)
        name, table = own_name(member.chunk), self._table.cell
        earlier = table.get(name)
        m = self._machine
        found = definition(m, member)
        is_hook = name == plan.PLUGIN_HOOK and isinstance(found, Function) and not found.node.parameters
        if is_hook and member not in m.log.executed:
            with m.policy.for_lazy_value(m):
                m.call(found, Call(m.nowhere))
        if earlier and isinstance(table.get(name), Class):
            table[name] = join(earlier, table[name])


def expect_members(m: Machine, key: str, value: Value, depth: int = _NESTING) -> None:
    """Have the tables in `value` filled from one of the planner's lists when they are read."""
    for holder in options(value) if depth else ():
        if isinstance(holder, Container):
            registrants = holder.fill if isinstance(holder.fill, Registrants) else Registrants(m, holder)
            registrants.add(key)
            holder.fill = registrants
        if isinstance(holder, (Dictionary, Instance)):
            for inner in list(holder.cell.values()):
                expect_members(m, key, inner, depth - 1)


def note_variable(m: Machine, name: str, value: Value) -> None:
    """A global or a class attribute is assigned, and may be a registry."""
    frame = m.frame
    if isinstance(value, (Container, Instance)):
        key = plan.members_of(frame.file, f"{frame.qualname}.{name}" if frame.defining else name)
        if m.code.listed(key):
            expect_members(m, key, value)


def subclasses(m: Machine, cls: Class) -> list[Value]:
    listed = in_sight(m, plan.subclasses_of(cls.site.file, cls.site.chunk))
    chosen = m.policy.registrants_to_run(m, listed, cls.site)
    return [*(definition(m, each) for each in chosen), *[UNKNOWN] * (len(chosen) < len(listed))]


def fits(name: str, pattern: Value) -> bool:
    return not isinstance(pattern, Text) or (
        name.startswith(pattern.prefix) and name.endswith(pattern.suffix)
    )


def any_member(m: Machine, owner: Value, pattern: Value, site: Site) -> Value:
    """What a module may have under a name of which at most the ends are known.

    Only datasets, what makes them, and classes that lead to a boundary are told apart. In a known module
    that has none of these, so is what makes something unpicklable, and all that the name itself suggests,
    or else the module's own models.
    """
    found: list[Value] = []
    for option in options(owner):
        files = option.files if isinstance(option, SomeModule) else ()
        for file in (option.file,) if isinstance(option, Module) else files or ():
            offered = m.code.listed(plan.offered_by(file))
            for _, name in offered or (() if files else m.code.listed(plan.makers_in(file))):
                if fits(name, pattern):
                    found += options(m.attribute(module_in(m, file), name, site))
        if isinstance(option, Module) and not m.code.listed(plan.offered_by(option.file)):
            found += _suggested_members(m, option, pattern, site) or _models_in(m, option, pattern, site)
        if not found and isinstance(option, Module) and option.is_package:
            found += _imported_submodules(m, option, pattern)
    # A function that picks by name is not among its own choices.
    running = {function for function, calls in m.work.active.items() if calls}
    found = [each for each in found if each not in running]
    is_all_data = found and all(isinstance(each, Class) and each.fact for each in found)
    return join_all(found if is_all_data or _are_all_that_fit(found, owner, pattern) else [*found, UNKNOWN])


def few_definitions(m: Machine, module: Value) -> list[str]:
    """The names that a module defines, if it offers no dataset and each of them can be told apart."""
    if not isinstance(module, Module) or module.is_package or m.code.listed(plan.offered_by(module.file)):
        return []
    own = list(map(own_name, m.code.index(module.file).definitions[TOP_LEVEL].children))
    return own if len(own) <= m.policy.unrolled_items else []


def _are_all_that_fit(found: list[Value], owner: Value, pattern: Value) -> bool:
    is_plain_module = isinstance(owner, Module) and not owner.stars
    return is_plain_module and 0 < len(_fitting(owner, pattern)) <= len(found)


def _fitting(module: Value, pattern: Value) -> list[str]:
    """The globals whose names have the known ends of `pattern`."""
    if not (isinstance(module, Module) and isinstance(pattern, Text) and (pattern.prefix or pattern.suffix)):
        return []
    return [name for name in module.cell if isinstance(name, str) and fits(name, pattern)]


def spellings_of(m: Machine, name: Value) -> list[str]:
    """What the command line offers for an option: its default and its choices."""
    return list(m.interpreters.spellings.get(name.hint, ())) if isinstance(name, Unknown) else []


def _suggested_members(m: Machine, module: Module, pattern: Value, site: Site) -> list[Value]:
    """The functions and classes that fit the known ends of a name, or that the command line offers for it."""
    spelled = _fitting(module, pattern) or spellings_of(m, pattern)
    chosen = m.policy.names_to_try(m, list(dict.fromkeys(spelled)), site)
    found = (each for name in chosen for each in options(m.attribute(module, name, site)))
    return [each for each in found if isinstance(each, (Function, Class))]


def _models_in(m: Machine, module: Module, pattern: Value, site: Site) -> list[Value]:
    own = [each for each in m.code.listed(plan.MODELS) if each.file == module.file]
    chosen = m.policy.registrants_to_run(
        m, [each for each in own if fits(own_name(each.chunk), pattern)], site
    )
    return [option for each in chosen for option in options(m.attribute(module, own_name(each.chunk), site))]


def _imported_submodules(m: Machine, package: Module, pattern: Value) -> Iterator[Module]:
    """`import core.trainer` makes `trainer` a name in `core`."""
    for module in m.imports.modules.values():
        parent, _, name = module.name.rpartition(".")
        if parent == package.name and fits(name, pattern) and m.code.listed(plan.offered_by(module.file)):
            yield module


def methods_that_fit(m: Machine, owner: Value, pattern: Value, site: Site) -> list[Value]:
    """What `getattr(self, f"load_{name}")` or `getattr(self, args.mode)` may give."""
    cls = owner.cls if isinstance(owner, Instance) else owner
    if not isinstance(cls, Class):
        return []
    defined = dict.fromkeys(name for base in cls.order for name in base.cell if isinstance(name, str))
    if isinstance(pattern, Text):
        return [m.attribute(owner, name, site) for name in defined if fits(name, pattern)]
    return [m.attribute(owner, name, site) for name in spellings_of(m, pattern) if name in defined]


def attribute_of_some_module(m: Machine, module: SomeModule, name: str, site: Site) -> Value:
    if name == "__dict__":
        return namespace_of(m, module, site)
    if module.files is None:
        files = [each.file for each in in_sight(m, plan.class_named(name))]
    else:
        files = [file for file in module.files if m.code.may_bind(file, name)]
    members = [DefId(file, name) for file in files]
    chosen = m.policy.registrants_to_run(m, members, site)
    found = [m.attribute(module_in(m, each.file), name, site) for each in chosen]
    is_whole = found and module.files is not None and len(chosen) == len(members)
    return join_all(found if is_whole else [*found, Unknown(name)])


def namespace_of(m: Machine, module: SomeModule, site: Site) -> Dictionary:
    return m.new_dictionary(site, {OTHERS: some_of([any_member(m, module, UNKNOWN, site)])})


def globals_of(m: Machine, module: Module, site: Site) -> Dictionary:
    view = m.new(Dictionary, site)
    view.cell, view.born, view.kind = module.cell, module.born, "globals"
    view.shows = module
    view.pick = partial(_global_named, m, module, site)
    return view


def _global_named(m: Machine, module: Module, site: Site, key: Value) -> Value:
    """A known name may have come by a star import."""
    if not all(isinstance(each, Const) for each in options(key)):
        return any_member(m, module, key, site)
    found = {each: names.read_global(m, module, str(constant(each)), site) for each in options(key)}
    for each, value in found.items():
        if isinstance(each, Setting) and value:
            each.picked.update(options(value))
    return join_all(filter(None, found.values()))
