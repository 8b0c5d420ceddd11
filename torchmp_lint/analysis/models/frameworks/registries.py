"""The registries of OpenMMLab, fvcore, detectron2, timm and fairseq.

Each is an object with a table. A library's own, such as mmengine's `DATASETS`, is shared by all the code in a
process, and also holds classes of the library's that are not in sight.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core import by_name, containers, hooks
from torchmp_lint.analysis.core.events import Reason
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import attribute, function, initialiser, method
from torchmp_lint.analysis.core.values import (
    NONE,
    NUMBER,
    UNKNOWN,
    Class,
    Const,
    Dictionary,
    External,
    Function,
    Instance,
    Sequence,
    Unknown,
    Value,
    constant,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.python.reflection import locate
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.project import plan
from torchmp_lint.syntax.places import Site

_TABLE = "_module_dict"


def shared(m: Machine, name: str, site: Site) -> Instance:
    """A library's own registry, by the name of its table: "DATASETS", say."""
    if name not in m.imports.registries:
        table = m.new_dictionary(site, {})
        table.born = 0
        registry = m.imports.registries[name] = m.new_instance(site, Fact("registry"), **{_TABLE: table})
        registry.cell["shares"] = Const(name)
        by_name.expect_members(m, plan.members_of("", name), table)
    return m.imports.registries[name]


def _as_registry(m: Machine, value: Value | None, site: Site) -> Value:
    fact = m.knowledge.fact(value.name) if isinstance(value, External) else None
    name = plan.shared_table(fact) if fact and fact.kind in plan.SHARED_KINDS else ""
    return shared(m, name, site) if name else value or UNKNOWN


def _table(registry: Instance) -> Dictionary | None:
    table = registry.cell.get(_TABLE)
    return table if isinstance(table, Dictionary) else None


@initialiser("registry")
def _new(m: Machine, registry: Instance, call: Call) -> None:
    given = call.named(registry.fact)
    registry.cell[_TABLE] = m.new_dictionary(call.site, {})
    registry.cell["build_func"] = given.get("build_func", NONE)
    # A parent looks in its children, and they look in it, so one table serves them all.
    for parent in instances(_as_registry(m, given.get("parent"), call.site), "registry"):
        registry.cell.update({key: parent.cell[key] for key in (_TABLE, "shares") if key in parent.cell})


@attribute("registry", "module_dict _obj_map")
def _contents(m: Machine, registry: Instance, site: Site) -> Value:
    return _table(registry) or UNKNOWN


@method("registry", "register register_module")
def _register(m: Machine, registry: Instance, call: Call) -> Value:
    member = next((each for each in call.values if isinstance(each, (Class, Function))), None)
    name = call.keywords.get("name") or next((a for a in call.args[:1] if a is not member), NONE)
    if member is None:
        return m.new_instance(call.site, Fact("registration"), registry=registry, name=name)
    return _file_under(m, registry, name, member, call.site)


@method("registration", "__call__")
def _decorate(m: Machine, registration: Instance, call: Call) -> Value:
    for registry in instances(registration.cell["registry"]):
        _file_under(m, registry, registration.cell["name"], call.first, call.site)
    return call.first


def _file_under(m: Machine, registry: Instance, name: Value, member: Value, site: Site) -> Value:
    if name == NONE:
        name = Const(member.qualname.rpartition(".")[2]) if isinstance(member, (Class, Function)) else NUMBER
    for key in containers.stored(name).values if isinstance(name, Sequence) else (name,):
        containers.set_item(m, _table(registry) or UNKNOWN, key, member, site)
    return member


@method("registry", "get __getitem__")
def _get(m: Machine, registry: Instance, call: Call) -> Value:
    return join_all(_member(m, registry, key, call.site) for key in options(call.first))


