"""Turn the boundaries that a check noted into its summary, and into what `torchmp-lint boundaries` shows."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator

from torchmp_lint.engine.files import Files
from torchmp_lint.engine.results import (
    EntryResult,
    Place,
    Standing,
    StoredBoundary,
    locate,
    started_by,
)
from torchmp_lint.finding import BoundaryReport, Crossing, EntryReport, Unfollowed


def _shown(
    standing: Standing, named: Collection[str]
) -> Iterator[tuple[str, EntryResult, list[StoredBoundary]]]:
    """The entries that no other speaks for, each with its boundaries that concern the named files."""
    programs = (entry for _, entry in standing.entries if entry["kind"] in ("script", "command"))
    by_programs = {place for entry in programs for place in started_by(entry)}
    for file, entry in standing.entries:
        boundaries = [
            each
            for each in entry["boundaries"]
            if any(part in named for part in (file, each["place"][0], *each["homes"]))
        ]
        boundaries = [each for each in boundaries if not standing.is_followed_elsewhere(file, each)]
        if entry["kind"] in ("function", "method"):
            boundaries = [each for each in boundaries if not _is_supplied(each, by_programs)]
        if (boundaries or (entry["skips"] and file in named)) and not standing.callers(file, entry):
            yield file, entry, boundaries


def _is_supplied(boundary: StoredBoundary, by_programs: Container[tuple[object, ...]]) -> bool:
    """Whether all that was lost there is what the programs, which come there too, have supplied."""
    return boundary["only_lacks_a_caller"] and tuple(boundary["place"][:3]) in by_programs


def coverage(files: Files, standing: Standing, named: Collection[str]) -> tuple[int, list[Unfollowed]]:
    """How many boundaries were checked, and those of which some entry lost track."""
    by_site: dict[tuple[object, ...], list[StoredBoundary]] = {}
    for _, _, boundaries in _shown(standing, named):
        for each in boundaries:
            by_site.setdefault(tuple(each["place"][:3]), []).extend([each] if each["lost"] else [])
    unfollowed = [
        Unfollowed(
            lost[0]["label"],
            locate(files, lost[0]["place"]),
            tuple(dict.fromkeys(reason for each in lost for reason, _ in each["lost"])),
        )
        for lost in by_site.values()
        if lost
    ]
    return len(by_site) - len(unfollowed), unfollowed


def entry_reports(files: Files, standing: Standing, named: Collection[str]) -> Iterator[EntryReport]:
    def placed(items: Iterable[tuple[str, Place | None]]) -> tuple[Crossing, ...]:
        return tuple(Crossing(text, locate(files, place) if place else None) for text, place in items)

    for file, entry, shown in _shown(standing, named):
        boundaries = tuple(
            BoundaryReport(
                each["label"],
                locate(files, each["place"]),
                tuple(each["methods"]),
                placed(each["crossings"]),
                placed(each["lost"]),
            )
            for each in shown
        )
        yield EntryReport(
            files.tree.root / file, entry["name"], boundaries, not entry["is_whole"], placed(entry["skips"])
        )
