"""A queue, lock or value from a `fork` context is handed to a spawned process.

A lock that is made for forked children has no name by which a spawned child could open it. This happens
when the processes come from `get_context("spawn")` or `torch.multiprocessing.spawn`, and the queue from the
default context.

It is not reported for a manager's proxy, a `Pipe`, or a value without a lock.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.values import Instance
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules.hazard import Hazard, send_notes

SYMPTOM = (
    "RuntimeError: A SemLock created in a fork context is being shared with a process in a spawn context."
)
REPAIR = (
    'make it from the same context as the processes, as in `multiprocessing.get_context("spawn").Queue()`'
)


def check(program: Program) -> Iterator[Hazard]:
    for send, parcel in program.pickled():
        value = parcel.value
        if (
            send.purpose == "start"
            and isinstance(value, Instance)
            and value.fact
            and value.notes.method == "fork"
        ):
            label = value.option("label") or f"this `{value.fact.short_name}`"
            yield Hazard(
                value.site,
                f"{label} is made for fork, and {send.boundary.label} hands it to a {send.method} process",
                send_notes(send, parcel.route, parcel.slot),
                "fork",
                help=value.option("advice") or "",
                error=SYMPTOM.removeprefix("RuntimeError: "),
            )
