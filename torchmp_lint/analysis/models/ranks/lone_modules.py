"""What a module needs of the process group when it is judged alone, as one that a registry picks is."""

from __future__ import annotations

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.rank_events import ModuleNeedsGroup
from torchmp_lint.analysis.core.values import Function
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.syntax import ir


def note_need(m: Machine, fact: Fact, call: Call) -> None:
    """For a call about all the ranks. In a program, `groups.py` knows whether the group exists."""
    if m.entry.kind != "method" or not m.knowledge.effects_of(fact.name) & Effect.NEEDS_GROUP or call.open:
        return
    running = [function for function, count in m.work.active.items() if count]
    owners = [each.owner.qualname for each in running if each.owner and _is_of_a_module(each)]
    if not owners or any(suggests("made_for_ranks", name) for name in owners) or m.context.caught:
        return
    guards = surroundings.guards_on(m, surroundings.route_to(m, call.site))
    if not any(_may_ask_for_ranks(guard.test) for guard in guards):
        m.emit(ModuleNeedsGroup(call.site, fact.short_name))


def _is_of_a_module(method: Function) -> bool:
    return bool(method.owner and method.owner.fact and method.owner.fact.kind == "module")


def _may_ask_for_ranks(test: ir.Expr) -> bool:
    """A switch of any name may, but for the module's own mode. A comparison must speak of them."""
    if isinstance(test, ir.Not):
        return _may_ask_for_ranks(test.operand)
    if isinstance(test, ir.Logic):
        return any(map(_may_ask_for_ranks, test.operands))
    names = surroundings.names_in(test)
    if any(suggests("about_ranks", name) for name in names):
        return True
    return not isinstance(test, ir.Compare) and names != {"training"}
