"""Read `# noqa` comments, in every spelling that flake8 or Ruff honours."""

from __future__ import annotations

import io
import re
import tokenize
from functools import lru_cache
from itertools import pairwise

from torchmp_lint.finding import Location
from torchmp_lint.source.file import SourceFile

_CODES = r"noqa(?![\w-])(?:\s*:\s*(?P<codes>[\w-]+(?:[\s,]+[\w-]+)*))?"
_LINE_COMMENT = re.compile(r"#\s*" + _CODES, re.IGNORECASE)
_FILE_COMMENT = re.compile(
    r"#\s*(?:(?P<other>flake8|ruff)|torchmp[-_]lint)\s*[:=]\s*" + _CODES, re.IGNORECASE
)
_CODE = re.compile(r"[A-Z]+[0-9]+|TMP")
_WHOLE_FILE, _ANOTHER_TOOLS_BLANKET = 0, -1


def is_silenced(
    source: SourceFile, location: Location, code: str, name: str = "", *, holds_the_cause: bool = True
) -> bool:
    """Whether a comment on the location's first line, or one for the whole file, covers a rule.

    A comment may give the rule's `name` in place of its code. A bare `# flake8: noqa` is mostly there for
    unused imports, so it does not cover what the file's programs meet in other files.
    """
    comments = _comments(source.text, tuple(cell.header_line for cell in source.cells[1:]))
    return (holds_the_cause and _ANOTHER_TOOLS_BLANKET in comments) or any(
        _covers(listed, code, name)
        for line in (_WHOLE_FILE, source.text_line(location))
        for listed in comments.get(line, ())
    )


def silencing(source: SourceFile, location: Location, code: str) -> tuple[int, int, str]:
    """What to insert to silence a rule: so many lines down, so many characters from the end, and the text."""
    line = source.text_line(location)
    start = max((cell.header_line for cell in source.cells if cell.header_line <= line), default=1)
    tokens = tokenize.generate_tokens(io.StringIO("\n".join([*source.lines[start - 1 :], ""])).readline)
    # No comment can follow a backslash or stand in a string, so it goes where that ends.
    ends = (token for token in tokens if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE))
    end = next(token for token in ends if start + token.start[0] > line)
    down, listed = start + end.start[0] - 1 - line, _LINE_COMMENT.search(end.string)
    if listed and listed["codes"]:
        # flake8 reads only a line's first list. In front, the code comes before any reason that follows.
        return down, len(end.string) - listed.start("codes"), f"{code}, "
    return down, 0, f"  # noqa: {code}"


def _covers(listed: str | None, code: str, name: str) -> bool:
    if listed is None:
        return True
    for word in re.split(r"[\s,]+", listed):
        if _CODE.fullmatch(word.upper()):
            if code.startswith(word.upper()):
                return True
        elif word.lower() == name:
            return True
        elif "-" not in word:
            break  # the reason that follows the codes
    return False


@lru_cache(maxsize=32)
def _comments(text: str, later_cells: tuple[int, ...]) -> dict[int, list[str | None]]:
    """What each line's comments list; `None` stands for a bare comment, which covers every rule."""
    found: dict[int, list[str | None]] = {}
    if "noqa" not in text.lower():
        return found
    # Each cell is read alone, since a broken one may leave a string open.
    lines = text.split("\n")
    for start, end in pairwise([0, *(line - 1 for line in later_cells), len(lines)]):
        for first_line, last_line, comment, stands_alone in _comment_tokens("\n".join(lines[start:end])):
            if stands_alone and (whole_file := _FILE_COMMENT.match(comment)):
                is_blanket = whole_file["other"] and not whole_file["codes"]
                key = _ANOTHER_TOOLS_BLANKET if is_blanket else _WHOLE_FILE
                found.setdefault(key, []).append(whole_file["codes"])
            for match in _LINE_COMMENT.finditer(comment):
                for line in range(first_line, last_line + 1):
                    found.setdefault(start + line, []).append(match["codes"])
    return found


def _comment_tokens(text: str) -> list[tuple[int, int, str, bool]]:
    """Each comment with the lines that it covers: several, after a backslash or a multi-line string."""
    comments = []
    first_line = 1
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            line, column = token.start
            if token.type == tokenize.COMMENT:
                comments.append((first_line, line, token.string, not token.line[:column].strip()))
            elif token.type in (tokenize.NL, tokenize.NEWLINE):
                first_line = line + 1
    except (tokenize.TokenError, SyntaxError):
        # Syntax newer than this interpreter: from here on, take any `#` to start a comment.
        for line, content in enumerate(text.split("\n")[first_line - 1 :], first_line):
            before, mark, comment = content.partition("#")
            comments.append((line, line, mark + comment, not before.strip()))
    return comments
