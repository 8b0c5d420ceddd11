"""Names as strings: `importlib`, `eval` and their kin. The string is read, and never run."""

from __future__ import annotations

import posixpath

from torchmp_lint.analysis.core import by_name, hooks, imports, names
from torchmp_lint.analysis.core.constants import text_ends
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.surroundings import names_in
from torchmp_lint.analysis.core.values import (
    NONE,
    NUMBER,
    UNKNOWN,
    Class,
    Const,
    External,
    Function,
    Instance,
    Items,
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
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.knowledge.effects import Effect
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


@hooks.located_by.model
def _by_own_resolver(m: Machine, function: Function, call: Call, result: Value) -> Value:
    """Projects turn a dotted name into its class in many ways. Where that was lost, the name itself tells."""
    paths = [constant(each) for each in options(call.values[-1])]
    if not all(isinstance(path, str) and ("." in path or ":" in path) for path in paths):
        return result
    is_lost = any(isinstance(each, (Unknown, SomeModule)) for each in options(result))
    if not (is_lost and m.policy.effects_of(m, function) & Effect.PICKS_BY_NAME) or _builds(function):
        return result
    found = join_all(locate(m, path, call.site) for path in paths)
    return found if all(isinstance(each, (Class, Function)) for each in options(found)) else result


def _builds(resolver: Function) -> bool:
    """Whether it may call what it has looked up, and so return an object instead of its class."""
    nodes = list(walk(resolver.node.body))
    own = names_in(tuple(node.targets for node in nodes if isinstance(node, ir.Assign)))
    return any(
        isinstance(callee, (ir.Call, ir.Subscript)) or (isinstance(callee, ir.Name) and callee.name in own)
        for callee in (node.callee for node in nodes if isinstance(node, ir.Call))
    )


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


@function("module_at_path")
def _load_file(m: Machine, fact: Fact, call: Call) -> Value:
    """A spec or a loader only leads to its module, so it holds that at once."""
    paths = options(call.get(1, fact.parameters[1]) or UNKNOWN)
    module = join_all(_module_at(m, path) for path in paths)
    return m.new_instance(call.site, fact, module=module) if fact.options.get("is_deferred") else module


@function("module_from_spec")
def _from_spec(m: Machine, fact: Fact, call: Call) -> Value:
    return m.attribute(call.first, "module", call.site)


@method("module_at_path", "load_module")
def _from_loader(m: Machine, loader: Instance, call: Call) -> Value:
    return loader.cell["module"]


def _module_at(m: Machine, path: Value) -> Value:
    """A path that is not known may lead to any class, or to the variables of a config."""
    files = [each.file for each in by_name.in_sight(m, plan.MODULES) if each.file != m.entry.file]
    ending = posixpath.normpath(text_ends(path)[1].replace("\\", "/")).lstrip("./")
    if named := [file for file in files if f"/{file}".endswith(f"/{ending}")]:
        m.interpreters.loaded_by_path.update(named)
        return by_name.module_in(m, named[0]) if len(named) == 1 else SomeModule(tuple(named))
    if isinstance(constant(path), str):
        return UNKNOWN
    configs = tuple(file for file in files if any(suggests("config", part) for part in file.split("/")[:-1]))
    m.interpreters.loaded_by_path.update(configs)
    return join_all([SomeModule(None), SomeModule(configs)]) if configs else SomeModule(None)


@function("evaluate")
def _eval(m: Machine, fact: Fact, call: Call) -> Value:
    if len(call.values) > 1:
        return UNKNOWN  # it has a namespace of its own
    return join_all(_evaluated(m, text, call.site) for text in options(call.first))


def _evaluated(m: Machine, text: Value, site: Site) -> Value:
    """A name, or a call of one. The call's arguments are left unknown."""
    prefix, suffix = text_ends(text)
    if not suffix.rstrip().endswith(")"):
        return _named_by(m, text, site)
    if "(" in prefix:
        callee: Value = Const(prefix.partition("(")[0])
    else:
        callee = Text(prefix, suffix.partition("(")[0] if "(" in suffix else "")
    choices = (each for each in options(_named_by(m, callee, site)) if isinstance(each, (Class, Function)))
    return m.call(join_all(choices), Call.from_outside(site))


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
    if own := by_name.few_definitions(m, call.first):
        pairs = (
            m.new_tuple(call.site, Const(name), m.attribute(call.first, name, call.site)) for name in own
        )
        return m.new_sequence(call.site, Items(tuple(pairs)))
    member = by_name.any_member(m, call.first, UNKNOWN, call.site)
    return m.new_sequence(call.site, some_of([m.new_tuple(call.site, NUMBER, member)]))
