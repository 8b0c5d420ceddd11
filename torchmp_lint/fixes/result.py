"""What a run of the fixes returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from torchmp_lint.finding import Applicability, CheckResult, Finding


class Verdict(NamedTuple):
    """Whether a finding can be fixed, and why not safely."""

    fix: Applicability | None = None
    reason: str = ""

    def marked(self, finding: Finding) -> Finding:
        return replace(finding, fix=self.fix, fix_reason=self.reason)


@dataclass(frozen=True)
class FileChange:
    path: Path
    before: bytes
    after: bytes
    diff: str
    """A unified diff of the text, or of each changed cell in a notebook."""


@dataclass(frozen=True)
class FixResult:
    remaining: CheckResult
    """The findings in the fixed text. Files that could not be written are among its problems."""
    fixed: tuple[Finding, ...] = ()
    """Placed as they were before any change."""
    changes: tuple[FileChange, ...] = ()
