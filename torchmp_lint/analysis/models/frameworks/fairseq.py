"""fairseq's tasks, which keep a dataset for each split and build the loaders over them."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import UNKNOWN, Class, External, Instance, Value, join_all, options
from torchmp_lint.analysis.models.frameworks.registries import shared
from torchmp_lint.knowledge import Fact


@function("fairseq_setup")
def _pick_task(m: Machine, fact: Fact, call: Call) -> Value:
    """The command line names the task, so it may be any that the project registers."""
    tasks = options(m.invoke(shared(m, "fairseq tasks", call.site), "get", call.site, UNKNOWN))
    own = join_all(each for each in tasks if isinstance(each, Class))
    return m.call(own, Call.from_outside(call.site))


@initialiser("fairseq_task")
def _set_up(m: Machine, task: Instance, call: Call) -> None:
    m.store.write(task, "datasets", m.new_dictionary(call.site, {}))


@method("fairseq_task", "dataset")
def _dataset(m: Machine, task: Instance, call: Call) -> Value:
    return m.item(task.cell.get("datasets", UNKNOWN), call.first, call.site)


@method("fairseq_task", "get_batch_iterator")
def _batches(m: Machine, task: Instance, call: Call) -> Value:
    dataset = call.get(0, "dataset") or UNKNOWN
    keywords = {name: value for name, value in call.keywords.items() if name == "num_workers"}
    keywords["collate_fn"] = m.attribute(dataset, "collater", call.site)
    return m.call(External("torch.utils.data.DataLoader"), Call(call.site, dataset, keywords=keywords))
