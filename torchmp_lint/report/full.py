"""Each finding with its source line, the other places involved, the consequence and the repair."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from torchmp_lint.finding import Applicability, CheckResult, Finding, Location
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import printable, width
from torchmp_lint.report.wrapping import Word, words, wrapped

_LONGEST_LINE, _SHORTEST_LINE = 140, 20
_MOST_PLACES = 5
"""A block with more shows this many in full, and only the lines of the rest."""
_LEAD_IN = 40
"""How much of an over-long line is shown before the finding."""


def render(result: CheckResult, context: Context) -> str:
    """Errors come first. One class's or function's findings of one rule are shown as one block."""
    blocks: dict[object, list[Finding]] = {}
    for finding in sorted(result.findings, key=lambda finding: finding.severity != "error"):
        key = (
            (finding.severity, finding.code, finding.location.path, finding.owner) if finding.owner else None
        )
        blocks.setdefault(key or len(blocks), []).append(finding)
    return "".join("\n".join(_Block(findings, context).lines()) + "\n\n" for findings in blocks.values())


class _Block:
    def __init__(self, findings: Sequence[Finding], context: Context) -> None:
        self._findings, self._context = findings, context
        self._margin = " " * max(2, *(len(str(finding.location.line)) for finding in findings))
        self._colour = "red" if findings[0].severity == "error" else "yellow"

    def lines(self) -> Iterator[str]:
        findings, first = self._findings, self._findings[0]
        title = words(f"{first.severity} {first.code} {first.name}:", self._colour)
        owner = re.sub(r"#\d+", "", first.owner)  # the number that tells namesakes apart
        places = f" ({len(findings)} places in `{owner}`)" if len(findings) > 1 else ""
        yield wrapped([*title, *words(printable(first.message + places), "bold")], self._context, 4)
        # What all of them share is said once, at the end.
        shared = [step for step in first.related if all(step in finding.related for finding in findings)]
        for finding in findings[:_MOST_PLACES]:
            yield self._place(finding.location, finding.message if finding.message != first.message else "")
            yield from self._source(finding.location)
            yield from (self._place(s.location, s.message) for s in finding.related if s not in shared)
        if rest := findings[_MOST_PLACES:]:
            lines = dict.fromkeys(_line_of(finding.location) for finding in rest)
            yield self._prose("-->", words(f"and {len(rest)} more, at line {', '.join(lines)}"))
        yield from (self._place(step.location, step.message) for step in shared)
        for consequence, error in dict.fromkeys((each.consequence, each.error) for each in findings):
            yield from self._consequence(consequence, [printable(line) for line in error.split("\n") if line])
        for advice in dict.fromkeys(finding.help for finding in findings if finding.help):
            note = _fix_note([finding.fix for finding in findings if finding.help == advice])
            yield self._prose(" =", [Word("help:", "cyan"), *words(printable(advice) + note)])
        for fix, reason in dict.fromkeys((each.fix, each.fix_reason) for each in findings if each.fix_reason):
            label = words("unsafe fix:" if fix else "no fix:", "cyan")
            yield self._prose(" =", [*label, *words(printable(reason))])

    def _prose(self, mark: str, parts: list[Word]) -> str:
        return wrapped([Word(self._margin + mark, "blue"), *parts], self._context, len(self._margin) + 3)

    def _place(self, location: Location, message: str) -> str:
        remark = words(f" {printable(message)}") if message else []
        return self._prose("-->", [Word(self._context.place(location)), *remark])

    def _source(self, location: Location) -> Iterator[str]:
        if not location.line_text.strip():
            return
        paint, margin = self._context.paint, self._margin
        room = (
            min(self._context.width - len(margin) - 6, _LONGEST_LINE)
            if self._context.width
            else _LONGEST_LINE
        )
        before, marked, after = _split(location, max(room, _SHORTEST_LINE))
        yield margin + paint("blue", " |")
        yield f"{paint('blue', f'{location.line:>{len(margin)}} |')} {before}{marked}{after}".rstrip()
        carets = paint(self._colour, "^" * max(width(marked), 1))
        yield f"{margin}{paint('blue', ' |')} {' ' * width(before)}{carets}"

    def _consequence(self, consequence: str, error: list[str]) -> Iterator[str]:
        if text := printable(consequence) or ("fails with" if error else ""):
            yield self._prose(" =", words(text.removesuffix(":") + (":" if error else "")))
        for line in error:
            yield wrapped(
                [Word(self._margin + "  "), *words(line, "yellow")], self._context, len(self._margin) + 3
            )


def _line_of(location: Location) -> str:
    return f"{location.line} of cell {location.cell}" if location.cell else str(location.line)


def _fix_note(fixes: list[Applicability | None]) -> str:
    if not any(fixes):
        return ""
    command = "--fix --unsafe-fixes" if "unsafe" in fixes else "--fix"
    return f" ({command} does this{'' if all(fixes) else f' for {sum(map(bool, fixes))} of them'})"


def _split(location: Location, longest: int) -> tuple[str, str, str]:
    """The printable text before, in and after the span, on its first line."""
    text = location.line_text.rstrip()
    start = location.column - 1
    end = location.end_column - 1 if location.end_line == location.line else len(text)
    before, marked, after = text[:start], text[start:end], text[max(start, end) :]
    if len(text) > longest:
        lead_in = max(min(_LEAD_IN, longest // 3), longest - len("..." + marked + after))
        if len(before) > lead_in:
            before = "..." + _whole_words(before[::-1], lead_in)[::-1]
        room = longest - len(before)
        if len(marked) + len(after) > room:
            kept = _whole_words(marked + after, room) or (marked + after)[:room]
            marked, after = kept[: len(marked)], kept[len(marked) :] + "..."
    before, marked, after = (printable(part.replace("\t", "    ")) for part in (before, marked, after))
    return before, marked, after


def _whole_words(text: str, most: int) -> str:
    """The start of a text that is longer than `most` characters, cut between words."""
    return re.sub(r"\w+$|.$", "", text[: most + 1], count=1)
