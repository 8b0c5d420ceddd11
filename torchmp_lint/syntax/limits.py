"""Refuse input that would exhaust the parser's stack or memory, before the parser sees it."""

from __future__ import annotations

import re

from torchmp_lint.source.file import SourceError

MAX_NESTING = 100
MAX_CHAIN = 2_500
"""Operators, calls and strings in one expression without a comma, or `elif`s in one function."""

MAX_ITEMS = 50_000
"""Operators, commas and brackets in one function, or at the top level: what is parsed at a time."""

_STRING_OR_COMMENT = re.compile(
    r"""\#[^\n]*
    |\"\"\"[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*\"\"\"
    |'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''
    |"[^"\\\n]*(?:\\.[^"\\\n]*)*"
    |'[^'\\\n]*(?:\\.[^'\\\n]*)*'
    """,
    re.VERBOSE | re.DOTALL,
)
_LINK = re.compile(r"[(\[{]|[)\]}]|[,\n;]|[-+*/%&|^@~.$<>]+|\b(?:or|and|not|if|lambda|await)\b")
_DEEP_INDENT = re.compile(rf"\n[ \t]{{{MAX_NESTING}}}[^\n]*:[ \t]*$", re.MULTILINE)
_FORMATTED_FIELD = re.compile(r"\{[^{}\n]{200,}")


def check_limits(text: str) -> None:
    """Raise `SourceError` if a chunk is beyond what the parser can take."""
    if check_nesting(text) > MAX_ITEMS:
        raise SourceError(f"one function, or its top level, has more than {MAX_ITEMS:,} items")


def check_nesting(text: str) -> int:
    """Raise `SourceError` if some text would overflow the parser's stack. Returns a count of its items."""
    if len(text) < MAX_CHAIN and sum(map(text.count, "([{")) <= MAX_NESTING:
        return 0
    masked = _STRING_OR_COMMENT.sub(_blank, text).replace("\\\n", "  ")
    items = _check_expressions(masked)
    # The mask hides what f-strings hold, and the parser reads that as code.
    for field in _FORMATTED_FIELD.finditer(text):
        opening = text[text.rfind("\n", 0, field.start()) + 1 : field.start()]
        if masked[field.start()] == " " and re.search(r"(?i)\b(?:r?[ft]|[ft]r)[\"']", opening[-2000:]):
            _check_expressions(field[0])
    if masked.count("elif ") > MAX_CHAIN:
        raise SourceError(f"it has more than {MAX_CHAIN:,} `elif` branches")
    if len({len(line[0]) - len(line[0].lstrip()) for line in _DEEP_INDENT.finditer(masked)}) > MAX_NESTING:
        raise SourceError(f"its blocks are nested more than {MAX_NESTING} deep")
    return items


def _blank(match: re.Match[str]) -> str:
    """Spaces for a comment, and `$` and spaces for a string, so that offsets stay as they are."""
    found = match[0]
    return " " * len(found) if found[0] == "#" else "$".ljust(len(found))


def _check_expressions(masked: str) -> int:
    outer: list[int] = []
    floor = chain = 0
    links = _LINK.findall(masked)
    for link in links:
        if link in "([{":
            outer.append(floor)
            floor = chain = chain + 1
            if len(outer) > MAX_NESTING:
                raise SourceError(f"its brackets are nested more than {MAX_NESTING} deep")
        elif link in ")]}":
            chain, floor = floor, outer.pop() if outer else 0
        elif link in ",;" or (link == "\n" and not outer):
            chain = floor
        elif link != "\n":
            chain += 1 if link[0].isalpha() else len(link)
        if chain > MAX_CHAIN:
            raise SourceError(f"it has an expression of more than {MAX_CHAIN:,} terms")
    return len(links)
