"""FSDP, whose models gather their parameters from all the ranks."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.values import UNKNOWN, Instance, Value, instances, options
from torchmp_lint.analysis.models.torch import collectives
from torchmp_lint.analysis.models.torch.modules import hand_to_framework, tree
from torchmp_lint.knowledge import Fact


@function("fully_shard")
def _fully_shard(m: Machine, fact: Fact, call: Call) -> Value:
    m.signal(call.site, Action.JOINS_GROUP)
    hand_to_framework(call.first, uses_gpu=False)
    for module in instances(call.first):
        module.notes.sharded = True
    return call.first


@function("gathers_shards")
def _gather(m: Machine, fact: Fact, call: Call) -> Value:
    """FSDP's own functions are given a sharded model, even if the analysis has lost it."""
    models = instances(call.first)
    is_sharded = any(part.notes.sharded for model in models for part in tree(model))
    if fact.options.get("takes_any_model"):
        # Without `options`, `fully_shard`'s models hand out each rank's own shards.
        is_sharded = is_sharded and ("options" in call.keywords or bool(instances(call.first, "ddp")))
    if is_sharded or not (models or fact.options.get("takes_any_model")):
        collectives.emit(m, call.site, fact.short_name)
    return UNKNOWN


@function("fsdp_state_type")
def _choose_state_type(m: Machine, fact: Fact, call: Call) -> Value:
    """Its block is there to ask for a `state_dict`, which goes unseen if the model is unknown."""
    kinds = options(call.get(1, "state_dict_type") or UNKNOWN)
    if not instances(call.first) and all(
        getattr(kind, "name", "").endswith("FULL_STATE_DICT") for kind in kinds
    ):
        collectives.emit(m, call.site, "the FSDP model's `state_dict`")
    return UNKNOWN


@method("ddp", "clip_grad_norm_ summon_full_params")
def _gathering_method(m: Machine, wrapper: Instance, call: Call) -> Value:
    if wrapper.notes.sharded:
        collectives.emit(m, call.site, call.name)
    return UNKNOWN
