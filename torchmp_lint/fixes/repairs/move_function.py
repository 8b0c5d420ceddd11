"""Move a local function to module level, and pass it what it captured."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair
from torchmp_lint.fixes.repairs.wrap_decorator import is_decorators_wrapper
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.captures import are_settled, bind, binds_by_position, require_no_name_asked
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.moving import Move, definition_at, has_plain_decorators
from torchmp_lint.fixes.syntax.passing import Passing, ways_to_pass
from torchmp_lint.fixes.syntax.tree import dotted, is_constant, parameters


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, function = definition_at(draft, finding, cst.FunctionDef)
    if is_decorators_wrapper(draft, module, function):
        raise Declined("the wrapped function could no longer be found by its name")
    for passing in ways_to_pass(draft, module, function, Move(draft, module, function).found):
        yield _repair(finding, Move(draft, module, function), function, passing)


def _repair(finding: Finding, move: Move, function: cst.FunctionDef, passing: Passing) -> Repair:
    draft, module, passed = move.draft, move.module, passing.parameters
    uses = move.outside_uses()
    move.inside += passing.edits
    move.safe &= passing.safe
    defaults = _unbind_defaults(move, function)
    if passed or defaults:
        if not has_plain_decorators(function) or any(
            module.is_within(use, decorator)
            for found in move.found.values.values()
            for use in found
            for decorator in function.decorators
        ):
            raise Declined("its decorator would have to pass the new arguments on")
        if not all(map(module.is_callee, move.own_uses)) or (defaults and move.own_uses):
            raise Declined("it hands itself on")
        require_no_name_asked(draft, finding)
    by_position = binds_by_position(module, function, passed.values(), uses)
    if passed:
        extend = layout.add_leading_parameters if by_position else layout.add_keyword_parameters
        move.inside.append(extend(module, function, list(passed)))
    arguments = [value if by_position else f"{name}={value}" for name, value in passed.items()]
    arguments += [f"{name}={value}" for name, value in defaults.items()]

    # At each use if that reads well: the function keeps its name, and is not bound twice.
    values = [use for use in uses if not module.is_callee(use)]
    is_near = all(
        module.owner(name, use) is module.owner(name, found[0])
        for use in uses
        for name, found in move.found.values.items()
    )
    is_direct = not any(module.enclosing(use, cst.FunctionDef) is not module.scope(function) for use in uses)
    at_uses = module.definition(function.name) is function and (
        not arguments or (len(values) <= 1 and is_near and is_direct and not defaults)
    )
    name = function.name.value if at_uses and move.is_name_free(function) else move.other_name()
    edits: list[Edit] = []
    if at_uses:
        for use in uses:
            move.safe &= module.is_callee(use) or are_settled(module, move.found, use)
            edits += _pass_at(module, use, name, arguments)
    else:
        move.safe &= are_settled(module, move.found, function)
        move.in_place, edits = bind(module, function, name, arguments)
    for use in move.own_uses:
        move.inside += _pass_at(module, use, name, [key if by_position else f"{key}={key}" for key in passed])
    move.inside.append(module.replace(function.name, name))
    edits += move.edits()
    return Repair(
        edits,
        "" if move.safe else "what it captures may change afterwards",
        follow_ups=("TMP202", "TMP203"),
        alone=True,
    )


def _unbind_defaults(move: Move, function: cst.FunctionDef) -> dict[str, str]:
    """A default that is computed in the function around is passed from there instead."""
    module, defaults = move.module, {}
    every = parameters(function)
    for index, param in enumerate(every):
        if param.default is None or is_constant(param.default):
            continue
        names = module.variables(param.default)
        if dotted(param.default) and all(module.is_global(n) and len(module.bindings(n)) <= 1 for n in names):
            continue
        if param in function.params.posonly_params or any(
            p.default and p.name.value not in defaults for p in every[:index]
        ):
            raise Declined("the default cannot be taken out")
        defaults[param.name.value] = module.code(param.default)
        start = module.end(param.annotation.annotation if param.annotation else param.name)
        move.inside.append(module.splice(start, module.end(param.default), ""))
        move.safe &= dotted(param.default) == param.name.value
    return defaults


def _pass_at(module: ParsedModule, use: cst.Name, name: str, arguments: list[str]) -> list[Edit]:
    call = module.parents[use]
    if isinstance(call, cst.Call) and call.func is use:
        add = layout.add_arguments if "=" in "".join(arguments) else layout.add_leading_arguments
        return [module.replace(use, name), *(add(module, call, arguments) if arguments else [])]
    value, edits = bind(module, use, name, arguments)
    return [*edits, module.replace(use, value)]
