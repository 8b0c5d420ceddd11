"""Repair findings: plan edits, check the edited program again, and save it."""

from torchmp_lint.fixes.marking import foretell, mark_fixable
from torchmp_lint.fixes.result import FileChange, FixResult
from torchmp_lint.fixes.run import fix, propose

__all__ = ["FileChange", "FixResult", "fix", "foretell", "mark_fixable", "propose"]
