"""Register a plain tensor attribute as a buffer that checkpoints leave out."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair, Unsuited
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.attributes import (
    accesses,
    holder_class,
    is_on_self,
    is_set_by_base,
    is_set_on_class,
    sole_assignment,
    super_init_call,
)
from torchmp_lint.fixes.syntax.changes import attribute_stores, sets_attributes_by_name
from torchmp_lint.fixes.syntax.flow import always_binds, is_always_bound
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import argument, dotted, find, is_none, last_name, methods, root

_NOT_THE_WEIGHT = frozenset({"data", "detach", "shape", "size", "device", "dtype"})
_DETERMINED = frozenset(
    {"tensor", "LongTensor", "BoolTensor", "arange", "ones", "zeros", "full", "eye", "tril", "triu"}
    | {"long", "bool", "int", "view", "reshape", "unsqueeze", "expand", "repeat", "cuda", "to"}
)
_DISTRIBUTED = (
    "DistributedDataParallel", "distributed", "lightning", "pytorch_lightning", "accelerate", "deepspeed",
    "horovod", "Trainer", "Seq2SeqTrainer", "mmengine", "mmcv", "detectron2",
)  # fmt: skip
_REACH_BUFFERS = ("type", "buffers", "named_buffers", "to_empty")


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    if "tensor" not in finding.hints.get("holder", ()):
        raise Unsuited("it is not a plain tensor")
    module, target = draft.at(finding.location, cst.Attribute)
    definition, method = holder_class(module, target)
    name = target.attr.value
    if method.name.value == "forward" or (name.startswith("__") and not name.endswith("__")):
        raise Declined(f"`{name}` is private or set in `forward`, so it cannot be registered")
    if is_set_on_class(module, definition, name) or is_set_by_base(draft, module, definition, name):
        raise Declined(f"`{name}` exists before it would be registered")

    every = accesses(module, definition, name)
    stores = [
        use for use in every if module.is_stored(use) and not isinstance(module.parents[use], cst.AugAssign)
    ]
    for store in stores:
        value = module.assigned_value(store)
        if value is None or _learns(module, value):
            raise Declined(f"`{name}` is meant to be trained")
        if store is not target and not _is_tensor_or_none(module, value, dotted(store)):
            raise Declined(f"`{name}` holds other things too, which a buffer may not")
    for use in every:
        parent = module.parents[use]
        callee = module.parents[parent] if isinstance(parent, cst.Arg) else None
        is_given_to_numpy = isinstance(callee, cst.Call) and module.qualified(callee.func).startswith(
            "numpy."
        )
        needs_cpu = is_given_to_numpy or (isinstance(parent, cst.Attribute) and parent.attr.value == "numpy")
        if (needs_cpu and not module.is_within(use, method)) or last_name(parent).startswith("requires_grad"):
            raise Declined(f"`{name}` is needed on the CPU or as a leaf")

    # Once it is registered, plain assignments keep it so. Registering after one raises.
    init = methods(definition).get("__init__")
    in_init = [store for store in stores if init is not None and module.is_within(store, init)]
    first = [store for store in in_init if not is_always_bound(module, in_init, store)]
    if method is not init and not (init and always_binds(module, in_init, init)):
        first += [s for s in stores if s not in in_init and not is_always_bound(module, stores, s)]
    call = super_init_call(init) if init else None
    if call is not None and any(
        module.start(store) < module.start(call) for store in first if store in in_init
    ):
        raise Declined(f"`{name}` is assigned before `super().__init__()`")
    risk = _risk(finding, draft, module, target, every) or (
        f"`{name}` is assigned again, perhaps with something that a buffer cannot hold"
        * (len(stores) > len(first))
    )
    yield Repair(
        [edit for store in first for edit in _register(module, store)], risk, is_foreseen=len(first) == 1
    )


def _risk(
    finding: Finding, draft: Draft, module: ParsedModule, target: cst.Attribute, uses: list[cst.Attribute]
) -> str:
    """A buffer is cast, moved and broadcast with its module. It is safe only if none of that can show."""
    name, value = target.attr.value, sole_assignment(module, target)[1]
    if finding.hints.get("floating") != ("no",):
        return f"`.half()` and the like now cast `{name}` with the module"
    for word in _REACH_BUFFERS:
        for path in draft.files_where(f".{word}", partial(_calls_method, name=word)):
            return f"the `.{word}()` in {draft.name(path)} may now reach `{name}` too"
    if sets_attributes_by_name(module.tree):
        return f"this file reaches attributes by name, and `{name}` is no longer in `__dict__`"
    if draft.files_using("AveragedModel"):
        return f"`AveragedModel` would now overwrite the `{name}` of its own copy"
    if any(not is_on_self(owner, store) for owner, store in attribute_stores(draft, name)):
        return f"`{name}` is also set from outside, perhaps to something that a buffer cannot hold"
    reads = [use for use in uses if use is not target]
    if any(
        last_name(getattr(module.enclosing(use, cst.FunctionDef), "name", None))
        not in ("forward", "__init__")
        for use in reads
    ):
        return f"`{name}` is also used outside `forward`, where it may be needed on the CPU"
    if any(_is_written(module, use) for use in reads):
        return f"`{name}` is changed in place, and DistributedDataParallel would overwrite it with rank 0's"
    if not _is_literal(module, value) and (isinstance(value, cst.Name) or draft.files_using(*_DISTRIBUTED)):
        return (
            f"`{name}` may differ between ranks, and DistributedDataParallel would give all of them rank 0's"
        )
    return ""


def _calls_method(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == name


def _learns(module: ParsedModule, value: cst.BaseExpression) -> bool:
    """Whether it is made from a parameter, or asks for a gradient."""
    for call in find(value, cst.Call):
        flag = argument(call, "requires_grad", 0 if last_name(call) == "requires_grad_" else None)
        is_asked = dotted(flag.value) != "False" if flag else last_name(call) == "requires_grad_"
        if is_asked or last_name(call) == "Parameter":
            return True
    weights = (each for each in find(value, cst.Attribute) if last_name(each) in ("weight", "bias"))
    return any(last_name(module.parents[each]) not in _NOT_THE_WEIGHT for each in weights)


def _is_written(module: ParsedModule, use: cst.CSTNode) -> bool:
    while isinstance(parent := module.parents[use], cst.Attribute | cst.Subscript) and parent.value is use:
        use = parent
    return module.is_stored(use) or (module.is_callee(use) and last_name(use).endswith("_"))


def _is_literal(module: ParsedModule, value: cst.BaseExpression) -> bool:
    """Whether it is made from literals alone, and so is the same in every process."""
    return all(
        module.qualified(name).partition(".")[0] == "torch" for name in module.variables(value)
    ) and all(last_name(call) in _DETERMINED for call in find(value, cst.Call))


def _is_tensor_or_none(module: ParsedModule, value: cst.BaseExpression, attribute: str) -> bool:
    if isinstance(value, cst.BinaryOperation):
        return any(_is_tensor_or_none(module, side, attribute) for side in (value.left, value.right))
    if last_name(value) in ("item", "tolist", "numpy"):
        return False
    origin = module.qualified(root(value, through_calls=True))
    is_own = any(dotted(node) == attribute for node in find(value, cst.Attribute))
    return (
        is_none(value)
        or origin.partition(".")[0] == "torch"
        or (is_own and not origin)
        or last_name(value) in ("to", "cuda", "detach")
    )


def _register(module: ParsedModule, target: cst.Attribute) -> list[Edit]:
    statement, value = sole_assignment(module, target)
    indent = layout.indent_of(module, layout.statement_of(module, statement))
    opening, closing = f"{dotted(target.value)}.register_buffer(", ")"
    name, flag = f"{module.quoted(target.attr.value)}, ", ", persistent=False"
    line = indent + opening + name + module.code(value) + flag + closing
    if "\n" not in line and len(line) > layout.line_width(module):
        inner = f"\n{indent}{module.unit}"
        opening, closing = opening + inner, f"\n{indent})"
        if len(inner + name + module.code(value) + flag) > layout.line_width(module):
            name, flag = name.rstrip() + inner, f",{inner}persistent=False,"
    if isinstance(statement, cst.AnnAssign):
        declaration = module.text[module.start(statement) : module.end(statement.annotation.annotation)]
        opening = f"{declaration}\n{indent}{opening}"
    return [
        module.splice(module.start(statement), module.start(value), opening + name),
        module.insert(module.end(value), flag + closing),
    ]
