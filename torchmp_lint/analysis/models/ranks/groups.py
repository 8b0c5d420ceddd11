"""Whether a process group exists on this path, and the calls that make or need one."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from torchmp_lint.analysis.core import guards
from torchmp_lint.analysis.core.constants import across_traits
from torchmp_lint.analysis.core.containers import stored
from torchmp_lint.analysis.core.machine import Call, Machine, Path
from torchmp_lint.analysis.core.marking import with_traits
from torchmp_lint.analysis.core.process_state import GROUP_ENDED
from torchmp_lint.analysis.core.rank_events import (
    GroupLeftToLauncher,
    Joining,
    MissingGroup,
    Sign,
    WorkWithoutGroup,
)
from torchmp_lint.analysis.core.ranks import RANK, RANK_AMONG_MACHINES
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    COUNTER,
    FALSE,
    GLOBAL_RANK,
    NONE,
    TRUE,
    Bound,
    Const,
    External,
    Function,
    Key,
    Mark,
    Sequence,
    Unknown,
    Value,
    integer,
    options,
)
from torchmp_lint.analysis.models.python.environment import is_this_machine
from torchmp_lint.analysis.models.ranks.watching import (
    GROUP,
    Callee,
    Proceed,
    arguments_of,
    follows_all,
    is_rank,
    ledger,
    name_of,
    set_state,
    watches,
)
from torchmp_lint.analysis.models.torch.collectives import is_world
from torchmp_lint.knowledge import Knowledge, suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_ALONE = Const("alone")
"""In a group of one, or with a rank that cannot be told from other numbers."""
_LEFT_TO_LAUNCHER = Key("the framework that may have made the group")
_MAY_JOIN = "a library may make the process group"


@watches("joins_group")
def _join(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    arguments = arguments_of(m, subject, call)
    rank, count = arguments.get("rank"), integer(arguments.get("world_size"))
    is_followed = rank is None or across_traits(rank) & BY_RANK
    # A process that has a group of one cannot make another, whatever a library's fallback would do.
    stays_alone = m.state.cell.get(GROUP) == _ALONE and m.state.cell.get(GROUP_ENDED, FALSE) == FALSE
    has_others = bool(is_followed) and count != 1 and not stays_alone
    set_state(m, GROUP, TRUE if has_others else _ALONE)
    if GROUP_ENDED in m.state.cell:
        m.store.write(m.state, GROUP_ENDED, FALSE)
    if isinstance(rank, Unknown) and rank.traits & BY_RANK:
        ledger(m).rank = rank
        # However it was worked out, the variable holds the rank among all machines.
        written = dict(call.node.keywords).get("rank") if call.node else None
        if isinstance(written, (ir.Name, ir.Attribute)):
            m.assign(written, RANK_AMONG_MACHINES, call.site)
    if count == 1 or is_this_machine(arguments.get("init_method", NONE)):
        m.signal(call.site, Sign.ONE_MACHINE)
    ledger(m).joined_at = m.store.tick()
    m.emit(Joining(call.site, rank, has_others))
    return proceed()


@watches("torch.distributed.destroy_process_group")
def _end(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    result = _ask_the_group(m, subject, call, proceed)
    if is_world(arguments_of(m, subject, call)):
        m.store.write(m.state, GROUP_ENDED, TRUE)
    return result


@guards.handler.model
def _fall_back(m: Machine, tried: range, proceed: Path) -> Value | None:
    """A handler for a failed `init_process_group` is a path without a group, if it notes the failure.

    It may set or return `False`, or set the number of ranks to 1.
    """
    if ledger(m).joined_at not in tried or m.context.loops:
        return proceed()
    set_state(m, GROUP, FALSE)
    position, exits, result = len(m.store.trail), len(m.frame.exits), proceed()
    written = m.store.changes(position) if result else {}
    counts = (value for (_, key), value in written.items() if suggests("rank_count", str(key)))
    is_noted = FALSE in (*written.values(), *(way.value for way in m.frame.exits[exits:]))
    if (is_noted or Const(1) in counts) and ledger(m).joined_at in tried:
        m.signal(m.nowhere, Sign.GOES_ON_ALONE)
    return result


@watches("process")
def _number_the_ranks(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    """A loop that starts one process for each number does what `spawn` does."""
    args = call.keywords.get("args")
    if isinstance(args, Sequence) and m.context.loops and COUNTER in (items := stored(args)).values:
        values = tuple(RANK if each == COUNTER else each for each in items.values)
        call.keywords["args"] = m.new_sequence(args.site, replace(items, values=values), args.kind)
    return proceed()


@watches(".append")
def _add_a_callback(m: Machine, listed: Value, call: Call, proceed: Proceed) -> Value:
    """An older list that gets a function where the group is made has that function only in such a run."""
    is_code = isinstance(call.first, (External, Function, Bound))
    if is_code and isinstance(listed, Sequence) and listed.born < ledger(m).joined_at:
        listed.may_go_by_rank |= m.state.cell.get(GROUP) == TRUE
    return proceed()


@watches("accelerator")
def _join_through_accelerate(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    leave_to(m, "accelerate", call.site)
    set_state(m, GROUP, TRUE)
    return proceed()


def leave_to(m: Machine, framework: str, site: Site) -> None:
    """The framework makes a group only if there are several processes."""
    if m.state.cell.get(GROUP, FALSE) == FALSE:
        m.store.write(m.state, _LEFT_TO_LAUNCHER, Mark(site, framework))


def note_need(m: Machine, subject: Value, call: Call) -> None:
    name, context = subject.name if isinstance(subject, External) else "", m.context
    if not name.startswith("torch.") or ".checkpoint." in name or call.open:
        return
    is_assumed = context.serving or (context.forward and context.forward.is_assumed)
    if is_world(arguments_of(m, subject, call)) and not is_assumed:
        _if_without_group(m, MissingGroup, call.site, name_of(subject, call))
        if isinstance(made := m.state.cell.get(_LEFT_TO_LAUNCHER), Mark):
            m.emit(GroupLeftToLauncher(call.site, name_of(subject, call), True, made.text, made.site))


def note_work(m: Machine, site: Site) -> None:
    _if_without_group(m, WorkWithoutGroup, site, "")


def _if_without_group(m: Machine, kind: type[MissingGroup], site: Site, name: str) -> None:
    if FALSE in (state := options(m.state.cell.get(GROUP, FALSE))):
        m.emit(kind(site, name, is_sure=len(state) == 1))


def note_wrapper(m: Machine, subject: Value, call: Call) -> None:
    """Where a library may have made the group, a wrapper shows that it has."""
    note_need(m, subject, call)
    if (_MAY_JOIN,) in m.log.once and m.state.cell.get(GROUP, FALSE) == FALSE:
        m.emit(Joining(call.site, None, has_others=True, is_inferred=True))
        set_state(m, GROUP, TRUE)


@watches("rank needs_group")
def _ask_the_group(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    note_need(m, subject, call)
    return proceed() if is_rank(m) else with_traits(proceed(), 0, GLOBAL_RANK)


@watches("distributed_sampler")
def _build_sampler(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    arguments = arguments_of(m, subject, call)
    if any(arguments.get(name, NONE) == NONE for name in ("num_replicas", "rank")):
        note_need(m, subject, call)
    return proceed()


@follows_all
def _note_other_makers(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    subject = callee.subject
    name = _unknown_name(m, subject, call)
    is_likely = isinstance(subject, External) and _is_known_to_make_groups(m.knowledge, subject.name)
    if is_likely or (name and _may_set_ranks_up(name)):
        is_likely = is_likely or (suggests("sets_up", name) and suggests("of_groups", name))
        if m.first_time(_MAY_JOIN, m.context.process, is_likely):
            m.first_time(_MAY_JOIN)
            m.signal(call.site, Sign.MAY_JOIN, TRUE if is_likely else FALSE)
    return result


def _unknown_name(m: Machine, subject: Value, call: Call) -> str:
    """The name of what is called, if nothing else is known of it."""
    if isinstance(subject, Unknown):
        return call.name or subject.hint
    if not isinstance(subject, External) or m.knowledge.is_core(subject.name.partition(".")[0]):
        return ""
    return "" if m.knowledge.fact(subject.name) else subject.name


@lru_cache(maxsize=4096)
def _is_known_to_make_groups(knowledge: Knowledge, name: str) -> bool:
    library, fact = name.partition(".")[0], knowledge.fact(name)
    is_launcher = fact is not None and fact.kind == "launcher" and not fact.options.get("joins_group")
    if (fact and fact.kind == "joins_group") or suggests("sets_others_up", name.rpartition(".")[2]):
        return False
    is_its_job = not knowledge.is_core(library) and (is_launcher or suggests("makes_groups", library))
    return is_its_job or suggests("makes_groups", name)


def _may_set_ranks_up(name: str) -> bool:
    if not suggests("sets_ranks_up", name) or name.startswith("_"):
        return False
    return not any(suggests("sets_others_up", part) for part in name.split("."))
