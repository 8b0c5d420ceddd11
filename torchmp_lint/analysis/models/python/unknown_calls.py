"""What can be said of a call to something unknown."""

from __future__ import annotations

from torchmp_lint.analysis.core import hooks, loaded
from torchmp_lint.analysis.core.events import ALL_RANKS, Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.readings import receiver_of
from torchmp_lint.analysis.core.registry import INITIALISERS
from torchmp_lint.analysis.core.surroundings import names_in
from torchmp_lint.analysis.core.values import (
    ARRAY,
    FOREIGN,
    INHERITED,
    MAYBE_MODULE,
    NONE,
    OF_THE_MOMENT,
    OTHERS,
    PER_CATEGORY,
    RANDOM,
    SMALL,
    STRINGS,
    UNKNOWN,
    Bound,
    Dictionary,
    External,
    Function,
    Instance,
    Sequence,
    Tensor,
    Unknown,
    Value,
    all_traits,
    constant,
    held,
    instances,
    integer,
    is_local,
    join,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.multiprocessing import managers
from torchmp_lint.analysis.models.python import callbacks, variation
from torchmp_lint.analysis.models.torch import cuda, library_models, loaders
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site

_LOADER_OPTIONS = ("pin_memory", "worker_init_fn", "persistent_workers")
"""Those that are torch's alone: other frameworks have loaders with workers too."""


@hooks.call_unknown.model
def call(m: Machine, callee: Value, call: Call) -> Value:
    traits = all_traits(call.values) & INHERITED | traits_of(callee) & (INHERITED | ARRAY | SMALL | FOREIGN)
    if call.name == "run_in_executor" and instances(call.first, "executor", "thread_pool"):
        return m.call_method(call.first, "submit", call.with_args(*call.args[1:]))
    if call.name == "run_in_executor" and len(call.args) > 1 and call.first == NONE:
        return m.call(call.args[1], call.with_args(*call.args[2:]))
    if call.name == "step" and isinstance(closure := call.get(0, "closure"), (Function, Bound)):
        return m.call(closure, Call(call.site))  # an optimizer has it compute the loss
    spelled = callee.name if isinstance(callee, External) else getattr(callee, "hint", "")
    if (isinstance(callee, External) or spelled.endswith("DataLoader")) and _is_a_loader(spelled, call):
        # Libraries wrap `DataLoader` and keep its options.
        return m.call(External("torch.utils.data.DataLoader"), call.with_args(*call.args[:1]))
    if _may_be_a_loader(callee, call):
        return _guessed_loader(m, call.first if isinstance(callee, External) else UNKNOWN, call)
    _guess_a_loader(m, callee, call)
    if isinstance(callee, External) and (wrapped := _around_a_dataset(m, callee.name, call)):
        return wrapped
    if isinstance(callee, External) and _composes_code(callee.name, call):
        composed = m.new_instance(call.site, Fact("transform", "unknown.transform"))
        INITIALISERS["transform"](m, composed, call)
        return composed
    if call.name == "register":
        managers.note_registration(m, call)
    elif call.name == "set_epoch" and _may_tell_a_sampler(m, call):
        m.signal(call.site, Action.SET_EPOCH)
    elif (
        call.name in ("get", "recv", "wait", "join")
        and m.context.process.kind == "child"
        and not isinstance(callee, External)
    ):
        m.signal(call.site, Action.MAY_WAIT)
    callbacks.note_handlers(m, callee, call)
    if m.context.serving:
        _consume_streams(m, call)
    if call.name in ("split", "splitlines", "readlines") and not isinstance(callee, (External, Tensor)):
        traits |= 0 if traits & ARRAY or integer(call.get(0)) is not None else STRINGS
    if call.name in ("decode", "tobytes", "tostring"):
        traits &= ~ARRAY
    if call.name == "date" or (call.name == "strftime" and not variation.shows_the_time(call.first)):
        traits &= ~OF_THE_MOMENT
    if call.name == "unique":
        traits |= PER_CATEGORY
    for value in call.values:
        if m.ranks != ALL_RANKS and isinstance(value, (Function, Bound)):
            m.signal(call.site, Action.CALLBACK)
        if m.context.process.start and isinstance(callee, External) and _is_a_model_on_a_gpu(value):
            cuda.use(m, call.site, "handing on a model that is on the GPU")
        for instance in instances(value) or loaders.held_in(value):
            if instance.kind == "rng":
                traits |= RANDOM
                m.signal(call.site, Action.DRAW, instance)
            elif (
                instance.kind == "resource"
                and "__argument__" in (instance.option("uses") or ())
                and value is call.get(0)
            ):
                m.signal(call.site, Action.USE, instance)
            elif instance.kind in ("loader", "distributed_sampler"):
                m.signal(call.site, Action.HANDED_OVER, instance)
                if instance.kind == "loader" and _may_iterate_on_import(m, callee):
                    loaders.assume_iterated(m, instance, call.site)
    device = cuda.as_device(m, call.keywords.get("device"), certain=False)
    mapped = cuda.mapped_device(m, call.keywords["device_map"]) if "device_map" in call.keywords else None
    if mapped and mapped.kind == "cuda":
        cuda.use(m, call.site, "loading a model with `device_map=`")
        return Tensor(call.site, mapped, traits | MAYBE_MODULE)
    # What a library's dataset does with a device is not known, and many only keep it.
    if device and device.kind == "cuda" and isinstance(callee, External) and not _names_a_dataset(callee):
        cuda.transfer(m, call.site, device, "`device=`")
        return Tensor(call.site, device, traits | MAYBE_MODULE)
    transforms = {
        name: value
        for name, value in call.keywords.items()
        if suggests("transform", name) and holds_code(value)
    }
    if transforms:
        return unknown_dataset(m, call.site, transforms)
    if isinstance(callee, Tensor) and callee.device.may_be_cuda:
        cuda.use(m, call.site, "using a model or tensor that is on the GPU")
        # A model that takes a whole batch as keywords gives a structure, whose parts may be anywhere.
        if not call.name and (call.args or not call.open):
            return Tensor(call.site, callee.device, traits | MAYBE_MODULE)
    if call.name == "keys" and isinstance(callee, Unknown) and not (call.values or _is_on_a_table(call)):
        return loaded.view(m, call, Unknown(traits=traits & INHERITED))
    if call.name == "get" and isinstance(callee, Unknown) and isinstance(key := constant(call.get(0)), str):
        return _entry(key, traits, call.get(1, "default") or NONE)
    trace = library_models.built_by(callee.name, call.site) if isinstance(callee, External) else None
    return Unknown(traits=traits, additions=_kept_code(m, callee, call), trace=trace)


def _names_a_dataset(callee: External) -> bool:
    return suggests("dataset", callee.name.rpartition(".")[2])


def _entry(key: str, traits: int, default: Value) -> Value:
    """`settings.get("key")` goes by its key, as `settings["key"]` does. A default that is code is kept."""
    found = Unknown(key if key.isidentifier() else "", traits)
    return join(default, found) if holds_code(default) else found


def _is_a_model_on_a_gpu(value: Value) -> bool:
    return isinstance(value, Tensor) and value.device.kind == "cuda" and bool(value.traits & MAYBE_MODULE)


def _may_iterate_on_import(m: Machine, callee: Value) -> bool:
    """A script without a guard has no later place at which a library could iterate what it is handed."""
    if m.context.process.kind != "reimport" or not _has_no_guard(m):
        return False
    return not (isinstance(callee, External) and m.knowledge.is_core(callee.name.partition(".")[0]))


def _has_no_guard(m: Machine) -> bool:
    return m.entry.is_program and m.code.index(m.entry.file).guarded is None


def _may_tell_a_sampler(m: Machine, call: Call) -> bool:
    """Whether an unknown `set_epoch` may reach a distributed sampler. A dataset's own does not."""

    def may_tell(receiver: Value) -> bool:
        if not isinstance(receiver, Instance):
            is_other = receiver in (NONE, loaders.OWN_SAMPLER)
            return not (is_other or suggests("dataset", getattr(receiver, "hint", "")))
        is_in_sight = receiver.cls and not (receiver.fact or receiver.cls.has_unknown_base)
        return not (is_in_sight or receiver.kind in ("dataset", "distributed_sampler"))

    return any(map(may_tell, options(receiver_of(m, call))))


def _is_on_a_table(call: Call) -> bool:
    return any(suggests("data_frame", name) for name in names_in(call.before_dot))


def _kept_code(m: Machine, callee: Value, call: Call) -> Dictionary | None:
    """An object of a library's class most likely keeps the functions that it is built with."""
    if not isinstance(callee, External) or m.knowledge.is_core(callee.name.partition(".")[0]):
        return None
    name = callee.name.rpartition(".")[2]
    if not name[:1].isupper() or suggests("pickles_code", name):
        return None
    code = [each for value in call.values for each in held(value) if _is_or_keeps_local_code(each)]
    if suggests("dataset", name):  # it reads its samples from the objects that it is given
        code += [each for value in call.values for each in instances(value) if each.cls and not each.fact]
    if not code:
        return None
    kept = m.new_dictionary(call.site, {OTHERS: some_of(code)})
    kept.doubt = f"`{name}` keeps it"
    return kept


def _is_or_keeps_local_code(value: Value) -> bool:
    if isinstance(value, Unknown):
        return bool(value.additions and value.additions.doubt)
    return is_local(value) if isinstance(value, Function) else bool(instances(value, "transform"))


def _is_a_loader(name: str, call: Call) -> bool:
    if "num_workers" not in call.keywords or not suggests("loader", name) or suggests("threads", name):
        return False
    given = instances(call.get(0, "dataset"), "dataset", "hf_dataset", "web_dataset")
    is_torchs = any(dataset.cls or dataset.kind != "dataset" for dataset in given)
    return is_torchs or not call.keywords.keys().isdisjoint(_LOADER_OPTIONS)


def _may_be_a_loader(callee: Value, call: Call) -> bool:
    if "num_workers" not in call.keywords:
        return False
    name = callee.name if isinstance(callee, External) else call.name
    library, last = name.partition(".")[0], name.rpartition(".")[2]
    is_named = suggests("makes_a_loader", last) or (last[:1].isupper() and suggests("loader", last))
    is_other = suggests("threads", last) or suggests("has_other_loaders", library)
    return is_named and not is_other


def _guessed_loader(m: Machine, dataset: Value, call: Call, workers: Value | None = None) -> Value:
    """Its sampler is not known, so it counts as one that a framework has set up."""
    kept = {name: value for name, value in call.keywords.items() if name == "collate_fn"}
    arguments = Call(
        call.site, dataset, keywords={**kept, "num_workers": workers or call.keywords["num_workers"]}
    )
    made = m.call(External("torch.utils.data.DataLoader"), arguments)
    for loader in instances(made):
        loader.notes.is_guessed = loader.notes.managed = True
    return made


def _guess_a_loader(m: Machine, callee: Value, call: Call) -> None:
    """What is given one of the project's datasets and a number of workers most likely builds a loader.

    So does a library's trainer. With no dataset in sight, that matters only for a script without a guard.
    """
    workers = next((value for name, value in call.keywords.items() if name.endswith("num_workers")), None)
    if workers is None:
        return
    name = callee.name.rpartition(".")[2] if isinstance(callee, External) else call.name
    is_a_dataset = name[:1].isupper() and suggests("wraps_a_dataset", name)  # its workers fill a cache
    if is_a_dataset or suggests("threads", name):
        return
    given: list[Value] = [each for value in call.values for each in instances(value, "dataset") if each.cls]
    library = callee.name.partition(".")[0] if isinstance(callee, External) else ""
    trains_unguarded = (
        suggests("trainer", name) and _has_no_guard(m) and not suggests("has_other_loaders", library)
    )
    for dataset in given or [UNKNOWN] * trains_unguarded:
        for loader in instances(_guessed_loader(m, dataset, call, workers)):
            if trains_unguarded and _may_iterate_on_import(m, callee):
                loaders.assume_iterated(m, loader, call.site)


def _composes_code(name: str, call: Call) -> bool:
    """Many libraries have a `Compose` or a `Lambda` of their own, which keeps the steps that it is given."""
    if not suggests("composes_transforms", name.rpartition(".")[2]):
        return False
    return any(holds_code(each) for value in call.values for each in held(value))


def _around_a_dataset(m: Machine, name: str, call: Call) -> Value | None:
    """A library's `Subset`, `random_split` or the like keeps the dataset that it is given."""
    given, last = call.get(0, "dataset"), name.rpartition(".")[2]
    if given is None or not instances(given, "dataset"):
        return None
    is_split = suggests("splits_a_dataset", last)
    if not (is_split or (last[:1].isupper() and suggests("wraps_a_dataset", last))):
        return None
    kept = {key: value for key, value in call.keywords.items() if suggests("transform", key)}
    wrapper = unknown_dataset(m, call.site, {**kept, "dataset": given})
    wrapper.notes.given = ("dataset",)
    return m.new_sequence(call.site, some_of([wrapper])) if is_split else wrapper


@hooks.initialise_unknown_base.model
def _initialise_base(m: Machine, instance: Instance, call: Call) -> None:
    """An unknown base may be a loader. Any other most likely keeps the functions that it is given."""
    if instance.cls and any(_is_a_loader(base, call) for base in instance.cls.library_bases):
        instance.become(m.knowledge.fact("torch.utils.data.DataLoader"))
        m.log.unfinished.append(instance)
        INITIALISERS["loader"](m, instance, call.with_args(*call.args[:1]))
        return
    for base in sorted(instance.cls.library_bases) if instance.cls else ():
        if kept := _kept_code(m, External(base), call):
            m.store.write(instance, "<base>", Unknown(additions=kept))


def _consume_streams(m: Machine, call: Call) -> None:
    """Unknown code that a dataset hands a stream to most likely reads it."""
    for value in call.values:
        for stream in options(value):
            is_lazy = isinstance(stream, Sequence) and stream.produce is not None
            if is_lazy or (
                isinstance(stream, Instance) and stream.option("iterable") and stream is not m.frame.receiver
            ):
                m.iterate(stream, call.site)


@hooks.identify_by_attribute.model
def _given_a_transform(m: Machine, name: str, value: Value, site: Site) -> Instance | None:
    return unknown_dataset(m, site, {}) if suggests("transform", name) and holds_code(value) else None


def holds_code(value: Value) -> bool:
    return any(isinstance(option, (Function, Instance)) for option in options(value))


def unknown_dataset(m: Machine, site: Site, parts: dict[str, Value]) -> Instance:
    """Whatever takes a transform keeps it, and applies it to each item."""
    dataset = m.new_instance(site, Fact("dataset", "unknown.dataset"), **parts)
    dataset.notes.used = True
    return dataset
