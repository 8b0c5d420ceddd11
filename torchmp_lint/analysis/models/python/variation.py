"""Values that come out differently each time that a module is imported."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    OF_THE_MOMENT,
    SMALL,
    Unknown,
    Value,
    constant,
)
from torchmp_lint.knowledge import Fact

_TIME_OF_DAY = ("%S", "%s", "%f", "%M", "%T", "%X", "%c")


@function("moment")
def _moment(m: Machine, fact: Fact, call: Call) -> Value:
    if fact.short_name == "strftime" and (len(call.args) > 1 or not shows_the_time(call.first)):
        return Unknown(traits=SMALL)
    return Unknown(traits=SMALL | OF_THE_MOMENT)


def shows_the_time(layout: Value) -> bool:
    """A date alone is the same in a parent and in its children."""
    return any(field in str(constant(layout)) for field in _TIME_OF_DAY)
