"""detectron2's builders of loaders."""

from __future__ import annotations

from torchmp_lint.analysis.core import names
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import Const, Function, Unknown, Value, instances
from torchmp_lint.analysis.processes.pickling import contents
from torchmp_lint.knowledge import Fact


@function("detectron2_loader")
def _build(m: Machine, fact: Fact, call: Call) -> Value:
    given = call.named(fact)
    source = given.get("dataset", Unknown())
    mapper = given.get("mapper", Unknown())
    # The mapper travels through cloudpickle, so a lambda in it does no harm.
    for parcel in contents(m, {"mapper": mapper}, pickled=False):
        if isinstance(parcel.value, Function):
            parcel.value.by_value = True
    parts = {"transform": mapper} | ({"dataset": source} if instances(source) else {})
    dataset = m.call(names.external(m, "detectron2.data.MapDataset"), Call(call.site, keywords=parts))
    # The first argument is either a config, which says how many workers there are, or the dataset itself.
    is_configured = call.open or not instances(source)
    workers = given.get("num_workers") or (Unknown("num_workers") if is_configured else Const(0))
    options = {"num_workers": workers} | {key: given[key] for key in ("collate_fn",) if key in given}
    loader = m.call(
        names.external(m, "torch.utils.data.DataLoader"), Call(call.site, dataset, keywords=options)
    )
    for each in instances(loader):
        each.notes.managed = True
    return loader
