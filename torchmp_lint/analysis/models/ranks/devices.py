"""Which GPU a rank chooses: its own, a fixed one, or the one with the number of its global rank."""

from __future__ import annotations

from torchmp_lint.analysis.core.constants import across_traits
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.rank_events import RankAsDevice, Sign
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    CPU,
    CUDA,
    GLOBAL_RANK,
    Const,
    Container,
    Device,
    Items,
    Value,
    constant,
    held,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.ranks.watching import Callee, follows_all, ledger
from torchmp_lint.knowledge import suggests

_TAKE_A_DEVICE = ("to", "cuda", "device", "set_device", "set_device_index", "set_default_device")
_KEYWORDS = ("device", "device_id", "device_ids", "output_device", "map_location", "device_map")


@follows_all
def _note_device(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    _, name, kind = callee
    if suggests("sets_the_device", name) or (name == "device" and kind == "cuda_call"):
        m.signal(call.site, Sign.SETS_DEVICE)
    given = [(f"`{key}=`", call.keywords[key]) for key in _KEYWORDS if key in call.keywords]
    if name in _TAKE_A_DEVICE and constant(call.get(0)) != "cpu":
        given += [(f"`{name}()`", value) for value in call.args[:2]]
    elif name == "DistributedDataParallel" and kind == "ddp":
        given += [("`device_ids`", value) for value in call.args[1:2]]
    for text, value in given:
        if name != "load" and not (name == "device" and kind):  # that only names one
            _note_choice(m, value, call)
        if _is_global_rank(m, value):
            offered = (option for each in m.log.made for option in each.notes.options)
            m.emit(RankAsDevice(call.site, text, any(suggests("machines", option) for option in offered)))
    return result


def _note_choice(m: Machine, device: Value, call: Call) -> None:
    chosen = [each for each in options(device) if each not in (CPU, Const("cpu"))]
    is_first_gpu = bool(chosen) and all(map(is_one_gpu, chosen))
    if (is_first_gpu or across_traits(device) & BY_RANK) and m.first_time(
        "device", is_first_gpu, m.context.process
    ):
        m.signal(call.site, Sign.FIXED_DEVICE if is_first_gpu else Sign.OWN_DEVICE)


def is_one_gpu(place: Value) -> bool:
    return place.is_constant if isinstance(place, Device) else str(constant(place)).startswith("cuda:")


def is_current_gpu(place: Value) -> bool:
    return place in (CUDA, Const("cuda"))


def _is_global_rank(m: Machine, value: Value) -> bool:
    """A constant beside it is for runs without a group. Anything else may be the local rank."""
    parts = [each for each in held(value) if not isinstance(each, (Const, Container, Items))]
    return bool(parts) and all(traits_of(each) & GLOBAL_RANK or each is ledger(m).rank for each in parts)