def _member(m: Machine, registry: Instance, key: Value, site: Site) -> Value:
    is_a_library_class = isinstance(key, External) and key.name.rpartition(".")[2][:1].isupper()
    if is_a_library_class or isinstance(key, (Class, Function)):
        return key  # a config may give the class itself
    table, name, shares = _table(registry), constant(key), constant(registry.cell.get("shares"))
    if table is None:
        return UNKNOWN
    if not isinstance(name, str):
        found = containers.lookup(table, key) or UNKNOWN
        return join_all([found, UNKNOWN]) if shares else found
    scope, _, last = name.rpartition(".")
    if "." in scope and not isinstance(located := locate(m, name, site), (Unknown, External)):
        return located
    # The scope in `mmdet.CocoDataset` only says which library's registry to look in.
    found = containers.lookup(table, Const(last)) or UNKNOWN
    if shares and isinstance(found, Unknown):
        return External(f"mmengine.<{shares}>.{last}")
    return found


@method("registry", "build")
def _build(m: Machine, registry: Instance, call: Call) -> Value:
    settings = call.get(0, "cfg") or UNKNOWN
    if isinstance(builder := registry.cell.get("build_func"), Function):
        arguments = call.with_args(settings, *call.args[1:])
        arguments.keywords.pop("cfg", None)
        arguments.keywords["registry"] = registry
        return m.call(builder, arguments)
    return build(m, registry, settings, call.site, call.get(1, "default_args"))


def build(
    m: Machine, registry: Instance, settings: Value, site: Site, defaults: Value | None = None
) -> Value:
    """Call the member that `settings["type"]` names, with the other settings as its arguments."""

    def one(option: Value) -> Value:
        call = Call(site)
        containers.spread_keywords(m, call, option)
        is_open, given = call.open, dict(call.keywords)
        if defaults:
            containers.spread_keywords(m, call, defaults)
            call.keywords.update(given)
        call.keywords.pop("_scope_", None)
        name = call.keywords.pop("type", UNKNOWN)
        if not isinstance(name, Const) and is_open and registry in m.work.building:
            # A wrapper's unknown part would be each member again, which the outer choice has already.
            m.policy.skip(m, site, "build", Reason.RECURSION, 0)
            return UNKNOWN
        outer, m.work.building = m.work.building, (*m.work.building, registry)
        made = m.call(_get(m, registry, Call(site, name)), call)
        m.work.building = outer
        return made

    choices = [option for option in options(settings) if option != NONE]
    return m.policy.each_alternative(m, [partial(one, option) for option in choices], site)


@function("build_from_settings")
def _build_from_cfg(m: Machine, fact: Fact, call: Call) -> Value:
    given = call.named(fact)
    registries = instances(_as_registry(m, given.get("registry"), call.site), "registry")
    settings, defaults = given.get("cfg", UNKNOWN), given.get("default_args")
    return join_all(build(m, registry, settings, call.site, defaults) for registry in registries)


@function("shared_registry")
def _method_of_shared(m: Machine, fact: Fact, call: Call) -> Value:
    if not (name := plan.shared_table(fact)):
        return hooks.call_unknown.run(m, call.via or UNKNOWN, call)
    return m.call_method(shared(m, name, call.site), fact.short_name, call)


@function("registry_function")
def _function_of_shared(m: Machine, fact: Fact, call: Call) -> Value:
    registry, action = shared(m, fact.options["table"], call.site), fact.options["does"]
    if action != "create":
        return m.call_method(registry, action, call)
    members = (each for each in options(_get(m, registry, call)) if isinstance(each, (Class, Function)))
    own = [m.call(member, call.with_args()) for member in members]
    if own and isinstance(call.first, Const):
        return join_all(own)
    return join_all([*own, m.call(External(fact.options["otherwise"]), call)])


@hooks.build_parts.model
def _build_parts(m: Machine, owner: Instance, site: Site) -> None:
    """An OpenMMLab dataset or transform is given settings, and keeps the objects that they describe."""
    for name, value in list(owner.cell.items()):
        if name in (owner.option("builds") or ()) and isinstance(name, str):
            registry = shared(m, "DATASETS" if suggests("dataset", name) else "TRANSFORMS", site)
            built = _built(m, registry, value, site)
            m.store.write(owner, name, built)


def _built(m: Machine, registry: Instance, value: Value, site: Site) -> Value:
    def one(option: Value) -> Value:
        if isinstance(option, Sequence):
            items = m.iterate(option, site)
            parts = tuple(_built(m, registry, each, site) for each in items.values)
            return m.new_sequence(site, replace(items, values=parts))
        return build(m, registry, option, site) if isinstance(option, Dictionary) else option

    return join_all(map(one, options(value)))
