"""On which paths a model is wrapped.

After `if several_gpus: model = DataParallel(model)`, the variable is a union of the two, which does not say
which goes with which condition. The program's later conditions do: where one arm reaches for `.module`,
that arm is the wrapped one. Under a condition that only may be about wrapping, nothing is reported.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from torchmp_lint.analysis.core import hooks, surroundings
from torchmp_lint.analysis.core.machine import Call, Machine, Path
from torchmp_lint.analysis.core.nodes import once, walk
from torchmp_lint.analysis.core.readings import peek
from torchmp_lint.analysis.core.surroundings import Guard, names_in, shape
from torchmp_lint.analysis.core.values import (
    Dictionary,
    Heap,
    Instance,
    Lazy,
    Scope,
    Union,
    Value,
    instances,
    join_all,
    options,
)
from torchmp_lint.analysis.models.torch import gpu_counts
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

WRAPPERS = ("data_parallel", "ddp")
_MODULE, _ZERO = ir.Literal("module"), ir.Literal(0)
_Choice = ir.If | ir.Conditional


def deciding(m: Machine, wrappers: Iterable[Instance], around_use: list[Guard]) -> list[Guard]:
    """The conditions under which the wrappers were built, without those that the use stands in too."""
    sites = dict.fromkeys(site for wrapper in wrappers for site in wrapper.notes.route)
    return [guard for guard in surroundings.guards_on(m, sites) if guard not in around_use]


def doubts_at(m: Machine, site: Site, wrappers: list[Instance], *, also: str = "") -> list[Guard]:
    """The conditions on the way to `site` that may tell a wrapped model from a bare one.

    `also` is a further guess for the names in the test of an `if`. An `assert` mends nothing.
    """
    guards = surroundings.guards_on(m, surroundings.route_to(m, site))
    built = deciding(m, wrappers, [])
    choosing = [guard for guard in built if guard not in guards]
    flags = _flags(choosing)
    return [
        guard
        for guard in guards
        if (
            guard not in built
            and _is_about_wrapping(guard.test, guard.statement, flags)
            and not (_lacks_another_name(guard) or _holds_either_way(guard, wrappers, choosing))
            and not _lets_a_bare_model_by(guard, choosing)
        )
        or (also and guard.statement and any(suggests(also, name) for name in names_in(guard.test)))
    ]


def is_for_one_gpu(m: Machine, guard: Guard, wrappers: list[Instance]) -> bool:
    """Whether a condition only asks for one GPU, with which the wrappers are built too."""
    asks_for_one = gpu_counts.tells_one_from_several(guard.test) and gpu_counts.hold_with_one([guard])
    return asks_for_one and gpu_counts.hold_with_one(deciding(m, wrappers, []))


def is_of_another_mode(m: Machine, site: Site, wrapper: Instance) -> bool:
    """Whether it is built in the other arm of a choice such as that between training and testing."""
    here = {each.meaning for each in surroundings.guards_on(m, surroundings.route_to(m, site))}
    return any(
        (each.meaning[0], not each.meaning[1]) in here and not _is_about_wrapping(each.test, None, set())
        for each in deciding(m, [wrapper], [])
    )


def _lets_a_bare_model_by(guard: Guard, choosing: list[Guard]) -> bool:
    """`rank in [-1, 0]` and `use_cuda` hold without ranks too, and `len(gpus) > 0` where `> 1` does not."""
    test = guard.test
    if not isinstance(test, ir.Compare):
        asked = names_in(test)
        is_for_ranks = any(suggests("has_ranks", name) for each in choosing for name in names_in(each.test))
        return guard.outcome and is_for_ranks and len(asked) == 1 and suggests("uses_a_gpu", asked.pop())
    if test.operator == ("in" if guard.outcome else "not in"):
        return _ZERO in walk(test) and ir.Literal(-1) in walk(test)
    stricter = shape(test._replace(right=ir.Literal(1))), True
    is_for_any = guard.outcome and (test.operator, test.right) == (">", _ZERO)
    return is_for_any and stricter in (each.meaning for each in choosing)


def _holds_either_way(guard: Guard, wrappers: list[Instance], choosing: list[Guard]) -> bool:
    """Whether an assertion cannot be one about wrapping: nothing decides that, or it only wants a value."""
    if not guard.is_assertion or isinstance(guard.test, ir.Call):
        return False
    choices = {each.meaning[0] for each in choosing if not each.is_assertion}
    if not isinstance(guard.test, (ir.Name, ir.Attribute)):
        return bool(wrappers) and not choices
    return guard.meaning[0] not in choices and not suggests("has_ranks", guard.test.name)


def _lacks_another_name(guard: Guard) -> bool:
    """The `else` of `hasattr(model, "head")` is where a wrapper goes, and nothing there has unwrapped it."""
    test = guard.test
    if guard.outcome or not (isinstance(test, ir.Call) and shape(test.callee) == "hasattr" and test.args):
        return False
    asked = test.args[-1]
    is_named = isinstance(asked, ir.Literal) and not suggests("wrapping", str(asked.value))
    return is_named and guard.statement is not None and not _is_mirrored(guard.statement)


def is_surely_wrapped(m: Machine, site: Site, wrapper: Instance, *, also: str = "") -> bool:
    """Whether the path that built the wrapper gets here: any condition about it is the one that built it."""
    doubts = doubts_at(m, site, [wrapper], also=also)
    held = {guard.meaning for guard in deciding(m, [wrapper], [])} if doubts else set()
    return not wrapper.notes.is_mixed_up and all(
        guard.meaning in held or is_for_one_gpu(m, guard, [wrapper]) for guard in doubts
    )


def _flags(guards: list[Guard]) -> set[str]:
    """What these conditions read, and the variables to which their arms give a plain value."""
    statements = (node for guard in guards for node in walk(guard.statement) if isinstance(node, ir.Assign))
    set_beside = tuple(node.targets for node in statements if isinstance(node.value, ir.Literal))
    return names_in((*(guard.test for guard in guards), set_beside)) - {"len", "int", "not"}


def _is_about_wrapping(test: ir.Expr, choice: _Choice | None, flags: set[str]) -> bool:
    if _unwrapped_in(test.operands[0] if isinstance(test, ir.Logic) else test):
        return False  # it takes a wrapper for granted
    names = names_in(test)
    if _asks_about_data(test):
        names -= {"isinstance", "hasattr", "type"}
    if _picks_the_first_gpu(test):
        names &= flags
    if not flags.isdisjoint(names) or any(suggests("wrapping", name) for name in names):
        return True
    # A rank of -1 stands for a run without ranks.
    is_launched = any(suggests("rank", name) for name in names) and ir.Literal(-1) in walk(test)
    return is_launched or (choice is not None and _is_mirrored(choice))


def _asks_about_data(test: ir.Expr) -> bool:
    """Whether each `isinstance`, `hasattr` or `type` in a test is about a loader, a setting or the like."""
    calls = (node for node in walk(test) if isinstance(node, ir.Call) and node.args)
    return all(
        _is_no_model(call.args[0]) or (shape(call.callee) == "isinstance" and _are_no_models(call.args[-1]))
        for call in calls
        if shape(call.callee) in ("isinstance", "hasattr", "type")
    )


def _is_no_model(subject: ir.Expr) -> bool:
    name = getattr(subject, "name", "")
    owner = getattr(subject.base, "name", "") if isinstance(subject, ir.Attribute) else ""
    is_of_a_model = suggests("model", owner) and not suggests("model", name)
    return suggests("is_no_model", name) or is_of_a_model or suggests("config", owner)


def _are_no_models(types: ir.Expr) -> bool:
    return all(suggests("is_no_model", name) for name in names_in(types) or {""})


def _picks_the_first_gpu(test: ir.Expr) -> bool:
    """`gpu == 0` is a way to pick one rank, whose model is wrapped like the others'."""
    if not (isinstance(test, ir.Compare) and (test.operator, test.right) == ("==", _ZERO)):
        return False
    return suggests("own_gpu", str(shape(test.left)).lower())


