"""A JSON array of findings, with Ruff's field names where Ruff has the field."""

from __future__ import annotations

import json

from torchmp_lint.finding import CheckResult, Finding, Location
from torchmp_lint.report.context import Context


def render(result: CheckResult, context: Context) -> str:
    return dumps([_finding(finding) for finding in result.findings])


def dumps(document: object) -> str:
    """Plain ASCII, so that it survives any terminal and any encoding."""
    return json.dumps(document, indent=2) + "\n"


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "code": finding.code,
        "name": finding.name,
        "message": finding.message,
        "severity": finding.severity,
        **place(finding.location),
        "noqa_row": finding.location.line,
        "consequence": finding.consequence,
        "error": finding.error,
        "help": finding.help,
        "environments": [environment._asdict() for environment in finding.environments],
        "related": [
            {"role": step.role, "message": step.message, **place(step.location)} for step in finding.related
        ],
        "fix": finding.fix and {"applicability": finding.fix, "message": finding.help},
        "fix_reason": finding.fix_reason or None,
    }


def place(location: Location) -> dict[str, object]:
    return {
        "filename": str(location.path),
        "cell": location.cell,
        "location": {"row": location.line, "column": location.column},
        "end_location": {"row": location.end_line, "column": location.end_column},
    }
