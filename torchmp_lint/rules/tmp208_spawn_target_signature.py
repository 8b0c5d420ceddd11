"""The function given to `torch.multiprocessing.spawn` cannot take the rank and `args`.

`spawn(fn, args)` calls `fn(rank, *args)`. The function needs a first parameter for the rank, and `args`
must be a tuple or list: `args=(config)` lacks its comma.

It is not reported when the function takes `*args`, or when its signature is unknown.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import BadLaunch
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note

SYMPTOM = (
    "ProcessRaisedException: TypeError: train() takes 1 positional argument but 2 were given, or: Value "
    "after * must be an iterable"
)
REPAIR = "give the function a first parameter for the rank, and one for each item of `args`"
_REPAIRS = {
    "args-not-sequence": "pass a tuple; one of a single item needs a comma, as in `args=(config,)`",
    "no-rank": "give the function a first parameter for the rank",
    "too-many": "`spawn` passes the rank itself; give `args` one item for each parameter after it",
    "too-few": "add the missing value to `args`, or give the parameter a default",
    "twice": "the rank and `args` fill the first parameters, so bind by keyword only those that come later",
}
PROFILE = Profile(fixes=("spawn_arguments",), fix_order=50)


def check(program: Program) -> Iterator[Hazard]:
    for launch in program.events(BadLaunch):
        target = (launch.function.site,) if launch.function else ()
        yield Hazard(
            launch.site,
            launch.text,
            [Note(site, "the function is defined here") for site in target],
            outcome="fails in every child",
            help=_REPAIRS.get(launch.problem, ""),
            hints={"problem": (launch.problem,)},
            marks={"target": target},
        )
