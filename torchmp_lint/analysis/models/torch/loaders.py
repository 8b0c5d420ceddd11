"""`DataLoader`: when its workers start, what they are sent, and what they run."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from torchmp_lint.analysis.core import containers, hooks, settled_tests, twins
from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Action, Boundary, Continuation, Iteration, Serving, Start
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.process_state import CUDA_STARTED, FORK_SAFE
from torchmp_lint.analysis.core.readings import peek
from torchmp_lint.analysis.core.registry import (
    attribute,
    finisher,
    has_method,
    initialiser,
    keep_arguments,
    method,
)
from torchmp_lint.analysis.core.values import (
    FALSE,
    MAYBE_MODULE,
    NONE,
    NUMBER,
    OPTIONAL,
    TRUE,
    UNKNOWN,
    Const,
    Function,
    Instance,
    Items,
    Key,
    Mark,
    SomeModule,
    Tensor,
    Union,
    Unknown,
    Value,
    held,
    instances,
    integer,
    join_all,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.frameworks import monai
from torchmp_lint.analysis.models.torch import batches, cuda, datasets, rival_loaders
from torchmp_lint.analysis.processes import children, defaults
from torchmp_lint.analysis.processes.pickling import contents
from torchmp_lint.source.file import is_notebook_name
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

_SENT_TO_WORKERS = ("dataset", "collate_fn", "worker_init_fn")
_WORKERS_KEPT = Key("a loader keeps its workers")
"""A loop that sets this is run again, which shows what it changes before each epoch."""
OWN_SAMPLER = Unknown("<a loader's own sampler>")
"""What torch makes for a loader that is given none, even beside a `batch_sampler`. It takes no epoch."""
_DEFAULTS = {
    "num_workers": Const(0),
    "multiprocessing_context": NONE,
    "worker_init_fn": NONE,
    "pin_memory": FALSE,
    "persistent_workers": FALSE,
    "sampler": OWN_SAMPLER,
}


def worker_count(loader: Instance) -> int | None:
    """The most workers that a loader may have, or `None` if that is unknown, which counts as several."""
    switch = loader.option("threads_if")
    if switch and truth(loader.cell.get(switch, FALSE)) is not False:
        return 0
    counts = [
        integer(option) for option in options(loader.cell.get("num_workers", Const(0))) if option != NONE
    ]
    return None if None in counts else max((count or 0 for count in counts), default=0)


def switches_workers_off(loader: Instance | None) -> bool:
    """Whether the program itself sets `num_workers=0` on some path, most likely the one that needs it."""
    counts = options(loader.cell.get("num_workers", NONE)) if loader and loader.kind == "loader" else ()
    if loader is None or len(counts) < 2 or Const(0) not in counts:
        return False
    if loader.notes.chooses_workers:
        return True
    # An option's default of 0 is no such path, unless the dataset too depends on the path.
    return len(options(loader.cell.get("dataset", NONE))) > 1 or not traits_of(join_all(counts)) & OPTIONAL


def may(loader: Instance, option: str) -> bool:
    return truth(loader.cell.get(option, FALSE)) is not False


def is_left_to_the_user(loader: Instance, option: str) -> bool:
    """Whether a setting decides it. A computed value, such as `workers > 0`, has no name and is none."""
    given = options(loader.cell.get(option, FALSE))
    return not any(map(truth, given)) and any(isinstance(each, Unknown) and each.hint for each in given)


@initialiser("loader")
def _loader(m: Machine, loader: Instance, call: Call) -> None:
    keep_arguments(m, loader, call)
    loader.notes.ready = True
    if "dataset" in loader.cell:
        m.store.write(loader, "dataset", datasets.built(m, loader.cell["dataset"], call.site))
    if type(given := loader.cell.get("dataset")) is Union:
        m.store.write(loader, "dataset", datasets.usable(given))
    _note_choice_of_workers(m, loader, dict(call.node.keywords).get("num_workers") if call.node else None)
    if (call.open or call.extra) and "num_workers" not in loader.cell:
        m.store.write(loader, "num_workers", Unknown("num_workers"))
    if hosts := loader.option("no_workers_on"):
        platform = m.host.platform
        if platform in hosts or (is_notebook_name(m.entry.file) and f"{platform} notebook" in hosts):
            m.store.write(loader, "num_workers", Const(0))
    rival_loaders.note_rivals(m, loader)
    if may(loader, "shuffle"):
        _measure(m, loader, call.site)


def _note_choice_of_workers(m: Machine, loader: Instance, written: ir.Expr | None) -> None:
    loader.notes.chooses_workers = isinstance(written, ir.Conditional)
    asked = (peek(m, node.base) for node in walk(written) if isinstance(node, ir.Attribute))
    datasets = options(loader.cell.get("dataset", NONE))
    loader.notes.workers_go_by_name = any(
        any(isinstance(each, SomeModule) for each in options(owner))
        or (len(datasets) > 1 and options(owner) == datasets)
        for owner in asked
    )


def _left_out(name: str, m: Machine, loader: Instance, site: Site) -> Value:
    """Code that builds a loader like another one reads that one's options."""
    return _DEFAULTS[name] if loader.notes.ready and not loader.notes.open else Unknown(name)


