"""Turn the boundaries that a check noted into its summary, and into what `torchmp-lint boundaries` shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from torchmp_lint.engine.files import Files
from torchmp_lint.engine.results import EntryResult, Place, Standing, StoredBoundary, locate
from torchmp_lint.finding import BoundaryReport, Crossing, EntryReport, Unfollowed


def _shown(
    standing: Standing, named: Collection[str]
) -> Iterator[tuple[str, EntryResult, list[StoredBoundary]]]:
    """The entries that no other speaks for, each with its boundaries that concern the named files."""
    for file, entry in standing.entries:
        boundaries = [
            each
            for each in entry["boundaries"]
            if any(part in named for part in (file, each["place"][0], *each["homes"]))
        ]
        boundaries = [each for each in boundaries if not standing.is_followed_elsewhere(file, each)]
        if (boundaries or (entry["skips"] and file in named)) and not standing.callers(file, entry):
            yield file, entry, boundaries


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
