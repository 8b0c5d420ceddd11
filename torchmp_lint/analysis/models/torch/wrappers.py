"""`DataParallel` and `DistributedDataParallel`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from torchmp_lint.analysis.core import containers, surroundings
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import ALL_RANKS, DDP_PASS, Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, initialiser, method
from torchmp_lint.analysis.core.values import (
    FALSE,
    MAYBE_MODULE,
    NONE,
    SMALL,
    TRUE,
    UNKNOWN,
    External,
    Instance,
    Items,
    Key,
    Sequence,
    Unknown,
    Value,
    constant,
    held,
    instances,
    join_all,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.torch import batches, code_shapes, collectives, cuda, gathering
from torchmp_lint.analysis.models.torch.modules import hand_to_framework, tree
from torchmp_lint.analysis.models.torch.tensor_math import grad_enabled
from torchmp_lint.analysis.models.torch.wrapped_paths import WRAPPERS
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_HAS_EVALUATED = Key("every rank's last pass was without gradients", is_for_set_up=True)


@initialiser("data_parallel ddp")
def _wrapper(m: Machine, wrapper: Instance, call: Call) -> None:
    arguments = call.named(wrapper.fact)
    wrapped = _without_optional_wrappers(arguments.get("module", UNKNOWN))
    m.store.write(wrapper, "module", wrapped)
    wrapper.notes.arguments, wrapper.notes.route = arguments, surroundings.route_to(m, call.site)
    wrapper.notes.hook_loops = frozenset(
        loop.site for loop in m.context.loops if not loop.unrolled and loop.site[:2] != call.site[:2]
    )
    wrapper.notes.is_mixed_up = _replaces_an_unseen_wrapper(m, call.site)
    wrapper.notes.built_by = m.frame.receiver if m.frame.defining else None
    if not wrapper.option("shards"):
        m.passes.wrappers.append(wrapper)
        m.policy.begin_training(m)
    if wrapper.kind == "ddp":
        _join_ranks(m, wrapper, arguments, call)
    else:
        hand_to_framework(wrapped, uses_gpu=True)
        if m.host.has_cuda:
            cuda.start(m, call.site, "`DataParallel`")
        if not _has_one_device(wrapper):
            m.signal(call.site, Action.REPLICATE, wrapped)
            m.passes.follows_every_pass = True


def _replaces_an_unseen_wrapper(m: Machine, site: Site) -> bool:
    """A converter wraps anew what came wrapped. That an unknown model did is only a guess."""
    if not m.context.guessed_type:
        return False
    tests = (guard.test for guard in surroundings.guards_on(m, [site]) if guard.outcome)
    return any(
        isinstance(test, ir.Call)
        and any(suggests("wrapping", name) for name in surroundings.names_in(test.args[1:]))
        for test in tests
    )


def _without_optional_wrappers(model: Value) -> Value:
    """A program that may wrap its model in two ways, each under its own condition, does only one of them."""
    wrappers = [each for each in instances(model, *WRAPPERS) if not each.option("shards")]
    bare = [each for each in options(model) if each not in wrappers]
    return join_all(bare) if wrappers and bare else model


def _join_ranks(m: Machine, wrapper: Instance, arguments: dict[str, Value], call: Call) -> None:
    m.signal(call.site, Action.JOINS_GROUP)
    if call.open or wrapper.option("only_hides") or not collectives.is_world(arguments):
        return
    if wrapper.option("shards"):
        strategies = options(arguments.get("sharding_strategy", NONE))
        wrapper.notes.sharded = not any(getattr(each, "name", "").endswith("NO_SHARD") for each in strategies)
    elif truth(arguments.get("init_sync", TRUE)) is not False:
        collectives.emit(m, call.site, "building the DistributedDataParallel model")


def is_plain_ddp(wrapper: Instance) -> bool:
    """Whether it keeps the ranks in step as torch's `DistributedDataParallel` does."""
    return wrapper.kind == "ddp" and not (wrapper.option("shards") or wrapper.option("only_hides"))


def perhaps_wrapped(m: Machine, model: Value, wrapper_name: str, site: Site) -> Value:
    """A model as a framework hands it on: wrapped where there are several GPUs, and otherwise bare."""
    fact = m.knowledge.fact(wrapper_name)
    wrapper = m.new_instance(
        site, fact and replace(fact, options={**fact.options, "only_hides": True}), module=model
    )
    wrapper.notes.route, wrapper.notes.is_frameworks = surroundings.route_to(m, site), True
    m.passes.wrappers.append(wrapper)
    return join_all((model, wrapper))


def unwrapped(model: Value) -> Value:
    """The model itself, whether or not it is in a wrapper."""
    inner = (each.cell.get("module", UNKNOWN) for each in instances(model, *WRAPPERS))
    return join_all([*(each for each in options(model) if not instances(each, *WRAPPERS)), *inner])


def _may_broadcast(wrapper: Instance) -> bool:
    arguments = wrapper.notes.arguments
    switches = (arguments.get(name, NONE) for name in ("forward_sync_buffers", "broadcast_buffers"))
    return truth(next((switch for switch in switches if switch != NONE), TRUE)) is not False


def _broadcasts_buffers(wrapper: Instance) -> bool:
    parts = tree(wrapper) if _may_broadcast(wrapper) else ()
    return any(map(_has_buffers, parts))


def _has_buffers(part: Instance) -> bool:
    has_its_usual_norms = part.option("buffers") and "norm_layer" not in part.notes.arguments
    return bool(part.notes.buffers or has_its_usual_norms or (part.fact and "BatchNorm" in part.fact.name))


