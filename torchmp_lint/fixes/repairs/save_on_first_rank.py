"""Let only rank 0 save, and have the others wait for it if they read the file."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.imports import reference
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import find, last_name, only_statement

_PURE_METHODS = ("state_dict", "format", "join", "item", "cpu", "detach", "items", "with_suffix", "joinpath")
_PURE_FUNCTIONS = (
    "builtins.str",
    "builtins.int",
    "builtins.float",
    "builtins.dict",
    "builtins.vars",
    "pathlib.Path",
)
_SHARDING = ("FullyShardedDataParallel", "fully_shard", "ZeroRedundancyOptimizer", "deepspeed")


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, call = draft.at(finding.location, cst.Call)
    statement = layout.statement_of(module, call)
    if not isinstance(only_statement(statement), cst.Expr) or module.parents[call] is not only_statement(
        statement
    ):
        raise Declined("the call is not a statement of its own")
    _require_no_effects(module, call, draft)

    dist, edits = reference(module, "torch.distributed", call)
    indent, step = layout.indent_of(module, statement), module.tree.default_indent
    start, end = layout.line_start(module, module.start(statement)), module.end(statement)
    edits.append(module.insert(start, f"{indent}if not {dist}.is_initialized() or {dist}.get_rank() == 0:\n"))
    edits += layout.reindent(module, statement, start, end, indent, indent + step)
    if "is_read" in finding.hints:
        edits.append(
            layout.insert_below(
                module, statement, [f"if {dist}.is_initialized():", f"{step}{dist}.barrier()"]
            )
        )
        yield Repair(edits, "the ranks now wait for each other here, so all of them must come this way")
    elif "is_all_in_sight" in finding.hints:
        yield Repair(edits, is_foreseen=True)
    else:
        risk = "only rank 0's machine now has the file, and no other rank waits for it"
        yield Repair(edits, risk, is_foreseen=True)


def _require_no_effects(module: ParsedModule, save: cst.Call, draft: Draft) -> None:
    """The other ranks no longer evaluate the arguments, so these must hold no collective or change."""
    if find(save, cst.NamedExpr):
        raise Declined("its arguments assign a variable")
    for call in find(save, cst.Call):
        is_pure = module.qualified(call.func) in _PURE_FUNCTIONS or (
            isinstance(call.func, cst.Attribute) and last_name(call) in _PURE_METHODS
        )
        if call is not save and not is_pure:
            raise Declined(f"`{module.code(call.func)}()` may have to run on every rank")
        if last_name(call) == "state_dict" and draft.files_using(*_SHARDING):
            raise Declined("the `state_dict` of a sharded model or optimizer is a collective")
