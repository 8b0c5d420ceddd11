"""A loader's batches: how long they stay in shared memory, and whether they hold a single sample."""

from __future__ import annotations

from dataclasses import dataclass, replace

from torchmp_lint.analysis.core import containers, surroundings
from torchmp_lint.analysis.core.events import KeptBatch
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import SHARES_BY_FILE
from torchmp_lint.analysis.core.traces import Step, Trace
from torchmp_lint.analysis.core.values import (
    ARRAY,
    COUNTER,
    FALSE,
    MAYBE_MODULE,
    NONE,
    SMALL,
    UNKNOWN,
    Const,
    Container,
    Instance,
    Sequence,
    SliceValue,
    Tensor,
    Text,
    Unknown,
    Value,
    constant,
    integer,
    join_all,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.torch import datasets, keeping
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_VIEWS = frozenset(
    "numpy cpu detach contiguous view view_as reshape flatten ravel squeeze unsqueeze t transpose permute "  # noqa: SIM905
    "narrow select split chunk unbind".split()
)
_CHANGE_THE_COUNT = ("view", "reshape", "flatten", "squeeze", "repeat", "expand", "transpose", "permute", "t")


@dataclass(frozen=True)
class _OneSample(Trace):
    def after(self, m: Machine, value: Value, step: Step) -> Trace | None:
        if step.kind == "argument":
            return self if step.name in ("Variable", "interpolate", "pad", "flip") else None
        return None if step.name in _CHANGE_THE_COUNT or step.kind in ("changed", "kept") else self


ONE_SAMPLE = _OneSample()


@dataclass(frozen=True)
class _Shared(Trace):
    """A batch that workers have sent, a part of it, or a view of such a part."""

    loader: Instance
    source: tuple[Site, ...]
    """The place that iterates the loader, and the calls that led there."""
    sample: Value
    """What the dataset or `collate_fn` made of this part. For a view, a tensor."""
    is_whole: bool = True

    def after(self, m: Machine, value: Value, step: Step) -> Trace | None:
        # What is copied on one path, as to a GPU if there is one, counts as copied.
        if all(self._is_like(option.trace) for option in options(value)) and not self._is_replaced(m, step):
            if step.kind == "kept":
                if self._holds_tensors(value) and keeping.is_for_good(m, self.loader, self.source, step):
                    m.emit(KeptBatch(step.site, self.loader))
            elif (part := self._part(value, step)) is not None:
                return replace(self, sample=part, is_whole=False)
        return ONE_SAMPLE.after(m, value, step) if _takes_one(self.loader) else None

    def _is_like(self, other: Trace | None) -> bool:
        """An iterator that is made again when it ends gives the same batches from another place."""
        return isinstance(other, _Shared) and (other.loader, other.sample) == (self.loader, self.sample)

    def _is_replaced(self, m: Machine, step: Step) -> bool:
        """Whether the step reads an entry that the program may have replaced, as by a copy on the GPU."""
        if isinstance(self.sample, Tensor):
            return False
        key = step.other if step.kind in ("changed", "item") and isinstance(step.other, Const) else None
        entry, some = ("batch entry replaced", self), ("batch changed", self)
        if step.kind == "changed" or (step.kind == "method" and step.name == "update"):
            m.log.once.update(((entry, key), some))
        elif step.kind == "method" and step.name in ("to", "cuda") and self.is_whole:
            m.log.once.add((entry, None))  # a tokeniser's batch, or a graph's, moves its entries in place
        if step.kind == "item":
            return (entry, key) in m.log.once or (entry, None) in m.log.once
        return step.kind in ("kept", "element") and some in m.log.once

    def _part(self, value: Value, step: Step) -> Value | None:
        view = Tensor(step.site)
        if step.name == "to" and step.call and step.call.node:
            # A variable may hold the CPU only because this run has no GPU.
            copies = step.call.keywords.get("copy", FALSE) != FALSE or "dtype" in step.call.keywords
            return view if step.call.node.args == (ir.Literal("cpu"),) and not copies else None
        if step.kind in ("method", "attribute"):
            return view if step.name in (_VIEWS if step.kind == "method" else ("data", "T")) else None
        if step.kind == "argument":
            # These copy a list, which is what a program's own `collate_fn` may have left.
            is_shared = _collates(self.loader) or self._holds_tensors(value)
            return view if is_shared and step.name in ("asarray", "as_tensor", "Variable") else None
        if step.kind not in ("item", "element"):
            return None
        keys = containers.stored(step.other).values if isinstance(step.other, Sequence) else (step.other,)
        is_list = isinstance(step.other, Sequence) and step.other.kind != "tuple"
        if is_list or not all(map(_is_position, keys)):
            return None  # a mask or a list of indices makes a copy
        if traits_of(value) & ARRAY and not any(isinstance(key, SliceValue) for key in keys):
            return None  # an array's item may be a number, which NumPy copies
        # An unknown part that is unpacked or iterated may be a list or a dictionary, unless it is numbers.
        is_index = step.kind == "item" and not step.name and not isinstance(constant(step.other), str)
        is_index = is_index or bool(traits_of(self.sample) & SMALL)
        is_index = is_index or (step.kind == "element" and suggests("batch_label", _name_of(value)))
        if is_index and not self.is_whole and isinstance(self.sample, Unknown) and self._holds_tensors(value):
            return view
        return join_all(_entry(option, step.other) for option in options(self.sample))

    def _holds_tensors(self, value: Value) -> bool:
        name = _name_of(value)
        is_named = suggests("batch_tensor", name) and not suggests("batch_text", name)
        is_collated = _collates(self.loader)

        def is_tensor(part: Value, depth: int) -> bool:
            if isinstance(part, Container):
                held = options(containers.stored(part).element)
                return depth < 3 and any(is_tensor(each, depth + 1) for each in held)
            if isinstance(part, Tensor):
                return not part.traits & MAYBE_MODULE
            if isinstance(part, Unknown):
                return is_collated and (bool(part.traits & ARRAY) or is_named or part is datasets.INDEX)
            return is_collated and isinstance(constant(part), (int, float))

        return all(is_tensor(option, 0) for option in options(self.sample))


def _name_of(part: Value) -> str:
    return getattr(options(part)[0], "hint", "")


def _collates(loader: Instance) -> bool:
    """Whether it turns samples into tensors in torch's own way."""
    return loader.cell.get("collate_fn", NONE) == NONE and loader.cell.get("batch_size") != NONE


def _is_position(key: Value) -> bool:
    if isinstance(key, Unknown):
        return key == COUNTER or (bool(key.traits & SMALL) and suggests("plain_parameter", key.hint))
    return isinstance(key, (Const, SliceValue))


def _entry(sample: Value, key: Value) -> Value:
    """A collated batch has the layout of a sample. An index into one of its tensors gives a view."""
    if isinstance(sample, Sequence):
        items, index = containers.stored(sample), integer(key)
        fits = items.exact and index is not None and -len(items.values) <= index < len(items.values)
        return items.values[index or 0] if fits else items.element
    if isinstance(sample, Container):
        return containers.lookup(sample, key) or UNKNOWN
    if isinstance(constant(key), str):
        return UNKNOWN  # no tensor has such a key, so this is a table that was blurred with one
    return sample if isinstance(sample, (Tensor, Const, Text)) or traits_of(sample) & ARRAY else UNKNOWN


def _takes_one(loader: Instance) -> bool:
    cell = loader.cell
    is_default = "batch_size" not in cell and "batch_sampler" not in cell and not loader.notes.open
    return (is_default or cell.get("batch_size") == Const(1)) and cell.get("collate_fn", NONE) == NONE


def trace_of(m: Machine, loader: Instance, site: Site) -> Trace | None:
    """For the batches of a loader that is iterated here."""
    if loader.notes.batch is None or SHARES_BY_FILE in m.state.cell:
        return ONE_SAMPLE if _takes_one(loader) else None
    m.passes.keeps_batches = True
    return _Shared(loader, surroundings.route_to(m, site), loader.notes.batch)


def one_sample(m: Machine) -> Trace | None:
    """For a tensor whose first dimension is 1. One that a model or a dataset makes is no batch."""
    receiver = m.frame.receiver
    is_part = (
        m.context.forward
        or m.context.serving
        or (isinstance(receiver, Instance) and receiver.notes.constructing)
    )
    return None if is_part else ONE_SAMPLE


def size_of(value: Value) -> Trace | None:
    """All that matters of a value's trace inside a model."""
    return ONE_SAMPLE if is_one_sample(value) else None


def is_one_sample(value: Value, depth: int = 0) -> bool:
    if isinstance(value, Container):
        return depth < 2 and any(is_one_sample(each, depth + 1) for each in containers.stored(value).values)
    trace = value.trace
    return trace is ONE_SAMPLE or (isinstance(trace, _Shared) and _takes_one(trace.loader))
