"""Attributes that are asked of the wrong side of a wrapper."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks, surroundings
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import WrongSide
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.registry import method
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    OTHERS,
    UNKNOWN,
    Instance,
    Tensor,
    Unknown,
    Value,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.torch import wrapped_paths
from torchmp_lint.analysis.models.torch.wrapped_paths import WRAPPERS
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def lacks(module: Instance, name: str) -> bool:
    """Whether a wrapper surely has no such attribute, or a bare model no `.module`."""
    if not module.is_module or _may_have(module, name):
        return False
    if module.kind not in WRAPPERS:
        is_parallel = module.fact is not None and suggests("wrapping", module.fact.short_name)
        return (
            name == "module"
            and not module.notes.may_be_wrapped
            and not (module.kind == "layer" and is_parallel)
        )
    if module.option("shards") or "module" not in module.cell:
        return False
    is_own = suggests("of_any_wrapper", name) or suggests(f"of_{module.kind}", name)
    is_own = is_own or name in (module.option("answers") or ())
    # Of the private names, only the model's own are known not to be torch's.
    models = instances(module.cell["module"])
    is_models = any(name in model.cell or defines(model.cls, name) for model in models) and name[:2] != "__"
    return not is_own and (is_models or not name.startswith("_"))


def _may_have(module: Instance, name: str) -> bool:
    is_whole = not (
        module.notes.half_built or OTHERS in module.cell or (module.cls and module.cls.has_unknown_base)
    )
    return not is_whole or name in module.cell or defines(module.cls, name, "__getattr__", "__getattribute__")


def _could_answer(model: Value, name: str) -> bool:
    """Whether `.module` would mend the use. If not, the analysis has more likely mixed two objects up."""
    if suggests("controls_ddp", name) or suggests("of_tensor", name):
        return isinstance(model, Instance) and (name in model.cell or defines(model.cls, name))
    if not isinstance(model, Instance):
        return isinstance(model, (Unknown, Tensor))
    is_plain = model.fact is not None and model.fact.name == "torch.nn.Module"
    return not is_plain or _may_have(model, name)


@hooks.missing_from_module.model
def note_missing(m: Machine, module: Instance, name: str, site: Site) -> None:
    if (name != "module" and module.kind not in WRAPPERS) or not lacks(module, name):
        return
    if module.kind not in WRAPPERS:
        wrappers = [each for each in m.passes.wrappers if module in options(each.cell.get("module", UNKNOWN))]
        # A function's callers, or what they do first, may wrap a model that it was not seen to.
        if wrappers or m.entry.is_program:
            _note_bare(m, module, wrappers, site)
        return
    model = module.cell["module"]
    if (
        any(_could_answer(option, name) for option in options(model))
        and _is_asked(m, name, site)
        and wrapped_paths.is_surely_wrapped(m, site, module)
        and not _may_be_for_another_choice(m, module, site)
    ):
        m.emit(WrongSide(site, name, model, module))


def _may_be_for_another_choice(m: Machine, wrapper: Instance, site: Site) -> bool:
    """Under `if method == "mae":`, a wrapper that some other method's class has built is not meant."""
    builders = {each.cls for other in m.passes.wrappers for each in instances(other.notes.built_by)}
    own = next((each.cls for each in instances(wrapper.notes.built_by)), None)
    if own is None or len(builders) < 2:
        return False
    tests = (guard.test for guard in surroundings.guards_on(m, [site]) if guard.outcome)
    compared = (test.right for test in tests if isinstance(test, ir.Compare) and test.operator == "==")
    picked = {
        each.value.lower() for each in compared if isinstance(each, ir.Literal) and type(each.value) is str
    }
    classes = {each.cls.qualname.lower() for each in m.log.made if each.cls}
    return not picked.isdisjoint(classes) and own.qualname.lower() not in picked


@method(" ".join(WRAPPERS), "__getitem__")
def _index(m: Machine, wrapper: Instance, call: Call) -> Value:
    model = wrapper.cell.get("module", UNKNOWN)
    if (
        instances(model, "module_container")
        and not wrapper.option("shards")
        and isinstance(surroundings.node_at(m, call.site), ir.Subscript)
        and not m.context.catches("TypeError")
        and wrapped_paths.is_surely_wrapped(m, call.site, wrapper)
    ):
        m.emit(WrongSide(call.site, call.name, model, wrapper))
    return UNKNOWN


