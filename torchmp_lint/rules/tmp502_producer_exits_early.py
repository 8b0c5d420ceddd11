"""A child sends a tensor and ends before the receiver has it.

A tensor on a queue or pipe is only a handle to shared memory, and the receiver fetches the memory from the
sender when it takes the item. If the sender has ended by then, that fails.

It is not reported when the child waits for an event, a reply or its next task, for NumPy arrays and plain
values, for a manager's queue, or under the `file_system` sharing strategy, the only one on macOS. That
strategy is no help on Windows, which is reported when the check runs on Windows or names it.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Action, Send
from torchmp_lint.analysis.core.values import Tensor
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, boundary_note

SYMPTOM = (
    "ConnectionRefusedError or FileNotFoundError in rebuild_storage_fd, or ConnectionResetError, at "
    "queue.get()"
)
REPAIR = "keep the child alive until the receiver is done, with an `Event`, or send NumPy arrays"
PROFILE = Profile(hang_order=3)


def check(program: Program) -> Iterator[Hazard]:
    if program.may_hide(Effect.STARTS):
        return
    for send in program.events(Send):
        channel, boundary = send.boundary.subject, send.process.boundary
        if send.purpose != "item" or not channel or channel.kind == "proxy" or send.process.kind != "child":
            continue
        if (
            boundary is None
            or program.pickler(send)
            or boundary.kind in ("pool", "executor")
            or any(loop.endless and not loop.breaks for loop in send.context.loops)
        ):
            continue
        waits = program.signals(Action.WAIT, Action.GET, Action.MAY_WAIT, Action.JOIN, process=send.process)
        polls = program.signals(Action.POLL, process=send.process)
        if polls or any(
            wait.order > send.order or set(wait.context.loops) & set(send.context.loops) for wait in waits
        ):
            continue
        sleeps = program.signals(Action.SLEEP, process=send.process)
        if any(
            sleep.order > send.order and set(sleep.context.loops) - set(send.context.loops)
            for sleep in sleeps
        ):
            continue  # it polls for something
        if any(isinstance(parcel.value, Tensor) for parcel in send.parcels) and _needs_sender(program):
            yield Hazard(
                send.site,
                "the child sends a tensor and may end before it is received, which takes the "
                "tensor's memory with it",
                [boundary_note(boundary)],
                outcome="fails in the receiver",
                error="Couldn't open shared event"
                if program.platform == "windows"
                else "ConnectionRefusedError or FileNotFoundError, in rebuild_storage_fd",
            )


def _needs_sender(program: Program) -> bool:
    if program.signals(Action.SHARES_BY_FILE):
        return program.on_windows
    return program.platform != "macos"
