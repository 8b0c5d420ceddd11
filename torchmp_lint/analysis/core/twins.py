"""Compare what a spawned child reads from its own import with what its parent has in the same place.

Both interpreters import the same modules, so a global of the child has a twin in the parent, and so has each
object that is reached from one. The parent's twin may have been changed since.
"""

from __future__ import annotations

from collections.abc import Hashable

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.events import Change, Difference, Start
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    CONTENTS,
    DELETED,
    FALSE,
    HASH_ORDER,
    ITEMS,
    LENGTH,
    NONE,
    OF_THE_MOMENT,
    OTHERS,
    RANDOM,
    TRUE,
    Class,
    Const,
    Container,
    Function,
    Heap,
    Instance,
    Items,
    Key,
    Lazy,
    Module,
    Sequence,
    Text,
    Unknown,
    Value,
    join,
    options,
    traits_of,
)
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import TOP_LEVEL, Site

VARIES = HASH_ORDER | OF_THE_MOMENT | RANDOM
_OVERRIDDEN = Key("overridden")


def note_write(m: Machine, target: Heap, key: Hashable, site: Site) -> None:
    """`key` is `ITEMS` for any change to a container. One to a dictionary is noted under its entry too."""
    if isinstance(target, Instance) and target.notes.constructing:
        return
    context = m.context
    caller, function = context.caller, m.frame.function
    if caller and function and function.name in ("__setattr__", "__setitem__"):
        site, caller = caller.site, caller.outer  # the assignment that has led here
    places = m.interpreters.writes.setdefault((target, key), {})
    if (context.process, site, caller) not in places:
        places[context.process, site, caller] = None
        counts, counted = m.interpreters.write_counts, Class if isinstance(target, Class) else target
        counts[counted] = counts.get(counted, 0) + 1


def note_override(m: Machine, settings: Heap, site: Site) -> None:
    """Any of these settings may now differ from what an import gives them."""
    note_write(m, settings, _OVERRIDDEN, site)
    m.store.write(settings, _OVERRIDDEN, TRUE)


def count_writes(m: Machine, start: Start) -> int:
    """How many places have written to what a child was handed, or to globals that children read."""
    objects = {parcel.value for parcel in start.held if isinstance(parcel.value, Heap)}
    objects.update(twin for twin, _, _ in m.interpreters.twins.values())
    counts, writes = m.interpreters.write_counts, m.interpreters.writes
    to_globals = sum(
        len(writes.get((module, name), ()))
        for module in counts
        if type(module) is Module and module not in objects
        for name in module.cell
        if ("global", module.file, name) in m.log.once
    )
    return to_globals + sum(counts.get(each, 0) for each in (Class, *objects))


def read_global(m: Machine, module: Module, name: str, value: Value, theirs: Value, site: Site) -> None:
    """`theirs` is the parent's value, or `DELETED` if it has none."""
    twin = m.imports.parent.modules.get(module.file) if m.imports.parent else None
    if twin is not None and m.context.process.kind != "reimport":
        defined = m.interpreters.global_sites.get((module.file, name))
        if defined is None and (module.file, name) in m.interpreters.deferred_sites:
            defined = Site(module.file, TOP_LEVEL, m.interpreters.deferred_sites[module.file, name])
        if defined is None and isinstance(value, (Instance, Container)):
            defined = value.site  # it is imported from another module
        parents = theirs if theirs is not DELETED else twin.cell.get(name)
        _compare(m, module, twin, name, name, value, parents, name, defined, site)
        if isinstance(value, Const):
            _compare_overrides(m, module, twin, name, defined, site)


def read_attribute(m: Machine, owner: Instance | Class, name: str, value: Value, site: Site) -> None:
    if m.context.process.kind == "reimport":
        return
    cls = owner if isinstance(owner, Class) else owner.cls
    holder = next((base for base in cls.order if name in base.cell), None) if cls else None
    if paired := m.interpreters.twins.get(owner):
        twin, route, defined = paired
        is_default = isinstance(owner, Instance) and holder and isinstance(holder.cell[name], Const)
        if isinstance(value, Const) and (value is not DELETED or is_default):
            _compare_overrides(m, owner, twin, route, defined, site)
        if name in owner.cell or name in twin.cell:
            _compare(m, owner, twin, name, name, value, twin.cell.get(name), f"{route}.{name}", defined, site)
            return
    if isinstance(owner, Instance) and name in owner.cell:
        return
    # An object that was sent still points at the parent's class, where pickle would look up the child's.
    if holder and (pair := _classes(m, holder, name)) and name in pair[0].cell:
        own, theirs = pair
        route = f"{holder.qualname}.{name}"
        _compare(m, own, theirs, name, name, own.cell[name], theirs.cell.get(name), route, holder.site, site)


def _compare_overrides(
    m: Machine, own: Heap, twin: Heap, route: str, defined: Site | None, site: Site
) -> None:
    if _OVERRIDDEN in twin.cell:
        perhaps = join(FALSE, TRUE)  # the setting that is read may have kept its default
        _compare(m, own, twin, _OVERRIDDEN, _OVERRIDDEN, FALSE, perhaps, route, defined, site)


def read_contents(m: Machine, owner: Instance, site: Site) -> None:
    """The items of an object that derives from `dict` or `list` are about to be read."""
    if m.context.process.kind != "reimport" and (paired := m.interpreters.twins.get(owner)):
        twin, route, defined = paired
        own, theirs = owner.cell[CONTENTS], twin.cell.get(CONTENTS)
        _compare(m, owner, twin, CONTENTS, CONTENTS, own, theirs, route, defined, site)


