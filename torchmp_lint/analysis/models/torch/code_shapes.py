"""Questions about how a function is written, where following its values cannot answer them."""

from __future__ import annotations

from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir


def _mentions(node: object, name: str) -> int:
    return sum(isinstance(part, ir.Name) and part.name == name for part in walk(node))


def _assigned_name(node: object) -> str:
    if isinstance(node, ir.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ir.Name):
        return node.targets[0].name
    return ""


def is_never_read(function: ir.FunctionDef, at: int) -> bool:
    """Whether the result of the call at this place goes to a variable that nothing reads."""
    for block in walk(function.body):
        if type(block) is not tuple:
            continue
        for place, node in enumerate(block):
            if not (isinstance(node, ir.Assign) and isinstance(node.value, ir.Call) and node.value.at == at):
                continue
            if not (name := _assigned_name(node)) or name in function.global_names:
                return False
            following = next((later for later in block[place + 1 :] if _mentions(later, name)), None)
            is_replaced = _assigned_name(following) == name and _mentions(following, name) == 1
            return is_replaced or _mentions(function.body, name) == _mentions(node, name)
    return False


def tells_devices_apart(function: ir.FunctionDef) -> bool:
    """Whether it uses a device for more than placing tensors: in a key or a test, for example."""
    uses = 0
    for node in walk(function.body):
        uses += _is_a_device(node)
        if isinstance(node, ir.Call):
            is_move = isinstance(node.callee, ir.Attribute) and node.callee.name in ("to", "cuda")
            uses -= sum(map(_is_a_device, node.args)) if is_move else 0
            uses -= sum(_is_a_device(value) for name, value in node.keywords if name == "device")
        elif isinstance(node, ir.Assign) and _is_a_device(node.value) and _is_a_device(node.targets[0]):
            uses -= 2
    return uses > 0


def _is_a_device(node: object) -> bool:
    return isinstance(node, (ir.Name, ir.Attribute)) and suggests("device_itself", node.name)


def is_lazy_getter(function: ir.FunctionDef) -> bool:
    """Whether it takes only `self`, tests whether an attribute is there, fills it, and returns it."""
    if len(function.parameters) != 1:
        return False
    nodes = list(walk(function.body))
    assigned = _attributes(tuple(node.targets for node in nodes if isinstance(node, ir.Assign)))
    tested = _attributes(tuple(node.test for node in nodes if isinstance(node, ir.If)))
    returned = _attributes(tuple(node.value for node in nodes if isinstance(node, ir.Jump)))
    return bool(assigned & tested & returned)


def _attributes(node: object) -> set[object]:
    """The attributes that are named in some code, also as text for `hasattr`."""
    return {
        part.name if isinstance(part, ir.Attribute) else part.value
        for part in walk(node)
        if isinstance(part, (ir.Attribute, ir.Literal))
    }


def flags_around(function: ir.FunctionDef, at: int) -> set[str]:
    """The parameters that must be true for the call at this place to be reached."""
    tests = (
        node.test
        for node in walk(function.body)
        if isinstance(node, ir.If)
        and any(isinstance(inner, ir.Call) and inner.at == at for inner in walk(node.body))
    )
    return {test.name for test in tests if isinstance(test, ir.Name)} & {p.name for p in function.parameters}


def tests_for_data_parallel(block: ir.Block) -> bool:
    """Whether some `isinstance` in this code names `DataParallel`."""
    return any(
        isinstance(part, (ir.Name, ir.Attribute)) and suggests("data_parallel", part.name)
        for node in walk(block)
        if isinstance(node, ir.Call) and _mentions(node.callee, "isinstance")
        for part in walk(node.args[1:])
    )


def attributes_asked_of(function: ir.FunctionDef, variable: str) -> set[str]:
    return {
        node.name
        for node in walk(function.body)
        if isinstance(node, ir.Attribute) and isinstance(node.base, ir.Name) and node.base.name == variable
    }
