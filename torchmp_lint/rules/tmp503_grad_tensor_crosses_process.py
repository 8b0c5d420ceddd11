"""A tensor that is part of an autograd graph is sent to another process.

The graph cannot follow it there, so torch refuses to pickle it. On a queue, or in a loader's worker, the
error is only printed, and the receiver waits for ever.

It is not reported when the tensor is detached, or was made under `no_grad`. joblib, Ray and dill do not use
torch's way of pickling, and send a copy without the graph.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.values import NON_LEAF, Tensor
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note, method_of, when

SYMPTOM = "RuntimeError: Cowardly refusing to serialize non-leaf tensor which requires_grad"
REPAIR = "compute it under `torch.no_grad()`, or send `tensor.detach()`"
PROFILE = Profile(fixes=("detach",), fix_order=110)


def check(program: Program) -> Iterator[Hazard]:
    detached = {signal.subject for signal in program.signals(Action.DETACHED)}
    for send, parcel in program.pickled():
        tensor = parcel.value
        if program.pickler(send):
            continue
        if isinstance(tensor, Tensor) and tensor.traits & NON_LEAF and tensor not in detached:
            yield Hazard(
                send.sent_at,
                f"a tensor that still requires grad is pickled {when(send)}",
                [Note(tensor.origin, f"`{parcel.route}` is computed here with gradients on", "cause")],
                method_of(send),
                error="Cowardly refusing to serialize non-leaf tensor which requires_grad",
                marks={"tensor": (tensor.origin,)},
            )
