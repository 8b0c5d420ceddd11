"""Every worker of a loader yields the whole of an `IterableDataset`.

Each worker has its own copy of the dataset and runs `__iter__` from the start. Unless that takes a share by
`get_worker_info()`, every item comes once per worker. Sharing out by rank is not enough.

It is not reported when the dataset, a helper or `worker_init_fn` asks for more of the worker than its seed,
when the items are random draws or empty placeholders, or when they come from a source that the analysis
cannot see into.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from torchmp_lint.analysis.core.events import Access, Action, Process, Reason, Signal
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    NONE,
    Dictionary,
    Function,
    Instance,
    Value,
    instances,
    traits_of,
)
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, boundary_note

SYMPTOM = "No error: an epoch is several times too long, and each sample is in it once per worker."
REPAIR = (
    "in `__iter__`, keep only this worker's share, as in `islice(items, info.id, None, info.num_workers)`"
    " with `info = get_worker_info()`"
)
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True, follows_from_the_class=True)
_Signals = Callable[[Action], list[Signal]]


def check(program: Program) -> Iterator[Hazard]:
    for start, loader in program.loader_starts:
        if start.boundary.workers == 1 or _may_all_differ(program, start.child, loader):
            continue
        for signals in _for_each_dataset(program, start.child):
            streams = [each for signal in signals(Action.STREAMED) for each in instances(signal.subject)]
            if any(map(_base_may_shard, streams)) or _may_differ(program, signals):
                continue
            for dataset in streams:
                if dataset.cls and isinstance(body := program.find(dataset.cls, "__iter__"), Function):
                    yield Hazard(
                        body.site,
                        f"`{dataset.cls.qualname}` does not share its items out by worker, so each "
                        "comes once per worker",
                        [boundary_note(start.boundary)],
                        outcome="repeats its data without an error",
                    )


def _for_each_dataset(program: Program, worker: Process) -> Iterator[_Signals]:
    """A loader may read one of several datasets, or each in turn. What one does says nothing of another."""
    streamed = (each.context.serving for each in program.signals(Action.STREAMED, process=worker))
    choices = dict.fromkeys(each.dataset for each in streamed if each)

    def signals(dataset: Value, kind: Action) -> list[Signal]:
        served = ((each, each.context.serving) for each in program.signals(kind, process=worker))
        return [each for each, by in served if not by or by.dataset is dataset]

    return (partial(signals, each) for each in choices)


def _base_may_shard(dataset: Instance) -> bool:
    cls = dataset.cls
    is_a_librarys = cls and cls.library_bases and cls.has_unknown_base and not dataset.fact
    return bool(dataset.option("shards") or is_a_librarys)


def _may_all_differ(program: Program, worker: Process, loader: Instance) -> bool:
    """Whether code that was skipped, or that sets a worker up, may shard any dataset."""
    if program.may_hide(Effect.EXONERATES | Effect.STARTS, worker):
        return True
    # A pipeline may nest more stages of one class than are followed, and its source then goes unseen.
    if any(each.reason is Reason.RECURSION and each.subject.endswith(".__iter__") for each in program.skips):
        return True
    if not program.is_resolved(loader.cell.get("worker_init_fn")):
        return True
    # A `worker_init_fn` that changes the dataset is given the worker's number for that.
    return any(
        each.written is not None and not each.context.serving for each in program.events(Access, worker)
    )


def _may_differ(program: Program, signals: _Signals) -> bool:
    """Whether the workers' streams of one dataset may be different ones."""
    if signals(Action.WORKER_INFO) or signals(Action.GET):
        return True
    if any(traits_of(signal.subject or NONE) & FOREIGN for signal in signals(Action.UNKNOWN_SOURCE)):
        return True
    draws, yields = signals(Action.DRAW), signals(Action.YIELD)
    if yields and all(_is_placeholder(program, each.subject) for each in yields):
        return True
    if draws and any(loop.endless for signal in yields + draws for loop in signal.context.loops):
        return True
    # A counted number of random samples: more of them come than was meant, but none comes twice.
    is_counted = all(loop.counts_only for signal in yields for loop in signal.context.loops)
    return is_counted and any(draw.text != "shuffle" and (draw.context.loops or not yields) for draw in draws)


def _is_placeholder(program: Program, item: Value | None) -> bool:
    """An item that only drives the loop, whose step draws the data itself."""
    return item == NONE or (isinstance(item, Dictionary) and not program.stored(item).values)
