"""How the rules word a finding that depends on who forks, and on whether it does."""

from __future__ import annotations

from dataclasses import replace

from torchmp_lint.analysis.core.events import Boundary, Start
from torchmp_lint.rules.hazard import Hazard


def hedged(hazard: Hazard, boundary: Boundary) -> Hazard:
    """Where the processes start only under a condition that is out of sight, a warning that names it."""
    condition = boundary.subject and boundary.subject.option("only_if")
    if not condition:
        return hazard
    return replace(hazard, message=f"{hazard.message}; this happens if {condition}", severity="warning")


def advice(start: Start) -> str:
    """How to keep this boundary from forking, if a `spawn` context is not the way."""
    subject = start.boundary.subject
    return str((subject and subject.option("advice")) or "")


def forker(start: Start) -> str:
    return "the fork server, as it imports the script" if start.method == "forkserver" else "the parent"
