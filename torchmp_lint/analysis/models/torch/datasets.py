"""Library datasets and transforms, and fetching an item from anything that a loader is given."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from torchmp_lint.analysis.core import containers, hooks, names
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Action, Serving
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import (
    FUNCTIONS,
    finisher,
    function,
    initialiser,
    keep_arguments,
    method,
)
from torchmp_lint.analysis.core.values import (
    CPU,
    FROM_INDEX,
    INHERITED,
    MAYBE_MODULE,
    NONE,
    PER_CATEGORY,
    SMALL,
    SOME_DIMENSIONS,
    UNKNOWN,
    Bound,
    Class,
    Const,
    Container,
    External,
    Function,
    Instance,
    Sequence,
    Tensor,
    Union,
    Unknown,
    Value,
    has_tensor,
    instances,
    join_all,
    one_for_each,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.frameworks import monai
from torchmp_lint.analysis.models.python import seeding
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.analysis.processes.children import default_method
from torchmp_lint.analysis.processes.pickling import contents
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site

INDEX = Unknown("index", FROM_INDEX | SMALL)
SAMPLE = Unknown(traits=FROM_INDEX)
_PER_ITEM = ("loader", "transforms", "transform", "target_transform", "pipeline")


def is_iterable(dataset: Instance) -> bool:
    return bool(dataset.option("iterable")) or (
        defines(dataset.cls, "__iter__")
        and not defines(dataset.cls, "__getitem__")
        and dataset.kind != "dataset"
    )


def built(m: Machine, given: Value, site: Site) -> Value:
    """A class is no dataset. It comes of `eval` on an unknown text, which must then have been a call."""
    if not any(isinstance(each, Class) for each in options(given)):
        return given
    made = (
        m.call(each, Call.from_outside(site)) if isinstance(each, Class) else each for each in options(given)
    )
    return join_all(made)


def usable(choices: Union) -> Value:
    """Without what a loader could not read, such as any class that an unknown name may have picked."""
    kept = [each for each in choices.options if not _has_no_samples(each)]
    return one_for_each(choices, kept) if 0 < len(kept) < len(choices.options) else choices


def _has_no_samples(value: Value) -> bool:
    if isinstance(value, Sequence):
        return bool(instances(containers.stored(value).element, "dataset"))
    cls = value.cls if isinstance(value, Instance) else None
    if cls is None or cls.has_unknown_base or (cls.fact and cls.fact.kind != "module"):
        return False
    return not defines(cls, "__getitem__", "__getitems__", "__iter__")


def fetch(m: Machine, dataset: Value, site: Site) -> Value:
    """One item, as a loader would get it."""

    def one(option: Value) -> Value:
        if not isinstance(option, Instance):
            return m.item(option, INDEX, site)
        if is_iterable(option):
            m.signal(site, Action.STREAMED, option)
            return m.iterate(option, site).element
        if defines(option.cls, "__getitems__"):
            return m.iterate(
                m.invoke(option, "__getitems__", site, m.new_sequence(site, some_of([INDEX]))), site
            ).element
        return m.item(option, INDEX, site)

    def one_of_several(option: Value) -> Value:
        serving = m.context.serving
        if serving and (serving.dataset is dataset or _are_chained(serving, dataset)):
            serving = serving._replace(dataset=option)  # so that what one does speaks for no other
        with m.policy.for_alternative(m, option, "__getitem__"), m.within(serving=serving):
            return one(option)

    choices = [option for option in options(dataset) if option != NONE]
    if len(choices) == 1:
        return one(choices[0])
    return m.either(*(partial(one_of_several, choice) for choice in choices)) or UNKNOWN


def _are_chained(serving: Serving, parts: Value) -> bool:
    """Whether a loader reads these one after another, as it does those of a `ChainDataset`."""
    chains = (each for each in instances(serving.dataset, "dataset") if not each.cls)
    listed = (containers.spread_out(each.cell.get("datasets", NONE)) for each in chains)
    return serving.loader is not None and parts in listed


def adopt(m: Machine, dataset: Value, collate: Value | None = None) -> list[Instance]:
    """Mark what a loader holds as being in use, and watch its attributes."""
    held = [
        parcel.value for parcel in contents(m, {"dataset": dataset, "collate_fn": collate}, pickled=False)
    ]
    adopted = [value for value in held if isinstance(value, Instance)]
    for instance in adopted:
        if instance.kind == "dataset" or instance.is_module:
            instance.notes.used = True
        instance.watched = instance.cls is not None
    return adopted


@finisher("dataset")
def _assume_a_loader(m: Machine, dataset: Instance) -> None:
    # Wait for any dataset that wraps this one, so that both are seen together.
    if not dataset.notes.waited:
        dataset.notes.waited = True
        m.log.unfinished.insert(0, dataset)
        return
    if any(instances(each, "loader") for each in dataset.cell.values()):
        return  # it hands on a loader's batches in the parent, as a prefetcher does
    adopt(m, dataset)
    with m.within(serving=Serving(dataset, None), forward=None):
        m.signal(dataset.site, Action.ASSUMED_LOADER, dataset, default_method(m).text)
        m.aside(lambda: fetch(m, dataset, dataset.site))


@initialiser("dataset transform")
def _keep(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)
    listed = instance.option("makes_list")
    if any(
        isinstance(each, Sequence) and each.kind != "list"
        for each in options(instance.cell.get(listed, NONE))
    ):
        m.store.write(
            instance, listed, m.new_sequence(call.site, m.iterate(instance.cell[listed], call.site))
        )
    hooks.build_parts.run(m, instance, call.site)
    instance.notes.given = tuple(
        name for name in instance.cell if name in call.named(instance.fact) or str(name).startswith("<")
    )
    if instance.option("has_a_generator"):
        monai.give_generator(m, instance)
    if resource := instance.option("holds"):
        m.store.write(
            instance, "env", m.call(names.external(m, resource), Call(call.site, keywords={"lock": NONE}))
        )


def _given(instance: Instance) -> list[tuple[Hashable, Value]]:
    return [(name, instance.cell[name]) for name in instance.notes.given if name in instance.cell]


@method("dataset", "__getitem__ __iter__")
def _library_item(m: Machine, dataset: Instance, call: Call) -> Value:
    site = call.site
    if call.name == "__getitem__" and _selects_several(m, dataset, call.first):
        return _select(m, dataset, call)
    if m.context.serving and not m.policy.fetches_again(m, dataset, site):
        return SAMPLE
    parts = [
        m.invoke(dataset, hook, site, INDEX)
        for hook in dataset.option("hooks") or ()
        if defines(dataset.cls, hook)
    ]
    for _, value in _given(dataset):
        inner = containers.stored(value).element if isinstance(value, Sequence) else value
        if sources := [source for source in instances(inner) if _is_dataset(source)]:
            parts.append(fetch(m, join_all(sources), site))
        elif has_tensor(value):
            parts.append(m.item(value, INDEX, site))
    sample = join_all(parts) if parts else SAMPLE
    for name, value in dataset.cell.copy().items():
        if name in _PER_ITEM or (str(name).startswith("<") and _is_callable(value)):
            sample = _apply(m, value, sample, site)
    library = dataset.fact.name.partition(".")[0] if dataset.fact else ""
    if isinstance(sample, Tensor) and suggests("has_labelled_datasets", library):
        sample = m.new_tuple(site, sample, SAMPLE)
    return m.new_sequence(site, some_of([sample]), "iterator") if call.name == "__iter__" else sample


def _selects_several(m: Machine, dataset: Instance, key: Value) -> bool:
    """A slice or a list of indices gives a copy of some datasets, with the same transform."""
    is_one = m.context.serving or isinstance(key, Const) or traits_of(key) & SMALL
    # In a loop, a key that is not known is one index, unless it is named after a split.
    if isinstance(key, Unknown) and m.context.loops:
        is_one = is_one or not (suggests("training", key.hint) or suggests("held_out", key.hint))
    return bool(dataset.option("selects")) and not is_one


@method("dataset", "shuffle index_select filtered_sorted")
def _select(m: Machine, dataset: Instance, call: Call) -> Value:
    if not dataset.option("selects"):
        return hooks.call_unknown.run(m, UNKNOWN, call)
    part = m.new_instance(call.site, dataset.fact)
    part.cell.update(dataset.cell)
    part.cls, part.slots, part.notes.given = dataset.cls, dict(dataset.slots), dataset.notes.given
    return part


@method("dataset", "__add__")
def _concatenate(m: Machine, dataset: Instance, call: Call) -> Value:
    parts = m.new_tuple(call.site, dataset, call.first)
    return m.call(names.external(m, "torch.utils.data.ConcatDataset"), Call(call.site, parts))


@method("dataset", "__len__")
def _library_length(m: Machine, dataset: Instance, call: Call) -> Value:
    for name, value in _given(dataset):
        inner = containers.stored(value).element if isinstance(value, Sequence) else value
        for source in instances(inner):
            if name == "datasets" and defines(source.cls, "__len__"):
                m.invoke(source, "__len__", call.site)
    return UNKNOWN


def _is_dataset(instance: Instance) -> bool:
    return instance.kind == "dataset" or (defines(instance.cls, "__getitem__") and not instance.is_module)


def _is_callable(value: Value) -> bool:
    return any(
        isinstance(option, (Function, Bound))
        or (
            isinstance(option, Instance)
            and (
                option.kind in ("transform", "partial") or option.is_module or defines(option.cls, "__call__")
            )
        )
        for option in options(value)
    )


def _apply(m: Machine, steps: Value, sample: Value, site: Site) -> Value:
    for option in options(steps):
        for step in containers.stored(option).values if isinstance(option, Container) else (option,):
            if _is_callable(step):
                sample = m.call(step, Call(site, sample))
            elif isinstance(step, External) and isinstance(sample, Tensor):
                sample = SAMPLE  # a function such as `np.asarray`
    return sample


@method("transform", "__call__")
def _transform(m: Machine, transform: Instance, call: Call) -> Value:
    sample = call.first
    if library := transform.option("draws"):
        seeding.note_draw(m, library, Call(transform.site))
    if transform.option("has_a_generator"):
        monai.draw(m, transform)
    if (gives_a_tensor := transform.option("gives_a_tensor")) is not None:
        return (
            Tensor(call.site, CPU, traits_of(sample) & INHERITED, SOME_DIMENSIONS)
            if gives_a_tensor
            else SAMPLE
        )
    for step in transform.option("prepares") or ():
        if defines(transform.cls, step):
            m.call_method(transform, step, Call.from_outside(call.site))
    own = [hook for hook in transform.option("hooks") or () if defines(transform.cls, hook)]
    for hook in own:
        sample = m.call_method(transform, hook, Call.from_outside(call.site, sample))
    for _, value in () if own else _given(transform):
        sample = _apply(m, value, sample, call.site)
    device = (
        cuda.as_device(m, transform.cell.get("device"), certain=True) if transform.option("moves") else None
    )
    if device and device.may_be_cuda:
        cuda.transfer(m, transform.site, device, "this transform")
        return Tensor(transform.site, device, MAYBE_MODULE)
    return sample if isinstance(sample, Tensor) else SAMPLE


@method("transform", "to cuda")
def _move_transform(m: Machine, transform: Instance, call: Call) -> Value:
    """It has no weights to move, even where it is a module."""
    return transform


@function("random_split")
def _random_split(m: Machine, fact: Fact, call: Call) -> Value:
    subset = m.call(
        names.external(m, "torch.utils.data.Subset"),
        Call(call.site, call.named(fact).get("dataset", UNKNOWN)),
    )
    return m.new_sequence(call.site, some_of([subset], 2))


@function("collate")
def _default_collate(m: Machine, fact: Fact, call: Call) -> Value:
    return m.iterate(call.first, call.site).element


@function("distinct")
def _distinct(m: Machine, fact: Fact, call: Call) -> Value:
    kind = "tensor_function" if fact.name.startswith("torch.") else "array"
    found = FUNCTIONS[kind](m, fact, call)
    return (
        replace(found, traits=found.traits | PER_CATEGORY) if isinstance(found, (Tensor, Unknown)) else found
    )
