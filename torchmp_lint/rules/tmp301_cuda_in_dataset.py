"""A dataset, transform or `collate_fn` moves data to the GPU.

That code runs in the loader's workers, which are forked from a process that has usually started CUDA, and
cannot use it. With `pin_memory=True` it fails even without workers, because only CPU tensors can be pinned.

It is not reported for a dtype, the CPU, an input's own device or an option that defaults to `None`. Nor is it
when `pin_memory` is off and either `spawn` is pinned or every loader says `num_workers=0`; `--strict` reports
those too.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from torchmp_lint.analysis.core.events import Action, Transfer
from torchmp_lint.analysis.core.process_state import CUDA_STARTED
from torchmp_lint.analysis.core.values import Instance, instances
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note, start_notes

SYMPTOM = (
    "RuntimeError: Cannot re-initialize CUDA in forked subprocess, or: cannot pin "
    "'torch.cuda.FloatTensor' only dense CPU tensors can be pinned"
)
REPAIR = "return CPU tensors, and move each batch in the loop that consumes it"
_FORK_ERROR = "Cannot re-initialize CUDA in forked subprocess"
_PIN_ERROR = "cannot pin 'torch.cuda.FloatTensor' only dense CPU tensors can be pinned"
PROFILE = Profile(fixes=("transfer_in_loop",), fix_order=60, gpus=1, is_inherited=True)


def check(program: Program) -> Iterator[Hazard]:
    transfers = [transfer for transfer in program.events(Transfer) if transfer.context.serving]
    for transfer in transfers:
        if hazard := _judge(program, transfer):
            loaders = [
                t.context.serving.loader for t in transfers if t.site == transfer.site and t.context.serving
            ]
            hazard.notes[:0] = _route(transfer)
            _describe_loops(program, hazard, transfer, loaders)
            yield hazard


def _judge(program: Program, transfer: Transfer) -> Hazard | None:
    assert transfer.context.serving
    dataset, loader = transfer.context.serving
    site, start = transfer.site, transfer.process.start if transfer.process.kind == "worker" else None
    subject = loader or dataset
    method = next(
        (s.text for s in program.signals(Action.LOADER, Action.ASSUMED_LOADER) if s.subject is subject), ""
    )
    moves = (
        "this moves data to the GPU" if transfer.device.kind == "cuda" else "this may move data to the GPU"
    )
    is_opt_in = transfer.device.kind == "chosen" and program.switches_workers_off(loader)
    if start and not is_opt_in and (start.method == "fork" or CUDA_STARTED in start.inherited):
        return Hazard(
            site, f"{moves} in a loader's forked workers", start_notes(start), start.method, error=_FORK_ERROR
        )
    if loader and any(signal.subject is loader for signal in program.signals(Action.PINS_CUDA_BATCH)):
        note = Note(loader.site, "the loader has `pin_memory` on", "boundary")
        return Hazard(site, f"{moves}, and the loader then tries to pin it", [note], error=_PIN_ERROR)
    notes = [Note(loader.site, "the loader is built here", "boundary")] if loader else []
    is_left_out = "num_workers" not in loader.cell if loader else not _may_be_a_lost_dataset(program)
    if (method == "fork" and is_left_out) or program.strict:
        known = instances(dataset)
        return Hazard(
            site,
            f"{moves} inside a dataset, which fails once its loader has forked workers",
            notes,
            "fork" if method == "fork" else None,
            outcome="fails with workers",
            error=_FORK_ERROR,
            unless=program.loaded_fact(known[0]) if known and not loader and not program.strict else "",
        )
    return None


def _route(transfer: Transfer) -> list[Note]:
    """The call in the dataset itself, when the transfer is in a helper."""
    assert transfer.context.serving
    entered_at = {getattr(value, "site", None) for value in transfer.context.serving}
    calls = list(takewhile(lambda caller: caller.site not in entered_at, transfer.stack))
    return [Note(caller.site, "each item goes through this call") for caller in calls[-1:]]


def _may_be_a_lost_dataset(program: Program) -> bool:
    """Whether some loader's dataset is unknown, and all such loaders say that they have no workers."""
    loaders = [loader for signal in program.signals(Action.LOADER) for loader in instances(signal.subject)]
    blind = [loader for loader in loaders if not instances(loader.cell.get("dataset"))]
    return bool(blind) and all(
        "num_workers" in loader.cell and program.worker_count(loader) == 0 for loader in blind
    )


def _describe_loops(
    program: Program, hazard: Hazard, transfer: Transfer, loaders: list[Instance | None]
) -> None:
    known = [loader for loader in dict.fromkeys(loaders) if loader]
    iterations = [program.iterations(loader) for loader in known]
    loops = [iteration.loop_site for each in iterations for iteration in each]
    handed_over = any(signal.subject in known for signal in program.signals(Action.HANDED_OVER))
    all_seen = None not in loaders and all(iterations) and None not in loops and not handed_over
    hazard.hints = {"all_loops_seen": ("yes" if all_seen else "no",)}
    if transfer.device.kind == "cuda" and not transfer.device.indexed:
        hazard.hints = {**hazard.hints, "device": ("cuda",)}
    hazard.marks = {
        "loops": tuple(dict.fromkeys(filter(None, loops))),
        "loaders": tuple(loader.site for loader in known),
    }
