"""Libraries that read the command line and call the program's functions: argparse, click, typer and fire."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torchmp_lint.analysis.core import containers, names, ranks, settled_tests, twins
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    FALSE,
    NEVER,
    NONE,
    TRUE,
    UNKNOWN,
    Class,
    Dictionary,
    Function,
    Instance,
    Items,
    Key,
    Module,
    Sequence,
    Setting,
    Unknown,
    Value,
    constant,
    instances,
    join,
    join_all,
    options,
)
from torchmp_lint.analysis.models.python import library_state
from torchmp_lint.knowledge import Fact
from torchmp_lint.knowledge.effects import LEADING
from torchmp_lint.syntax.places import Site

_CALLBACK, _SUBCOMMANDS = Key("callback"), Key("subcommands")
_AFTERWARDS, _CHAINS = Key("result callback"), Key("chains its commands")
_FLAGS = {"store_true": TRUE, "store_false": FALSE}
_CONTEXT = Key("the context of the running command")


@function("argument_parser")
def _parser(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact)


@method("argument_parser", "add_argument")
def _add_argument(m: Machine, parser: Instance, call: Call) -> Value:
    spellings = map(constant, (*call.args, call.keywords.get("dest")))
    own = [each.lstrip("-").replace("-", "_") for each in spellings if isinstance(each, str)]
    stored = _FLAGS.get(constant(call.keywords.get("action")))
    # A flag that stores its own default changes nothing, unless another option shares its name.
    for name in own:
        if stored and stored == call.keywords.get("default") and name not in parser.notes.options:
            m.store.write(parser, name, stored)
        else:
            _free(m, parser, name)
    parser.notes.options += tuple(own)
    choices = call.keywords.get("choices")
    offered = containers.stored(choices).values if isinstance(choices, Sequence) else ()
    given = map(constant, (call.keywords.get("default"), *offered))
    if texts := tuple(dict.fromkeys(each for each in given if isinstance(each, str))):
        known = m.interpreters.spellings
        known.update({name: tuple(dict.fromkeys((*known.get(name, ()), *texts))) for name in own})
    return UNKNOWN


def _free(m: Machine, parser: Instance, *freed: str) -> None:
    """These options can be changed after all."""
    for name in freed:
        if parser.cell.get(name) in _FLAGS.values():
            m.store.write(parser, name, settled_tests.option(parser.site, name))


@method("argument_parser", "add_argument_group add_mutually_exclusive_group add_subparsers add_parser")
def _part(m: Machine, parser: Instance, call: Call) -> Value:
    """One parser stands for all its parts, because any subcommand may be the one that is given."""
    return parser


@method("argument_parser", "set_defaults")
def _set_defaults(m: Machine, parser: Instance, call: Call) -> Value:
    _free(m, parser, *(parser.notes.options if call.open else call.keywords))
    for name, value in call.keywords.items():
        # A plain default says nothing, but a name from a config picks its class until it is overridden.
        names_in_config = [each for each in options(value) if isinstance(each, Setting)]
        if names_in_config:
            m.store.write(parser, name, join_all(names_in_config))
        elif not isinstance(value, Unknown) and constant(value) is None and value != NONE:
            m.store.write(parser, name, join(parser.cell.get(name, value), value))
    return NONE


@method("argument_parser", "parse_args parse_known_args")
def _parse(m: Machine, parser: Instance, call: Call) -> Value:
    # A default proves nothing about an option: users pass their own.
    if given := call.get(1, "namespace"):
        for settings in instances(given):
            twins.note_override(m, settings, call.site)
        _free(m, parser, *parser.notes.options)
    namespace = m.new_instance(call.site, m.knowledge.fact("argparse.Namespace"))
    namespace.cell.update(
        (name, ranks.by_name(name) or settled_tests.option(parser.site, name))
        for name in parser.notes.options
    )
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


@method("command", "command group callback result_callback resultcallback")
def _decorator_of(m: Machine, parent: Instance, call: Call) -> Value:
    return _decorator(m, parent, call)


def _decorator(m: Machine, parent: Instance | None, call: Call) -> Value:
    decorator = m.new_instance(call.site, Fact("command_decorator", call.name))
    decorator.notes.target = parent
    decorator.cell[_CHAINS] = call.keywords.get("chain", FALSE)
    is_bare = isinstance(call.get(0), Function) or instances(call.get(0), "command_argument")
    return _decorate(m, decorator, call) if is_bare else decorator


@method("command_decorator", "__call__")
def _decorate(m: Machine, decorator: Instance, call: Call) -> Value:
    command = m.new_instance(call.site, Fact("command"))
    command.cell.update({_CALLBACK: call.first, _CHAINS: decorator.cell[_CHAINS]})
    for parent in instances(decorator.notes.target):
        if decorator.fact and decorator.fact.name == "callback":
            m.store.write(parent, _CALLBACK, call.first)
        elif decorator.fact and decorator.fact.name.startswith("result"):
            m.store.write(parent, _AFTERWARDS, call.first)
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
def _start(m: Machine, command: Instance, call: Call) -> Value:
    context = m.new_instance(call.site, Fact("command_context"))
    if "obj" in call.keywords:
        context.cell["obj"] = call.keywords["obj"]
    m.store.write(m.state, _CONTEXT, context)
    return _run_command(m, command, call.site, ())


def _run_command(m: Machine, command: Instance, site: Site, groups: tuple[Instance, ...]) -> Value:
    """A group's own function runs first, and then any one of its commands."""
    result = _call_with_options(m, command.cell.get(_CALLBACK, UNKNOWN), site)
    groups += (command,)
    subcommands = [
        each for each in instances(command.cell.get(_SUBCOMMANDS), "command") if each not in groups
    ]
    steps = [partial(_run_command, m, each, site, groups) for each in subcommands]
    if _AFTERWARDS in command.cell:
        is_chain = command.cell.get(_CHAINS) == TRUE
        parts = [steps] if is_chain else [[each] for each in steps]
        steps = [partial(_with_results, m, command, each, site) for each in parts]
    _one_of(m, list(steps))
    return UNKNOWN if steps else result


