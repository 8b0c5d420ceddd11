"""Move a local class to module level. What it captured is passed to `__init__` and kept on the instance."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.attributes import self_name, super_init_call
from torchmp_lint.fixes.syntax.captures import bind
from torchmp_lint.fixes.syntax.early_binding import binding_risk
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.moving import Move, definition_at
from torchmp_lint.fixes.syntax.observers import Observers
from torchmp_lint.fixes.syntax.tree import dotted, find, last_name, methods, parameters

_TAKE_NO_ARGUMENTS = re.compile(r"object|abc\.ABC|torch\.utils\.data\.(dataset\.)?(Iterable)?Dataset")
# Pickle calls these with arguments of its own, or fills them before it restores their attributes.
_REBUILT_BY_PICKLE = re.compile(
    r"(typing\.)?(dict|list|set|frozenset|tuple|str|bytes|int|float)"
    r"|(collections|typing)\.(OrderedDict|defaultdict|Counter|deque)|.*(Error|Exception|Warning)",
    re.IGNORECASE,
)
# Attributes of the usual bases, which a captured variable of the same name must not overwrite.
_INHERITED = ("name", "pid", "daemon", "training", "root", "transform", "data", "dataset", "type", "device")
_BUILDS_ITS_OWN = frozenset(
    {"__slots__", "__new__", "__getstate__", "__setstate__", "__reduce__", "classmethod", "__dict__", "vars"}
)


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, definition = definition_at(draft, finding, cst.ClassDef)
    move = Move(draft, module, definition)
    uses = move.outside_uses()
    is_bound_once = module.definition(definition.name) is definition
    name = definition.name.value if move.is_name_free(definition) else move.other_name()
    move.inside += [module.replace(node, name) for node in (definition.name, *move.own_uses)]
    arguments = [f"{captured}={captured}" for captured in move.found.values]
    observers = Observers(draft, finding)
    if name != definition.name.value:
        move.doubt(observers.renaming_risk(classes=True))
    move.doubt(observers.moved_class_risk(module, definition))
    if arguments:
        _keep_on_instance(move, definition)
        move.doubt(observers.copying_risk(module, move.found.values))

    edits: list[Edit] = []
    if is_bound_once:
        for use in uses:
            edits += _construct_at(move, use, name, arguments)
    else:
        if arguments and not all(map(module.is_callee, uses)):
            raise Declined(f"`{definition.name.value}` would no longer be a class")
        move.doubt(binding_risk(module, move.found.values, definition))
        move.in_place, edits = bind(module, definition, name, arguments)
    edits += move.edits()
    yield Repair(edits, move.risk, follow_ups=("TMP202", "TMP203"), alone=True)


def _construct_at(move: Move, use: cst.Name, name: str, arguments: list[str]) -> list[Edit]:
    module = move.module
    parent = module.parents[use]
    is_type_test = isinstance(parent, cst.Arg) and last_name(module.parents[parent]) == "isinstance"
    if not arguments or is_type_test or module.enclosing(use, cst.Annotation):
        return [module.replace(use, name)]
    if any(
        module.owner(key, use) is not module.owner(key, found[0]) for key, found in move.found.values.items()
    ):
        raise Declined(f"what `{use.value}` captures is shadowed where the class is used")
    move.doubt(binding_risk(module, move.found.values, use))
    if isinstance(parent, cst.Call):
        return [module.replace(use, name), *layout.add_arguments(module, parent, arguments)]
    if not isinstance(parent, cst.Return):
        raise Declined("the class is used in a way that a `partial` may not stand in for")
    move.doubt(f"callers now get a `partial` in place of the class `{use.value}`")
    value, edits = bind(module, use, name, arguments)
    return [*edits, module.replace(use, value)]


def _keep_on_instance(move: Move, definition: cst.ClassDef) -> None:
    module = move.module
    if (
        definition.decorators
        or any(name.value in _BUILDS_ITS_OWN for name in find(definition, cst.Name))
        or any(
            last_name(call.func) in ("__class__", "type") and dotted(call.func) != "type"
            for call in find(definition, cst.Call)
        )
        or any(map(module.is_callee, move.own_uses))
    ):
        raise Declined(
            f"`{next(iter(move.found.values))}` cannot be kept on instances that the class makes itself"
        )
    init = methods(definition).get("__init__")
    bases = [module.qualified(base.value) for base in definition.bases]
    if rebuilt := next(filter(_REBUILT_BY_PICKLE.fullmatch, bases), None):
        raise Declined(f"pickle rebuilds a subclass of `{rebuilt}` without `{next(iter(move.found.values))}`")
    is_plain = all(map(_TAKE_NO_ARGUMENTS.fullmatch, bases))
    # Another base may have an attribute of that name, and a `Module` registers what it is given.
    if not is_plain:
        move.doubt(f"`{next(iter(move.found.values))}` becomes an attribute, which a base class may also use")
    attributes = {attribute.attr.value for attribute in find(definition, cst.Attribute)} | set(
        methods(definition)
    )
    attributes |= {
        name.value
        for name in module.variables(definition.body)
        if module.scope(name) is definition and module.is_stored(name)
    }

    kept = {}
    for captured, uses in move.found.values.items():
        if captured in ("self", "cls") or (init and module.occurrences(captured, init)):
            raise Declined(f"`{captured}` cannot be a parameter of `__init__`")
        attribute = captured
        while attribute in attributes or (not is_plain and attribute == captured and captured in _INHERITED):
            attribute = f"_{attribute}" if attribute == captured else f"{attribute}_"
        for use in uses:
            method = next((m for m in methods(definition).values() if module.is_within(use, m.body)), None)
            if method is None or not self_name(method) or module.owner(self_name(method), use) is not method:
                raise Declined(f"`{captured}` is needed where there is no instance")
            if method is not init:
                move.inside.append(module.replace(use, f"{self_name(method)}.{attribute}"))
                kept[attribute] = captured

    names = list(move.found.values)
    stores = [
        f"{self_name(init) if init else 'self'}.{attribute} = {value}" for attribute, value in kept.items()
    ]
    if init is None:
        takes_nothing = is_plain or bases == ["torch.nn.Module"]
        move.inside.append(
            _new_init(module, definition, names, stores, takes_nothing=takes_nothing, is_plain=is_plain)
        )
        return
    if any(param.name.value in names for param in parameters(init)):
        raise Declined("`__init__` has a parameter of that name")
    move.inside.append(layout.add_keyword_parameters(module, init, names))
    call = super_init_call(init)
    if call is not None and any("Module" in base or "Process" in base for base in bases):
        move.inside.append(layout.insert_below(module, layout.statement_of(module, call), stores))
    else:
        move.inside.append(layout.insert_first(module, init, stores))


def _new_init(
    module: ParsedModule,
    definition: cst.ClassDef,
    names: list[str],
    stores: list[str],
    *,
    takes_nothing: bool,
    is_plain: bool,
) -> Edit:
    if takes_nothing:
        header, body = ", ".join(["self", *names]), ["super().__init__()"] * (not is_plain) + stores
    else:
        if {"args", "kwargs"} & set(names):
            raise Declined("`args` or `kwargs` is taken")
        header, body = (
            ", ".join(["self", "*args", *names, "**kwargs"]),
            ["super().__init__(*args, **kwargs)", *stores],
        )
    lines = [f"def __init__({header}):", *(module.unit + line for line in body), ""]
    first = next(s for s in layout.block_of(definition) if isinstance(s, cst.FunctionDef))
    return layout.insert_above(module, first, lines)