@hooks.asked_for_module.model
def _those_with_a_module(m: Machine, model: Value, site: Site) -> Value:
    wrappers = instances(model, *WRAPPERS)
    if not wrappers:
        # What an unknown call has made of the model on some path may be a library's own wrapper.
        is_open = any(isinstance(each, (Unknown, Tensor)) for each in options(model))
        return join_all(each for each in options(model) if not (is_open and _is_bare(each)))
    if surroundings.is_tried(m, site, "AttributeError"):
        # The handler goes on with the same variable, now taken for the bare model.
        for wrapper in wrappers:
            wrapper.notes.is_mixed_up = True
    if all(each.notes.is_frameworks for each in wrappers):
        if bare := [each for each in options(model) if each not in wrappers]:
            _note_bare(m, bare[0], wrappers, site)
        return join_all(wrappers)
    known = [each for each in instances(model) if lacks(each, "module")]
    inner = [option for each in wrappers for option in options(each.cell.get("module", UNKNOWN))]
    unknown = [each for each in options(model) if isinstance(each, (Unknown, Tensor))]
    bare = [each for each in known if any(_is_made_alike(each, other) for other in inner)]
    if unknown and not instances(join_all(inner)) and _is_optional(m, wrappers, site):
        bare += [each for each in unknown if not each.traits & FOREIGN]
    if bare:
        _note_bare(m, bare[0], wrappers, site)
    return join_all(option for option in options(model) if option not in known and option not in unknown)


def _is_bare(model: Value) -> bool:
    return isinstance(model, Instance) and lacks(model, "module")


def _is_made_alike(model: Instance, other: Value) -> bool:
    """The same model, or its like from the other arm of `DataParallel(Net()) if gpus else Net()`."""
    return model is other or (
        isinstance(other, Instance)
        and (model.cls, model.fact, model.site[:2]) == (other.cls, other.fact, other.site[:2])
    )


def _is_optional(m: Machine, wrappers: list[Instance], site: Site) -> bool:
    """Whether the `if` that wraps has no other arm in which a library may wrap in a way of its own."""
    here = surroundings.guards_on(m, surroundings.route_to(m, site))
    guards = wrapped_paths.deciding(m, wrappers[:1], here)
    return bool(guards) and all(
        isinstance(guard.statement, ir.If) and _leaves_the_model_alone(guard.statement, guard.outcome)
        for guard in guards
    )


def _leaves_the_model_alone(choice: ir.If, wraps_if: bool) -> bool:
    """Whether the other arm hands to no call what the arm that wraps hands to one first."""
    own, other = (choice.body, choice.otherwise) if wraps_if else (choice.otherwise, choice.body)
    if not own:
        return _returns_a_variable(other)
    firsts = (node.args[0] for node in walk(own) if isinstance(node, ir.Call) and node.args)
    wrapped = {each.name for each in firsts if isinstance(each, (ir.Name, ir.Attribute))}
    handed = tuple((node.args, node.keywords) for node in walk(other) if isinstance(node, ir.Call))
    return not other or (bool(wrapped) and wrapped.isdisjoint(surroundings.names_in(handed)))


def _returns_a_variable(block: ir.Block) -> bool:
    """As in `if world_size == 1: return model`."""
    return len(block) == 1 and isinstance(block[0], ir.Jump) and isinstance(block[0].value, ir.Name)


def _note_bare(m: Machine, model: Value, wrappers: list[Instance], site: Site) -> None:
    if not _is_asked(m, "module", site) or wrapped_paths.doubts_at(m, site, wrappers):
        return
    if any(m.context.is_after(each.notes.hook_loops) for each in wrappers):
        return  # one of several callbacks wraps, and the others only seem to leave the model bare
    here = surroundings.guards_on(m, surroundings.route_to(m, site))
    tests = tuple(guard.test for guard in wrapped_paths.deciding(m, wrappers, here))
    names = surroundings.names_in(tests)
    if not any(suggests("group_exists", name) for name in names):
        is_usual = not tests or any(
            suggests(each, name) for name in names for each in ("rank_count", "has_ranks")
        )
        m.emit(WrongSide(site, "module", model, wrappers[0] if wrappers else None, is_usual))


def _is_asked(m: Machine, name: str, site: Site) -> bool:
    """Whether the program's own code names the attribute here, and is not ready for it to be missing."""
    node = surroundings.node_at(m, site)
    asked = node.callee if isinstance(node, ir.Call) else node
    is_named = isinstance(asked, ir.Attribute) and asked.name == name
    by_getattr = isinstance(node, ir.Call) and node.args[1:] == (ir.Literal(name),)
    route = surroundings.route_to(m, site) if m.context.catches("AttributeError") else (site,)
    is_expected = any(surroundings.is_tried(m, each, "AttributeError") for each in route[:2])
    return (is_named or by_getattr) and not is_expected
