"""SARIF 2.1.0, as GitHub code scanning reads it."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote

from torchmp_lint.finding import CheckResult, Finding, Location, Related
from torchmp_lint.report.context import Context, RuleText
from torchmp_lint.report.json import dumps
from torchmp_lint.report.line_hashes import line_hashes
from torchmp_lint.report.text import printable
from torchmp_lint.version import __version__

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LONGEST_DESCRIPTION = 1024

Json = dict[str, object]


def render(result: CheckResult, context: Context) -> str:
    examples = {finding.code: finding for finding in result.findings}
    codes = sorted(examples)
    repeats: Counter[str] = Counter()
    last_lines = dict(sorted((each.location.path, _line(each.location)) for each in result.findings))
    hashes = {path: line_hashes(path, line) for path, line in last_lines.items()}
    results = []
    for finding in result.findings:
        digest = _digest(finding, context)
        repeats[digest] += 1
        at, fingerprints = finding.location, {"torchmpLint/v1": f"{digest}:{repeats[digest]}"}
        if _line(at) <= len(hashes[at.path]):
            fingerprints["primaryLocationLineHash"] = hashes[at.path][_line(at) - 1]
        results.append(_result(finding, codes.index(finding.code), fingerprints, context))
    rules = [_rule(examples[code], context) for code in codes]
    run = {
        "tool": {"driver": {"name": "torchmp-lint", "version": __version__, "rules": rules}},
        "invocations": [_invocation(result, context)],
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    return dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _line(at: Location) -> int:
    return at.line if at.cell is None else 1


def _invocation(result: CheckResult, context: Context) -> Json:
    """What the results are silent about: files that were not read, and boundaries that were not followed."""
    notifications: list[Json] = [
        {
            "level": "error",
            "message": {"text": _literal(problem.message)},
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": _uri(problem.path, context)}}}],
        }
        for problem in result.problems
    ]
    for each in result.unfollowed:
        text = _in_cell(each.location, f"{each.label} could not be followed: {'; '.join(each.reasons)}")
        notifications.append(
            {
                "level": "note",
                "message": {"text": _literal(text)},
                "locations": [_location(each.location, context)],
            }
        )
    return {
        "executionSuccessful": not any(problem.is_internal for problem in result.problems),
        "toolExecutionNotifications": notifications,
    }


def _rule(example: Finding, context: Context) -> Json:
    text = context.describe(example.code) if context.describe else RuleText(example.name, "", example.help)
    description = " ".join((text.explanation.partition("\n\n")[0] or text.summary).split())
    guide = "\n\n".join(filter(None, text))
    return {
        "id": example.code,
        "name": example.name,
        "shortDescription": {"text": text.summary[:_LONGEST_DESCRIPTION]},
        "fullDescription": {"text": description[:_LONGEST_DESCRIPTION]},
        "help": {"text": guide, "markdown": guide},
        "defaultConfiguration": {"level": "error"},
        "properties": {"precision": "high", "tags": ["correctness"]},
    }


def _result(finding: Finding, rule_index: int, fingerprints: dict[str, str], context: Context) -> Json:
    # GitHub shows a related location only when the message links to it.
    links = [f"[{_literal(step.message)}]({number})" for number, step in enumerate(finding.related, 1)]
    parts = [
        _literal(_in_cell(finding.location, finding.message)),
        *links,
        _literal(finding.consequence),
        _literal(finding.help and f"help: {finding.help}"),
    ]
    result: Json = {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": "\n".join(filter(None, parts))},
        "locations": [_location(finding.location, context)],
        "partialFingerprints": fingerprints,
    }
    if finding.related:
        result["relatedLocations"] = [
            {"id": number, **_step(step, context)} for number, step in enumerate(finding.related, 1)
        ]
        flow = [{"location": _step(step, context)} for step in _route(finding)]
        result["codeFlows"] = [{"threadFlows": [{"locations": flow}]}]
    return result


def _route(finding: Finding) -> list[Related]:
    """From the cause to the boundary. The finding stands for whichever end has no location of its own."""
    causes, steps, ends = (
        [s for s in finding.related if s.role == role] for role in ("cause", "step", "boundary")
    )
    own = Related(finding.location, finding.message)
    return [*causes, *steps, own] if causes and not ends else [*causes, own, *steps, *ends]


def _step(step: Related, context: Context) -> Json:
    text = _literal(_in_cell(step.location, step.message))
    return {**_location(step.location, context), "message": {"text": text}}


def _location(at: Location, context: Context) -> Json:
    # A viewer shows a notebook as JSON, where a cell's line numbers would point at something else.
    span = (at.line, at.column, at.end_line, at.end_column) if at.cell is None else (1, 1, 1, 1)
    region = dict(zip(("startLine", "startColumn", "endLine", "endColumn"), span, strict=True))
    location: Json = {
        "physicalLocation": {"artifactLocation": {"uri": _uri(at.path, context)}, "region": region}
    }
    if at.cell is not None:
        location["properties"] = {"cell": at.cell, "line": at.line, "column": at.column}
    return location


def _in_cell(location: Location, message: str) -> str:
    return message if location.cell is None else f"cell {location.cell}, line {location.line}: {message}"


def _uri(path: Path, context: Context) -> str:
    real, folder = Path(os.path.realpath(path)), os.path.realpath(context.folder)
    if real.is_relative_to(folder):
        return quote(os.fsencode(real.relative_to(folder).as_posix()))
    return real.as_uri()


def _digest(finding: Finding, context: Context) -> str:
    """The same after the line moves or is indented anew."""
    code = "".join(finding.location.line_text.split())
    identity = f"{finding.code}\n{_uri(finding.location.path, context)}\n{code}"
    return hashlib.sha256(identity.encode("utf-8", "replace")).hexdigest()[:16]


def _literal(text: str) -> str:
    """In a message, brackets make links and braces make placeholders."""
    return re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", printable(text)))
