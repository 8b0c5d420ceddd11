"""`torchmp-lint boundaries`: where processes start, and what crosses to them."""

from __future__ import annotations

import sys

from torchmp_lint import engine
from torchmp_lint.cli import WRONG_CALL_OR_CRASH, terminal
from torchmp_lint.cli.options import Parser, add_project_options, settings_from
from torchmp_lint.report.boundaries import render, render_json
from torchmp_lint.report.summary import render_problems


def run(argv: list[str]) -> int:
    parser = Parser(
        "boundaries",
        "[OPTIONS] [PATH...]",
        "Show where the project starts processes, under which start methods, what crosses to them,\n"
        "and where the analysis lost track.",
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files or folders (default: .)")
    parser.add_argument("--output-format", choices=("full", "json"), default="full", help="default: full")
    parser.add_argument("--strict", action="store_true", default=None, help="describe a check with --strict")
    add_project_options(parser)
    options = parser.parse(argv, "paths")
    context = terminal.context_for(sys.stdout, options.color)
    reports, problems = engine.Checker().boundaries(options.paths or ["."], settings_from(options))
    terminal.write(
        sys.stdout, render_json(reports) if options.output_format == "json" else render(reports, context)
    )
    terminal.write(sys.stderr, render_problems(problems, terminal.context_for(sys.stderr, options.color)))
    return WRONG_CALL_OR_CRASH if any(problem.is_internal for problem in problems) else 0
