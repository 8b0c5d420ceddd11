"""Libraries that read the command line and call the program's functions: argparse, click, typer and fire."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from torchmp_lint.analysis.core import containers, names, ranks
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Class,
    Dictionary,
    Function,
    Instance,
    Key,
    Module,
    Sequence,
    Unknown,
    Value,
    constant,
    instances,
    join,
    options,
)
from torchmp_lint.knowledge import Fact
from torchmp_lint.knowledge.effects import LEADING
from torchmp_lint.syntax.places import Site

_CALLBACK, _SUBCOMMANDS = Key("callback"), Key("subcommands")


@function("argument_parser")
def _parser(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact)


@method("argument_parser", "add_argument")
def _add_argument(m: Machine, parser: Instance, call: Call) -> Value:
    spellings = map(constant, (*call.args, call.keywords.get("dest")))
    parser.notes.options += tuple(
        each.lstrip("-").replace("-", "_") for each in spellings if isinstance(each, str)
    )
    return UNKNOWN


@method("argument_parser", "add_argument_group add_mutually_exclusive_group add_subparsers add_parser")
def _part(m: Machine, parser: Instance, call: Call) -> Value:
    """One parser stands for all its parts, because any subcommand may be the one that is given."""
    return parser


@method("argument_parser", "set_defaults")
def _set_defaults(m: Machine, parser: Instance, call: Call) -> Value:
    for name, value in call.keywords.items():
        if not isinstance(value, Unknown) and constant(value) is None and value != NONE:
            m.store.write(parser, name, join(parser.cell.get(name, value), value))
    return NONE


@method("argument_parser", "parse_args parse_known_args")
def _parse(m: Machine, parser: Instance, call: Call) -> Value:
    # A default proves nothing about an option: users pass their own.
    namespace = m.new_instance(call.site, m.knowledge.fact("argparse.Namespace"))
    namespace.cell.update((name, ranks.by_name(name) or Unknown(name)) for name in parser.notes.options)
    namespace.cell.update(parser.cell)
    return namespace if call.name == "parse_args" else m.new_tuple(call.site, namespace, UNKNOWN)


@initialiser("command")
def _command(m: Machine, command: Instance, call: Call) -> None:
    """A click command or group, or a typer application."""
    if "callback" in call.keywords:
        m.store.write(command, _CALLBACK, call.keywords["callback"])
    given = call.keywords.get("commands")
    for each in containers.stored(given).values if isinstance(given, (Sequence, Dictionary)) else ():
        _add_subcommand(m, command, each)


@function("command_decorator")
def _new_decorator(m: Machine, fact: Fact, call: Call) -> Value:
    return _decorator(m, None, call)


@method("command", "command group callback")
def _decorator_of(m: Machine, parent: Instance, call: Call) -> Value:
    return _decorator(m, parent, call)


def _decorator(m: Machine, parent: Instance | None, call: Call) -> Value:
    decorator = m.new_instance(call.site, Fact("command_decorator", call.name))
    decorator.notes.target = parent
    return _decorate(m, decorator, call) if isinstance(call.get(0), Function) else decorator


@method("command_decorator", "__call__")
def _decorate(m: Machine, decorator: Instance, call: Call) -> Value:
    command = m.new_instance(call.site, Fact("command"))
    command.cell[_CALLBACK] = call.first
    for parent in instances(decorator.notes.target):
        if decorator.fact and decorator.fact.name == "callback":
            m.store.write(parent, _CALLBACK, call.first)
        else:
            _add_subcommand(m, parent, command)
        if parent.option("keeps_functions"):
            return call.first
    return command


@method("command", "add_command add_typer")
def _add(m: Machine, command: Instance, call: Call) -> Value:
    _add_subcommand(m, command, call.first)
    return NONE


def _add_subcommand(m: Machine, command: Instance, subcommand: Value) -> None:
    m.store.write(command, _SUBCOMMANDS, join(command.cell.get(_SUBCOMMANDS, subcommand), subcommand))


@method("command", "__call__ main")
def _run_command(m: Machine, command: Instance, call: Call) -> Value:
    """A group's own function runs first, and then any one of its commands."""
    _call_with_options(m, command.cell.get(_CALLBACK, UNKNOWN), call.site)
    subcommands = instances(command.cell.get(_SUBCOMMANDS), "command")
    _one_of(m, [partial(m.call, each, Call(call.site)) for each in subcommands])
    return UNKNOWN


@function("invoker")
def _invoke(m: Machine, fact: Fact, call: Call) -> Value:
    if not fact.options.get("offers_members"):
        return _call_with_options(m, call.first, call.site)
    return _fire(m, call.get(0, "component") or m.frame.module, call.site)


def _fire(m: Machine, component: Value, site: Site) -> Value:
    """fire makes commands of a dictionary's values, a module's functions and an object's methods."""
    if isinstance(component, Class):
        component = _call_with_options(m, component, site)
    if isinstance(component, Dictionary):
        _one_of(m, [partial(_fire, m, each, site) for each in containers.stored(component).values])
    elif isinstance(component, Module) or (isinstance(component, Instance) and component.cls):
        _one_of(m, [partial(_call_with_options, m, each, site) for each in _members(m, component, site)])
    else:
        _call_with_options(m, component, site)
    return UNKNOWN


def _members(m: Machine, owner: Module | Instance, site: Site) -> Iterator[Value]:
    """Its public functions that lead to a boundary."""
    holders = [owner] if isinstance(owner, Module) else owner.cls.order if owner.cls else ()
    for name, value in {
        name: value for each in reversed(holders) for name, value in each.cell.items()
    }.items():
        if isinstance(name, str) and not name.startswith("_"):
            found = options(names.settle(value))[0]
            is_own = isinstance(found, Function) and (found.owner or found.module is owner)
            if is_own and found is not m.frame.function and m.policy.effects_of(m, found) & LEADING:
                yield m.attribute(owner, name, site)


def _call_with_options(m: Machine, callback: Value, site: Site) -> Value:
    call = Call(site)
    call.open = True
    return m.call(callback, call)


def _one_of(m: Machine, commands: list[Callable[[], Value]]) -> None:
    """Each of several commands is a program of its own, and sees nothing that another has done."""

    def run_to_the_end(command: Callable[[], Value]) -> Value:
        with m.policy.own_budget(m, m.work.budget):
            command()
            m.finish()
        return NONE

    if len(commands) == 1:
        commands[0]()
    for command in commands if len(commands) > 1 else ():
        m.aside(partial(run_to_the_end, command))
