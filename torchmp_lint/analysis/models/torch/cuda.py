"""Devices, and the calls that start CUDA in a process."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core.constants import as_flag, text_ends, truth
from torchmp_lint.analysis.core.containers import stored
from torchmp_lint.analysis.core.events import Action, CudaUse, Transfer
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.process_state import CUDA_STARTED, DEFAULT_DEVICE, NVML_CHECK
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.settled_tests import note_first
from torchmp_lint.analysis.core.values import (
    CHOSEN,
    CPU,
    CUDA,
    FROM_INPUT,
    INTEGER,
    LENGTH,
    MAYBE_MODULE,
    NONE,
    NUMBER,
    ON_REPLICA,
    OPTIONAL,
    REPLICA,
    TRUE,
    UNKNOWN,
    UNSEEN,
    Const,
    Device,
    Dictionary,
    External,
    PerRank,
    Sequence,
    Tensor,
    Text,
    Unknown,
    Value,
    constant,
    integer,
    join_all,
    options,
)
from torchmp_lint.analysis.models.torch import code_shapes
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site

_WORST_FIRST = ("cuda", "chosen", "mps", "replica", "unseen", "cpu")
ONE_GPU, MPS = Device("cuda", indexed=True), Device("mps")


def start(m: Machine, site: Site, text: str) -> None:
    """After this, a forked child cannot use CUDA."""
    note_first(m, CUDA_STARTED, site, text)


def use(m: Machine, site: Site, text: str, *, names_cuda: bool = False) -> None:
    """This starts CUDA, and fails in the forked child of a process that had started it."""
    if m.context.on_cpu and m.context.process.start and not names_cuda:
        return  # unless the call itself names CUDA, it concerns the chosen device
    if m.first_time("cuda", m.context.process):
        m.emit(CudaUse(site, text))
    start(m, site, text)


def transfer(m: Machine, site: Site, device: Device, text: str, *, names_cuda: bool = False) -> None:
    is_watched = device.may_be_cuda or device == MPS
    if is_watched and (m.context.serving or (m.context.forward and not _is_idle(m, site, device))):
        m.emit(Transfer(site, device))
    if device.may_be_cuda:
        use(m, site, text, names_cuda=names_cuda)


def _is_idle(m: Machine, site: Site, device: Device) -> bool:
    """Whether what is put on one fixed GPU is never used, so that it clashes with nothing."""
    function = m.frame.function
    return device.indexed and function is not None and code_shapes.is_never_read(function.node, site.at)


def worst(devices: list[Device]) -> Device:
    return min(
        devices,
        key=lambda device: (_WORST_FIRST.index(device.kind), not device.indexed, device.is_constant),
        default=UNSEEN,
    )


def as_device(m: Machine, value: Value | None, *, certain: bool, spelled: str = "") -> Device | None:
    """The device that a value may name. Unless it is `certain` to be one, an unknown goes by its name."""
    if value is None:
        return None
    choices = options(value)
    # Beside a device that is taken from a tensor, a fixed one is meant for runs without replicas.
    for taken in (REPLICA, UNSEEN) if m.context.forward else ():
        if taken in choices:
            return taken
    found = [_one_device(m, option, certain, spelled) for option in choices]
    devices = [device for device in found if device]
    if len(set(devices) - {CPU}) > 1:
        return replace(worst(devices), is_constant=False)
    return worst(devices) if devices else None


def _one_device(m: Machine, value: Value, certain: bool, spelled: str) -> Device | None:
    if isinstance(value, Device):
        return value
    if isinstance(value, Tensor):
        return REPLICA if value.traits & ON_REPLICA else UNSEEN
    if isinstance(value, PerRank) or (isinstance(value, Const) and type(value.value) is int):
        return Device("cuda", True, isinstance(value, Const)) if (integer(value) or 0) >= 0 else CPU
    if isinstance(value, (Const, Text)) and (name := text_ends(value)[0]):
        if name.startswith("cuda"):
            return Device("cuda", ":" in name, ":" in name and isinstance(value, Const))
        return MPS if name.startswith("mps") and m.host.has_mps else CPU
    if not isinstance(value, Unknown):
        return None
    if value.traits & ON_REPLICA:
        return REPLICA
    if value.traits & INTEGER and not value.traits & (LENGTH | FROM_INPUT):
        return ONE_GPU
    is_named_so = any(suggests("device", name) for name in (value.hint, spelled))
    if value.traits & OPTIONAL or not (certain or is_named_so):
        return UNSEEN
    return CHOSEN


def default_device(m: Machine) -> Device:
    return as_device(m, m.context.device or m.state.cell.get(DEFAULT_DEVICE), certain=True) or CPU


@function("device")
def _device(m: Machine, fact: Fact, call: Call) -> Value:
    arguments = call.named(fact)
    devices = []
    for option in options(arguments.get("type") or call.first):
        device = _one_device(m, option, True, "") or UNSEEN
        if device == CUDA and (index := arguments.get("index", NONE)) != NONE:
            device = replace(ONE_GPU, is_constant=isinstance(index, Const))
        devices.append(device)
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
    if device and device.may_be_cuda:
        m.signal(call.site, Action.GPU_BY_DEFAULT)
    return NONE


@function("cuda_available")
def _is_available(m: Machine, fact: Fact, call: Call) -> Value:
    if m.host.has_cuda and NVML_CHECK not in m.state.cell:
        start(m, call.site, "`torch.cuda.is_available()`")
    return as_flag(m.host.has_cuda)


@function("mps_available")
def _has_mps(m: Machine, fact: Fact, call: Call) -> Value:
    return NUMBER if m.host.has_mps else as_flag(False)


@function("cuda_question")
def _ask(m: Machine, fact: Fact, call: Call) -> Value:
    arguments = call.named(fact)
    if not _concerns_cuda(m, arguments) or not m.host.has_cuda:
        return UNKNOWN
    # Autocast to bfloat16 asks whether the GPU supports it.
    if fact.options.get("starts") or arguments.get("dtype") == External("torch.bfloat16"):
        use(m, call.site, f"`{fact.short_name}()`")
    elif not (fact.options.get("nvml") and NVML_CHECK in m.state.cell):
        start(m, call.site, f"`{fact.short_name}()`")
    return UNKNOWN


@function("fork_rng")
def _fork_rng(m: Machine, fact: Fact, call: Call) -> Value:
    """It saves the generator of each GPU that it is given, or else of all that there are."""
    arguments = call.named(fact)
    devices = arguments.get("devices", NONE)
    has_none = all(isinstance(each, Sequence) and stored(each).count == 0 for each in options(devices))
    if not has_none and _concerns_cuda(m, arguments) and m.host.has_cuda:
        use(m, call.site, f"`{fact.name}()`")
    return UNKNOWN


def _concerns_cuda(m: Machine, arguments: dict[str, Value]) -> bool:
    """Whether a call is not switched off, and is about CUDA if it names a type of device."""
    device = as_device(m, arguments.get("device_type") or arguments.get("device") or CUDA, certain=False)
    return truth(arguments.get("enabled", TRUE)) is not False and (device is None or device.may_be_cuda)


@function("current_accelerator")
def _current_accelerator(m: Machine, fact: Fact, call: Call) -> Value:
    if truth(call.get(0, "check_available") or NONE):
        _is_available(m, fact, call)
    return CUDA if m.host.has_cuda else NONE


def mapped_device(m: Machine, device_map: Value | None) -> Device | None:
    """Where Hugging Face's `device_map` puts a model, or the first GPU among its parts."""
    places = [
        place
        for option in options(device_map or NONE)
        for place in (stored(option).values if isinstance(option, Dictionary) else (option,))
    ]
    if any(constant(place) in ("auto", "balanced", "balanced_low_0", "sequential") for place in places):
        return CUDA if m.host.has_cuda else CPU
    return as_device(m, join_all(places), certain=False) if places else None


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
