"""Tests of the platform that decide nothing. Taking their questions back spares a run for each platform."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import NEVER, External, Function, Lazy, Unknown, Value
from torchmp_lint.syntax import ir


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
        m.host.platform_questions = questions
    return goes_on


def _is_as_good_as_unbound(value: Value | None) -> bool:
    value = value.value if isinstance(value, Lazy) else value
    return type(value) is Unknown or (isinstance(value, External) and value.is_module)
