"""accelerate's `Accelerator`, and the state objects that have the same methods."""

from __future__ import annotations

from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.events import FIRST_RANK, OTHER_RANK, Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.ranks import RANK_AMONG_MACHINES
from torchmp_lint.analysis.core.registry import attribute, initialiser, keep_arguments, method
from torchmp_lint.analysis.core.surroundings import shape
from torchmp_lint.analysis.core.values import (
    ANYTHING,
    FALSE,
    NONE,
    UNKNOWN,
    Instance,
    Tensor,
    Unknown,
    Value,
    instances,
    integer,
    join_all,
    options,
)
from torchmp_lint.analysis.models.ranks.freezing import is_frozen
from torchmp_lint.analysis.models.torch import collectives, wrappers
from torchmp_lint.analysis.models.torch.modules import hand_to_framework
from torchmp_lint.analysis.models.torch.wrapped_paths import WRAPPERS
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_OPERATIONS = {"gather": "all_gather", "gather_for_metrics": "all_gather", "reduce": "all_reduce"}


@initialiser("accelerator")
def _configure(m: Machine, accelerator: Instance, call: Call) -> None:
    keep_arguments(m, accelerator, call)
    m.signal(call.site, Action.JOINS_GROUP)


@attribute("accelerator", "state")
def _state(m: Machine, accelerator: Instance, site: Site) -> Value:
    return accelerator


@attribute("accelerator", "process_index")
def _global_rank(m: Machine, accelerator: Instance, site: Site) -> Value:
    return RANK_AMONG_MACHINES


@method("accelerator", "prepare prepare_data_loader prepare_model")
def _prepare(m: Machine, accelerator: Instance, call: Call) -> Value:
    given = take_over(m, call, uses_gpu=truth(accelerator.cell.get("cpu", FALSE)) is not True)
    if call.extra or truth(call.keywords.get("evaluation_mode", FALSE)) is not False:
        return given
    spelled = [getattr(each, "name", "") for each in call.node.args] if call.node else []
    spelled += [""] * len(call.args)
    prepared = [
        wrappers.perhaps_wrapped(m, value, "torch.nn.DistributedDataParallel", call.site)
        if _is_a_model(m, value, name) and not is_frozen(m, value)
        else value
        for value, name in zip(call.args, spelled, strict=False)
    ]
    return prepared[0] if len(prepared) == 1 else m.new_tuple(call.site, *prepared)


def _is_a_model(m: Machine, value: Value, name: str) -> bool:
    if known := instances(value):
        return all(each.is_module and each.kind not in WRAPPERS for each in known)
    is_named_so = suggests("model", name) and not suggests("serves_a_model", name)
    is_unknown = all(isinstance(each, (Unknown, Tensor)) for each in options(value))
    return is_unknown and (is_named_so or _is_asked_for_parameters(m, name))


def _is_asked_for_parameters(m: Machine, name: str) -> bool:
    """Whether the running code takes the weights of a variable of this name, as it does for an optimizer."""
    calls = (node for node in walk(m.code.block(m.frame.file, m.frame.chunk)) if isinstance(node, ir.Call))
    return any(
        isinstance(call.callee, ir.Attribute)
        and call.callee.name in ("parameters", "named_parameters")
        and shape(call.callee.base) == name
        for call in calls
    )


@method("accelerator", "unwrap_model")
def _unwrap(m: Machine, accelerator: Instance, call: Call) -> Value:
    return wrappers.unwrapped(call.first)


@method("accelerator", "accumulate no_sync clip_grad_norm_ clip_grad_value_")
def _look_at_model(m: Machine, accelerator: Instance, call: Call) -> Value:
    """These are given the model or its weights, and make no pass through it."""
    return UNKNOWN


@method("accelerator", "register_save_state_pre_hook register_load_state_pre_hook")
def _add_hook(m: Machine, accelerator: Instance, call: Call) -> Value:
    m.store.write(accelerator, call.name.removeprefix("register_"), call.first)
    return UNKNOWN


@method("accelerator", "save_state load_state")
def _run_hook(m: Machine, accelerator: Instance, call: Call) -> Value:
    if hook := accelerator.cell.get(f"{call.name}_pre_hook"):
        m.call(hook, Call(call.site).spread(ANYTHING))
    return UNKNOWN


def take_over(m: Machine, call: Call, *, uses_gpu: bool) -> Value:
    """A framework takes charge of the models and loaders in this call, and hands them back."""
    given = join_all(call.args)
    hand_to_framework(given, uses_gpu=uses_gpu)
    for model in instances(given):
        model.notes.may_be_wrapped = True
    for loader in instances(given, "loader"):
        loader.notes.managed = True
    return call.args[0] if len(call.args) == 1 else m.new_tuple(call.site, *call.args)


# `save_state` and `save_model` are left out: with plain DDP they may be called on one rank.
@method(
    "accelerator",
    "wait_for_everyone main_process_first local_main_process_first "
    "gather gather_for_metrics reduce pad_across_processes check_trigger backward",
)
def _wait(m: Machine, accelerator: Instance, call: Call) -> Value:
    if call.name == "backward":
        m.signal(call.site, Action.BACKWARD)
    collectives.emit(m, call.site, call.name, _OPERATIONS.get(call.name, ""))
    return UNKNOWN


@method("accelerator", "on_main_process on_local_main_process on_process on_local_process")
def _decorator(m: Machine, accelerator: Instance, call: Call) -> Value:
    index = call.get(1, "process_index") or call.keywords.get("local_process_index")
    decorator = m.new_instance(call.site, Fact("rank_decorator"), index=index or NONE)
    return _decorate(m, decorator, call) if call.get(0, "function") else decorator


@method("rank_decorator", "__call__")
def _decorate(m: Machine, decorator: Instance, call: Call) -> Value:
    return collectives.restricted(call.first, OTHER_RANK if integer(decorator.cell["index"]) else FIRST_RANK)
