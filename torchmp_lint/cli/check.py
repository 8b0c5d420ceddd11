"""`torchmp-lint [PATH...]`: check, fix and report."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TextIO

from torchmp_lint import engine, report
from torchmp_lint.cli import WRONG_CALL_OR_CRASH, check_options, terminal
from torchmp_lint.cli.options import settings_from
from torchmp_lint.engine.config import resolve_settings
from torchmp_lint.engine.environments import defaults
from torchmp_lint.finding import CheckResult, Environment, FileProblem
from torchmp_lint.report import summary
from torchmp_lint.report.context import Context, RuleText
from torchmp_lint.report.text import counted, printable
from torchmp_lint.rules import load_rule
from torchmp_lint.source.file import SourceError, decode
from torchmp_lint.source.project import project_root


def run(argv: list[str]) -> int:
    options = check_options.parse(argv)
    job = _Job(options)
    failed = job.execute()
    if job.crashed:
        return WRONG_CALL_OR_CRASH
    return int(failed and not options.exit_zero)


class _Job:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.errors = terminal.context_for(sys.stderr, options.color)
        self.settings = settings_from(options)
        self.paths: list[str | Path] = options.paths or ["."]
        self.overlays: dict[Path, str] = {}
        self.input = b""
        self.crashed = False

    def execute(self) -> bool:
        """Whether there is anything to object to."""
        options = self.options
        if options.reads_input and (problem := self._take_input()):
            echoes = options.fix and not options.diff
            terminal.write(sys.stdout, self.input if echoes else b"")
            return self._report(CheckResult(problems=(problem,)), sys.stderr if echoes else sys.stdout)
        if options.fix or options.diff:
            return self._fix()
        if options.unsafe_fixes:
            label = self.errors.paint("yellow", "warning")
            terminal.write(sys.stderr, f"{label}: --unsafe-fixes does nothing without --fix or --diff\n")
        checker = engine.Checker()
        with terminal.progress() as progress:
            result = checker.check(
                self.paths,
                self.settings,
                overlays=self.overlays or None,
                progress=progress,
                unfiltered=bool(options.write_baseline),
                mark=partial(self._mark, checker) if self._shows_fixes() else None,
            )
        if options.write_baseline:
            return self._write_baseline(result)
        return self._report(result, sys.stdout)

    def _mark(self, checker: engine.Checker, result: CheckResult) -> CheckResult:
        from torchmp_lint import fixes

        overlays = self.overlays or None
        return fixes.mark_fixable(result, self.settings, overlays, paths=self.paths, checker=checker)

    def _take_input(self) -> FileProblem | None:
        path = Path(os.path.abspath(self.options.stdin_filename or "stdin"))
        self.paths = [path]
        self.input = terminal.read_input()
        try:
            self.overlays[path] = decode(path, self.input)
        except SourceError as error:
            return FileProblem(path, str(error))
        return None

    def _shows_fixes(self) -> bool:
        if self.options.statistics or self.options.write_baseline:
            return False
        output_format = self.options.output_format
        return output_format in ("full", "json") or (output_format == "concise" and not self.options.quiet)

    def _fix(self) -> bool:
        from torchmp_lint import fixes

        options = self.options
        outcome = fixes.fix(
            self.paths,
            self.settings,
            unsafe=options.unsafe_fixes,
            write=not (options.diff or options.reads_input),
            overlays=self.overlays or None,
        )
        if options.diff:
            self._show_diff("".join(change.diff for change in outcome.changes))
            self._close(outcome.remaining, sys.stderr, len(outcome.fixed))
            return bool(outcome.changes or outcome.remaining.problems)
        if options.reads_input:
            # As a filter, standard output is the file, whether or not it changed.
            terminal.write(
                sys.stdout, self._as_given(outcome.changes[0].after) if outcome.changes else self.input
            )
        return self._report(
            outcome.remaining, sys.stderr if options.reads_input else sys.stdout, len(outcome.fixed)
        )

    def _as_given(self, fixed: bytes) -> bytes:
        """Fixed input with the BOM that decoding took off."""
        bom = "\ufeff".encode()
        return bom + fixed.removeprefix(bom) if self.input.startswith(bom) else fixed

    def _show_diff(self, diff: str) -> None:
        from torchmp_lint.report.diff import render

        context = terminal.context_for(sys.stdout, self.options.color)
        if context.colour or terminal.is_terminal(sys.stdout):
            terminal.write(sys.stdout, render(diff, context))
        else:
            terminal.write(
                sys.stdout, diff.encode("utf-8", "surrogateescape")
            )  # untouched, so that it applies

    def _write_baseline(self, result: CheckResult) -> bool:
        from torchmp_lint.engine.baseline import write_baseline

        file = self.options.write_baseline
        recorded = write_baseline(file, result)
        self._show_problems(result)
        if not self.options.quiet:
            terminal.write(
                sys.stdout, f"Recorded {counted(recorded, 'finding')} in {printable(str(file))}.\n"
            )
        return bool(result.problems)

    def _report(self, result: CheckResult, stream: TextIO, fixed: int = 0) -> bool:
        output_format = self.options.output_format
        context = terminal.context_for(stream, self.options.color)
        if self.options.statistics:
            from torchmp_lint.report import statistics

            terminal.write(stream, statistics.render(result, context, as_json=output_format == "json"))
        else:
            if output_format in ("sarif", "github"):
                context = _for_code_host(context)
            terminal.write(stream, report.render(output_format, result, context))
        self._close(result, stream if output_format in report.FORMATS_FOR_PEOPLE else None, fixed)
        return bool(result.findings or result.problems)

    def _close(self, result: CheckResult, stream: TextIO | None, fixed: int) -> None:
        options = self.options
        self._show_problems(result)
        if not (result.files or result.findings or result.problems or options.force_exclude):
            terminal.say("warning", "no Python files or notebooks were found")
        if stream is None and result.unfollowed and not options.quiet:
            terminal.say("note", summary.unfollowed(result))
        if stream is None or options.quiet:
            return
        text = summary.render(
            result,
            terminal.context_for(stream, options.color),
            fixed=fixed,
            written=not options.diff,
            machine=self._own_environment(result),
        )
        terminal.write(stream, text)

    def _show_problems(self, result: CheckResult) -> None:
        self.crashed = any(problem.is_internal for problem in result.problems)
        terminal.write(sys.stderr, summary.render_problems(result.problems, self.errors))

    def _own_environment(self, result: CheckResult) -> Environment | None:
        """What the code gets on this machine. Whoever has said where it runs needs no advice on that."""
        roots = set(map(project_root, {finding.location.path.parent for finding in result.findings}))
        chosen = [resolve_settings(root, self.settings) for root in roots]
        if all(settings.start_methods or settings.platforms for settings in chosen):
            return None
        # The linter may run on another Python than the project needs, and then that one's default counts.
        own = summary.this_machine()
        shared = [each for each in defaults(chosen[0]) if all(each in defaults(other) for other in chosen)]
        return (
            own if own in shared else next((each for each in shared if each.platform == own.platform), None)
        )


def _for_code_host(context: Context) -> Context:
    """GitHub wants paths from the top of the repository, wherever the step runs, and each rule's text."""
    folders = (context.folder, *context.folder.parents)
    top = next((folder for folder in folders if (folder / ".git").exists()), context.folder)
    return replace(context, folder=top, describe=_describe)


def _describe(code: str) -> RuleText:
    rule = load_rule(code)
    return RuleText(rule.summary, rule.explanation, rule.repair)
