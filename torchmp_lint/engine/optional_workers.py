"""A finding is only a warning if nothing in sight shows that its loader gets workers."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core.values import NONE, OPTIONAL, Const, Instance, options, traits_of
from torchmp_lint.analysis.models.torch.loaders import switches_workers_off, worker_count
from torchmp_lint.analysis.models.torch.rival_loaders import picked_by_role
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules.hazard import Hazard


def soften_if_optional(program: Program, hazard: Hazard) -> Hazard:
    if hazard.severity != "error":
        return hazard
    sites = {note.site for note in hazard.notes if note.role == "boundary"}
    doubts = {
        _doubt(program, loader) for start, loader in program.loader_starts if start.boundary.site in sites
    }
    if not doubts or "" in doubts:
        return hazard
    return replace(hazard, severity="warning", message=f"{hazard.message}; {min(doubts)}")


def _doubt(program: Program, loader: Instance) -> str:
    if loader.notes.is_guessed:
        return "this happens if that call builds a loader with those workers"
    if not program.is_program and _has_none_by_default(loader):
        return "the loader has workers only if a caller asks for them, and none in sight does"
    if any(worker_count(other) == 0 for other in picked_by_role(loader)):
        return "this happens unless the program picks the loader without workers here"
    if loader.notes.workers_go_by_name and switches_workers_off(loader):
        return "this happens unless what is picked here also switches the workers off"
    return ""


def _has_none_by_default(loader: Instance) -> bool:
    counts = options(loader.cell.get("num_workers", NONE))
    return Const(0) in counts and all(each == Const(0) or traits_of(each) & OPTIONAL for each in counts)
