"""Fit text to a terminal's width. `textwrap` would count colour codes, and split a path that has spaces."""

from __future__ import annotations

from typing import NamedTuple

from torchmp_lint.report.context import Context
from torchmp_lint.report.text import width


class Word(NamedTuple):
    """Text that is never broken."""

    text: str
    style: str = ""


def words(text: str, style: str = "") -> list[Word]:
    return [Word(each, style) for each in text.split(" ")]


def wrapped(parts: list[Word], context: Context, indent: int = 0) -> str:
    """Lines after the first start with `indent` spaces. A word that is too long gets a line to itself."""
    lines: list[list[Word]] = [[]]
    column = -1
    for word in parts:
        if context.width and column > indent and word.text and column + 1 + width(word.text) > context.width:
            lines.append([])
            column = indent - 1
        lines[-1].append(word)
        column += 1 + width(word.text)
    return f"\n{' ' * indent}".join(_painted(line, context).rstrip() for line in lines)


def _painted(line: list[Word], context: Context) -> str:
    runs: list[Word] = []
    for word in line:
        if runs and runs[-1].style == word.style:
            runs[-1] = Word(f"{runs[-1].text} {word.text}", word.style)
        else:
            runs.append(word)
    return " ".join(context.paint(run.style, run.text) if run.style else run.text for run in runs)
