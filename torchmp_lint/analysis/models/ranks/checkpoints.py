"""Saving and loading, where several ranks may do so at once."""

from __future__ import annotations

from torchmp_lint.analysis.core.constants import across_traits
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.marking import with_traits
from torchmp_lint.analysis.core.rank_events import Load, Save, Sign, Use
from torchmp_lint.analysis.core.readings import receiver_of
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    CPU,
    DEVICE,
    KEPT_ON_CPU,
    NONE,
    UNKNOWN,
    UNSEEN,
    Device,
    Instance,
    Items,
    Tensor,
    Unknown,
    Value,
    held,
    held_traits,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.ranks.devices import is_current_gpu, is_one_gpu
from torchmp_lint.analysis.models.ranks.watching import (
    Callee,
    Proceed,
    arguments_of,
    follows_all,
    is_rank,
    ledger,
    watches,
)
from torchmp_lint.analysis.models.torch import cuda, scripting
from torchmp_lint.analysis.models.torch.modules import device_of
from torchmp_lint.knowledge import suggests


def _path(given: Value) -> Value:
    """The path of a file that may be open already."""
    path = join_all(
        each.notes.path or UNKNOWN if isinstance(each, Instance) else each for each in options(given)
    )
    return Unknown(traits=BY_RANK) if across_traits(path) & BY_RANK else path


def _device_of_weights(model: Value) -> Device:
    """A wrapper's weights are wherever the model inside it has been put."""
    if not isinstance(model, Instance):
        return model.device if isinstance(model, Tensor) else UNSEEN
    if model.kind != "ddp":
        return device_of(model)
    return cuda.worst([_device_of_weights(each) for each in options(model.cell.get("module", UNKNOWN))])


@watches("ddp.state_dict")
def _list_weights(m: Machine, wrapper: Value, call: Call, proceed: Proceed) -> Value:
    for each in instances(wrapper):
        m.store.write(each, DEVICE, _device_of_weights(each))
    return proceed()


def _saved_parts(saved: Value) -> list[Value]:
    """A loop that puts CPU copies into a dictionary is taken to replace all of its tensors."""
    parts = held(saved)
    entries = (each for each in parts if isinstance(each, Items) and not each.exact)
    replaced = {part for each in entries if held_traits(*each.values) & KEPT_ON_CPU for part in each.values}
    return [each for each in parts if each not in replaced or held_traits(each) & KEPT_ON_CPU]


@watches(".save")
def _save_scripted(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    model = receiver_of(m, call)
    if scripting.is_scripted(model):
        return _save(m, subject, call.with_args(model, *call.args), proceed)
    return proceed()


@watches("save torch.jit.save")
def _save(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    parts = _saved_parts(call.first)
    devices = [each.device for each in parts if isinstance(each, Tensor)]
    devices += [_device_of_weights(each) for each in parts if isinstance(each, Instance) and each.is_module]
    holds_cuda: bool | None = any(device.may_be_cuda for device in devices)
    if not holds_cuda and (
        set(devices) != {CPU} and any(isinstance(each, (Unknown, Tensor)) for each in parts)
    ):
        holds_cuda = None
    target = call.get(1, "f") or call.keywords.get("filename", UNKNOWN)
    path = UNKNOWN if ledger(m).keeps_files_apart else _path(target)
    m.emit(Save(call.site, path, is_rank(m), holds_cuda, bool(instances(target))))
    ledger(m).saved.add(target)
    return proceed()


@follows_all
def _note_file_use(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    subject, name, kind = callee
    saved = ledger(m).saved
    if suggests("file_lock", name) or (name == "chdir" and across_traits(*call.values) & BY_RANK):
        ledger(m).keeps_files_apart = True
    is_given = bool(saved) and not saved.isdisjoint((subject, *call.values))
    if kind == "load" or (is_given and name not in ("save", "append", "format", "info") and kind != "inert"):
        m.signal(call.site, Sign.FILE_USED, text=name)
    return result


@watches("load")
def _load(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    arguments, result = arguments_of(m, subject, call), proceed()
    places = options(arguments.get("map_location", UNKNOWN if call.open else NONE))
    is_current = all(map(is_current_gpu, places))
    is_fixed = is_current or all(map(is_one_gpu, places))
    if m.context.serving or not (is_fixed or places == (NONE,)):
        return result
    if across_traits(m.state.cell.get("CUDA_VISIBLE_DEVICES", NONE)) & BY_RANK:
        return result  # each rank's first GPU is its own
    path = _path(arguments.get("f", UNKNOWN))
    label = ledger(m).label(call.site, path)
    m.emit(Load(call.site, label, path, is_rank(m), is_fixed, is_current))
    return with_traits(result, label)


@watches(".load_state_dict .copy_")
def _restore(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    if not suggests("keeps_only_numbers", getattr(call.before_dot, "name", "")):
        m.emit(Use(call.site, "load_state_dict", held_traits(call.first)))
    return proceed()
