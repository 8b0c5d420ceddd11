"""Read and write attributes."""

from __future__ import annotations

from torchmp_lint.analysis.core import (
    by_name,
    containers,
    hooks,
    imports,
    loaded,
    names,
    settled_tests,
    traces,
    twins,
)
from torchmp_lint.analysis.core.definitions import defines, find
from torchmp_lint.analysis.core.events import ALL_RANKS, Access, LooseCall
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import as_raised
from torchmp_lint.analysis.core.registry import ATTRIBUTES, has_method
from torchmp_lint.analysis.core.values import (
    BUFFER,
    CONTENTS,
    DELETED,
    FACTORY,
    NONE,
    NUMBER,
    OTHERS,
    UNKNOWN,
    Bound,
    Class,
    Config,
    Const,
    Container,
    Descriptor,
    Dictionary,
    ExactType,
    External,
    Function,
    Instance,
    Items,
    Method,
    Module,
    Sequence,
    Slot,
    SomeModule,
    Super,
    Tensor,
    Union,
    Unknown,
    Value,
    has_tensor,
    join,
    join_all,
    member_of,
    named,
    one_for_each,
    options,
    overridable,
    traits_of,
)
from torchmp_lint.syntax.places import Site

_OF_NAMED_TUPLES = {"_asdict": "dataclasses.asdict", "_replace": "dataclasses.replace"}
"""Their methods, each with the function that does the same."""


def attribute(m: Machine, base: Value, name: str, site: Site) -> Value:
    if m.imports.parent and isinstance(base, (Instance, Class)):
        twins.read_attribute(m, base, name, base.cell.get(name, DELETED), site)
    if isinstance(base, Instance):
        if name == "module" and m.context.caught:
            hooks.asked_for_module.run(m, base, site)
        return _of_instance(m, base, name, site)
    if isinstance(base, External):
        if m.context.process.start:
            hooks.read_from_library.run(m, base, name, site)
        return _own_name(base, name) or names.external(m, f"{base.name}.{name}", base)
    if isinstance(base, SomeModule):
        return by_name.attribute_of_some_module(m, base, name, site)
    if isinstance(base, Module):
        if name == "__dict__":
            return attributes_of(m, base, site)
        return imports.module_attribute(m, imports.local_copy(m, base), name, site)
    if isinstance(base, Union):
        return _of_any(m, base, name, site)
    if isinstance(base, Class):
        if name in ("__name__", "__qualname__"):
            return Const(base.qualname.rpartition(".")[2])
        if name == "__subclasses__":
            return Method(base, name)
        if name == "__match_args__" and base.is_record:
            return m.new_tuple(site, *map(Const, dict.fromkeys(base.fields)))
        found = find(base, name)
        return _bound(m, found, base, site) if found else hooks.inherited_by_class.run(m, base, name)
    if isinstance(base, Super):
        cls = base.receiver.cls if isinstance(base.receiver, Instance) else base.receiver
        found = find(cls, name, base.after) if isinstance(cls, Class) else None
        return _bound(m, found, base.receiver, site) if found else Method(base.receiver, name)
    if isinstance(base, Function):
        if name == "__name__" and name not in base.cell:
            return _name_of(base)
        return base.cell.get(name) or (NUMBER if name.startswith("__") else Method(base, name))
    if isinstance(base, Container) and base.kind == "values and indices" and name in ("values", "indices"):
        return m.item(base, Const(int(name == "indices")), site)
    if isinstance(base, Config) and (name in base.cell or not hasattr(dict, name)):
        return base if name == "__dict__" else m.item(base, Const(name), site)
    if isinstance(base, (Container, Descriptor)):
        return Method(base, name)
    if (member := member_of(base)) is not None:
        if name in member.attributes:
            return member.attributes[name]
        if found := find(member.cls, name):
            return _bound(m, found, base, site)
        return {"name": Const(member.name), "value": member.value}.get(name, Unknown(name))
    if isinstance(base, Unknown) and base.additions and name in base.additions.cell:
        return base.additions.cell[name]
    names.dereference(m, base, site)
    found = hooks.attribute_of_other.run(m, base, name)
    return traces.follow(m, base, traces.Step("attribute", site, name), found) if base.trace else found


def _own_name(base: External, asked: str) -> Const | None:
    """As in `type(x).__module__ == np.__name__`. Other names may be aliases, and so are not known."""
    module, _, name = base.name.rpartition(".")
    if asked == "__name__" and (type(base) is ExactType or not module):
        return Const(name)
    return Const(module) if asked == "__module__" and type(base) is ExactType else None


