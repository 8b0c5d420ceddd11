"""The tree of where processes start and what crosses to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torchmp_lint.finding import BoundaryReport, Crossing, EntryReport
from torchmp_lint.report.context import Context
from torchmp_lint.report.json import dumps, place
from torchmp_lint.report.text import counted, printable

_NO_PLACE = dict.fromkeys(("filename", "cell", "location", "end_location"))


class _Node(NamedTuple):
    text: str
    children: Sequence[_Node] = ()


def render(entries: Sequence[EntryReport], context: Context) -> str:
    shown = [entry for entry in entries if entry.boundaries or entry.skips]
    if not shown:
        return "No process starts were found.\n"
    lines = []
    for entry in shown:
        node = _entry(entry, context)
        lines += [node.text, *_branches(node.children, "", context), ""]
    places = {boundary.location for entry in shown for boundary in entry.boundaries}
    total = counted(len(places), "boundary", "boundaries")
    lines.append(f"{total}, reached from {counted(len(shown), 'entry', 'entries')}.")
    if lost := {boundary.location for entry in shown for boundary in entry.boundaries if boundary.lost}:
        lines.append(f'{len(lost)} could not be followed; see "lost track" above.')
    return "\n".join(lines) + "\n"


def render_json(entries: Sequence[EntryReport]) -> str:
    """One object for each entry."""

    def remarks(items: Sequence[Crossing]) -> list[dict[str, object]]:
        return [
            {"message": each.text, **(place(each.location) if each.location else _NO_PLACE)} for each in items
        ]

    def boundary(report: BoundaryReport) -> dict[str, object]:
        return {
            "label": report.label,
            **place(report.location),
            "start_methods": report.start_methods,
            "followed": not report.lost,
            "lost": remarks(report.lost),
            "crossings": remarks(report.crossings),
        }

    return dumps(
        [
            {
                "filename": str(entry.path),
                "name": entry.name,
                "boundaries": [boundary(each) for each in entry.boundaries],
                "budget_spent": entry.budget_spent,
                "skips": remarks(entry.skips),
            }
            for entry in entries
        ]
    )


def _entry(entry: EntryReport, context: Context) -> _Node:
    children = [_boundary(boundary, context) for boundary in entry.boundaries]
    if entry.skips:
        skips = [_crossing("", skip, context) for skip in entry.skips]
        children.append(_Node(context.paint("yellow", "left out"), skips))
    name = f": {printable(entry.name)}" if entry.name else ""
    return _Node(context.paint("bold", context.path(entry.path) + name), children)


def _boundary(boundary: BoundaryReport, context: Context) -> _Node:
    methods = f"  under {', '.join(boundary.start_methods)}" if boundary.start_methods else ""
    lost = context.paint("yellow", "lost track") + ": "
    return _Node(
        f"{context.paint('cyan', printable(boundary.label))}  {context.place(boundary.location)}{methods}",
        [
            *(_crossing("", crossing, context) for crossing in boundary.crossings),
            *(_crossing(lost, crossing, context) for crossing in boundary.lost),
        ],
    )


def _crossing(prefix: str, crossing: Crossing, context: Context) -> _Node:
    place = f"  {context.paint('dim', context.place(crossing.location))}" if crossing.location else ""
    return _Node(f"{prefix}{printable(crossing.text)}{place}")


def _branches(nodes: Sequence[_Node], indent: str, context: Context) -> Iterator[str]:
    middle, last, trunk = ("├── ", "└── ", "│   ") if context.unicode else ("|-- ", "`-- ", "|   ")
    for number, node in enumerate(nodes, 1):
        is_last = number == len(nodes)
        yield indent + (last if is_last else middle) + node.text
        yield from _branches(node.children, indent + ("    " if is_last else trunk), context)
