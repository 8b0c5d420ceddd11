"""Workflow commands, which GitHub Actions shows as annotations."""

from __future__ import annotations

import os
from pathlib import Path

from torchmp_lint.finding import CheckResult, Finding
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import printable


def render(result: CheckResult, context: Context) -> str:
    commands = [_finding(finding, context) for finding in result.findings]
    for problem in result.problems:
        properties = {"title": "torchmp-lint", "file": _file(problem.path, context)}
        commands.append(_command("error", properties, [f"{context.path(problem.path)}: {problem.message}"]))
    return "".join(commands)


def _finding(finding: Finding, context: Context) -> str:
    at = finding.location
    properties: dict[str, object] = {
        "title": f"torchmp-lint ({finding.code})",
        "file": _file(at.path, context),
    }
    if at.cell is not None:
        properties |= {"line": 1, "col": 1, "endLine": 1, "endColumn": 1}  # GitHub knows no cells
    elif at.line == at.end_line:
        properties |= {"line": at.line, "col": at.column, "endLine": at.end_line, "endColumn": at.end_column}
    else:
        properties |= {"line": at.line, "endLine": at.end_line}  # GitHub takes columns only within one line
    lines = [
        f"{context.place(at)}: {finding.code} {finding.message}",
        *(f"{context.place(step.location)}: {step.message}" for step in finding.related),
        finding.consequence,
        finding.help and f"help: {finding.help}",
    ]
    return _command(finding.severity, properties, lines)


def _file(path: Path, context: Context) -> str:
    return context.relative(path).replace(os.sep, "/")


def _command(level: str, properties: dict[str, object] | dict[str, str], lines: list[str]) -> str:
    pairs = ",".join(
        f"{key}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {pairs}::{'%0A'.join(_escaped(line) for line in lines if line)}\n"


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