def _unwrapped_in(code: object) -> set[object]:
    """The variables of which code takes `.module`."""
    return {shape(getattr(each, "key", each)) for each in _taken_apart(code)}


def _taken_apart(code: object) -> Iterator[ir.Expr]:
    for node in walk(code):
        if type(node) is ir.Attribute and node.name == "module":
            yield node.base
        elif type(node) is ir.Call and node.args[1:] == (_MODULE,) and shape(node.callee) == "getattr":
            yield node.args[0]


def _is_mirrored(choice: _Choice) -> bool:
    """Whether one arm does with `.module` what the other does without, or does nothing but unwrap."""
    arms = [arm if type(arm) is tuple else (arm,) for arm in choice[1:3]]
    for own, other in (arms, arms[::-1]):
        if not _unwrapped_in(own) or _unwrapped_in(other):
            continue
        only = own[0] if len(own) == 1 else None
        value = only.value if isinstance(only, ir.Assign) else None
        if isinstance(only, ir.Jump) or (isinstance(value, ir.Attribute) and value.name == "module"):
            return True
        if {shape(part, "module") for part in own if _unwrapped_in(part)} & set(map(shape, other)):
            return True
    return False


@hooks.sides_of.model
def _sides(m: Machine, choice: _Choice, then: Path, otherwise: Path) -> tuple[Path, Path]:
    if m.context.forward or m.context.serving:
        return then, otherwise
    first, second = once(m.work, _unwrapped_in, choice[1]), once(m.work, _unwrapped_in, choice[2])
    if not (first or second) and m.frame.function and _only_returns(choice):
        second = once(m.work, _unwrapped_in, m.frame.function.node.body)
    if bool(first) == bool(second):
        return then, otherwise
    tested = next((node for node in walk(choice.test) if isinstance(node, ir.Name)), None)
    here = surroundings.guards_on(m, surroundings.route_to(m, m.site(tested.at) if tested else m.nowhere))
    own = (m.frame.file, m.frame.chunk)
    # What wraps a model inside this very statement has not happened on its other side.
    earlier = [guard for guard in deciding(m, m.passes.wrappers, here) if guard[:2] != (own, choice.test)]
    if not _is_about_wrapping(choice.test, choice, _flags(earlier)):
        return then, otherwise
    if _lets_a_bare_model_by(Guard(own, choice.test, bool(first)), earlier):
        return then, otherwise
    # A model that is wrapped come what may is still wrapped where a count of the GPUs takes it for bare.
    is_mistaken = not earlier and "device_count" in names_in(choice.test)
    is_mistaken |= gpu_counts.hold_with_one(earlier) and gpu_counts.tells_one_from_several(choice.test)
    is_mistaken = is_mistaken and all(each.kind == "data_parallel" for each in m.passes.wrappers)
    models = join_all(peek(m, each) for each in _taken_apart(choice[1:3]))
    is_wrapped = len(instances(models, *WRAPPERS)) == len(options(models))
    if is_wrapped and not is_mistaken and _is_mirrored(choice):
        return (then, _not_taken) if first else (_not_taken, otherwise)
    take = partial(_take, m, set() if is_mistaken else first | second)
    return partial(take, then, bool(first)), partial(take, otherwise, bool(second))


