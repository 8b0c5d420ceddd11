"""An open file, database, lock, generator or the like is sent to another process.

Such an object stands for something that lives in one process, so pickle refuses it. The usual case is a
dataset that opens lmdb, h5py or a file in `__init__`: it works under `fork`, and fails once workers are
spawned.

It is not reported when the child opens the resource, or when `__getstate__` leaves it out.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.values import Container, Instance
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, method_of, send_notes, when

SYMPTOM = (
    "TypeError: cannot pickle 'Environment' object (or '_io.TextIOWrapper', '_thread.lock', 'generator'),"
    " or: h5py objects cannot be pickled"
)
REPAIR = (
    "keep only what is needed to open it, open it in each process on first use, and leave it out in "
    "`__getstate__`"
)
_REPAIRS = {
    "dict": "keep `list(...)` of it",
    "generator": "keep a list, or make the generator in the process that uses it",
    "module": "import the module where it is used, rather than keeping it",
    "multiprocessing": "leave it out; pass a queue or lock through `initargs`, or use a manager's",
}
PROFILE = Profile(fixes=("copy_view", "open_lazily", "reopen_in_child"), fix_order=30)


def check(program: Program) -> Iterator[Hazard]:
    for send, parcel in program.pickled():
        value, slot = parcel.value, parcel.slot
        refusal = program.why_unpicklable(value, send.purpose)
        if refusal is None or (send.boundary.by_value and refusal.made_by.startswith(("module", "dict"))):
            continue
        yield Hazard(
            value.site if isinstance(value, Instance | Container) else slot.source if slot else send.site,
            f"{refusal.label} cannot be pickled, as it must be {when(send)}",
            send_notes(send, parcel.route, slot),
            method_of(send),
            error=refusal.error,
            help=_REPAIRS.get(refusal.made_by.partition(".")[0], ""),
            hints={"resource": (refusal.made_by,)},
            marks={"holder": (slot.target,) if slot else ()},
        )