for _option in _DEFAULTS:
    attribute("loader", _option)(partial(_left_out, _option))


@method("loader", "__len__")
def _length(m: Machine, loader: Instance, call: Call) -> Value:
    _measure(m, loader, call.site)
    return NUMBER


def _measure(m: Machine, loader: Instance, site: Site) -> None:
    # The parent asks for the length, and that is enough to open a lazy handle.
    for dataset in instances(loader.cell.get("dataset")):
        if not datasets.is_iterable(dataset) and (
            defines(dataset.cls, "__len__") or has_method(dataset, "__len__")
        ):
            m.invoke(dataset, "__len__", site)


@method("loader", "__iter__")
def _iterate(m: Machine, loader: Instance, call: Call) -> Value:
    iterate(m, loader, call.site, managed=loader.notes.managed)
    return m.new_sequence(
        call.site, some_of([Unknown(trace=batches.trace_of(m, loader, call.site))]), "iterator"
    )


def iterate(m: Machine, loader: Instance, site: Site, *, managed: bool) -> None:
    """`managed` means that a framework owns the loop."""
    m.emit(Iteration(site, loader, _loop_at(m, site), managed))
    _run(m, loader, site, seen=True)


def _loop_at(m: Machine, site: Site) -> Site | None:
    iterated = m.context.iterated
    return iterated if iterated and iterated[:2] == site[:2] else None


@hooks.iterate_subclass.model
def _iterate_subclass(m: Machine, source: Instance, site: Site, run: Callable[[], Items]) -> Items:
    """Loaders that keep their workers between epochs call torch's `__iter__` once, as they are built."""
    before = len(m.log.events)
    items = run()
    is_started = source.kind == "loader" and source.notes.used
    if is_started and not any(type(each) is Iteration for each in m.log.events[before:]):
        m.emit(Continuation(site, source, _loop_at(m, site), source.notes.managed))
    return items


def held_in(given: Value) -> list[Instance]:
    """The loaders that a framework is given, alone or in a container."""
    return instances(containers.spread_out(given), "loader")


def consume(m: Machine, given: Value, site: Site) -> None:
    """Iterate the loaders in `given`, as a framework's own loop does."""
    for loader in held_in(given):
        iterate(m, loader, site, managed=True)


@finisher("loader")
def _finish(m: Machine, loader: Instance) -> None:
    assume_iterated(m, loader, loader.site)


def assume_iterated(m: Machine, loader: Instance, site: Site) -> None:
    _run(m, loader, site, seen=False)


def _run(m: Machine, loader: Instance, site: Site, *, seen: bool) -> None:
    loader.notes.used = True
    runs = loader.notes.runs.count(m.context.process)
    is_reimport = m.context.process.kind == "reimport"
    if not loader.notes.ready:
        return
    has_changed = _has_changed(m, loader)
    if runs and not (has_changed or is_reimport or _runs_again(m, loader, runs)):
        return
    loader.notes.runs += (m.context.process,)
    cell, workers = loader.cell, worker_count(loader)
    dataset = cell.get("dataset", UNKNOWN)
    choice = children.chosen_method(cell.get("multiprocessing_context"), loader.site)
    for instance in datasets.adopt(m, dataset, cell.get("collate_fn")):
        m.signal(loader.site, Action.LOADED, instance)
    m.signal(loader.site, Action.LOADER, loader, (choice or children.default_method(m)).text)
    if workers == 0:
        if is_reimport or runs:
            return
        if loader.notes.rivals:
            # What it opens in the dataset must not reach the workers of a loader that exists only without it.
            m.aside(lambda: _serve(m, loader, None))
        else:
            _serve(m, loader, None)
        return
    is_choice_optional = choice is None and defaults.is_pinned_only_for_ranks(m)
    if is_choice_optional and m.host.start_method == "fork":
        _start_workers(m, loader, site, Mark(m.nowhere, "fork"), seen=seen)
    started = _start_workers(m, loader, site, choice, seen=seen)
    started.is_choice_optional = is_choice_optional
    loader.notes.started, loader.notes.writes_seen = started, twins.count_writes(m, started)
    if may(loader, "persistent_workers"):
        m.store.write(m.state, _WORKERS_KEPT, TRUE)
    _measure(m, loader, site)
    if truth(cell.get("pin_memory", FALSE)) and m.host.has_cuda:
        cuda.start(m, loader.site, "a loader with `pin_memory=True`")