def _not_taken() -> None:
    """The arm for a bare model, where the model is sure to be wrapped."""


@hooks.arguments_for.model
def _of_this_strategy(m: Machine, receiver: Value, choices: Union, call: Call) -> Call:
    """Of `Distributed()` and `Single()`, only the one that has wrapped a model gets the wrapper back."""

    def fitting(value: Value) -> Value:
        built = [each for each in instances(value, *WRAPPERS) if each.notes.built_by in choices.options]
        own = [each for each in built if each.notes.built_by is receiver]
        others = [each for each in options(value) if each not in built]
        return join_all(own or others) if built and others else value

    args = tuple(map(fitting, call.args))
    return call if args == call.args else call.with_args(*args)


def _only_returns(choice: _Choice) -> bool:
    """As in `if not distributed: return model`, after which the rest of the function is the other arm."""
    last = choice.body[-1] if isinstance(choice, ir.If) and choice.body and not choice.otherwise else None
    return isinstance(last, ir.Jump) and isinstance(last.value, (ir.Name, ir.Attribute, ir.Call))


def _take(m: Machine, unwrapped: set[object], path: Path, is_wrapped: bool) -> Value | None:
    for holder in _holders(m):
        for key, stored in list(holder.cell.items()):
            value = (stored.value or stored) if isinstance(stored, Lazy) else stored
            if not (wrappers := instances(value, *WRAPPERS)):
                continue
            kept = [option for option in options(value) if (option in wrappers) == is_wrapped]
            if not kept and not unwrapped.isdisjoint((key, shape(ir.Literal(str(key))))):
                # The arm takes the model for a bare one, and may hand it on as such.
                for wrapper in wrappers:
                    wrapper.notes.is_mixed_up = True
            elif 0 < len(kept) < len(options(value)):
                m.store.write(holder, key, join_all(kept))
    return path()


def _holders(m: Machine) -> Iterator[Heap]:
    """The variables in sight, and the objects and dictionaries within two steps of them."""
    level: list[Heap] = [m.frame.module, *(each for each in m.frame.module.stars if isinstance(each, Scope))]
    scope: Scope | None = m.frame.scope
    while scope:
        level.append(scope)
        scope = scope.parent
    for _ in range(3):
        yield from level
        held = (value for holder in level for value in holder.cell.values())
        level = [
            value
            for value in dict.fromkeys(each for each in held if isinstance(each, (Instance, Dictionary)))
            if value is m.frame.receiver or not (isinstance(value, Instance) and value.is_module)
        ]
