"""Hugging Face datasets."""

from __future__ import annotations

from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    NONE,
    UNKNOWN,
    Instance,
    Key,
    Tensor,
    Unknown,
    Value,
    constant,
    integer,
)
from torchmp_lint.analysis.models.multiprocessing import pools
from torchmp_lint.analysis.models.multiprocessing.processes import call_with
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.knowledge import Fact

_MULTIPROCESS = {
    "package": "multiprocess",
    "pickler": "dill",
    "advice": 'call `multiprocess.set_start_method("spawn")` under the main guard; the one of '
    "`multiprocessing` has no say here",
}
_STEPS = Key("a stream's steps")
_FORMATTED_ON = Key("format's device")


@function("hf_dataset")
def _hugging_face_dataset(m: Machine, fact: Fact, call: Call) -> Value:
    if fact.options.get("prepares") and _processes(call) not in (0, 1):
        only_if = "the dataset has several files and is not in the cache yet"
        pools.workers_of(m, _pool(m, call, fact.short_name, only_if=only_if), call.site)
    dataset = m.new_instance(call.site, fact)
    if truth(call.keywords.get("streaming", NONE)):
        dataset.cell[_STEPS] = m.new_tuple(call.site)
    return dataset


def _processes(call: Call) -> int | None:
    given = call.keywords.get("num_proc", NONE)
    return 0 if given == NONE else integer(given)


def _pool(m: Machine, call: Call, name: str, **options: str) -> Instance:
    pool = m.new_instance(call.site, Fact("pool", f"datasets.{name}", options=_MULTIPROCESS | options))
    pool.notes.arguments = {"processes": call.keywords["num_proc"]}
    return pool


@method("hf_dataset", "*")
def _hugging_face_operation(m: Machine, dataset: Instance, call: Call) -> Value:
    function_ = call.get(0, "function") or call.keywords.get("transform") or UNKNOWN
    if call.name in ("set_transform", "with_transform"):
        holder = dataset if call.name == "set_transform" else m.new_instance(dataset.site, dataset.fact)
        m.store.write(holder, "transform", function_)
        return holder
    device = cuda.as_device(m, call.keywords.get("device"), certain=False)
    if call.name in ("set_format", "with_format") and device and device.may_be_cuda:
        holder = dataset if call.name == "set_format" else m.new_instance(dataset.site, dataset.fact)
        m.store.write(holder, _FORMATTED_ON, Tensor(call.site, device))
        return holder
    if call.name == "to_iterable_dataset" or (call.name in ("map", "filter") and _STEPS in dataset.cell):
        return _streamed(m, dataset, function_, call)
    if call.name in ("map", "filter"):
        task = call_with(m, call.site, m.new_tuple(call.site, UNKNOWN), call.keywords.get("fn_kwargs"))
        task.open = False
        if _processes(call) == 0:
            m.call(function_, task)
        else:
            pools.run_task(m, _pool(m, call, call.name), function_, task)
    elif call.name in ("save_to_disk", "push_to_hub") and _processes(call) != 0:
        pools.workers_of(m, _pool(m, call, call.name, method="spawn"), call.site)
    elif call.name in ("to_csv", "to_json", "to_sql") and _processes(call) not in (0, 1):
        pools.workers_of(m, _pool(m, call, call.name, package="multiprocessing"), call.site)
    elif call.name == "__getitem__" and not isinstance(constant(call.first), str):
        if isinstance(item := dataset.cell.get(_FORMATTED_ON), Tensor):
            cuda.transfer(m, item.origin, item.device, "`device=`")
            return item
        return (
            m.call(dataset.cell["transform"], Call(call.site, UNKNOWN))
            if "transform" in dataset.cell
            else UNKNOWN
        )
    elif call.name.startswith("__") and call.name != "__getitem__":
        return Unknown(traits=FOREIGN)
    return dataset


def _streamed(m: Machine, source: Instance, step: Value, call: Call) -> Value:
    """A stream keeps each function that it is given, with its arguments, and so sends them to workers."""
    stream = m.new_instance(source.site, source.fact)
    given = call.keywords.get("fn_kwargs", NONE)
    stream.cell[_STEPS] = m.new_tuple(call.site, step, given, source.cell.get(_STEPS, NONE))
    return stream
