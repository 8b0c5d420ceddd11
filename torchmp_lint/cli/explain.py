"""`torchmp-lint explain`: the list of rules, a rule's page, or the rules that fit a traceback."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from pathlib import Path

from torchmp_lint.cli import terminal
from torchmp_lint.cli.options import Parser
from torchmp_lint.engine.selection import codes_for
from torchmp_lint.explain import pasted
from torchmp_lint.explain.diagnosis import MOST_RULES, Suspect, diagnose
from torchmp_lint.explain.evidence import findings_behind
from torchmp_lint.explain.pages import GROUPS, rule_page, sentence
from torchmp_lint.finding import CheckResult, Finding
from torchmp_lint.report import full
from torchmp_lint.report.context import Context
from torchmp_lint.report.text import counted
from torchmp_lint.rules import RULE_NAMES, all_rules, load_rule
from torchmp_lint.settings import SettingsError
from torchmp_lint.verify.fixtures import load_fixtures

_WIDTH = 100
_MOST_FINDINGS = 5
_NOTEBOOK_ADVICE = """\
In a notebook a main guard does not help, and a spawned child cannot import what a cell defines.
Put the function or class in a .py file beside the notebook, and import it.
"""
_NO_FIT = """\
No rule fits this error. If a child process printed a traceback of its own, include that too.
`torchmp-lint` checks the project, and `torchmp-lint verify SCRIPT.py` runs it under each start method.
"""


def run(argv: list[str]) -> int:
    parser = Parser(
        "explain",
        "[RULE | - | LOG | MESSAGE]",
        "List the rules, print a rule's page, or name the rules that fit an error. The error can be\n"
        "a traceback on standard input (-), a file that holds one, or a message in quotes.",
    )
    parser.add_argument("subject", nargs="*", help="a rule's code or name, a prefix, -, a file, or an error")
    options = parser.parse(argv, "subject")
    context = terminal.context_for(sys.stdout, options.color)
    subject = " ".join(options.subject).strip()
    error = _error_text(subject)
    if error is not None:
        return _explain_error(pasted.clean(error), context)
    pages = [_explain_rules(codes_for(word), context) for word in subject.split() or ["ALL"]]
    terminal.write(sys.stdout, "\n".join(pages))
    return 0


def _error_text(subject: str) -> bytes | None:
    if subject == "-":
        if terminal.is_terminal(sys.stdin):
            end = "Ctrl-Z and Enter" if os.name == "nt" else "Ctrl-D"
            terminal.write(sys.stderr, f"Paste the traceback, then press {end} on an empty line.\n")
        return terminal.read_input()
    if all(word in RULE_NAMES.values() or word.upper().startswith("TMP") for word in subject.split()):
        return None
    if os.path.isfile(subject):
        try:
            return Path(subject).read_bytes()
        except OSError as error:
            raise SettingsError(f"cannot read {subject}: {error.strerror}") from None
    return subject.encode("utf-8", "replace") if re.search(r"\s|Error", subject) else None


def _explain_rules(codes: list[str], context: Context) -> str:
    if len(codes) == 1:
        page = rule_page(load_rule(codes[0]), load_fixtures())
        return re.sub(r"(?m)\A# .*|^## .*", lambda heading: context.paint("bold", heading[0]), page)
    lines = []
    widest = max(len(RULE_NAMES[code]) for code in codes)
    for prefix, title in GROUPS.items():
        if rules := [load_rule(code) for code in codes if code.startswith(prefix)]:
            rows = [
                f"  {context.paint('red', rule.code)}  {rule.name:<{widest}}  {rule.summary}"
                for rule in rules
            ]
            lines += [context.paint("bold", title), *rows, ""]
    return "\n".join([*lines, "`torchmp-lint explain RULE` prints a rule's page.\n"])


def _explain_error(text: str, context: Context) -> int:
    if not text.strip():
        raise SettingsError("there is no traceback to read; a pipe needs `2>&1` to carry one")
    suspects = diagnose(text)
    files = pasted.local_files(text, context.folder)
    findings: list[Finding] = []
    try:
        if files:
            findings = findings_behind(
                text,
                files,
                [suspect.code for suspect in suspects]
                or [rule.code for rule in all_rules() if rule.profile.may_print_nothing],
            )
    except SettingsError as error:
        terminal.say("warning", f"the traceback's files were not checked: {error}")
        files = []
    confirmed = sorted({finding.code for finding in findings})
    suspects = suspects or [Suspect(code) for code in confirmed[:MOST_RULES]]
    if not suspects:
        terminal.write(sys.stdout, _NO_FIT)
        return 1
    suspects.sort(key=lambda suspect: suspect.code not in confirmed)
    blocks = [
        _suspect(rank, suspect, suspect.code in confirmed, context) for rank, suspect in enumerate(suspects)
    ]
    if pasted.is_from_notebook(text) and any(
        load_rule(suspect.code).profile.is_about_importing for suspect in suspects
    ):
        blocks.append(_NOTEBOOK_ADVICE)
    terminal.write(sys.stdout, "\n".join([*blocks, _in_the_code(files, findings, context)]))
    return 0


def _suspect(rank: int, suspect: Suspect, is_confirmed: bool, context: Context) -> str:
    rule = load_rule(suspect.code)
    if is_confirmed:
        verdict = "found in your code"
    elif rank:
        verdict = "also possible"
    else:
        verdict = "most likely" if suspect.is_sure else "most likely, but this error has other causes"
    why = rule.explanation.partition("\n\n")[0] if rank == 0 else ""
    lines = [f"{context.paint('red', f'{rule.code} {rule.name}')} ({verdict})"]
    for label, text in (("cause: ", f"{rule.summary} {why}"), ("repair:", sentence(rule.repair))):
        wrapped = textwrap.wrap(
            " ".join(text.split()), _WIDTH - 10, break_long_words=False, break_on_hyphens=False
        )
        lines.append(f"  {context.paint('cyan', label)} " + f"\n{' ' * 10}".join(wrapped))
    return "\n".join(lines) + "\n"


def _in_the_code(files: list[Path], findings: list[Finding], context: Context) -> str:
    if not files:
        return "To find the line, run this command or `torchmp-lint` in the project's folder.\n"
    if not findings:
        names = ", ".join(map(context.path, files))
        return f"Checked {names}: no such finding. `torchmp-lint boundaries` shows what the analysis saw.\n"
    shown = full.render(CheckResult(tuple(findings[:_MOST_FINDINGS])), context)
    hidden = len(findings) - _MOST_FINDINGS
    more = f"`torchmp-lint` shows {counted(hidden, 'more finding')} like these.\n" if hidden > 0 else ""
    return f"{context.paint('bold', 'In your code:')}\n\n{shown.rstrip()}\n{more}"
