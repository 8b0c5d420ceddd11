"""`get_worker_info`. Code that asks is taken to shard, unless it never reads the worker's number."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.registry import attribute, function
from torchmp_lint.analysis.core.values import NONE, NUMBER, UNKNOWN, Instance, Lazy, Value
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_SHARE = ("id", "num_workers")


class _Share(Lazy):
    """The worker's number, or the number of workers, in a variable that has not been read yet."""

    __slots__ = ("machine", "site")

    def __init__(self, m: Machine, site: Site) -> None:
        self.machine, self.site, self.previous, self.value = m, site, None, None

    def compute(self) -> Value:
        self.machine.signal(self.site, Action.WORKER_INFO)
        return NUMBER


@function("worker_info")
def _worker_info(m: Machine, fact: Fact, call: Call) -> Value:
    boundary = m.context.process.boundary
    loader = boundary.subject if boundary and m.context.process.kind == "worker" else None
    if loader and m.frame.function and _is_only_noted(m.frame.function.node, call.node):
        return m.new_instance(call.site, Fact("noted_worker_info"), seed=NUMBER)
    m.signal(call.site, Action.WORKER_INFO)
    if loader:
        dataset = loader.cell.get("dataset", UNKNOWN)
        return m.new_instance(call.site, None, dataset=dataset, id=NUMBER, num_workers=NUMBER, seed=NUMBER)
    return UNKNOWN if m.context.serving and m.context.serving.loader is None else NONE


@function("worker_split")
def _split(m: Machine, fact: Fact, call: Call) -> Value:
    m.signal(call.site, Action.WORKER_INFO)
    return call.first


@attribute("noted_worker_info", " ".join(_SHARE))
def _share(m: Machine, info: Instance, site: Site) -> Value:
    return _Share(m, site)


def _is_only_noted(function_: ir.FunctionDef, call: ir.Call | None) -> bool:
    """Whether the answer is only tested, asked for its seed, or copied to variables whose reads are seen."""
    nodes = list(walk(function_.body))
    seeded = [node.base for node in nodes if isinstance(node, ir.Attribute) and node.name == "seed"]
    if call in seeded:
        return True
    assignments = [node for node in nodes if isinstance(node, ir.Assign)]
    targets = next((node.targets for node in assignments if node.value is call), ())
    if len(targets) != 1 or not isinstance(info := targets[0], ir.Name):
        return False
    if function_.global_names or function_.nonlocal_names or _has_unseen_code(nodes):
        return False
    copies = [
        part.base
        for node in assignments
        if len(node.targets) == 1
        for part in _copied(node.targets[0], node.value)
        if isinstance(part, ir.Attribute) and part.name in _SHARE
    ]
    tests = [_tested(node.test) for node in nodes if isinstance(node, (ir.If, ir.Conditional))]
    reads = [
        node for node in nodes if isinstance(node, ir.Name) and node.name == info.name and node is not info
    ]
    uses = [*copies, *seeded]
    return any(read in uses for read in reads) and all(read in uses or read in tests for read in reads)


def _has_unseen_code(nodes: list[object]) -> bool:
    """An inner function that is handed on, rather than called here, may run out of sight."""
    inner = {node.name for node in nodes if isinstance(node, ir.FunctionDef)}
    called = [node.callee for node in nodes if isinstance(node, ir.Call)]
    return "<lambda>" in inner or any(
        isinstance(node, ir.ClassDef)
        or (isinstance(node, ir.Name) and node.name in inner and node not in called)
        for node in nodes
    )


def _copied(target: ir.Expr, value: ir.Expr) -> list[ir.Expr]:
    """The expressions that an assignment puts straight into variables."""
    if isinstance(value, ir.Conditional):
        return [*_copied(target, value.then), *_copied(target, value.otherwise)]
    if isinstance(target, ir.Display) and isinstance(value, ir.Display):
        pairs = zip(target.items, value.items, strict=False)
        return [part for name, item in pairs for part in _copied(name, item)]
    return [value] if isinstance(target, ir.Name) else []


def _tested(test: ir.Expr) -> ir.Expr:
    if isinstance(test, ir.Not):
        return test.operand
    return test.left if isinstance(test, ir.Compare) and test.right == ir.Literal(None) else test
