"""Devices, and the calls that start CUDA in a process."""

from __future__ import annotations

from torchmp_lint.analysis.core.constants import as_flag, text_ends
from torchmp_lint.analysis.core.events import CudaUse, Transfer
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.process_state import CUDA_STARTED, DEFAULT_DEVICE, NVML_CHECK
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    CHOSEN,
    CPU,
    CUDA,
    MAYBE_MODULE,
    NONE,
    NUMBER,
    ON_REPLICA,
    OPTIONAL,
    REPLICA,
    UNKNOWN,
    UNSEEN,
    Const,
    Device,
    External,
    Mark,
    PerRank,
    Tensor,
    Text,
    Unknown,
    Value,
    integer,
    join_all,
    options,
)
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site

_WORST_FIRST = ("cuda", "chosen", "replica", "unseen", "cpu")
ONE_GPU = Device("cuda", indexed=True)


def start(m: Machine, site: Site, text: str) -> None:
    """After this, a forked child cannot use CUDA."""
    if CUDA_STARTED not in m.state.cell:
        m.store.write(m.state, CUDA_STARTED, Mark(site, text))


def use(m: Machine, site: Site, text: str, *, names_cuda: bool = False) -> None:
    """This starts CUDA, and fails in the forked child of a process that had started it."""
    if m.context.on_cpu and m.context.process.start and not names_cuda:
        return  # unless the call itself names CUDA, it concerns the chosen device
    if m.first_time("cuda", m.context.process):
        m.emit(CudaUse(site, text))
    start(m, site, text)


def transfer(m: Machine, site: Site, device: Device, text: str, *, names_cuda: bool = False) -> None:
    if device.may_be_cuda:
        if m.context.serving or m.context.forward:
            m.emit(Transfer(site, device))
        use(m, site, text, names_cuda=names_cuda)


def worst(devices: list[Device]) -> Device:
    return min(
        devices, key=lambda device: (_WORST_FIRST.index(device.kind), not device.indexed), default=UNSEEN
    )


def as_device(m: Machine, value: Value | None, *, certain: bool, spelled: str = "") -> Device | None:
    """The device that a value may name. Unless it is `certain` to be one, an unknown goes by its name."""
    found = [_one_device(m, option, certain, spelled) for option in options(value or NONE)]
    devices = [device for device in found if device]
    return worst(devices) if devices else None


def _one_device(m: Machine, value: Value, certain: bool, spelled: str) -> Device | None:
    if isinstance(value, Device):
        return value
    if isinstance(value, Tensor):
        return REPLICA if value.traits & ON_REPLICA else UNSEEN
    if isinstance(value, PerRank) or (isinstance(value, Const) and type(value.value) is int):
        return ONE_GPU if (integer(value) or 0) >= 0 else CPU
    if isinstance(value, (Const, Text)) and (name := text_ends(value)[0]):
        return Device("cuda", ":" in name) if name.startswith("cuda") else CPU
    if not isinstance(value, Unknown):
        return None
    if value.traits & ON_REPLICA:
        return REPLICA
    is_named_so = any(suggests("device", name) for name in (value.hint, spelled))
    if value.traits & OPTIONAL or not (certain or is_named_so):
        return UNSEEN
    return CHOSEN


def default_device(m: Machine) -> Device:
    return as_device(m, m.state.cell.get(DEFAULT_DEVICE), certain=True) or CPU


@function("device")
def _device(m: Machine, fact: Fact, call: Call) -> Value:
    arguments = call.named(fact)
    devices = []
    for option in options(arguments.get("type") or call.first):
        device = _one_device(m, option, True, "") or UNSEEN
        devices.append(ONE_GPU if device == CUDA and arguments.get("index", NONE) != NONE else device)
    return join_all(devices)


@function("default_device")
def _set_default(m: Machine, fact: Fact, call: Call) -> Value:
    spellings = [
        option.name if isinstance(option, External) else text_ends(option)[0]
        for option in options(call.first)
    ]
    device = CUDA if any("cuda" in spelling for spelling in spellings) else None
    if fact.short_name == "set_default_device":
        device = as_device(m, call.first, certain=True)
    m.store.write(m.state, DEFAULT_DEVICE, device or CPU)
    return NONE


@function("cuda_available")
def _is_available(m: Machine, fact: Fact, call: Call) -> Value:
    if m.host.has_cuda and NVML_CHECK not in m.state.cell:
        start(m, call.site, "`torch.cuda.is_available()`")
    return as_flag(m.host.has_cuda)


@function("cuda_question")
def _ask(m: Machine, fact: Fact, call: Call) -> Value:
    if m.host.has_cuda and not (fact.options.get("nvml") and NVML_CHECK in m.state.cell):
        start(m, call.site, f"`{fact.short_name}()`")
    return UNKNOWN


@function("device_count")
def _device_count(m: Machine, fact: Fact, call: Call) -> Value:
    return NUMBER


@function("cuda_call current_device")
def _cuda_call(m: Machine, fact: Fact, call: Call) -> Value:
    use(m, call.site, f"`{fact.name}()`", names_cuda=True)
    return CUDA if fact.kind == "current_device" else UNKNOWN


@function("gpu_model")
def _load_model(m: Machine, fact: Fact, call: Call) -> Value:
    """A library's model, which goes to the GPU if there is one, unless it is told otherwise."""
    given = call.named(fact).get("device", NONE)
    if call.open or given != NONE:
        device = as_device(m, given, certain=True) or UNSEEN
    else:
        device = CUDA if m.host.has_cuda else CPU
    if device.may_be_cuda:
        use(m, call.site, f"`{fact.short_name}()`, which loads a model on the GPU,")
    return Tensor(call.site, device, MAYBE_MODULE)
