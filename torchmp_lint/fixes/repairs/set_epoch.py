"""Tell a `DistributedSampler` the epoch before each pass over its loader."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.epochs import epoch_at
from torchmp_lint.fixes.syntax.flow import loops_around
from torchmp_lint.fixes.syntax.loops import loader_loop
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import find


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    home, sampler = draft.at(finding.location, cst.Call)
    path = finding.hints.get("sampler_path", ("sampler",))[0]
    edits: list[Edit] = []
    for mark in finding.marks.get("loops", ()):
        module, loop, loader, _ = loader_loop(draft, mark)
        # `enumerate(loader)` starts the workers at once, so the call goes above wherever that is.
        statement = layout.statement_of(module, loader)
        if find(loader, cst.Call) or not _runs_before_each_pass(module, statement, loop or loader):
            raise Declined(f"`{module.code(loader).splitlines()[0]}` cannot be named before each pass")
        is_certain = module is home and _is_sole_sampler(module, sampler, loader)
        held = _variable_holding(module, sampler, statement) if is_certain else None
        subject = held or f"{module.code(loader)}.{path}"
        epoch, renames = epoch_at(module, statement)
        if epoch is None and finding.hints.get("is_rebuilt"):
            raise Declined("the sampler is new in each epoch, and no variable here holds that number")
        lines = [f"{subject}.set_epoch({epoch or f'{subject}.epoch + 1'})"]
        if not is_certain:
            lines = [
                f"if hasattr({subject}, {module.quoted('set_epoch')}):",
                module.unit + lines[0],
            ]
        edits += [*renames, layout.insert_above(module, statement, lines)]
    if edits:
        yield Repair(edits, "each epoch now has another order, so results change", is_foreseen=True)


def _runs_before_each_pass(module: ParsedModule, statement: cst.CSTNode, consumer: cst.CSTNode) -> bool:
    own = (statement, module.parents[consumer] if isinstance(consumer, cst.CompFor) else None)
    return [loop for loop in loops_around(module, consumer) if loop not in own] == loops_around(
        module, statement
    )


def _is_sole_sampler(module: ParsedModule, sampler: cst.Call, loader: cst.BaseExpression) -> bool:
    """Whether this loader always has this sampler, and not another in runs that are not distributed."""
    built = module.only_value(loader)
    if not isinstance(built, cst.Call):
        return False
    return any(sampler in (arg.value, module.only_value(arg.value)) for arg in built.args)


def _variable_holding(module: ParsedModule, sampler: cst.Call, at: cst.CSTNode) -> str | None:
    assignment = module.parents[sampler]
    name = assignment.targets[0].target if isinstance(assignment, cst.Assign) else None
    if isinstance(name, cst.Name) and module.owner(name.value, at) is module.owner(name.value, name):
        return name.value
    return None
