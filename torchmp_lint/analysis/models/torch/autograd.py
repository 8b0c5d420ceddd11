"""The project's own subclasses of `torch.autograd.Function`."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.values import Class, Instance, Unknown, Value


def inherited(m: Machine, cls: Class, name: str) -> Value | None:
    facts = map(m.knowledge.fact, cls.library_bases if name == "apply" and defines(cls, "forward") else ())
    fact = next((each for each in facts if each and each.kind == "autograd_function"), None)
    return m.new_instance(cls.site, fact, function=cls) if fact else None


@method("autograd_function", "__call__")
def _apply(m: Machine, apply: Instance, call: Call) -> Value:
    """`forward` is run for what it does. Its result is often filled by compiled code, so it stays unknown."""
    cls = apply.cell["function"]
    has_context = not (isinstance(cls, Class) and defines(cls, "setup_context"))
    context = [m.new_instance(call.site, None)] if has_context else []
    with m.within(grad_enabled=False):
        m.call_method(cls, "forward", call.with_args(*context, *call.args))
    return hooks.call_unknown.run(m, Unknown("apply"), call)
