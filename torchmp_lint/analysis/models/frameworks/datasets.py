"""Hugging Face datasets."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    NONE,
    UNKNOWN,
    Instance,
    Unknown,
    Value,
    constant,
    integer,
)
from torchmp_lint.analysis.models.multiprocessing import pools
from torchmp_lint.knowledge import Fact


@function("hf_dataset")
def _hugging_face_dataset(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact)


@method("hf_dataset", "*")
def _hugging_face_operation(m: Machine, dataset: Instance, call: Call) -> Value:
    function_ = call.get(0, "function") or call.keywords.get("transform") or UNKNOWN
    if call.name in ("set_transform", "with_transform"):
        holder = dataset if call.name == "set_transform" else m.new_instance(dataset.site, dataset.fact)
        m.store.write(holder, "transform", function_)
        return holder
    if call.name in ("map", "filter"):
        processes = call.keywords.get("num_proc", NONE)
        if processes == NONE or integer(processes) in (0, 1):
            m.call(function_, Call(call.site, UNKNOWN))
        else:
            pool = m.new_instance(
                call.site,
                Fact("pool", f"datasets.{call.name}", options=dataset.fact.options if dataset.fact else {}),
            )
            pools.run_task(m, pool, function_, Call(call.site, UNKNOWN))
    elif call.name == "__getitem__" and not isinstance(constant(call.first), str):
        return (
            m.call(dataset.cell["transform"], Call(call.site, UNKNOWN))
            if "transform" in dataset.cell
            else UNKNOWN
        )
    elif call.name.startswith("__") and call.name != "__getitem__":
        return Unknown(traits=FOREIGN)
    return dataset
