"""A CUDA tensor or model is sent to another process on Windows.

Processes share CUDA memory through an interface that Windows does not support. Older versions of torch
raise an error; newer ones silently turn the tensor to zeros, in the receiver and in the sender.

It is reported only when the check runs on Windows, or `--platform windows` is given. joblib, Ray and dill
copy the tensor instead of sharing it, so they are not affected.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.values import Instance, Tensor
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note

SYMPTOM = "The weights are all zero in the child, or: RuntimeError: CUDA error: operation not supported"
REPAIR = "send it on the CPU, and move it to the GPU in the process that receives it"
PROFILE = Profile(may_print_nothing=True, needs_windows=True)


def check(program: Program) -> Iterator[Hazard]:
    for send, parcel in program.pickled():
        value = parcel.value
        is_model = isinstance(value, Instance) and value.is_module and program.is_on_cuda(value)
        if (
            not (is_model or (isinstance(value, Tensor) and value.device.may_be_cuda))
            or not program.on_windows
            or program.pickler(send)
        ):
            continue
        yield Hazard(
            send.sent_at,
            f"a CUDA {'model' if is_model else 'tensor'} is sent to another process, which Windows "
            "does not support",
            [
                Note(
                    value.origin if isinstance(value, Tensor) else send.boundary.site,
                    f"it travels as `{parcel.route}`",
                )
            ],
            outcome="turns the values to zeros or fails on Windows",
            says_where=True,
        )