def _of_any(m: Machine, base: Union, name: str, site: Site) -> Value:
    answering = hooks.asked_for_module.run(m, base, site) if name == "module" else base
    if name == "device" and has_tensor(base):
        # Beside a tensor, a plain object without a device is something that was blurred with it.
        answering = join_all(each for each in base.options if not _lacks_a_device(each))
    return one_for_each(base, (attribute(m, each, name, site) for each in options(answering) if each != NONE))


def _lacks_a_device(value: Value) -> bool:
    if not isinstance(value, Instance) or value.fact or "device" in value.cell:
        return False
    return not defines(value.cls, "device", "__getattr__")


def _name_of(function: Function) -> Value:
    """A wrapper has the name of what it wraps."""
    chain: list[Value] = [function]
    while isinstance(last := chain[-1], Function) and last.wraps and last.wraps not in chain:
        chain.append(last.wraps)
    return Const(last.name) if isinstance(last, Function) else NUMBER


def _of_instance(m: Machine, instance: Instance, name: str, site: Site) -> Value:
    cls = instance.cls
    if m.passes.fetched and name in ("forward", "weight") and m.context.forward:
        _note_use_without_a_call(m, instance, site)
    value = instance.cell.get(name)
    if value is not None and value is not DELETED:
        if instance.watched and not (isinstance(value, Instance) and value.is_module):
            m.emit(Access(site, instance, name, m.frame.function))
        value = names.settle(value)
        if m.context.tested and type(value) is Union:
            value = settled_tests.possible(m, value)
        if m.passes.fetched and isinstance(value, Instance) and value.is_module:
            _note_route(m, instance, value)
        if instance.is_module:
            return hooks.read_from_module.run(m, instance, value, name)
        if instance.notes.helps and m.context.forward:
            value = hooks.read_from_helper.run(m, instance, value, name)
        return _as_read(instance, name, value)
    if cls and (found := find(cls, name)):
        if isinstance(found, Descriptor) and found.kind == "cached_property":
            made = m.call(found.function, Call(site, instance))
            made = hooks.read_from_class.run(m, instance, made, name) if instance.is_module else made
            m.store.write(instance, name, made)
            return made
        if instance.is_module:
            found = hooks.read_from_class.run(m, instance, found, name)
        return _as_read(instance, name, _bound(m, found, instance, site))
    if name == "__dict__":
        return attributes_of(m, instance, site)
    if name == "__class__":
        return cls or UNKNOWN
    if cls and cls.is_tuple and name in _OF_NAMED_TUPLES:
        return Bound(External(_OF_NAMED_TUPLES[name]), instance)
    if instance.watched:
        m.emit(Access(site, instance, name, m.frame.function))
    if (instance.kind, name) in ATTRIBUTES:
        return ATTRIBUTES[instance.kind, name](m, instance, site)
    if has_method(instance, name):
        return Method(instance, name)
    if cls and defines(cls, "__getattr__") and not name.startswith("__"):
        return m.call(Bound(find(cls, "__getattr__") or UNKNOWN, instance), Call(site, Const(name)))
    if (
        isinstance(others := instance.cell.get(OTHERS), Items)
        and instance.is_module
        and not name.startswith("_")
    ):
        return join(Unknown(name), others.element) if name not in ("training", "device") else Unknown(name)
    if instance.is_module:
        if part := hooks.part_of_model.run(m, instance, name, site):
            return part
        hooks.missing_from_module.run(m, instance, name, site)
    return hooks.attribute_of_other.run(m, UNKNOWN if instance.notes.half_built else Unknown("self"), name)


def _note_use_without_a_call(m: Machine, layer: Instance, site: Site) -> None:
    if fetched := m.passes.fetched.pop(layer, None):
        m.emit(LooseCall(site, layer, *fetched))


def _note_route(m: Machine, holder: Instance, module: Instance) -> None:
    """A part of what came out of a plain list is as loose as that. One that its owner registers is not."""
    if holder in m.passes.fetched:
        m.passes.fetched[module] = m.passes.fetched[holder]
    elif holder.is_module:
        m.passes.fetched.pop(module, None)


def _as_read(instance: Instance, name: str, value: Value) -> Value:
    """Where attributes were set under unknown names, as a config's are, a constant is only a default."""
    if OTHERS in instance.cell and isinstance(value, Const):
        return overridable(value, name)
    return value


def attributes_of(m: Machine, owner: Instance | Module, site: Site) -> Dictionary:
    if isinstance(owner, Module):
        return by_name.globals_of(m, owner, site)
    view = m.new(Dictionary, site)
    view.cell, view.born = owner.cell, owner.born
    view.shows = owner
    return view