def _with_results(m: Machine, group: Instance, steps: list[partial[Value]], site: Site) -> Value:
    """A group's result callback gets what its command returns, or a list of that from a chain of them."""
    results = tuple(step() for step in steps)
    given = m.new_sequence(site, Items(results)) if group.cell.get(_CHAINS) == TRUE else results[0]
    return m.call(group.cell[_AFTERWARDS], Call.from_outside(site, given))


@function("command_argument")
def _pass_context(m: Machine, fact: Fact, call: Call) -> Value:
    wrapper = m.new_instance(call.site, fact)
    wrapper.notes.target = call.first
    return wrapper


@method("command_argument", "__call__")
def _call_with_context(m: Machine, wrapper: Instance, call: Call) -> Value:
    given = m.state.cell.get(_CONTEXT, UNKNOWN)
    if wrapper.option("passes") == "obj":
        given = m.attribute(given, "obj", call.site)
    return m.call(wrapper.notes.target or UNKNOWN, call.with_args(given, *call.args))


@method("command_context", "ensure_object")
def _ensure_object(m: Machine, context: Instance, call: Call) -> Value:
    if context.cell.get("obj", NONE) == NONE:
        m.store.write(context, "obj", m.call(call.first, Call(call.site)))
    return context.cell["obj"]


@method("command_context", "invoke forward")
def _invoke_another(m: Machine, context: Instance, call: Call) -> Value:
    arguments = call.with_args(*call.args[1:])
    arguments.open = True
    callees = (
        each.cell.get(_CALLBACK, each) if isinstance(each, Instance) else each for each in options(call.first)
    )
    return m.call(join_all(callees), arguments)


@method("command_context", "exit abort fail")
def _exit(m: Machine, context: Instance, call: Call) -> Value:
    return NEVER


@function("invoker")
def _invoke(m: Machine, fact: Fact, call: Call) -> Value:
    if "gives" in fact.options:
        library_state.give(m, fact.options["gives"], call.site)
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


def _members(m: Machine, owner: Module | Instance, site: Site) -> list[Value]:
    """Its public functions that lead to a boundary. Imported ones count if a module has none of its own."""
    holders = [owner] if isinstance(owner, Module) else owner.cls.order if owner.cls else ()
    own: list[str] = []
    imported: list[str] = []
    for name, value in {
        name: value for each in reversed(holders) for name, value in each.cell.items()
    }.items():
        if isinstance(name, str) and not name.startswith("_"):
            found = options(names.settle(value))[0]
            is_command = isinstance(found, Function) and found is not m.frame.function
            if is_command and m.policy.effects_of(m, found) & LEADING:
                is_own = isinstance(found, Function) and (found.owner or found.module is owner)
                (own if is_own else imported).append(name)
    return [m.attribute(owner, name, site) for name in own or imported]


def _call_with_options(m: Machine, callback: Value, site: Site) -> Value:
    call = Call(site)
    call.open = True
    # typer gives the context to the parameter that is annotated with its class.
    for parameter in callback.node.parameters if isinstance(callback, Function) else ():
        if parameter.annotation.rpartition(".")[2] == "Context" and _CONTEXT in m.state.cell:
            call.keywords[parameter.name] = m.state.cell[_CONTEXT]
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