def _classes(m: Machine, cls: Class, name: str) -> tuple[Class, Class] | None:
    """The child's and the parent's class of one module-level definition, if `name` may differ."""
    parents = m.imports.parent.modules.get(cls.site.file) if m.imports.parent else None
    theirs = _computed(parents.cell.get(cls.qualname)) if parents else None
    if parents is None or not isinstance(theirs, Class) or theirs.site != cls.site:
        return None
    if (theirs, name) not in m.interpreters.writes and not traits_of(cls.cell[name]) & VARIES:
        return None
    own = m.attribute(parents, cls.qualname, cls.site)
    return (own, theirs) if isinstance(own, Class) and own is not theirs else None


def read_item(m: Machine, container: Container, key: Value | None, value: Value, site: Site) -> None:
    """With no `key`, all of the container is read."""
    paired = m.interpreters.twins.get(container)
    if paired is None or m.context.process.kind == "reimport":
        return
    twin, route, defined = paired
    if key is not None and container.order and defined:
        m.emit(Difference(site, route, defined, container, ITEMS, varies=container.order))
    _compare_overrides(m, container, twin, route, defined, site)
    if isinstance(key, Const) and not isinstance(container, Sequence):
        own, theirs = container.cell.get(key.value), twin.cell.get(key.value)
        if own is not None or theirs is not None:
            route = f"{route}[{key.value!r}]"
            _compare(m, container, twin, ITEMS, key.value, own or DELETED, theirs, route, defined, site)
            return
    _note_variation(m, container, ITEMS, value, route, defined, site)
    # An entry that neither is seen to have can only be among those under unknown keys.
    is_one_entry = isinstance(key, Const) and not isinstance(container, Sequence)
    for slot in (OTHERS,) if is_one_entry else {**container.cell, **twin.cell}:
        own = container.cell.get(slot, DELETED)
        if slot is not OTHERS or own is DELETED:
            _compare(m, container, twin, ITEMS, slot, own, twin.cell.get(slot), route, defined, site, False)


def _compare(
    m: Machine,
    owner: Heap,
    twin: Heap,
    key: Hashable,
    slot: Hashable,
    own: Value,
    theirs: Value | None,
    route: str,
    defined: Site | None,
    site: Site,
    is_read: bool = True,
) -> None:
    own, theirs = _computed(own) or own, _computed(theirs)
    if m.context.caller and m.frame.function and m.frame.function.name == "__getattr__":
        site = m.context.caller.site  # the read that has led here
    if is_read:
        _note_variation(m, owner, key, own, route, defined, site)
    if theirs is None or defined is None:
        return
    is_pair = type(own) is type(theirs) and own is not theirs and not isinstance(own, Module)
    if is_pair and isinstance(own, Heap) and isinstance(theirs, Heap) and own.site == theirs.site:
        m.interpreters.twins[own] = theirs, route, defined
    writes = m.interpreters.writes.get((twin, key))
    if (
        writes
        and not _is_an_unused_default(m, site)
        and m.first_time("twin", owner, slot, len(writes), m.context.process)
    ):
        nearest = m.interpreters.writes.get((twin, slot)) or writes
        changes = [Change(at, caller) for process, at, caller in nearest if process.kind == "main"]
        overlap = [_is_alike(own, option) for option in options(theirs)]
        is_known = not all(map(_is_opaque, options(own)))
        differs = is_known and not all(overlap) and not _is_alike(own, theirs)
        is_sure = not any(overlap) and not any(map(_is_opaque, options(own)))
        m.emit(Difference(site, route, defined, owner, key, changes, differs, is_sure))


def _is_an_unused_default(m: Machine, site: Site) -> bool:
    """Whether the read is as in `rate or settings.rate`, and the caller has given a `rate`."""
    defaults = m.frame.function.defaults if m.frame.function else {}
    for guard in surroundings.guards_on(m, [site]) if NONE in defaults.values() else ():
        name, is_given = guard.meaning
        if isinstance(guard.test, ir.Compare) and guard.test.right == ir.Literal(None):
            name, is_given = (
                surroundings.shape(guard.test.left),
                guard.outcome == (guard.test.operator != "is"),
            )
        is_default = defaults.get(str(name)) == NONE
        if is_default and not is_given and type(m.frame.scope.cell.get(name)) is Unknown:
            return True
    return False


def _note_variation(
    m: Machine, owner: Heap, key: Hashable, value: Value, route: str, defined: Site | None, site: Site
) -> None:
    traits = traits_of(value)
    if traits & VARIES and not traits & LENGTH and defined:
        m.emit(Difference(site, route, defined, owner, key, varies=traits & VARIES))


def _computed(value: Value | None) -> Value | None:
    """What was put off and never needed has not been changed either."""
    while isinstance(value, Lazy) and value.value is not value:
        value = value.value
    return value


def _is_opaque(value: Value) -> bool:
    return not isinstance(value, (Const, Items, Container, Instance, Function, Class))


def _is_alike(own: Value, theirs: Value) -> bool:
    """Whether the child's value may be the parent's, as far as the two can be told apart."""
    if isinstance(own, Items) and isinstance(theirs, Items):
        if own.exact and theirs.exact:
            return len(own.values) == len(theirs.values) and all(map(_is_alike, own.values, theirs.values))
        return not own.exact
    if isinstance(own, Container) and isinstance(theirs, Container) and own.site != theirs.site:
        return own.cell == theirs.cell
    if isinstance(own, Heap) and isinstance(theirs, Heap):
        return own.site == theirs.site
    if isinstance(own, Text) or (_is_opaque(own) and len(options(own)) == 1):
        return True
    if len(options(own)) > 1 or len(options(theirs)) > 1:
        return all(any(_is_alike(a, b) for a in options(own)) for b in options(theirs))
    return own == theirs