def _bound(m: Machine, value: Value, receiver: Value, site: Site) -> Value:
    if isinstance(value, Union):
        return join_all(_bound(m, option, receiver, site) for option in value.options)
    is_instance = isinstance(receiver, (Instance, Const))
    if isinstance(value, Function):
        return Bound(value, receiver) if is_instance else value
    if isinstance(value, External) and value.name.startswith("builtins.dict.") and is_instance:
        return Bound(value, receiver)  # as in `__setattr__ = dict.__setitem__`
    if isinstance(value, Instance) and defines(value.cls, "__get__"):
        cls = receiver.cls if isinstance(receiver, Instance) else receiver
        return m.invoke(value, "__get__", site, receiver if is_instance else NONE, cls or UNKNOWN)
    if not isinstance(value, Descriptor):
        return value
    if value.kind == "staticmethod":
        return value.function
    if value.kind == "classmethod":
        return Bound(value.function, receiver.cls or UNKNOWN if isinstance(receiver, Instance) else receiver)
    return m.call(value.function, Call(site, receiver)) if is_instance else value


def set_attribute(m: Machine, base: Value, name: str, value: Value, target: Site, source: Site) -> None:
    for owner in options(base):
        if isinstance(owner, Instance):
            _set_on_instance(m, Slot(owner, name, target, source), named(value, name))
        elif isinstance(owner, Module):
            names.bind_global(m, imports.local_copy(m, owner), name, value, target)
        elif isinstance(owner, Config):
            is_default = owner.holds_defaults and isinstance(value, (Const, Sequence))
            containers.set_item(m, owner, Const(name), Unknown(name) if is_default else value, target)
        elif isinstance(owner, Dictionary) and name == "default_factory":
            m.store.write(owner, FACTORY, value)
        elif isinstance(owner, (Class, Function)):
            twins.note_write(m, owner, name, target)
            m.store.write(owner, name, value)
        elif isinstance(owner, Unknown) and owner.additions:
            loaded.set_item(m, owner.additions, Const(name), value)
        else:
            hooks.set_attribute_of_other.run(m, name, value)
            traces.follow(m, owner, traces.Step("changed", target, name))


def _as_registered(m: Machine, slot: Slot, value: Value) -> Value:
    """What a module's own `__setattr__` makes of a value. If it stays loose, the assignment is to blame."""

    def assign() -> Value:
        m.invoke(slot.owner, "__setattr__", slot.target, Const(slot.name), value)
        return slot.owner.cell.get(slot.name, value)

    holder = getattr(value, "holder", None)
    with m.unrecorded():
        kept = options(m.aside(assign))
    if isinstance(value, Container):
        value.holder = holder
    return next((each for each in kept if isinstance(each, Instance) or traits_of(each) & BUFFER), value)


def _set_on_instance(m: Machine, slot: Slot, value: Value) -> None:
    instance, name = slot.owner, slot.name
    if name == "__dict__":
        containers.update(m, attributes_of(m, instance, slot.target), value, slot.target)
        if value is instance:
            m.store.write(instance, CONTENTS, NONE)  # from now on its attributes are its items
        return
    is_inside_hook = m.frame.function is not None and m.frame.function.name == "__setattr__"
    if defines(instance.cls, "__setattr__") and not is_inside_hook and value is not DELETED:
        if not instance.is_module:
            m.invoke(instance, "__setattr__", slot.target, Const(name), value)
            return
        if isinstance(value, (Container, Tensor)):
            value = _as_registered(m, slot, value)
    if instance.cls and defines(instance.cls, name):
        found = find(instance.cls, name)
        if isinstance(found, Descriptor) and found.setter:
            m.call(found.setter, Call(slot.target, instance, value))
            return
    if instance.cls and m.ranks != ALL_RANKS:
        value = as_raised(m, instance.cell.get(name), value)
    if instance.is_module:
        value = hooks.stored_in_module.run(m, slot, value)
    if instance.watched:
        m.emit(Access(slot.target, instance, name, m.frame.function, value))
    for option in options(value):
        if isinstance(option, Unknown) and option.additions:
            option.additions.holder = option.additions.holder or slot
        # What `forward` builds, it builds for the replica that runs it.
        if isinstance(option, Container) and option.holder is None and not m.context.forward:
            option.holder = None if hooks.is_handed_in.run(m, slot, option) else slot
    if value != NONE and value is not DELETED:
        instance.slots[name] = slot
    twins.note_write(m, instance, name, slot.target)
    m.store.write(instance, name, value)
