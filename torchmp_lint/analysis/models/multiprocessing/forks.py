"""`os.fork`, which returns twice. The child runs the rest of the function, or module, that called it."""

from __future__ import annotations

from torchmp_lint.analysis.core.frames import run_frame
from torchmp_lint.analysis.core.machine import Call, Frame, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import NUMBER, Const, Key, Mark, Value
from torchmp_lint.analysis.models.multiprocessing.processes import boundary_of, own_method
from torchmp_lint.analysis.processes import children
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir

_FORKED_AT = Key("returning from a fork")
_SOME_PID = Const(4321)


@function("os_fork")
def _fork(m: Machine, fact: Fact, call: Call) -> Value:
    site, frame = call.site, m.frame
    if m.state.cell.get(_FORKED_AT) == Mark(site):
        return Const(0)
    body = frame.function.node.body if frame.function else m.code.block(frame.file, frame.chunk)
    rest = _from(body, call.node) if call.node else None
    if rest is None or m.host.is_on("windows") or m.context.process.kind == "reimport":
        return NUMBER
    fork = m.new_instance(site, fact)
    boundary = boundary_of(fork, "fork", "`os.fork`", m.repeats_since(0))
    started = children.start(m, boundary, site, own_method(m, fork), {})
    started.inherited[_FORKED_AT] = Mark(site)
    twin = Frame(frame.scope, frame.module, frame.chunk, frame.qualname)
    twin.function, twin.defining, twin.receiver = frame.function, frame.defining, frame.receiver
    children.run_in_child(m, started, lambda: run_frame(m, twin, rest, site))
    # In `if os.fork(): sys.exit()` it is the child that carries the program on, so the run must do so too.
    return NUMBER if frame.function and _parent_exits(rest) else _SOME_PID


def _parent_exits(rest: ir.Block) -> bool:
    tests = (node for node in rest[:2] if isinstance(node, ir.If))
    return any(not _asks_for_child(node.test) and _exits(node.body) for node in tests)


def _asks_for_child(test: ir.Expr) -> bool:
    return isinstance(test, ir.Not) or (isinstance(test, ir.Compare) and test.operator in ("==", "<"))


def _exits(block: ir.Block) -> bool:
    last = block[-1] if block else None
    callee = last.value.callee if isinstance(last, ir.Evaluate) and isinstance(last.value, ir.Call) else None
    return isinstance(callee, (ir.Name, ir.Attribute)) and callee.name in ("exit", "_exit")


def _from(block: ir.Block, call: ir.Call) -> ir.Block | None:
    """The statement that makes the call and all that follows, or `None` if it is not in this block."""
    for place, node in enumerate(block):
        if not any(isinstance(part, ir.Call) and part.at == call.at and part == call for part in walk(node)):
            continue
        inner = (_from(getattr(node, part, ()), call) for part in ("body", "otherwise"))
        return (*(next(filter(None, inner), None) or (node,)), *block[place + 1 :])
    return None
