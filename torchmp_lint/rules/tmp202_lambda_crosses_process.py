"""A lambda is sent to another process.

Pickle stores a function as a name to import, and a lambda has no such name. A forked child inherits its
target and its dataset, so this works on Linux up to Python 3.13; a spawned child is sent them. Pool tasks
and queue items are pickled under every start method.

It is a warning if the lambda is given to a library's class that is not known, whose object is then sent.
It is not reported for a sampler or a thread pool, when `__getstate__` drops the lambda, or for launchers
that use cloudpickle or dill.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.definitions import burdens, moving_help, nameless, obstacles
from torchmp_lint.rules.hazard import Hazard, if_sent, method_of, send_notes, when

SYMPTOM = (
    "AttributeError: Can't pickle local object 'build.<locals>.<lambda>', or PicklingError: Can't pickle "
    "<function <lambda>>"
)
REPAIR = "define it with `def` at module level, and bind what it captures with `functools.partial`"
PROFILE = Profile(fixes=("fill_missing_keys", "name_lambda"), fix_order=20, is_about_importing=True)


def check(program: Program) -> Iterator[Hazard]:
    marks = burdens(program)
    for send, parcel, function in nameless(program):
        name = function.qualname
        if name.endswith("<lambda>"):
            hazard = Hazard(
                function.site,
                f"this lambda is pickled {when(send)}",
                send_notes(send, parcel.route, parcel.slot),
                method_of(send),
                help=moving_help(program, function),
                hints=obstacles(program, function),
                marks=marks[function.site],
                error=f"Can't pickle local object '{name}'"
                if "<locals>" in name
                else f"Can't pickle <function {name}>",
            )
            yield if_sent(hazard, parcel)
