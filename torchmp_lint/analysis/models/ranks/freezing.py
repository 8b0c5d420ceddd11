"""Models whose weights are all frozen. accelerate puts no wrapper around one."""

from __future__ import annotations

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.readings import peek
from torchmp_lint.analysis.core.surroundings import names_in
from torchmp_lint.analysis.core.values import FALSE, Value
from torchmp_lint.analysis.models.ranks.watching import Callee, follows_all, ledger
from torchmp_lint.syntax import ir

_KEEP_IT_FROZEN = ("to", "cuda", "eval", "half", "float", "load_state_dict", "prepare", "prepare_model")


def is_frozen(m: Machine, model: Value) -> bool:
    return id(model) in ledger(m).frozen


@follows_all
def _note_freezing(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    """Nearly any other use of a frozen model may add an adapter to it, or thaw a part."""
    name = callee.name
    frozen = ledger(m).frozen
    if call.before_dot and _freezes_all(m, name, call):
        model = peek(m, call.before_dot)
        frozen[id(model)] = model
    elif frozen and name not in _KEEP_IT_FROZEN:
        used, part = list(call.values), call.before_dot
        while isinstance(part, (ir.Name, ir.Attribute, ir.Subscript)):
            used.append(peek(m, part))
            part = None if isinstance(part, ir.Name) else part.base
        for each in used:
            frozen.pop(id(each), None)
    return result


def _freezes_all(m: Machine, name: str, call: Call) -> bool:
    """As `model.requires_grad_(False)` does, or a loop over `model.parameters()` that does nothing else."""
    if name != "parameters":
        return name == "requires_grad_" and call.first == FALSE
    loops = (node for node, _ in surroundings.nesting(m, call.site) if isinstance(node, ir.For))
    return any(loop.source == call.node and _only_freezes(loop.body) for loop in loops)


def _only_freezes(body: ir.Block) -> bool:
    only, off = body[0] if len(body) == 1 else None, ir.Literal(False)
    if isinstance(only, ir.Assign):
        return names_in(only.targets) == {"requires_grad"} and only.value == off
    call = only.value if isinstance(only, ir.Evaluate) else None
    return isinstance(call, ir.Call) and names_in(call.callee) == {"requires_grad_"} and call.args == (off,)