def _start_workers(m: Machine, loader: Instance, site: Site, choice: Mark | None, *, seen: bool) -> Start:
    boundary = Boundary("loader", "the loader", loader.site, loader, worker_count(loader))
    sent = {name: loader.cell.get(name) for name in (*_SENT_TO_WORKERS, *(loader.option("sends") or ()))}
    options_then = m.context.tested | loader.under | settled_tests.if_positive(loader.cell.get("num_workers"))
    with m.within(tested=options_then):
        started = children.start(m, boundary, site, choice, sent, seen=seen)
        started.inherited[FORK_SAFE["torch"]] = TRUE
        children.run_in_child(m, started, lambda: _serve(m, loader, boundary))
    return started


def _runs_again(m: Machine, loader: Instance, runs: int) -> bool:
    """The second run sees what the parent did during the first, if that was anything that workers read."""
    started = loader.notes.started
    is_touched = started is None or twins.count_writes(m, started) != loader.notes.writes_seen
    return m.policy.runs_loader_again(m, runs, is_touched=is_touched)


def _has_changed(m: Machine, loader: Instance) -> bool:
    """Whether its workers would get anything new: a transform that was swapped in, or a started CUDA."""
    if worker_count(loader) == 0:
        return False
    parcels = contents(m, {name: loader.cell.get(name) for name in _SENT_TO_WORKERS}, pickled=False)
    now: set[Hashable] = {each.value.site for each in parcels if isinstance(each.value, (Function, Instance))}
    now |= m.state.cell.keys() & {CUDA_STARTED}
    before, loader.notes.inherited = loader.notes.inherited, loader.notes.inherited | now
    return not now <= before


def _serve(m: Machine, loader: Instance, boundary: Boundary | None) -> Value:
    cell, site = loader.cell, loader.site
    dataset = cell.get("dataset", UNKNOWN)
    if boundary and cell.get("worker_init_fn", NONE) != NONE:
        m.call(cell["worker_init_fn"], Call(site, NUMBER))
    if boundary and loader.option("reseeds") and "worker_init_fn" not in cell:
        monai.set_random_states(m, dataset, site)
    returns = [site]
    with m.within(serving=Serving(dataset, loader), forward=None, loops=(), iterated=None, returns=returns):
        batch = datasets.fetch(m, dataset, site)
        if cell.get("collate_fn", NONE) != NONE:
            is_batched = cell.get("batch_size") != NONE or "batch_sampler" in cell
            batch = m.call(
                cell["collate_fn"],
                Call(site, m.new_sequence(site, some_of([batch])) if is_batched else batch),
            )
        elif cuda.default_device(m).may_be_cuda and not isinstance(batch, Tensor):
            cuda.use(m, site, "collating labels on the default device")
        made_at = returns[-1]
        if boundary and any(map(_is_on_a_gpu, held(batch))):
            cuda.use(m, made_at, "sending back a CUDA tensor")
        if may(loader, "pin_memory"):
            values = (parcel.value for parcel in contents(m, {"batch": batch}, pickled=False))
            if any(isinstance(value, Tensor) and value.device.may_be_cuda for value in values):
                m.signal(site, Action.PINS_CUDA_BATCH, loader)
    if boundary:
        loader.notes.batch = batch
        children.send(m, boundary, made_at, "batch", {"batch": batch}, None)
    return NONE


def _is_on_a_gpu(value: Value) -> bool:
    return isinstance(value, Tensor) and value.device.may_be_cuda and not value.traits & MAYBE_MODULE
