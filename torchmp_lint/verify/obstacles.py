"""Recognise a run that failed for want of a launcher, an argument, an import or a file."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from torchmp_lint.verify.command import Command
from torchmp_lint.verify.failures import Failure
from torchmp_lint.verify.runner import Run
from torchmp_lint.verify.waits import RENDEZVOUS

_LAUNCHER_VARIABLE = re.compile(r"\b(?:(?:LOCAL_)?(?:RANK|WORLD_SIZE)|MASTER_(?:ADDR|PORT))\b")
_USAGE = re.compile(r"^\W*usage\b:?|Pass --helpshort", re.IGNORECASE | re.MULTILINE)
_COMPLAINT = re.compile(r"^.*\b(?:error|usage)\b.*$", re.IGNORECASE | re.MULTILINE)
_ARGUMENT_ERRORS = ("MissingMandatoryValue", "ConfigCompositionException", "MissingConfigException")
_NOT_RUN = re.compile(
    r"^.*(?:: can't open file |: No module named |: Error while finding module |: (?:command )?not found"
    r"|file or directory not found|no tests ran).*$",
    re.MULTILINE,
)
_VERIFY = "torchmp-lint verify"


def obstacle(run: Run, command: Command) -> str | None:
    """What it lacks and what to do about that, to follow the word "it"."""
    if not run.failures:
        waiting = [stack for stack in run.stacks if not stack.is_launcher]
        if run.ending == "hang" and len(waiting) == 1 and waiting[0].collective == RENDEZVOUS:
            return f"waits in {RENDEZVOUS} for ranks that nothing starts{_launch(command)}"
        return None
    lacks = [_lack(failure, run, command) for failure in run.failures]
    return lacks[0] if all(lacks) else None


def _lack(failure: Failure, run: Run, command: Command) -> str | None:
    # What a child lacks, while its parent has it, is a matter of the start method.
    if failure.in_child:
        return None
    if "EADDRINUSE" in failure.error or "address already in use" in failure.error.lower():
        return f"needs a free port: {failure.error}"
    if _lacks_launcher(failure) and not run.log.started_processes:
        return f"needs a launcher: {failure.error}{_launch(command)}"
    if failure.error.startswith(("ModuleNotFoundError", "ImportError")):
        return _lacks_import(failure, command)
    if run.log.of("pass", "pickling", "joined"):
        return None
    if failure.error.startswith("FileNotFoundError") and not run.log.of("parent"):
        return f"needs a file: {failure.error}\nIt was run in {Path.cwd()}."
    if "no display name" in failure.error or "couldn't connect to display" in failure.error:
        return f"needs a display: {failure.error}"
    if failure.error.startswith(("SyntaxError", "IndentationError", "TabError")):
        return f"does not compile: {failure.error}\nIf it needs a newer Python, name that with `--python`."
    if complaint := _complaint(failure):
        return f"needs other arguments: {complaint}\n{_about_arguments(command)}"
    not_run = _NOT_RUN.search(failure.text) if failure.kind == "exit" else None
    return f"did not start: {not_run[0].strip('= ')}" if not_run else None


def _lacks_launcher(failure: Failure) -> bool:
    if failure.error.startswith(
        ("KeyError", "ValueError: Error initializing", "AssertionError", "RuntimeError")
    ):
        text = failure.error
    elif failure.error.startswith("TypeError") and "NoneType" in failure.error:
        text = "".join(frame.source for frame in failure.frames[-1:])  # as `int(os.getenv("RANK"))`
    else:
        text = failure.text if failure.kind == "exit" else ""
    return bool(_LAUNCHER_VARIABLE.search(text) or "torchrun" in text)


def _launch(command: Command) -> str:
    program = shlex.join(command.python_arguments) or f"--no-python {shlex.join(command.shown)}"
    return f"\nRun `{_VERIFY} -- torchrun --standalone --nproc-per-node 2 {program}`."


def _lacks_import(failure: Failure, command: Command) -> str:
    script = Path(command.python_arguments[0]) if command.python_arguments else None
    if script and script.suffix == ".py":
        missing = re.search(r"No module named '(\w+)", failure.error)
        parts = Path(os.path.abspath(script)).with_suffix("").parts
        start = len(parts) - 1
        while start > 1 and Path(*parts[:start], "__init__.py").exists():
            start -= 1
        if missing and missing[1] in parts[:-1]:
            start = len(parts) - 1 - parts[::-1].index(missing[1])
        elif "relative import" in failure.error:
            start = min(start, len(parts) - 2)
        else:
            start = 0
        if start:
            folder, arguments = Path(*parts[:start]), command.python_arguments[1:]
            call = shlex.join(["-m", ".".join(parts[start:]), *(["--", *arguments] if arguments else [])])
            where = "" if folder == Path.cwd() else f" in {folder}"
            return f"is part of a package: {failure.error}\nRun `{_VERIFY} {call}`{where}."
    return (
        f"needs an import that fails: {failure.error}\n"
        f"Install what is missing for {command.python}, or name the project's interpreter with `--python`."
    )


def _complaint(failure: Failure) -> str | None:
    """What the program says of its arguments. Parsers differ in all but the word "usage"."""
    if failure.error.partition(":")[0].endswith(_ARGUMENT_ERRORS):
        return failure.error
    if failure.error.startswith(("IndexError", "ValueError: not enough values")):
        source = "".join(frame.source for frame in failure.frames[-1:])
        return f"{failure.error}, in `{source}`" if "argv" in source else None
    if failure.kind in ("caught", "leaving") and failure.frames and _is_parser(failure):
        return failure.error.partition(": ")[2] or failure.error
    usage = _USAGE.search(failure.text) if failure.kind == "exit" else None
    return (_COMPLAINT.findall(failure.text) or [usage[0]])[-1].strip() if usage else None


def _is_parser(failure: Failure) -> bool:
    return failure.frames[-1].lies_in("/argparse.py", "/optparse.py", "/click/", "/typer/", "/absl/flags/")


def _about_arguments(command: Command) -> str:
    arguments = command.python_arguments
    program = arguments[: 2 if arguments[:1] == ("-m",) else 1]
    if given := arguments[len(program) :]:
        return f"It was given `{shlex.join(given)}`."
    if not program:
        return "Add it to the command."
    return f"Arguments go after `--`, as in `{_VERIFY} {shlex.join(program)} -- ARGS`."
