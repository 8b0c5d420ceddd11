"""Ranks and distributed samplers."""

from __future__ import annotations

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import targets_in
from torchmp_lint.analysis.core.ranks import RANK, RANK_AMONG_MACHINES
from torchmp_lint.analysis.core.registry import function, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.surroundings import names_in
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    NONE,
    SMALL,
    TRUE,
    UNKNOWN,
    Function,
    Instance,
    PerRank,
    Unknown,
    Value,
    held_traits,
    instances,
    some_of,
)
from torchmp_lint.analysis.models.ranks import lone_modules
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir

IN_ORDER, SHUFFLED = Unknown("<sequential sampler>"), Unknown("<random sampler>")
SELF_SEEDED = Unknown("<random sampler with a generator>")


@function("joins_group")
def _join(m: Machine, fact: Fact, call: Call) -> Value:
    m.signal(call.site, Action.JOINS_GROUP)
    return NONE


@function("rank")
def _rank(m: Machine, fact: Fact, call: Call) -> Value:
    if call.values:
        return RANK
    lone_modules.note_need(m, fact, call)
    return RANK_AMONG_MACHINES


@function("needs_group")
def _ask_the_group(m: Machine, fact: Fact, call: Call) -> Value:
    if not call.values:
        lone_modules.note_need(m, fact, call)
    return UNKNOWN


@function("plain_sampler")
def _plain_sampler(m: Machine, fact: Fact, call: Call) -> Value:
    if held_traits(*call.values) & BY_RANK:
        return UNKNOWN
    if (generator := call.keywords.get("generator", NONE)) != NONE:
        return SELF_SEEDED if instances(generator, "rng") == [generator] else UNKNOWN
    return SHUFFLED if fact.options.get("shuffles") else IN_ORDER


@function("assumed_distributed")
def _assumed(m: Machine, fact: Fact, call: Call) -> Value:
    # True on every rank; the other branch is still followed, on no rank.
    return PerRank(TRUE, TRUE)


@initialiser("distributed_sampler batch_sampler")
def _sampler(m: Machine, sampler: Instance, call: Call) -> None:
    sampler.notes.route = surroundings.route_to(m, call.site)
    keep_arguments(m, sampler, call)
    if call.open and "shuffle" not in sampler.cell:
        m.store.write(sampler, "shuffle", UNKNOWN)


def goes_by_epoch(sampler: Instance) -> bool:
    """Whether its order depends on the number that `set_epoch` gives it, and it does not count by itself."""
    own = find(sampler.cls, "__iter__") if sampler.cls else None
    if not isinstance(own, Function):
        return own is None
    return "epoch" in names_in(own.node.body) - names_in(tuple(targets_in(own.node.body)))


@method("distributed_sampler", "__iter__")
def _indices(m: Machine, sampler: Instance, call: Call) -> Value:
    return m.new_sequence(call.site, some_of([Unknown(traits=SMALL | BY_RANK)]), "iterator")


@method("distributed_sampler", "set_epoch")
def _set_epoch(m: Machine, sampler: Instance, call: Call) -> Value:
    is_fixed = call.node is not None and all(type(each) is ir.Literal for each in call.node.args[:1])
    m.signal(call.site, Action.SET_EPOCH, sampler, "fixed" if is_fixed and call.args else "")
    return NONE
