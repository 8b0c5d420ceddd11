"""Show the results of running a user's script."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from torchmp_lint.finding import Finding
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import printable
from torchmp_lint.rules import RULE_NAMES, load_rule
from torchmp_lint.verify.attribution import Incident
from torchmp_lint.verify.computer import Computer
from torchmp_lint.verify.frames import Frame
from torchmp_lint.verify.script import ScriptResult, not_seen
from torchmp_lint.verify.stacks import ProcessStack

_MOST_INCIDENTS = 4
_MOST_FRAMES = 3
_LONGEST_ERROR = 400
_OUTPUT_LINES = 8
_COLOURS = {"passed": "green", "no-failure": "green", "failed": "red", "skipped": "yellow"}
_ENDINGS = {"hang": "hangs", "respawning": "respawns its workers for ever"}


def result_as_text(result: ScriptResult, context: Context, *, show_output: bool) -> str:
    run = result.run
    verdict = {"passed": "ran cleanly", "no-failure": result.reason}.get(result.outcome, result.outcome)
    if run and run.ending in _ENDINGS:
        verdict = f"failed, and {_ENDINGS[run.ending]}" if run.failures else _ENDINGS[run.ending]
    evidence = f" ({result.evidence})" if result.evidence else ""
    lines = [result.reason] if result.outcome == "skipped" else []
    for incident in result.incidents[:_MOST_INCIDENTS]:
        lines += _incident(incident, context)
    if len(result.incidents) > _MOST_INCIDENTS:
        lines.append(f"and {len(result.incidents) - _MOST_INCIDENTS} more; --show-output prints them")
    if run and run.stacks:
        lines.append("stuck at:" if run.ending == "hang" else "when it was stopped it was idle, at:")
        lines += [line for stack in run.stacks for line in _stack(stack, context)]
    if run and show_output:
        lines += [f"| {line}" for line in run.output.splitlines()]
    heading = (
        f"{context.paint('bold', result.start_method)}: {context.paint(_COLOURS[result.outcome], verdict)}"
    )
    return "".join([heading, evidence, "\n", *(f"  {printable(line)}\n" for line in lines), "\n"])


def closing_text(results: Sequence[ScriptResult], findings: Sequence[Finding], context: Context) -> str:
    lines = []
    if unseen := not_seen(findings, results):
        lines.append("Findings that did not occur:")
        for finding in unseen:
            is_silent = load_rule(finding.code).profile.gives_wrong_results
            silent = " (it raises no error, so a run may not show it)" if is_silent else ""
            lines.append(f"  {_finding(finding, context)}{silent}")
        lines.append("")
    if stand_ins := dict.fromkeys(name for result in results for name in result.stand_ins):
        lines.append(f"simulated: with a stand-in for {' and '.join(stand_ins)} (--no-simulate uses none).")
    for outcome, label in (
        ("failed", "Fails"),
        ("passed", "Runs cleanly"),
        ("no-failure", "No failure before the time limit"),
        ("skipped", "Not verified"),
    ):
        if methods := [result.start_method for result in results if result.outcome == outcome]:
            lines.append(f"{label} under {', '.join(methods)}.")
    return "".join(f"{printable(line)}\n" for line in lines)


def as_json(
    script: Path,
    results: Sequence[ScriptResult],
    findings: Sequence[Finding],
    machine: Computer,
    context: Context,
) -> str:
    def finding_row(finding: Finding) -> dict[str, object]:
        place = finding.location
        return {
            "code": finding.code,
            "path": context.path(place.path),
            "line": place.line,
            "column": place.column,
            "message": finding.message,
        }

    def incident_row(incident: Incident) -> dict[str, object]:
        failure = incident.failure
        return {
            "where": failure.where if failure else None,
            "error": failure.error if failure else "hang",
            "traceback": failure.text if failure else None,
            "code": incident.code,
            "certain": incident.certain,
            "findings": [finding_row(finding) for finding in incident.findings],
        }

    rows = [
        {
            "code": next((incident.code for incident in result.incidents if incident.code), None),
            "start_method": result.start_method,
            "outcome": result.outcome,
            "evidence": result.evidence,
            "stand_ins": result.stand_ins,
            "reason": result.reason,
            "ending": result.run and result.run.ending,
            "exit_status": result.run and result.run.exit_status,
            "seconds": result.run and round(result.run.seconds, 1),
            "failures": [incident_row(incident) for incident in result.incidents],
            "stacks": [asdict(stack) for stack in result.run.stacks] if result.run else [],
            "output": result.run.output if result.run else "",
        }
        for result in results
    ]
    document = {
        "script": str(script),
        "machine": asdict(machine),
        "results": rows,
        "findings_not_seen": [finding_row(finding) for finding in not_seen(findings, results)],
    }
    return json.dumps(document, indent=2) + "\n"


def _incident(incident: Incident, context: Context) -> Iterator[str]:
    if failure := incident.failure:
        error = (
            failure.error if len(failure.error) <= _LONGEST_ERROR else failure.error[:_LONGEST_ERROR] + "..."
        )
        yield f"in {failure.where}: {error}"
        if frames := failure.frames:
            own = [frame for frame in frames if frame.is_users]
            yield from (f"  {_frame(frame, context)}" for frame in own[-_MOST_FRAMES:])
        elif failure.text != failure.error:
            yield from (f"  | {line}" for line in failure.text.splitlines()[-_OUTPUT_LINES:])
    else:
        yield "no process can make progress"
    if incident.code:
        rule = f"{incident.code} {RULE_NAMES.get(incident.code, '')}"
        if not incident.findings:
            yield f"  = fits {rule}, which no finding predicted (`torchmp-lint explain {incident.code}`)"
        for finding in incident.findings:
            link = f"{rule}, predicted at" if incident.certain else f"possibly {rule}, reported at"
            yield f"  = {link} {context.place(finding.location)}: {finding.message}"
        if incident.findings and incident.findings[0].help:
            yield f"  = help: {incident.findings[0].help}"


def _stack(stack: ProcessStack, context: Context) -> Iterator[str]:
    yield f"  {'the main process' if stack.is_main else f'child {stack.pid}'}:"
    if not stack.threads:
        yield f"    {stack.command or 'no stack is available'}"
    for number, frames in enumerate(stack.threads):
        # A forked child's stack begins with its parent's, up to the fork.
        forks = [index for index, frame in enumerate(frames) if frame.function == "_bootstrap"]
        own = [frame for frame in frames[forks[-1] if forks else 0 :] if frame.is_users]
        if own or number == 0:
            shown = dict.fromkeys([*own[-_MOST_FRAMES:], *frames[-1:]])
            label = "thread: " if number else ""
            yield from (f"    {label}{_frame(frame, context)}" for frame in shown)


def _frame(frame: Frame, context: Context) -> str:
    path = context.path(Path(frame.path)) if frame.is_users else "/".join(Path(frame.path).parts[-2:])
    return f"{path}:{frame.line} in {frame.function}{frame.source and ': '}{frame.source}"


def _finding(finding: Finding, context: Context) -> str:
    return f"{context.place(finding.location)}: {finding.code} {finding.message}"
