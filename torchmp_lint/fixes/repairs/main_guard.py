"""Move a script's work under `if __name__ == "__main__":`.

A spawned child runs what is left at module level. So what children and other modules read must stay there,
with everything that it is computed from, and the rest goes.
"""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair, Unsuited
from torchmp_lint.fixes.syntax.guard import gather, put_under_guard
from torchmp_lint.fixes.syntax.linking import importers
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.repeating import risks
from torchmp_lint.fixes.syntax.splitting import Split
from torchmp_lint.fixes.syntax.tree import dotted


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module = draft.module(finding.location.path)
    if module.document.source.is_notebook or module.path.stem == "__init__":
        raise Unsuited("this file is never run as a script")
    users = importers(draft, module)
    # A module that this script imports may import it back for a global; it never wanted the work done twice.
    own_imports = {draft.imported_file(module.path, name) for name in _imported_modules(module)}
    outsiders = [user for user in users if user.module.path not in own_imports]
    if runner := next((user for user in outsiders if not user.names), None):
        raise Declined(f"{draft.name(runner.module.path)} imports this file in order to run it")
    exported = {name for user in users for name in user.names}

    split = Split(draft, module, finding, exported)
    groups = gather(draft, module, split.steps, split.moving)
    edits = [edit for group in groups for edit in put_under_guard(module, split.steps, group)]
    reasons = list(risks(split))
    reasons += [
        f"{draft.name(user.module.path)} imports this file, which would no longer run" for user in outsiders
    ]
    yield Repair(
        edits, reasons[0] if reasons else "", alone=True, is_foreseen=split.keeps_all_that_was_read(finding)
    )


def _imported_modules(module: ParsedModule) -> Iterator[str]:
    for alias in module.every(cst.ImportAlias):
        name = module.imported_name(module.variables(alias)[0])
        yield from filter(None, (name, name.rpartition(".")[0], dotted(alias.name)))
