"""Functions that run another in new processes, such as `torch.multiprocessing.spawn`."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import guards
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Action, BadLaunch
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.rank_events import Reading
from torchmp_lint.analysis.core.ranks import RANK
from torchmp_lint.analysis.core.registry import function, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    NONE,
    SMALL,
    TRUE,
    UNKNOWN,
    Const,
    Dictionary,
    External,
    Function,
    Instance,
    Items,
    PerRank,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    instances,
    integer,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of, call_with, own_method
from torchmp_lint.analysis.models.python.callables import unbind
from torchmp_lint.analysis.processes import children
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax import ir


@function("launcher")
def _launch(m: Machine, fact: Fact, call: Call) -> Value:
    spellings = fact.options.get("spellings", {})
    arguments = {spellings.get(name, name): value for name, value in call.named(fact).items()}
    target, args, site = arguments.get("fn") or call.first, arguments.get("args"), call.site
    count = integer(arguments.get("nprocs", Const(fact.options.get("processes"))))
    if fact.options.get("loose_arguments"):
        inner, args = Call(site), m.new_tuple(site, *call.values[1:])
        inner.open = True
    else:
        inner = call_with(m, site, args)
    if fact.options.get("rank"):
        inner = inner.with_args(Const(0) if count == 1 else RANK, *inner.args)
        _check_signature(m, target, args, inner, _variable_given_as_args(call))
    if count == 1 and fact.options.get("inline_when_single"):
        return m.call(target, inner)

    def in_child() -> Value:
        if fact.options.get("joins_group"):
            m.call(External("torch.distributed.init_process_group"), Call(site))
        return m.call(target, inner)

    def start() -> Value:
        launcher = m.new_instance(site, fact, daemon=arguments.get("daemon", NONE))
        boundary = boundary_of(launcher, "launcher", f"`{fact.short_name}`", count)
        chosen = children.chosen_method(arguments.get(fact.options.get("method_from", "")), site)
        started = children.start(
            m, boundary, site, chosen or own_method(m, launcher), {"fn": target, "args": args}
        )
        started.targets.append(target)
        children.run_in_child(m, started, in_child)
        if truth(arguments.get("join", TRUE)):
            m.signal(site, Action.JOIN, launcher)
        return launcher

    if count is None and fact.options.get("joins_group") and fact.options.get("inline_when_single"):
        # A run on one GPU has no group and no wrapper, so it may fail in ways of its own.
        several = Reading(frozenset({"world_size"}), means_ranks=True)
        return guards.follow(m, "test", (start, partial(m.call, target, inner)), several) or UNKNOWN
    return start()


@initialiser("elastic_launch")
def _configure(m: Machine, launch: Instance, call: Call) -> None:
    keep_arguments(m, launch, call)


@method("elastic_launch", "__call__")
def _launch_elastic(m: Machine, launch: Instance, call: Call) -> Value:
    entrypoint = launch.cell.get("entrypoint", NONE)
    if launch.fact is None or all(isinstance(option, (Const, Text)) for option in options(entrypoint)):
        return UNKNOWN  # a command line, which is run as a program of its own
    configs = instances(launch.cell.get("config"))
    chosen = configs[0].cell.get("start_method", NONE) if configs else UNKNOWN
    args = m.new_sequence(call.site, Items(call.args, exact=not call.extra), "tuple")
    _launch(
        m, launch.fact, Call(call.site, keywords={"fn": entrypoint, "args": args, "start_method": chosen})
    )
    return UNKNOWN


def _variable_given_as_args(call: Call) -> str:
    written = dict(call.node.keywords).get("args") if call.node else None
    return written.name if isinstance(written, ir.Name) else ""


def _check_signature(m: Machine, target: Value, args: Value | None, call: Call, variable: str) -> None:
    if type(target) is Union and type(args) is not Union:
        # Any entry of a table of tasks may be the one that is picked.
        for each in target.options:
            _check_signature(m, each, args, call.with_args(*call.args), variable)
        return
    if isinstance(target, Instance) and defines(target.cls, "__call__"):
        target = m.attribute(target, "__call__", call.site)
    callee, full = unbind(target, call)
    known = callee if isinstance(callee, Function) else None
    # In `spawn(main, args=(config))` for `main(rank, config)`, the comma is missing whatever `config` is.
    is_the_one_argument = (
        known is not None
        and [(p.name, p.kind) for p in known.node.parameters[1:]] == [(variable, "plain")]
        and isinstance(args, Unknown)
        and not args.traits & FOREIGN
    )
    if is_the_one_argument or (args is not None and all(map(_is_not_a_sequence, options(args)))):
        m.emit(BadLaunch(call.site, "args-not-sequence", "`args` is not a tuple or list", known))
        call.args, call.open = call.args[:1], True
        return
    if known is None or not known.signature_known or full.extra or full.open:
        return
    parameters = known.node.parameters
    places = [parameter for parameter in parameters if parameter.kind == "plain"]
    given = len(full.args)
    has_rest = any(parameter.kind == "*" for parameter in parameters)
    missing = [p.name for p in places[given:] if p.default is None and p.name not in full.keywords]
    twice = [p.name for p in places[:given] if p.name in full.keywords]
    name, offset = known.node.name, given - len(call.args)
    if given > len(places) and not has_rest:
        text = f"`{name}` gets {len(call.args)} arguments, the rank first, and takes {len(places) - offset}"
        has_rank = len(places) > offset and suggests("rank_parameter", places[offset].name)
        lacks_rank = given == len(places) + 1 and not has_rank
        m.emit(BadLaunch(call.site, "no-rank" if lacks_rank else "too-many", text, known))
        call.args = call.args[:-1] if has_rank else call.args[1:]
    elif missing or twice:
        text = f"gets no value for `{missing[0]}`" if missing else f"gets two values for `{twice[0]}`"
        m.emit(
            BadLaunch(
                call.site,
                "too-few" if missing else "twice",
                f"`{name}` {text} from the rank and `args`",
                known,
            )
        )


def _is_not_a_sequence(args: Value) -> bool:
    if isinstance(args, Instance):
        cls = args.cls
        return not (cls and (cls.has_unknown_base or cls.is_tuple or defines(cls, "__iter__")))
    return isinstance(args, (Const, Text, Dictionary, Function, Tensor, PerRank)) or bool(
        traits_of(args) & SMALL
    )
