"""The closing lines: how many findings, what can be fixed, and what cannot happen on this machine."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence

from torchmp_lint.finding import CheckResult, Environment, FileProblem, Finding
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import counted, printable
from torchmp_lint.report.wrapping import Word, words, wrapped

_PLATFORM_NAMES = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}


def this_machine() -> Environment:
    if sys.platform in ("darwin", "win32"):
        return Environment("macos" if sys.platform == "darwin" else "windows", "spawn")
    return Environment("linux", "forkserver" if sys.version_info >= (3, 14) else "fork")


def render(
    result: CheckResult,
    context: Context,
    *,
    fixed: int = 0,
    written: bool = True,
    machine: Environment | None = None,
) -> str:
    """`result` holds what remains. Give `machine` to say which findings cannot happen there."""
    lines = _coverage(result)
    if result.baselined:
        lines.append(f"{counted(result.baselined, 'finding')} in the baseline not shown.")
    if result.in_other_files:
        others = counted(result.in_other_files, "finding")
        lines.append(
            f"This code runs into {others} in other files; check the whole project to see the details."
        )
    files = {problem.path for problem in result.problems if problem.cell is None}
    cells = [problem for problem in result.problems if problem.cell is not None]
    for count, noun in ((len(files), "file"), (len(cells), "notebook cell")):
        lines += [f"{counted(count, noun)} skipped because of errors."] if count else []
    lines += _fixable(result.findings, after_fixing=fixed > 0)
    advice = _elsewhere(result.findings, machine) if machine else []
    if advice and context.width:
        advice = [[word for line in advice for word in line]]  # one sentence, so the terminal sets its breaks
    is_clean = not (fixed or result.findings or result.problems or result.unfollowed or result.in_other_files)
    headline = words(_headline(result, fixed, written), "green" if is_clean else "")
    return "".join(wrapped(line, context) + "\n" for line in (headline, *map(words, lines), *advice))


def render_problems(problems: Sequence[FileProblem], context: Context) -> str:
    label = context.paint("red", "error")
    return "".join(f"{label}: {context.path(item.path)}: {printable(item.message)}\n" for item in problems)


def _headline(result: CheckResult, fixed: int, written: bool) -> str:
    remaining, counts = len(result.findings), Counter(finding.severity for finding in result.findings)
    levels = ", ".join(counted(counts[level], level) for level in sorted(counts))
    levels = levels and f": {levels}"
    if fixed:
        done = "fixed" if written else "would be fixed"
        return (
            f"Found {counted(fixed + remaining, 'finding')} ({fixed} {done}, {remaining} remaining{levels})."
        )
    if remaining:
        files = {finding.location.path for finding in result.findings}
        return f"Found {counted(remaining, 'finding')} in {counted(len(files), 'file')}{levels}."
    if result.problems:
        return (
            f"No findings in the other {'cells' if all(each.cell for each in result.problems) else 'files'}."
        )
    checked = counted(len(result.files), "file")
    is_whole = not (result.unfollowed or result.in_other_files)
    return f"All checks passed ({checked})." if is_whole else f"No findings in {checked}."


def _coverage(result: CheckResult) -> list[str]:
    lines = [f"{counted(result.boundaries_checked, 'boundary', 'boundaries')} checked."]
    return [*lines, f"{unfollowed(result)}."] if result.unfollowed else lines


def unfollowed(result: CheckResult) -> str:
    lost = counted(len(result.unfollowed), "boundary", "boundaries")
    return f"{lost} could not be followed; `torchmp-lint boundaries` shows where and why"


def _fixable(findings: Sequence[Finding], *, after_fixing: bool) -> list[str]:
    safe = sum(finding.fix == "safe" for finding in findings)
    unsafe = sum(finding.fix == "unsafe" for finding in findings)
    parts = [f"{safe} fixable with --fix"] if safe else []
    if unsafe:
        parts.append(f"{unsafe}{' more' if safe or after_fixing else ''} fixable with --fix --unsafe-fixes")
    return ["; ".join(parts) + "."] if parts else []


def _elsewhere(findings: Sequence[Finding], machine: Environment) -> list[list[Word]]:
    count = sum(bool(finding.environments) and machine not in finding.environments for finding in findings)
    if not count:
        return []
    if machine.platform == "linux":
        option, setting, value = "--start-method", "start-methods", machine.start_method
    else:
        option, setting, value = "--platform", "platforms", machine.platform
    return [
        words(
            f"{counted(count, 'finding')} cannot occur under this machine's default "
            f"({machine.start_method} on {_PLATFORM_NAMES[machine.platform]}). If the code runs nowhere else,"
        ),
        [
            *words(f"drop {'it' if count == 1 else 'them'} with"),
            *map(
                Word, (f"{option} {value},", "or", f'{setting} = ["{value}"]', "in", "[tool.torchmp-lint].")
            ),
        ],
    ]
