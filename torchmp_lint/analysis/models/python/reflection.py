"""Names as strings: `importlib`, `eval` and their kin. The string is read, and never run."""

from __future__ import annotations

import posixpath

from torchmp_lint.analysis.core import by_name, imports, names
from torchmp_lint.analysis.core.constants import text_ends
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    NONE,
    NUMBER,
    UNKNOWN,
    External,
    Module,
    SomeModule,
    Text,
    Unknown,
    Value,
    constant,
    join_all,
    options,
    some_of,
)
from torchmp_lint.knowledge import Fact
from torchmp_lint.project import plan
from torchmp_lint.project.modules import Target, target_of
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def locate(m: Machine, dotted: str, site: Site) -> Value:
    """What a path such as `data.faces.Faces` or `data.faces:Faces` names, in the project or a library."""
    parts = dotted.replace(":", ".").split(".")
    if not all(part.isidentifier() for part in parts):
        return UNKNOWN
    for length in range(len(parts), 0, -1):
        module = ".".join(parts[:length])
        if imports.resolve(m, module, next(iter(parts[length:]), None)) or length == 1:
            return _read(m, imports.import_module(m, module, site), parts[length:], site)
    return UNKNOWN


def _read(m: Machine, value: Value, attributes: list[str], site: Site) -> Value:
    for name in attributes:
        value = m.attribute(value, name, site)
    return value


@function("locate")
def _locate(m: Machine, fact: Fact, call: Call) -> Value:
    paths = map(constant, options(call.first))
    return join_all(locate(m, path, call.site) if isinstance(path, str) else UNKNOWN for path in paths)


@function("dynamic_import")
def _import(m: Machine, fact: Fact, call: Call) -> Value:
    given = call.named(fact)
    package = constant(given.get("package"))
    found = join_all(_module(m, name, package, call.site) for name in options(call.first))
    if fact.short_name == "__import__" and given.get("fromlist", NONE) == NONE:
        top, dot, _ = text_ends(call.first)[0].partition(".")
        return imports.import_module(m, top, call.site) if top and dot else found
    return found


def _module(m: Machine, name: Value, package: object, site: Site) -> Value:
    prefix, suffix = text_ends(name)
    if prefix.startswith(".") and isinstance(package, str) and not prefix.startswith(".."):
        prefix = package + prefix if imports.resolve(m, package, None) else prefix
    if isinstance(constant(name), str):
        return imports.import_module(m, prefix, site) if prefix else UNKNOWN
    parent, dot, start = prefix.rpartition(".")
    if not dot:
        return _matching(m, None, Text(start, suffix)) if start or suffix else SomeModule(None)
    # A plain folder such as `datasets` is not taken for that name alone, since a library has it too.
    beside = posixpath.join(posixpath.dirname(m.entry.file), parent.replace(".", "/"))
    if target := imports.resolve(m, parent + dot * (not parent.strip(".")), None) or m.code.modules.at(
        beside
    ):
        return _matching(m, target, Text(start, suffix))
    return UNKNOWN


def _matching(m: Machine, package: Target | None, pattern: Text) -> Value:
    """The modules under a package, or anywhere, whose dotted names from there fit the pattern."""
    files = []
    for file, _ in by_name.in_sight(m, plan.MODULES):
        stem = target_of(file).stem
        folder = posixpath.join(package.stem if package else posixpath.dirname(stem), "")
        name = stem.removeprefix(folder).replace("/", ".")
        if stem.startswith(folder) and file != m.entry.file and by_name.fits(name, pattern):
            files.append(file)
    return SomeModule(tuple(files)) if files else UNKNOWN


@function("evaluate")
def _eval(m: Machine, fact: Fact, call: Call) -> Value:
    if len(call.values) > 1:
        return UNKNOWN  # it has a namespace of its own
    return join_all(_named_by(m, text, call.site) for text in options(call.first))


def _named_by(m: Machine, text: Value, site: Site) -> Value:
    """Only a dotted name is understood, of which one part may be unknown."""
    prefix, suffix = text_ends(text)
    is_known = isinstance(constant(text), str)
    before, after = prefix.strip().split("."), [""] if is_known else suffix.strip().split(".")
    start, end = "" if is_known else before.pop(), after.pop(0)
    if not all(part.isidentifier() for part in (*before, *after, f"_{start}{end}")):
        return UNKNOWN
    owner: Value = m.frame.module
    if before:
        owner = _read(m, names.lookup(m, ir.Name(before[0], site.at)), before[1:], site)
    if is_known:
        return owner
    if after and isinstance(owner, Module) and owner.is_package:
        package = Target(owner.folder, None, True)
        return _read(m, _matching(m, package, Text(start, end)), after, site)
    if isinstance(owner, External):
        return Unknown()
    return _read(m, by_name.any_member(m, owner, Text(start, end), site), after, site)


@function("members")
def _members(m: Machine, fact: Fact, call: Call) -> Value:
    member = by_name.any_member(m, call.first, UNKNOWN, call.site)
    return m.new_sequence(call.site, some_of([m.new_tuple(call.site, NUMBER, member)]))
