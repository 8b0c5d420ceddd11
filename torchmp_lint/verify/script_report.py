"""Show the results of running a user's command."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from torchmp_lint.finding import Finding
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import printable
from torchmp_lint.rules import RULE_NAMES, load_rule
from torchmp_lint.verify.attribution import Incident
from torchmp_lint.verify.batches import loaders_in_use
from torchmp_lint.verify.command import Command
from torchmp_lint.verify.failures import Failure, survived
from torchmp_lint.verify.frames import Frame, since_fork
from torchmp_lint.verify.runner import Run
from torchmp_lint.verify.script import ScriptResult, not_seen
from torchmp_lint.verify.sightings.sighting import Sighting, by_number, stack_of
from torchmp_lint.verify.stacks import ProcessStack
from torchmp_lint.verify.waits import program_frames

_MOST_INCIDENTS = 4
_MOST_FRAMES = 3
_LONGEST_ERROR = 400
_OUTPUT_LINES = 8
_COLOURS = {
    "passed": "green",
    "no-failure": "green",
    "failed": "red",
    "unverified": "yellow",
    "skipped": "yellow",
}
_ENDINGS = {"hang": "hangs", "respawning": "respawns its workers for ever"}


def result_as_text(result: ScriptResult, context: Context, *, show_output: bool) -> str:
    run = result.run
    if result.same_as and (result.is_obstructed or result.outcome == "unverified"):
        return ""
    if result.same_as:
        lines = [f"as under {result.same_as}: the program never used the default start method"]
    else:
        lines = list(_details(result, context))
        lines += [f"| {line}" for line in run.output.splitlines()] if run and show_output else []
    verdict = context.paint(_COLOURS[result.outcome], _verdict(result))
    heading = verdict if result.is_obstructed else f"{context.paint('bold', result.start_method)}: {verdict}"
    evidence = f" ({result.evidence})" if result.evidence and result.outcome != "unverified" else ""
    return "".join([heading, evidence, "\n", *(f"  {printable(line)}\n" for line in lines), "\n"])


def _verdict(result: ScriptResult) -> str:
    run = result.run
    if result.is_obstructed:
        return "The command cannot run like this:"
    if run and run.ending in _ENDINGS:
        return f"failed, and {_ENDINGS[run.ending]}" if run.failures else _ENDINGS[run.ending]
    if run and result.incidents and not run.failed:
        return "went wrong without an error"
    if result.outcome in ("no-failure", "unverified"):
        return result.reason
    return "ran cleanly" if result.outcome == "passed" else result.outcome


def _details(result: ScriptResult, context: Context) -> Iterator[str]:
    run = result.run
    if result.outcome == "skipped":
        yield from f"it {result.reason}".split("\n") if result.is_obstructed else [result.reason]
        return
    errors = [incident for incident in result.incidents if not incident.sighting]
    for incident in errors[:_MOST_INCIDENTS]:
        yield from _incident(incident, run.stacks if run else (), context)
    if len(errors) > _MOST_INCIDENTS:
        yield f"and {len(errors) - _MOST_INCIDENTS} more; --show-output prints them"
    if run and run.stacks:
        yield "stuck at:" if run.ending == "hang" else "when it was stopped it was idle, at:"
        yield from (line for stack in run.stacks if not stack.is_launcher for line in _stack(stack, context))
    for incident in result.incidents:
        if incident.sighting:
            yield from _incident(incident, (), context)
    yield from (f"no {each.code}: {_sighting(each, context)}" for each in result.cleared)
    yield from notes(result, context)


def notes(result: ScriptResult, context: Context) -> Iterator[str]:
    """What the run leaves unverified, and the errors that it survived."""
    run = result.run
    if run is None or result.outcome == "skipped":
        return
    if not run.log.roles:
        yield "no Python process was observed; `python -I`, `-E` and `-S` shut the observer out"
    elif not run.log.started_processes and not run.failed:
        about = "" if result.outcome == "unverified" else ", so nothing was verified about start methods"
        yield f"it started no worker process and no rank{about}"
    yield from (_sighting(each, context) for each in result.doubts)
    for command in run.unobserved if run.log.roles else ():
        yield f"`{command}` was not observed: it ignores PYTHONPATH, or was given its own"
    for module, reason in {event["module"]: event["reason"] for event in run.log.of("unwatched")}.items():
        yield f"this version of {module} was not fully observed: {reason}"
    if run.ending == "batches":
        yield from _short_loaders(run, context)
    for failure in () if run.failed else survived(run.log)[:_MOST_INCIDENTS]:
        yield "the program caught this error and went on:"
        yield from (f"  {line}" for line in _failure(failure, context))


def _short_loaders(run: Run, context: Context) -> Iterator[str]:
    done, begun = by_number(run.log, "enough", "loader"), by_number(run.log, "pass", "loader")
    lines = (
        f"the loader at {_place(frame, context)} had given {'fewer' if key in begun else 'none'} by then"
        for event in loaders_in_use(run.log)
        if (key := (event["pid"], event["loader"])) not in done
        for frame in stack_of(event["stack"])[-1:]
    )
    return iter(dict.fromkeys(lines))


def closing_text(
    command: Command, results: Sequence[ScriptResult], findings: Sequence[Finding], context: Context
) -> str:
    if any(result.is_obstructed for result in results) and not any(result.evidence for result in results):
        return "So nothing was verified.\n"
    lines = []
    if unseen := not_seen(findings, results):
        lines.append("Findings that did not occur:")
        cleared = {sighting.code for result in results for sighting in result.cleared}
        for finding in unseen:
            is_silent = load_rule(finding.code).profile.gives_wrong_results and finding.code not in cleared
            silent = " (it raises no error, so a run may not show it)" if is_silent else ""
            lines.append(f"  {_finding(finding, context)}{silent}")
            configs = (each for each in finding.related if each.is_in_config)
            lines += [
                f"    under the config at {context.place(each.location)}" for each in islice(configs, 1)
            ]
        lines.append("")
    if stand_ins := dict.fromkeys(name for result in results for name in result.stand_ins):
        lines.append(f"simulated: with a stand-in for {' and '.join(stand_ins)} (--no-simulate uses none).")
    methods: dict[str, list[str]] = {}
    for result in sorted(results, key=lambda each: each.outcome != "failed"):
        methods.setdefault(_conclusion(result), []).append(result.start_method)
    lines += [conclusion.format(", ".join(names)) for conclusion, names in methods.items()]
    script = Path(*command.python_arguments[:1])
    is_test = script.name.startswith("test_") or script.stem.endswith("_test")
    if is_test and any(result.outcome == "unverified" for result in results):
        lines.append(f"To run its tests: `torchmp-lint verify -- pytest {shlex.quote(str(script))}`.")
    return "".join(f"{printable(line)}\n" for line in lines)


def _conclusion(result: ScriptResult) -> str:
    """A sentence, with a place for the start methods if they matter."""
    log = result.run and result.run.log
    if result.outcome == "failed" and log and not (log.started_processes or log.of("default-method")):
        has_rule = any(incident.code for incident in result.incidents)
        return (
            "Fails under {}." if has_rule else "Fails before it starts a process, whatever the start method."
        )
    if result.run and result.run.ending == "batches" and result.outcome == "no-failure":
        return "No failure in the first batches under {}."
    return {
        "failed": "Fails under {}.",
        "passed": "Runs cleanly under {}.",
        "no-failure": "No failure before the time limit under {}.",
        "unverified": "No process was started under {}, so nothing was verified.",
        "skipped": "Not verified under {}.",
    }[result.outcome]


def _incident(incident: Incident, stacks: Sequence[ProcessStack], context: Context) -> Iterator[str]:
    if incident.failure:
        yield from _failure(incident.failure, context)
    elif incident.sighting:
        yield incident.sighting.message
        yield from (f"  {_frame(frame, context)}" for frame in incident.sighting.frames)
    else:
        yield "no process can make progress"
        for stack in stacks:
            if stack.collective:
                lines = "".join(f" at {_place(f, context)}" for f in program_frames(stack.threads[0])[-1:])
                yield f"  {_name(stack)} waits in {stack.collective}{lines}"
    if incident.code:
        rule = f"{incident.code} {RULE_NAMES.get(incident.code, '')}"
        if not incident.findings:
            yield f"  = fits {rule}, which no finding predicted (`torchmp-lint explain {incident.code}`)"
        for finding in incident.findings:
            link = f"{rule}, predicted at" if incident.certain else f"possibly {rule}, reported at"
            yield f"  = {link} {context.place(finding.location)}: {finding.message}"
        if repair := incident.findings[0].help if incident.findings else load_rule(incident.code).repair:
            yield f"  = help: {repair}"


def _sighting(sighting: Sighting, context: Context) -> str:
    return "".join(f"{_place(frame, context)}: " for frame in sighting.frames[:1]) + sighting.message


def _failure(failure: Failure, context: Context) -> Iterator[str]:
    error = failure.error if len(failure.error) <= _LONGEST_ERROR else failure.error[:_LONGEST_ERROR] + "..."
    yield f"in {failure.where}: {error}"
    if frames := failure.frames:
        yield from (f"  {_frame(frame, context)}" for frame in program_frames(frames)[-_MOST_FRAMES:])
    elif failure.kind == "exit" and failure.text != failure.error:
        yield from (f"  | {line}" for line in failure.text.splitlines()[-_OUTPUT_LINES:])
    if culprit := failure.culprit:
        route = f"`{culprit.route}`, which is " if culprit.route else ""
        source = (
            f", from {_place(culprit.defined, context)}: {culprit.defined.source}" if culprit.defined else ""
        )
        yield f"  pickle refused {route}{culprit.value}{source}"


def _name(stack: ProcessStack) -> str:
    if stack.rank is not None:
        return f"rank {stack.rank}"
    return "the main process" if stack.is_main else f"child {stack.pid}"


def _stack(stack: ProcessStack, context: Context) -> Iterator[str]:
    yield f"  {_name(stack)}:"
    if not stack.threads:
        yield f"    {stack.command or 'no stack is available'}"
    for number, frames in enumerate(stack.threads):
        own = since_fork(frames)
        if number == 0 or any(frame.is_users for frame in own):
            shown = dict.fromkeys([*program_frames(own)[-_MOST_FRAMES:], *frames[-1:]])
            label = "thread: " if number else ""
            yield from (f"    {label}{_frame(frame, context)}" for frame in shown)


def _place(frame: Frame, context: Context) -> str:
    path = context.path(Path(frame.path)) if frame.is_users else "/".join(Path(frame.path).parts[-2:])
    return f"{path}:{frame.line}"


def _frame(frame: Frame, context: Context) -> str:
    return f"{_place(frame, context)} in {frame.function}{frame.source and ': '}{frame.source}"


def _finding(finding: Finding, context: Context) -> str:
    return f"{context.place(finding.location)}: {finding.code} {finding.message}"
