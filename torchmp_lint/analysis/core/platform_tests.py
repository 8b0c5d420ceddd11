"""What a test of the platform decides. Each platform that it does not tell apart is spared a run."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.values import NEVER, Const, External, Function, Lazy, Unknown, Value
from torchmp_lint.settings import PLATFORMS
from torchmp_lint.syntax import ir


def evaluate_test(m: Machine, test: ir.Expr) -> Value:
    """Evaluate a condition. If it only asks about the platform, note on which ones it comes out otherwise."""
    questions = m.host.platform_questions
    asked, progress = len(questions), (m.work.total, len(m.log.events))
    condition = m.evaluate(test)
    if len(questions) == asked or not isinstance(condition, Const):
        return condition
    if progress == (m.work.total, len(m.log.events)) and _only_compares(test):
        questions[asked:] = [[each for each in PLATFORMS if not _is_alike_on(m, each, test, condition)]]
    return condition


def _only_compares(test: ir.Expr) -> bool:
    """Whether it can be evaluated again, because no part of it depends on another's outcome or assigns."""
    return not any(isinstance(node, (ir.Logic, ir.Conditional, ir.Walrus)) for node in walk(test))


def _is_alike_on(m: Machine, platform: str, test: ir.Expr, condition: Value) -> bool:
    asked = len(m.host.platform_questions)
    with m.host.pretending(platform):
        outcome = m.evaluate(test)
    # A variable that holds the platform's name asks only when it is first read.
    return outcome == condition and len(m.host.platform_questions) > asked


def is_kept_inside(m: Machine, function: Function, result: Value) -> bool:
    """Whether a function that asked about the platform neither does nor returns anything that matters."""
    is_plain = type(result) is Unknown and result is not NEVER
    return is_plain and not m.code.effects(function.site.file, function.site.chunk)


def run_guarded_block(m: Machine, block: ir.Block, questions: int) -> bool:
    """Run a block that other platforms skip, and go back to `questions` if it leaves no trace.

    One that raises the limit on open files is the usual case.
    """
    scope, store = m.frame.scope, m.store
    bound, events, position, calls = dict(scope.cell), len(m.log.events), len(store.trail), m.work.total
    goes_on = m.run_block(block)
    written = {name: value for name, value in scope.cell.items() if value is not bound.get(name)}
    if (
        goes_on
        and (events, calls) == (len(m.log.events), m.work.total)
        and all(target is scope for target, _, _ in store.trail[position:])
        and all(name not in bound and _is_as_good_as_unbound(value) for name, value in written.items())
    ):
        del m.host.platform_questions[questions:]
    return goes_on


def _is_as_good_as_unbound(value: Value | None) -> bool:
    value = value.value if isinstance(value, Lazy) else value
    return type(value) is Unknown or (isinstance(value, External) and value.is_module)
