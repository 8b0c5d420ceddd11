"""Turn the boundaries that a check noted into what `torchmp-lint boundaries` shows."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from torchmp_lint.engine.files import Files
from torchmp_lint.engine.results import Place, Standing, locate
from torchmp_lint.finding import BoundaryReport, Crossing, EntryReport


def entry_reports(files: Files, standing: Standing, named: Collection[str]) -> Iterator[EntryReport]:
    def placed(items: Iterable[tuple[str, Place | None]]) -> tuple[Crossing, ...]:
        return tuple(Crossing(text, locate(files, place) if place else None) for text, place in items)

    for file, entry in standing.entries:
        shown = [each for each in entry["boundaries"] if file in named or each["place"][0] in named]
        skips = entry["skips"] if shown or file in named else []
        if not (shown or skips) or standing.callers(file, entry):
            continue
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
            files.tree.root / file, entry["name"], boundaries, not entry["is_whole"], placed(skips)
        )
