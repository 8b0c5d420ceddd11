"""`copyreg.pickle` and its like, which teach pickle to send a type that it would refuse."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import NONE, TRUE, Class, External, Value, options
from torchmp_lint.analysis.processes.pickling import REDUCER
from torchmp_lint.knowledge import Fact


@function("reducer")
def _register(m: Machine, fact: Fact, call: Call) -> Value:
    for kind in options(call.first):
        if isinstance(kind, Class):
            m.store.write(m.state, (REDUCER, kind.site), TRUE)
        elif isinstance(kind, External) and not m.knowledge.is_core(library := kind.name.partition(".")[0]):
            m.store.write(m.state, (REDUCER, library), TRUE)
    return NONE
