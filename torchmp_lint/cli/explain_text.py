"""The paragraphs of `explain`'s answer to an error or a hang."""

from __future__ import annotations

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from torchmp_lint.explain.definitions import Definition
from torchmp_lint.explain.diagnosis import Sign, Suspect
from torchmp_lint.explain.hangs import Place
from torchmp_lint.explain.local_code import LocalCode
from torchmp_lint.explain.pages import sentence
from torchmp_lint.explain.processes import Process
from torchmp_lint.finding import CheckResult, Finding
from torchmp_lint.report import full
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import counted, printable
from torchmp_lint.rules import load_rule
from torchmp_lint.source.file import SourceError, read_source
from torchmp_lint.verify.frames import Frame

_WIDTH = 100
_MOST_FINDINGS = 5
_MOST_FRAMES = 3
_MOST_NUMBERS = 8
_LONGEST_LINE = 200


def places(groups: dict[Place, list[Process]], code: LocalCode, context: Context) -> str:
    lines = []
    for place, processes in groups.items():
        lines.append(f"{context.paint('bold', _who(processes))}: {_cut(place.state)}")
        for number, frames in enumerate(place.stacks):
            label = "in a thread: " if number else ""
            lines += [f"  {label}{_frame(frame, code, context)}" for frame in frames[-_MOST_FRAMES:]]
    return "".join(f"{line}\n" for line in lines)


def first_to_fail(ranks: Sequence[int]) -> str:
    return f"The cause is the error in {_listed('rank', 'ranks', ranks)}. The others only lost a peer.\n"


def verdicts(
    suspects: Sequence[Suspect],
    causes: Sequence[Sign],
    findings: Sequence[Finding],
    context: Context,
    *,
    is_hang: bool = False,
) -> Iterator[str]:
    for cause in causes:
        yield _block(
            f"{context.paint('red', 'No rule covers this')} (most likely)", cause.cause, cause.repair, context
        )
    for rank, suspect in enumerate(suspects, len(causes)):
        rule = load_rule(suspect.code)
        if any(finding.code == rule.code for finding in findings):
            verdict = "found in your code"
        elif rank:
            verdict = "also possible"
        elif suspect.is_sure:
            verdict = "most likely"
        else:
            verdict = "possible" if is_hang else "most likely, but this error has other causes"
        why = rule.explanation.partition("\n\n")[0] if rank == 0 else ""
        title = f"{context.paint('red', f'{rule.code} {rule.name}')} ({verdict})"
        yield _block(title, f"{rule.summary} {why}", sentence(rule.repair), context)


def in_the_code(files: Sequence[Path], findings: Sequence[Finding] | None, context: Context) -> str:
    if findings is None:
        return "To find the line, run `torchmp-lint` in the project, or explain the whole traceback there.\n"
    if not findings:
        names = ", ".join(map(context.path, files))
        return f"Checked {names}: no such finding. `torchmp-lint boundaries` shows what the analysis saw.\n"
    shown = full.render(CheckResult(tuple(findings[:_MOST_FINDINGS])), context)
    hidden = len(findings) - _MOST_FINDINGS
    more = f"`torchmp-lint` shows {counted(hidden, 'more finding')} like these.\n" if hidden > 0 else ""
    return f"{context.paint('bold', 'In your code:')}\n\n{shown.rstrip()}\n{more}"


def definitions(named: Sequence[Definition], context: Context) -> str:
    where = "defined here" if len(named) == 1 else "one of these"
    lines = [context.paint("bold", f"The error names `{printable(named[0].name)}`, which is {where}:")]
    lines += [
        f"  {context.place(each.location)}: {_cut(each.location.line_text)}" for each in named[:_MOST_NUMBERS]
    ]
    if len(named) > _MOST_NUMBERS:
        lines.append(f"  and {len(named) - _MOST_NUMBERS} more")
    return "\n".join(lines) + "\n"


def _block(title: str, cause: str, repair: str, context: Context) -> str:
    lines = [title]
    for label, text in (("cause: ", cause), ("repair:", repair)):
        wrapped = textwrap.wrap(
            " ".join(text.split()), _WIDTH - 10, break_long_words=False, break_on_hyphens=False
        )
        lines.append(f"  {context.paint('cyan', label)} " + f"\n{' ' * 10}".join(wrapped))
    return "\n".join(lines) + "\n"


def _who(processes: Sequence[Process]) -> str:
    ranks = list(dict.fromkeys(each.rank for each in processes if each.rank is not None))
    pids = [each.pid for each in processes if each.pid is not None]
    if ranks:
        return _listed("rank", "ranks", ranks) + (
            f" ({_listed('process', 'processes', pids)})" if pids else ""
        )
    return _listed("process", "processes", pids) if pids else counted(len(processes), "stack")


def _listed(noun: str, plural: str, numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _MOST_NUMBERS} more" if len(numbers) > _MOST_NUMBERS else ""
    return f"{noun if len(numbers) == 1 else plural} {', '.join(map(str, numbers[:_MOST_NUMBERS]))}{more}"


def _frame(frame: Frame, code: LocalCode, context: Context) -> str:
    file, text = code.locate(frame.path), ""
    if file:
        with contextlib.suppress(SourceError):
            text = read_source(file).location(frame.line, 1, frame.line, 1).line_text
    place = f"{context.path(file) if file else _cut(frame.path)}:{frame.line} in {_cut(frame.function)}"
    return f"{place}: {_cut(text)}" if text.strip() else place


def _cut(text: str) -> str:
    text = text.strip()
    return printable(text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "...")
