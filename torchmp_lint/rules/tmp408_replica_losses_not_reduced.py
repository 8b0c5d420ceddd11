"""`backward()` is called on the losses that `DataParallel` has gathered, one for each GPU.

A `forward` that returns its loss returns a single number. `DataParallel` joins those of its replicas into a
vector, and `backward()` takes none. On one GPU the same code works.

It is a warning if the loss was taken by an index from a result whose layout is unknown, or if a framework
chooses the wrapper. It is not reported after `.mean()` or `.sum()`, also under a test of the number of GPUs
or in a handler that tries again, with one device or a batch of one, or when `backward` is given a gradient.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Unreduced
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note

_ERROR = "grad can be implicitly created only for scalar outputs"
SYMPTOM = f"RuntimeError: {_ERROR}"
REPAIR = "call `loss.mean().backward()`, or `.sum()` if each replica adds its samples' losses up"
PROFILE = Profile(fixes=("reduce_losses",), fix_order=110, gpus=2)


def check(program: Program) -> Iterator[Hazard]:
    for backward in program.events(Unreduced):
        notes = [
            Note(backward.wrapper.site, "the model is replicated here", "boundary"),
            Note(backward.gathered_at, "this call gathers the replicas' losses"),
        ]
        # A launcher makes the framework choose DDP, which gathers nothing.
        is_sure = backward.is_sure and not backward.wrapper.notes.is_frameworks
        unless = (
            "it is started by a launcher" if backward.is_sure else "the index has picked one replica's loss"
        )
        yield Hazard(
            backward.site,
            "DataParallel returns one loss for each GPU, and `backward()` needs a single number",
            notes,
            outcome="fails on two or more GPUs"
            if is_sure
            else f"would fail on two or more GPUs, unless {unless}",
            says_where=True,
            severity="error" if is_sure else "warning",
            error=_ERROR,
            hints={"is_mean": ("yes",)} if backward.is_mean else {},
        )
