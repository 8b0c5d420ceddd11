"""What `DataParallel` gathers from its replicas: where one GPU would give a loss, it gives one for each.

The shape need not be known. Whatever gets to `backward()` by arithmetic alone is a single number on one GPU.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.events import Unreduced
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.traces import Step, Trace, attach
from torchmp_lint.analysis.core.values import (
    MAYBE_MODULE,
    NONE,
    Const,
    Container,
    Instance,
    Items,
    Tensor,
    Value,
    constant,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.torch import wrapped_paths
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_KEEP_THE_SHAPE = frozenset(
    "float double half to cuda clone contiguous squeeze div div_ mul mul_ add add_ neg abs".split()  # noqa: SIM905
)
_MEAN = Const("mean")


@dataclass(frozen=True)
class _Reduced(Trace):
    """Something else was done to it. If only on some paths, those are taken to be the right ones."""

    wrapper: Instance
    """The one that had gathered it. A loss module may have a wrapper of its own."""
    gives_way = True

    def after(self, m: Machine, value: Value, step: Step) -> Trace | None:
        return self if step.kind in ("operand", "method") and m.context.forward is None else None


@dataclass(frozen=True)
class _Gathered(Trace):
    wrapper: Instance
    site: Site
    is_mean: bool
    may_be_a_librarys: bool
    """Whether the model is unknown and takes keywords, as one that is given its `labels` does."""
    is_sure: bool = True

    def after(self, m: Machine, value: Value, step: Step) -> Trace | None:
        parts, reduced = options(value), _Reduced(self.wrapper)
        # An entry that is replaced in an unknown result may be the loss, by its mean.
        if step.kind == "changed":
            m.first_time("changed", self.site)
        if any(part.trace == reduced for part in parts) or ("changed", self.site) in m.log.once:
            return reduced
        if step.kind == "method" and step.name == "backward":
            self._note_backward(m, step)
        if step.kind in ("operand", "method"):
            keeps = step.name != "@" if step.kind == "operand" else step.name in _KEEP_THE_SHAPE
            return self if keeps else reduced
        if step.kind == "argument":
            return self if step.name in ("scale", "scale_loss") else reduced
        # Only what may be a tuple or a dictionary has parts that are gathered each by itself. If `forward`
        # returns one on some paths and a tensor on others, code that takes it apart expects the first.
        has_parts = any(isinstance(part, Container) for part in parts)
        if not has_parts and any(isinstance(p, Tensor) and not p.traits & MAYBE_MODULE for p in parts):
            return reduced
        if step.name or isinstance(constant(step.other), str):
            return self
        # A library's model puts its loss first in a tuple. Any other index may pick one replica's.
        is_tuple = step.other == Const(0) and (has_parts or self.may_be_a_librarys)
        return replace(self, is_sure=False) if is_tuple else reduced

    def _note_backward(self, m: Machine, step: Step) -> None:
        has_gradient = step.call is None or step.call.open or (step.call.get(0, "gradient") or NONE) != NONE
        if surroundings.is_tried(m, step.site, "RuntimeError") and _is_tried_again(m, step.site):
            return
        if not has_gradient and wrapped_paths.is_surely_wrapped(m, step.site, self.wrapper, also="shape"):
            m.emit(Unreduced(step.site, self.site, self.wrapper, self.is_sure, self.is_mean))


def _is_tried_again(m: Machine, site: Site) -> bool:
    handlers = (node.handlers for node, _ in surroundings.nesting(m, site) if isinstance(node, ir.Try))
    return "backward" in surroundings.names_in(tuple(handlers))


def note_reduction(m: Machine, name: str, options_given: Mapping[str, Value]) -> None:
    """A replica calls a function, a method or a layer of this name."""
    if name.endswith(("_loss", "entropy", "entropy_with_logits", "Loss")):
        is_default = options_given.keys().isdisjoint(("size_average", "reduce"))
        name = "mean" if is_default and options_given.get("reduction", _MEAN) == _MEAN else "sum"
    if name in ("mean", "sum", "norm", "dot"):
        m.passes.reductions |= {"mean" if name == "mean" else "sum"}


def gathered(m: Machine, result: Value, wrapper: Instance, call: Call, depth: int = 0) -> Value:
    """What a replica returns, as its caller gets it."""

    def convert(value: Value) -> Value:
        if isinstance(value, Items):
            return replace(
                value, values=tuple(gathered(m, each, wrapper, call, depth) for each in value.values)
            )
        if not isinstance(value, (Container, Instance)):
            may_be_a_librarys = bool(call.keywords or call.open) and not instances(wrapper.cell.get("module"))
            is_mean = m.passes.reductions == {"mean"}
            return attach(value, _Gathered(wrapper, call.site, is_mean, may_be_a_librarys))
        if depth > 3 or (isinstance(value, Instance) and not (value.cls and value.cls.is_record)):
            return value
        twin = copy(value)
        twin.born = m.store.tick()
        twin.cell = {key: gathered(m, part, wrapper, call, depth + 1) for key, part in value.cell.items()}
        return twin

    return join_all(map(convert, options(result)))
