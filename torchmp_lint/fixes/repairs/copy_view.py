"""A view of a dictionary cannot be pickled; a list of it can."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair, Unsuited
from torchmp_lint.fixes.syntax.attributes import accesses, holder_class
from torchmp_lint.fixes.syntax.tree import dotted, find, last_name, receiver


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, call = draft.at(finding.location, cst.Call)
    mapping = receiver(call)
    if last_name(call) not in ("keys", "values", "items") or mapping is None or call.args:
        raise Unsuited("it is no view of a dictionary")
    if any(map(module.is_stored, module.occurrences("list", module.owner("list", call)))):
        raise Declined("`list` means something else here")
    # A view follows its dictionary, so one that is filled afterwards would leave the list empty.
    for node in find(module.scope(call), cst.Subscript):
        if (
            module.is_stored(node)
            and module.start(node) > module.start(call)
            and dotted(node.value) == dotted(mapping)
        ):
            raise Declined("the dictionary changes afterwards")
    for mark in finding.marks.get("holder", ()):
        owner, holder = draft.at(mark, cst.Attribute)
        for access in accesses(owner, holder_class(owner, holder)[0], holder.attr.value):
            if isinstance(owner.parents[access], cst.BinaryOperation | cst.Attribute):
                raise Declined("the view is used as a set")
    yield Repair(
        module.wrap(call, "list(", ")"),
        f"a list does not follow later changes, as `{module.code(call)}` does",
    )
