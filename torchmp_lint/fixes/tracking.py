"""Tell which findings of the edited program are the old ones in new places."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Edit, shifted


class Tracked(NamedTuple):
    finding: Finding
    origin: Finding | None
    """As it was before any edit; `None` if an edit raised it."""


def follow(
    tracked: Iterable[Tracked],
    repaired: Container[Finding],
    before: Draft,
    edits: Sequence[Edit],
    after: Draft,
) -> tuple[list[Tracked], list[Finding]]:
    """The old findings that are still there, and the new ones."""

    def expected_offset(old: Finding) -> int | None:
        own = (edit for edit in edits if edit.path == old.location.path)
        return shifted(before.document(old.location.path).offset(old.location), own)

    def stayed(old: Finding, new: Finding) -> bool:
        return expected_offset(old) == after.document(new.location.path).offset(new.location)

    def moved(old: Finding, new: Finding) -> bool:
        return expected_offset(old) is None and _opening(before, old) == _opening(after, new)

    def was_rewritten(old: Finding, new: Finding) -> bool:
        return expected_offset(old) is None and old not in repaired

    unmatched, fresh, kept = list(tracked), list(after.findings), []
    tests: tuple[Callable[[Finding, Finding], bool], ...] = (stayed, moved, was_rewritten)
    for is_same in tests:
        for new in list(fresh):
            for old in unmatched:
                alike = (old.finding.code, old.finding.location.path) == (new.code, new.location.path)
                if alike and is_same(old.finding, new):
                    unmatched.remove(old)
                    fresh.remove(new)
                    kept.append(Tracked(new, old.origin))
                    break
    return kept, fresh


def _opening(draft: Draft, finding: Finding) -> str:
    document = draft.document(finding.location.path)
    text = document.source.text[document.offset(finding.location) : document.end_offset(finding.location)]
    return text.partition("\n")[0]
