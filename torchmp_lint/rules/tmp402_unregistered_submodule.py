"""A module keeps layers in a plain list, tuple or dict.

A module finds its layers only in its own attributes and in `ModuleList`, `ModuleDict` and `Sequential`.
Others are missing from `parameters()` and `state_dict()`, so they are never trained, saved or moved. If
they are also registered elsewhere, all that works, but under `DataParallel` every replica's list still
holds the originals.

It is not reported for layers without parameters.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import LooseCall
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note

SYMPTOM = (
    "No error on the CPU: the layers never learn. On a GPU: RuntimeError: Expected all tensors to be on "
    "the same device"
)
REPAIR = "keep them in `nn.ModuleList` or `nn.ModuleDict`"
PROFILE = Profile(fixes=("register_submodules",), fix_order=100, gives_wrong_results=True, gpus=2)


def check(program: Program) -> Iterator[Hazard]:
    for call in program.events(LooseCall):
        slot, is_registered = call.slot, call.module.registered
        wrapper = program.wrapper_of(slot.owner)
        if not program.has_parameters(call.module) or (is_registered and not wrapper and not program.strict):
            continue
        holder = getattr(slot.owner.cell.get(slot.name), "kind", call.container.kind)
        notes = [Note(call.site, "they are called here")]
        if wrapper:
            notes.append(Note(wrapper, "the model is replicated here", "boundary"))
        effect = (
            "every replica calls the originals" if is_registered else "they are not trained, saved or moved"
        )
        yield Hazard(
            slot.target,
            f"`{slot.name}` holds layers in a plain {holder}, so {effect}",
            notes,
            outcome="fails on a second GPU" if is_registered else "does not train them, and fails on a GPU",
            error="Expected all tensors to be on the same device",
            hints={
                "attribute": (slot.name,),
                "holder": (holder,),
                "registered": ("yes" if is_registered else "no",),
            },
        )
