"""A module keeps layers in a plain list, tuple or dict.

A module finds its layers only in its own attributes and in `ModuleList`, `ModuleDict` and `Sequential`.
Others are missing from `parameters()` and `state_dict()`, so they are never trained, saved or moved. If
they are also registered elsewhere, all that works, but under `DataParallel` every replica's list still
holds the originals.

It is an error when a program trains, saves or moves the module, or wraps it, and a warning while none does.
It is not reported for layers without parameters, for those that the program moves by itself and whose
parameters are all constants, or for a frozen model that it moves and calls under `no_grad` (`--strict`
reports that).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchmp_lint.analysis.core.events import LooseCall
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.replicas import as_reached, under_data_parallel

SYMPTOM = (
    "No error on the CPU: the layers never learn. On a GPU: RuntimeError: Expected all tensors to be on "
    "the same device"
)
REPAIR = "keep them in `nn.ModuleList` or `nn.ModuleDict`"
PROFILE = Profile(fixes=("register_submodules",), fix_order=100, gives_wrong_results=True, gpus=2)


def check(program: Program) -> Iterator[Hazard]:
    for call in program.events(LooseCall):
        slot, is_registered = call.slot, call.module.registered
        if not program.has_weights(call.module):
            continue
        holder = getattr(slot.owner.cell.get(slot.name), "kind", call.container.kind)
        effect = (
            "every replica calls the originals" if is_registered else "they are not trained, saved or moved"
        )
        hazard = Hazard(
            slot.target,
            f"`{slot.name}` holds layers in a plain {holder}, so {effect}",
            [Note(call.site, "they are called here")],
            outcome="fails on a second GPU" if is_registered else "does not train them, and fails on a GPU",
            says_where=True,
            error="Expected all tensors to be on the same device",
            hints={
                "attribute": (slot.name,),
                "holder": (holder,),
                "registered": ("yes" if is_registered else "no",),
            },
        )
        wrapper = program.wrapper_of(slot.owner)
        if is_registered or (wrapper and wrapper.is_sure):
            yield from as_reached(call, under_data_parallel(program, call, slot.owner, hazard))
        elif _are_placed_constants(program, call):
            continue
        elif _is_met(program, call):
            yield from as_reached(call, [hazard])
        elif program.strict or not _is_placed_apart(program, call):
            outcome = "would leave them behind if the module were trained, saved or moved to a GPU"
            yield replace(hazard, severity="warning", outcome=outcome)


def _is_met(program: Program, call: LooseCall) -> bool:
    owner, layer = call.slot.owner.notes, call.module.notes
    if program.is_lone_class:
        return False
    if (owner.reaches_gpu or program.is_on_cuda(call.slot.owner)) and not (
        layer.reaches_gpu or program.is_on_cuda(call.module)
    ):
        return True
    # A list of one is the usual way to hide a frozen model on purpose.
    is_hidden = program.stored(call.container).count == 1 or call.context.grad_enabled is False
    return owner.listed and not _is_listed(program, call) and not is_hidden


def _are_placed_constants(program: Program, call: LooseCall) -> bool:
    """Whether the layers have nothing to learn, and the program moves them by itself."""
    layer = call.module.notes
    return (layer.reaches_gpu or layer.follows_the_input) and not any(
        part.option("weights")
        or part.notes.half_built
        or part.notes.parameter_origins - part.notes.constant_origins
        for part in program.parts(call.module)
    )


def _is_placed_apart(program: Program, call: LooseCall) -> bool:
    """Whether a program moves the layers by itself, and takes no gradients from them, as of a teacher."""
    return program.is_program and call.module.notes.reaches_gpu and call.context.grad_enabled is False


def _is_listed(program: Program, call: LooseCall) -> bool:
    return any(part.notes.listed for part in program.parts(call.module))
