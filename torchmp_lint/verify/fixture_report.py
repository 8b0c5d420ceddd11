"""Show the results of running the fixtures: a table of rule by start method, or JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from torchmp_lint.report.context import Context
from torchmp_lint.report.text import counted, printable
from torchmp_lint.settings import START_METHODS
from torchmp_lint.verify.computer import Computer
from torchmp_lint.verify.confirm import Result

_OUTPUT_LINES = 15
_PREDICTIONS = {"error": "fails", "hang": "hangs", "wrong-result": "wrong", "harmless": "runs"}
_COLOURS = {"confirmed": "green", "refuted": "red", "skipped": "yellow"}


def progress_line(result: Result, done: int, total: int, context: Context) -> str:
    outcome = context.paint(_COLOURS[result.outcome], result.outcome)
    evidence = f" ({result.evidence})" if result.evidence else ""
    return f"[{done:>{len(str(total))}}/{total}] {_title(result)}: {outcome}{evidence}\n"


def as_text(results: Sequence[Result], machine: Computer, context: Context) -> str:
    lines = [context.paint("bold", machine.description), "", *_table(results, context), ""]
    lines.append(
        "fails, hangs, wrong: bad/ did so as predicted, and its repair ran. runs: harmless, as predicted."
    )
    if any(result.evidence == "simulated" for result in results):
        lines.append("simulated: real processes and real torch, with a stand-in in place of a real GPU.")
        if machine.cuda_build:
            lines.append("The state of CUDA across a fork is torch's own, since this is a CUDA build.")
    for result in results:
        if result.outcome != "confirmed":
            outcome = context.paint(_COLOURS[result.outcome], result.outcome)
            evidence = f" ({result.evidence})" if result.evidence else ""
            lines += ["", f"{outcome}{evidence} {_title(result)}", f"  {printable(result.reason)}"]
            lines += [f"  | {printable(line)}" for line in result.output.splitlines()[-_OUTPUT_LINES:]]
    outcomes = Counter(result.outcome for result in results)
    evidences = Counter(result.evidence for result in results if result.outcome == "confirmed")
    split = ", ".join(f"{count} {evidence}" for evidence, count in sorted(evidences.items()))
    lines += [
        "",
        f"{counted(len(results), 'result')}: {outcomes['confirmed']} confirmed{split and f' ({split})'}, "
        f"{outcomes['refuted']} refuted, {outcomes['skipped']} skipped.",
    ]
    return "\n".join(lines) + "\n"


def as_json(results: Sequence[Result], machine: Computer) -> str:
    rows = [
        {
            "code": result.fixture.code,
            "fixture": result.fixture.name,
            "start_method": result.start_method,
            "outcome": result.outcome,
            "evidence": result.evidence,
            "prediction": result.prediction,
            "reason": result.reason,
            "output": result.output,
            "seconds": round(result.seconds, 1),
        }
        for result in results
    ]
    return json.dumps({"machine": asdict(machine), "results": rows}, indent=2) + "\n"


def _title(result: Result) -> str:
    return f"{result.fixture.code} {result.fixture.case} under {result.start_method}"


def _table(results: Sequence[Result], context: Context) -> list[str]:
    rows = [["Rule", *START_METHODS, "Evidence", "Outcome"]]
    for code in dict.fromkeys(result.fixture.code for result in results):
        own = [result for result in results if result.fixture.code == code]
        outcomes = {result.outcome for result in own}
        rows.append(
            [
                f"{code} {own[0].fixture.rule}",
                *(_cell([r for r in own if r.start_method == method]) for method in START_METHODS),
                ", ".join(sorted({result.evidence for result in own if result.evidence})) or "-",
                next(outcome for outcome in ("refuted", "confirmed", "skipped") if outcome in outcomes),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            [
                *map(str.ljust, row[:-1], widths),
                context.paint(_COLOURS[row[-1]], row[-1]) if number else row[-1],
            ]
        )
        for number, row in enumerate(rows)
    ]


def _cell(results: Sequence[Result]) -> str:
    words = Counter(
        _PREDICTIONS[result.prediction] if result.outcome == "confirmed" else result.outcome
        for result in results
    )
    counts = [word if len(results) == 1 else f"{count} {word}" for word, count in sorted(words.items())]
    return ", ".join(counts).replace("refuted", "REFUTED") or "-"
