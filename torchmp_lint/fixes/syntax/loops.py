"""See through what wraps a loader in a `for` loop: `enumerate`, progress bars and the like."""

from __future__ import annotations

from typing import NamedTuple

import libcst as cst

from torchmp_lint.finding import Location
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import last_name

_TRANSPARENT = ("tqdm", "list", "track", "iter", "islice", "progress_bar", "log_every")


class LoaderLoop(NamedTuple):
    module: ParsedModule
    loop: cst.For | cst.CompFor | None
    """`None` if it is iterated in another way, as by `iter(loader)`."""
    loader: cst.BaseExpression
    batch: cst.BaseExpression | None
    """The part of the loop's target that takes a batch, if it is in sight."""


def loader_loop(draft: Draft, mark: Location) -> LoaderLoop:
    module, loader = draft.expression_at(mark)
    holder = next(a for a in module.ancestors(loader) if isinstance(a, cst.BaseStatement | cst.CompFor))
    loop = holder if isinstance(holder, cst.For | cst.CompFor) else None
    batch: cst.BaseExpression | None = None
    if loop is not None:
        loader, batch = loop.iter, loop.target
    while True:
        wrapper = _held_wrapper(module, loader) or loader
        if (
            not isinstance(wrapper, cst.Call)
            or not wrapper.args
            or last_name(wrapper) not in ("enumerate", *_TRANSPARENT)
        ):
            return LoaderLoop(module, loop, loader, batch)
        if last_name(wrapper) == "enumerate":
            is_pair = isinstance(batch, cst.Tuple) and len(batch.elements) == 2
            batch = batch.elements[1].value if is_pair and isinstance(batch, cst.Tuple) else None
        loader = wrapper.args[0].value


def _held_wrapper(module: ParsedModule, name: cst.BaseExpression) -> cst.BaseExpression | None:
    """The `tqdm(loader)` of `bar = tqdm(loader)` or `with tqdm(loader) as bar`."""
    bindings = module.bindings(name) if isinstance(name, cst.Name) else []
    earlier = [binding for binding in bindings if module.start(binding) < module.start(name)]
    if not earlier or module.scope(earlier[-1]) is not module.scope(name):
        return None
    item = module.enclosing(earlier[-1], cst.WithItem)
    value = item.item if item else module.assigned_value(earlier[-1])
    return None if value is None or module.is_within(name, value) else value
