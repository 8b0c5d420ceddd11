"""A function or class that is defined inside a function is sent to another process.

Pickle stores a function or class as a name to import, and an instance with the name of its class. What is
defined inside a function cannot be imported. A decorator's wrapper is such a function, unless it takes the
wrapped function's name with `functools.wraps`.

It is not reported where a lambda would not be.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.values import Class
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.definitions import nameless, notebook_help
from torchmp_lint.rules.hazard import Hazard, method_of, send_notes, when

SYMPTOM = "AttributeError: Can't pickle local object 'main.<locals>.collate'"
REPAIR = (
    "move it to module level and pass what it captures as arguments; give a decorator's wrapper "
    "`@functools.wraps`"
)
PROFILE = Profile(
    fixes=("wrap_decorator", "move_function", "move_class", "move_record", "rebuild_class"),
    fix_order=10,
    is_about_importing=True,
)


def check(program: Program) -> Iterator[Hazard]:
    for send, parcel, definition in nameless(program):
        name = definition.qualname.rpartition(".")[2]
        if name != "<lambda>":
            yield Hazard(
                definition.site,
                f"the local {'class' if isinstance(definition, Class) else 'function'} `{name}` is "
                f"pickled {when(send)}",
                send_notes(send, parcel.route, parcel.slot),
                method_of(send),
                help=notebook_help(program, definition),
                error=f"Can't pickle local object '{definition.qualname}'",
            )
