"""Find a rule's repairs. Each file in `repairs/` has `repairs(finding, draft)`, best candidate first."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchmp_lint.finding import Finding
from torchmp_lint.rules import load_rule

if TYPE_CHECKING:
    from torchmp_lint.fixes.draft import Draft
    from torchmp_lint.fixes.edits import Repair


def candidates(finding: Finding, draft: Draft, refusals: list[str]) -> Iterator[Repair]:
    """Adds to `refusals` why each repair that suits the code declined it."""
    from torchmp_lint.fixes.edits import Declined, Unsuited

    if obstacle := finding.hints.get("obstacle"):
        refusals.append(obstacle[0])
        return
    for name in load_rule(finding.code).profile.fixes:
        try:
            yield from importlib.import_module(f"torchmp_lint.fixes.repairs.{name}").repairs(finding, draft)
        except Unsuited:
            continue
        except Declined as refusal:
            refusals.append(str(refusal))
        except RecursionError:
            refusals.append("the code is nested too deeply")
