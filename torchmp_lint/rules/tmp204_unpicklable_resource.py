"""An open file, database, lock, generator or the like is sent to another process.

Such an object stands for something that lives in one process, so pickle refuses it. The usual case is a
dataset that opens lmdb, h5py or a file in `__init__`: it works under `fork`, and fails once workers are
spawned.

The `.keys()` of something unknown give a warning, since not only dictionaries have them.
It is not reported when the child opens the resource, when `__getstate__` leaves it out, or when `copyreg` has
a reducer for it. dill, which `multiprocess`, pathos and `datasets` use, also takes thread locks and plain
files; cloudpickle takes text files that are open for reading. Both send a local function with the variables
that it captures.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Send, Start
from torchmp_lint.analysis.core.values import Container, Instance, Value
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, if_sent, method_of, send_notes, when

SYMPTOM = (
    "TypeError: cannot pickle 'Environment' object (or '_io.TextIOWrapper', '_thread.lock', 'generator'),"
    " or: h5py objects cannot be pickled"
)
REPAIR = (
    "keep only what is needed to open it, open it in each process on first use, and leave it out in "
    "`__getstate__`"
)
PROFILE = Profile(fixes=("copy_view", "open_lazily", "reopen_in_child"), fix_order=30)


def check(program: Program) -> Iterator[Hazard]:
    for send, parcel in program.pickled():
        value, slot = parcel.value, parcel.slot
        refusal = program.why_unpicklable(value, send.purpose, program.pickler(send))
        if refusal is None or _is_spared(program, send, value, refusal.made_by):
            continue
        since = "; this holds from Python 3.14 on" if refusal.made_by.startswith("itertools.") else ""
        hazard = Hazard(
            value.site if isinstance(value, Instance | Container) else slot.source if slot else send.site,
            f"{refusal.label} cannot be pickled, as it must be {when(send)}{since}",
            send_notes(send, parcel.route, slot),
            method_of(send),
            error=refusal.error,
            help=refusal.advice,
            hints={"resource": (refusal.made_by,)},
            marks={"holder": (slot.target,) if slot else ()},
        )
        yield if_sent(hazard, parcel)


def _is_spared(program: Program, send: Send, value: Value, made_by: str) -> bool:
    """Whether this Python, this platform or this program can send it all the same."""
    if made_by.startswith("itertools."):
        return not program.may_be_python_314
    if made_by.startswith("dict."):
        # Loading the managers' module teaches multiprocessing to send views as lists.
        starts = program.events(Start, send.process)
        return any(start.boundary.kind == "manager" and start.order < send.order for start in starts)
    return (
        isinstance(value, Instance) and bool(value.option("spawn_error")) and not program.shares_by_descriptor
    )
