"""Managers: a server process, and the callables that it is sent to make its objects with."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import NONE, Class, Instance, Key, Value, constant, options
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of, own_method
from torchmp_lint.analysis.processes import children
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_REGISTERED = Key("registered with a manager class")


@initialiser("manager")
def _manager(m: Machine, manager: Instance, call: Call) -> None:
    manager.notes.arguments = call.named(manager.fact)
    if not manager.option("waits_for_start"):
        _start(m, manager, Call(call.site))


@method("manager", "start __enter__")
def _start(m: Machine, manager: Instance, call: Call) -> Value:
    if manager.notes.started is None:
        payload = {"initializer": call.get(0, "initializer"), "initargs": call.get(1, "initargs")}
        owners = {manager.fact.name if manager.fact else "", *(c.site for c in _classes(manager))}
        for key, value in m.state.cell.items():
            if isinstance(key, tuple) and key[0] is _REGISTERED and key[1] in owners:
                payload[f"register({key[2]!r})"] = value
        name = manager.cls.qualname if manager.cls else manager.fact.short_name if manager.fact else ""
        choice = children.chosen_method(manager.notes.arguments.get("ctx"), manager.site)
        manager.notes.started = children.start(
            m,
            boundary_of(manager, "manager", f"`{name}`"),
            call.site,
            choice or own_method(m, manager),
            payload,
        )
    return manager


def _classes(manager: Instance) -> tuple[Class, ...]:
    return manager.cls.order if manager.cls else ()


@function("manager_register")
def _register_on_library_class(m: Machine, fact: Fact, call: Call) -> Value:
    _register(m, fact.name.rpartition(".")[0], call)
    return NONE


def note_registration(m: Machine, call: Call) -> None:
    """A project's class inherits `register` from the library, so it arrives as an unknown call."""
    if isinstance(call.before_dot, ir.Name):
        for owner in options(m.evaluate(call.before_dot)):
            cls = owner.cls if isinstance(owner, Instance) else owner
            if isinstance(cls, Class) and cls.fact and cls.fact.kind == "manager":
                _register(m, cls.site, call)


def _register(m: Machine, owner: Site | str, call: Call) -> None:
    name = constant(call.get(0, "typeid"))
    m.store.write(m.state, (_REGISTERED, owner, name), call.get(1, "callable") or NONE)
