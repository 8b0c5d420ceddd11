"""Ranks and distributed samplers."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import RANK
from torchmp_lint.analysis.core.registry import function, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.values import (
    NONE,
    TRUE,
    UNKNOWN,
    Instance,
    PerRank,
    Value,
)
from torchmp_lint.knowledge import Fact


@function("joins_group")
def _join(m: Machine, fact: Fact, call: Call) -> Value:
    m.signal(call.site, Action.JOINS_GROUP)
    return NONE


@function("rank")
def _rank(m: Machine, fact: Fact, call: Call) -> Value:
    return RANK


@function("assumed_distributed")
def _assumed(m: Machine, fact: Fact, call: Call) -> Value:
    # True on every rank; the other branch is still followed, on no rank.
    return PerRank(TRUE, TRUE)


@initialiser("distributed_sampler batch_sampler")
def _sampler(m: Machine, sampler: Instance, call: Call) -> None:
    keep_arguments(m, sampler, call)
    if call.open and "shuffle" not in sampler.cell:
        m.store.write(sampler, "shuffle", UNKNOWN)


@method("distributed_sampler", "set_epoch")
def _set_epoch(m: Machine, sampler: Instance, call: Call) -> Value:
    m.signal(call.site, Action.SET_EPOCH, sampler)
    return NONE