def _never_broadcasts(wrapper: Instance) -> bool:
    """Whether it is told not to, or the whole model is in sight and has no buffers."""
    if not _may_broadcast(wrapper):
        return True
    return not _broadcasts_buffers(wrapper) and all(map(_is_in_sight, tree(wrapper)))


def _is_in_sight(part: Instance) -> bool:
    """Whether a module is one of torch's or the project's, and holds nothing that may be an unknown layer."""
    is_known = part.fact is not None and part.fact.name.startswith("torch.nn.")
    if not is_known or part.notes.half_built or (part.cls and part.cls.has_unknown_base):
        return False
    kept = (each for value in part.cell.values() for each in held(value))
    return not any(
        traits_of(each) & MAYBE_MODULE or (isinstance(each, Unknown) and not each.traits & SMALL)
        for each in kept
    )


def _has_one_device(wrapper: Instance) -> bool:
    device_ids = wrapper.notes.arguments.get("device_ids", NONE)
    if isinstance(device_ids, Sequence):
        return containers.stored(device_ids).count == 1
    return bool(wrapper.option("expects_one"))


def _splits(m: Machine, wrapper: Instance, call: Call) -> bool:
    """Whether several GPUs may each get a part of this batch."""
    visible = constant(m.state.cell.get("CUDA_VISIBLE_DEVICES"))
    if wrapper.kind == "ddp" or _has_one_device(wrapper) or (isinstance(visible, str) and "," not in visible):
        return False
    return not any(map(batches.is_one_sample, call.values))


def replicate(m: Machine, model: Value, site: Site, *, is_sure: bool = True) -> None:
    """A framework wraps this model in `DataParallel`, and calls it."""
    m.signal(site, Action.REPLICATE, model, "and called" if is_sure else "perhaps")
    m.passes.follows_every_pass = True


def note_type_test(m: Machine, types: Iterable[Value], site: Site) -> None:
    """Code that asks whether a model is a `DataParallel` expects that someone wraps it."""
    facts = (m.knowledge.fact(each.name) for each in types if isinstance(each, External))
    if any(fact and fact.kind == "data_parallel" for fact in facts):
        m.signal(site, Action.TESTS_FOR_WRAPPER)
        m.passes.follows_every_pass = True


def has_type_test(m: Machine) -> bool:
    """Whether the project has such a test in code that unwraps a model, even if nothing calls that."""
    blocks = (m.code.block(file, chunk) for file, chunk in m.code.unwrapping_definitions())
    return any(map(code_shapes.tests_for_data_parallel, blocks))


@function("data_parallel_call")
def _data_parallel(m: Machine, fact: Fact, call: Call) -> Value:
    arguments = call.named(fact)
    given = Call(call.site, call.first, arguments.get("device_ids", NONE))
    inputs = arguments.get("inputs", UNKNOWN)
    is_several = isinstance(inputs, Sequence) and inputs.kind == "tuple"
    batch = Call(call.site).spread(m.iterate(inputs, call.site) if is_several else Items((inputs,)))
    return m.call(m.call(External("torch.nn.DataParallel"), given), batch)


@function("replicate")
def _replicate(m: Machine, fact: Fact, call: Call) -> Value:
    """One wrapper stands for all the replicas, so that a call of any is a pass on several GPUs."""
    arguments = call.named(fact)
    given = Call(call.site, call.first, arguments.get("devices", NONE))
    wrapper = m.call(External("torch.nn.DataParallel"), given)
    for each in instances(wrapper):
        each.notes.is_mixed_up = True  # a replica hides nothing, and its results are not gathered
    return m.new_sequence(call.site, some_of([wrapper]))


@function("parallel_apply")
def _parallel_apply(m: Machine, fact: Fact, call: Call) -> Value:
    batch = Call(call.site)
    batch.extra = UNKNOWN
    return m.new_sequence(call.site, some_of([m.call(m.iterate(call.first, call.site).element, batch)]))


def _synchronise(m: Machine, wrapper: Instance, site: Site) -> None:
    """A pass without gradients broadcasts the buffers, unless the one before it was without them too."""
    has_evaluated = wrapper.cell.setdefault(_HAS_EVALUATED, FALSE) == TRUE
    if grad_enabled(m) or (_broadcasts_buffers(wrapper) and not has_evaluated):
        collectives.emit(m, site, DDP_PASS).waits_in_backward = _never_broadcasts(wrapper)
    if m.ranks == ALL_RANKS:
        m.store.write(wrapper, _HAS_EVALUATED, FALSE if grad_enabled(m) else TRUE)


@method("data_parallel ddp", "forward")
def _wrapped_forward(m: Machine, wrapper: Instance, call: Call) -> Value:
    is_ddp = is_plain_ddp(wrapper)
    if is_ddp:
        _synchronise(m, wrapper, call.site)
    wrapped, forward = wrapper.cell.get("module", UNKNOWN), m.context.forward
    inner = next(iter(instances(wrapped)), wrapper)
    is_split, m.passes.reductions = _splits(m, wrapper, call), frozenset()
    if is_split:
        m.signal(call.site, Action.SPLIT_PASS, wrapped)
    if forward:
        forward = forward._replace(module=inner, is_split=is_split or forward.is_split, is_wrapped=True)
    with m.within(forward=forward):
        result = m.call(wrapped, call.with_args(*call.args))
    if is_split and not defines(wrapper.cls, "gather", "parallel_apply", "scatter"):
        return gathering.gathered(m, result, wrapper, call)
    return result
