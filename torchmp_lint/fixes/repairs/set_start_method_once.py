"""Move `set_start_method` under the main guard, or else let it be repeated with `force=True`."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair
from torchmp_lint.fixes.places import files_of
from torchmp_lint.fixes.syntax.guard import gather, put_under_guard, steps_of
from torchmp_lint.fixes.syntax.layout import set_argument
from torchmp_lint.fixes.syntax.linking import importers
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import argument, has_stars, last_name, only_statement


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, call = draft.at(finding.location, cst.Call)
    line = module.top_statement(call)
    is_own_line = only_statement(line) is module.parents[call]
    if "reimport" in finding.hints.get("why", ()) and is_own_line and not importers(draft, module):
        steps = steps_of(draft, module)
        index = [step.node for step in steps].index(line)
        (group,) = gather(draft, module, steps, {index})
        if any(steps[member].is_open_guard for member in group):
            yield Repair(put_under_guard(module, steps, group), alone=True)
    if any(other.code == "TMP207" and files_of(other) & files_of(finding) for other in draft.findings):
        raise Declined("a queue or lock of the earlier context would be shared with the new one")
    if has_stars(call):
        raise Declined("`force` may be among the unpacked arguments")
    # Where two calls disagree, which of them should win is the author's choice.
    method = argument(call, "method", 0)
    others = [
        owner.code(other.args[0].value) for owner, other in _earlier_calls(draft, finding) if other.args
    ]
    agrees = method is not None and all(
        other.strip("'\"") == module.code(method.value).strip("'\"") for other in others
    )
    risk = "" if agrees else "another call names another start method, which this one now overrides"
    yield Repair(set_argument(module, call, argument(call, "force", 1), "force", "True"), risk)


def _earlier_calls(draft: Draft, finding: Finding) -> Iterator[tuple[ParsedModule, cst.Call]]:
    for related in finding.related:
        module = draft.module(related.location.path)
        for node in module.covering(related.location):
            if isinstance(node, cst.Call) and last_name(node) == "set_start_method":
                yield module, node
