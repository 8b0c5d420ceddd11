"""Detach a tensor where it is sent, so that the sender can still use its graph."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Repair
from torchmp_lint.fixes.places import files_of
from torchmp_lint.fixes.syntax.layout import add_suffix
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import children, find, last_name, receiver

_RECEIVES = re.compile(r"get(_nowait)?|recv|result|(star|i)?map(_unordered)?|apply")
_KEEPS_GRAPH = re.compile(r"sum|mean|stack|cat|range|len|iter|list|enumerate|to|cpu|cuda|clone|squeeze|view")


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, sent = draft.expression_at(finding.location)
    for path in files_of(finding):
        _require_no_backward_on_receipt(draft.module(path))
    marks = [draft.expression_at(mark) for mark in finding.marks.get("tensor", ())]
    tensors = {tensor for _, tensor in marks}
    is_send = isinstance(sent, cst.Call) and not isinstance(module.parents[sent], cst.Return | cst.Yield)
    roots = [arg.value for arg in sent.args] if is_send and isinstance(sent, cst.Call) else [sent]
    items = [item for root in roots for item in _items(module, root, set())]

    known = [item for item in items if _is_one_of(module, item, tensors, set())]
    if known:
        edits = [edit for item in known for edit in add_suffix(module, item, ".detach()")]
        yield Repair(edits, _risk(finding, draft, module, sent, known))
    # The tensor is all that some function returns, so the call that gives it is a tensor too. Only the
    # right one makes the finding go.
    if all(_is_returned_whole(owner, tensor) for owner, tensor in marks):
        calls = [item for item in items if item not in known and _comes_from_call(module, item)]
        for item in calls[:4]:
            yield Repair(
                [e for node in (*known, item) for e in add_suffix(module, node, ".detach()")],
                f"`{module.code(item)}` may not be a tensor",
            )


def _risk(
    finding: Finding, draft: Draft, module: ParsedModule, sent: cst.CSTNode, items: list[cst.BaseExpression]
) -> str:
    """It is safe if every gradient is shown to be taken by the sender, from a tensor that stays as it was."""
    name = module.code(items[0]).splitlines()[0]
    sender = module.enclosing(sent, cst.FunctionDef)
    is_returned = module.enclosing(sent, cst.Return) or module.enclosing(sent, cst.Yield)
    is_shared = not all(module.is_within(item, sent) for item in items)
    for other in draft.modules_using("backward", "grad"):
        for call in other.every(cst.Call):
            if last_name(call) not in ("backward", "grad"):
                continue
            is_own = other is module and module.enclosing(call, cst.FunctionDef) is sender
            if is_own and is_shared and not is_returned:
                return f"`{name}` is detached where it is collected, and the sender may train through that"
            if not is_own and (other.path in files_of(finding) or is_returned):
                return f"the `{last_name(call)}` in {draft.name(other.path)} may train through `{name}`"
    return ""


def _items(
    module: ParsedModule, node: cst.BaseExpression, seen: set[cst.CSTNode]
) -> Iterator[cst.BaseExpression]:
    """The values in what is sent, through the containers that are built for it."""
    if node in seen:
        return
    seen.add(node)
    held = module.only_value(node)
    parts: list[cst.BaseExpression]
    if isinstance(node, cst.Tuple | cst.List | cst.Dict):
        parts = [element.value for element in node.elements]
    elif isinstance(node, cst.ListComp | cst.GeneratorExp):
        parts = [node.elt]
    elif isinstance(node, cst.DictComp):
        parts = [node.value]
    elif isinstance(node, cst.Call) and _is_container(module, node):
        parts = [arg.value for arg in node.args]
    elif isinstance(node, cst.Name) and held is not None and _is_container(module, held):
        parts = [held, *_added_to(module, node)]
    else:
        yield node
        return
    for part in parts:
        yield from _items(module, part, seen)


def _is_container(module: ParsedModule, node: cst.BaseExpression) -> bool:
    """A class from outside torch, such as a dataclass or a named tuple, is taken to hold its arguments."""
    if isinstance(node, cst.Call):
        is_record = last_name(node)[:1].isupper() and not module.qualified(node.func).startswith("torch.")
        return is_record or last_name(node) == "dict"
    return isinstance(node, cst.Tuple | cst.List | cst.Dict | cst.ListComp | cst.DictComp)


def _added_to(module: ParsedModule, name: cst.Name) -> Iterator[cst.BaseExpression]:
    for use in module.uses(name):
        parent = module.parents[use]
        call = module.parents[parent]
        if isinstance(call, cst.Call) and receiver(call) is use and last_name(call) == "append":
            yield call.args[0].value
        elif isinstance(parent, cst.Subscript) and (value := module.assigned_value(parent)):
            yield value


def _is_one_of(
    module: ParsedModule, node: cst.CSTNode, tensors: Container[cst.CSTNode], seen: set[cst.CSTNode]
) -> bool:
    if node in tensors:
        return True
    if node in seen:
        return False
    seen.add(node)
    if isinstance(node, cst.Name):
        values = filter(None, map(module.assigned_value, module.bindings(node)))
        return any(_is_one_of(module, value, tensors, seen) for value in values)
    subject = receiver(node) if _KEEPS_GRAPH.fullmatch(last_name(node)) else None
    return subject is not None and _is_one_of(module, subject, tensors, seen)


def _is_returned_whole(module: ParsedModule, tensor: cst.BaseExpression) -> bool:
    function = module.enclosing(tensor, cst.FunctionDef)
    returns = find(function.body, cst.Return, into_functions=False) if function else []
    return bool(returns) and all(
        found.value and _is_one_of(module, found.value, {tensor}, set()) for found in returns
    )


def _comes_from_call(module: ParsedModule, node: cst.BaseExpression) -> bool:
    return isinstance(module.only_value(node) or node, cst.Call)


def _require_no_backward_on_receipt(module: ParsedModule) -> None:
    """No graph crosses between processes, so a receiver that calls `backward` needs another design."""
    for call in module.every(cst.Call):
        if last_name(call) == "backward" and (subject := receiver(call)):
            called = set(_calls_behind(module, subject, set()))
            if any(map(_RECEIVES.fullmatch, called)) and all(
                _RECEIVES.fullmatch(n) or _KEEPS_GRAPH.fullmatch(n) for n in called
            ):
                raise Declined(f"the receiver calls `backward` on `{module.code(subject).splitlines()[0]}`")


def _calls_behind(module: ParsedModule, node: cst.CSTNode, seen: set[str]) -> Iterator[str]:
    """The names of the calls that compute a value, back to where it is received."""
    if isinstance(node, cst.Call):
        yield last_name(node)
        if _RECEIVES.fullmatch(last_name(node)):
            return
    if isinstance(node, cst.Name) and module.is_variable(node) and node.value not in seen:
        seen.add(node.value)
        for binding in module.bindings(node):
            holder = next(
                (
                    a
                    for a in module.ancestors(binding)
                    if isinstance(a, cst.Assign | cst.For | cst.CompFor | cst.FunctionDef)
                ),
                None,
            )
            if isinstance(holder, cst.Assign | cst.For | cst.CompFor):
                yield from _calls_behind(
                    module, holder.value if isinstance(holder, cst.Assign) else holder.iter, seen
                )
    for child in children(node):
        yield from _calls_behind(module, child, seen)
