"""Whether the ranks get the same batches from a loader: what shards its data, and what seeds its order."""

from __future__ import annotations

from typing import TypeGuard

from torchmp_lint.analysis.core.constants import across_traits, truth
from torchmp_lint.analysis.core.events import Action, Event, Signal
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.marking import marked
from torchmp_lint.analysis.core.rank_events import COLLATED, Batches, Order, Sign
from torchmp_lint.analysis.core.readings import peek, read
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    FALSE,
    FOREIGN,
    NONE,
    OF_THE_MOMENT,
    OUTPUT,
    RANDOM,
    SKIPPED,
    TRUE,
    UNIQUE_TO_MAIN,
    UNKNOWN,
    External,
    Instance,
    Key,
    Sequence,
    Tensor,
    Unknown,
    Value,
    constant,
    held_traits,
    instances,
    options,
)
from torchmp_lint.analysis.models.ranks.groups import note_work
from torchmp_lint.analysis.models.ranks.watching import (
    Callee,
    Proceed,
    follows_all,
    is_rank,
    ledger,
    set_state,
    watches,
)
from torchmp_lint.analysis.models.torch import datasets, loaders
from torchmp_lint.analysis.models.torch.distributed import IN_ORDER, SELF_SEEDED, SHUFFLED
from torchmp_lint.analysis.processes.pickling import contents
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir

_SEEDED = {library: Key(f"{library}'s generator is seeded") for library in ("torch", "numpy", "random")}
_READ_DATA = ("resource", "loaded_data", "array", "load", "dataset", "iterator", "random_split", "rng")
_DRAW = ("random", "shuffle", "random_split")


def _varies(m: Machine, *values: Value) -> bool:
    traits = across_traits(*values) | held_traits(*values)
    is_own = m.context.process.kind == "main" and traits & (OF_THE_MOMENT | UNIQUE_TO_MAIN)
    return bool(is_own or traits & (BY_RANK | RANDOM))


@follows_all
def _seed(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    subject = callee.subject
    if not (isinstance(subject, External) and suggests("seeds_globally", subject.name)):
        return result
    if (
        _varies(m, *call.values)
        or call.first == NONE
        or not call.values
        or "device_specific" in call.keywords
    ):
        m.signal(call.site, Sign.RANKS_DIFFER)
    library = subject.name.partition(".")[0]
    for key in [_SEEDED[library]] if library in _SEEDED else _SEEDED.values():
        set_state(m, key, TRUE)
    return result


@follows_all
def _note_differences(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    subject, name, kind = callee
    receiver = m.frame.receiver
    seeds = suggests("seeding", name) or "seed" in call.keywords
    is_fresh = name == "seed" and not call.values and bool(instances(subject, "rng"))
    seeds_apart = is_fresh or (seeds and _varies(m, *call.values))
    if seeds_apart or (_picks_data(m, name, kind, call) and _is_given_the_rank(call)):
        m.signal(call.site, Sign.RANKS_DIFFER)
    elif (
        kind == "rng"
        and name != "Generator"
        and (not call.values or _varies(m, call.first) or call.first == NONE)
    ):
        m.signal(call.site, Sign.DRAWS_APART)
    elif not m.context.forward and not (isinstance(receiver, Instance) and receiver.is_module):
        library = "" if "generator" in call.keywords else _drawn_from(subject, name, kind)
        if library and m.context.serving:
            m.signal(call.site, Sign.DRAWS_APART, text=library)
        elif library and _is_seeded(m, library) is False:
            m.signal(call.site, Sign.DRAWS_APART)
    return result


def _picks_data(m: Machine, name: str, kind: str, call: Call) -> bool:
    opens_to_write = name == "open" and str(constant(call.get(1, "mode"))).startswith(("w", "a"))
    if kind == "inert" or opens_to_write:
        return False
    if m.context.serving is not None:
        return True
    reads = kind in _READ_DATA or suggests("picks_data", name) or instances(m.frame.receiver, "dataset")
    return bool(reads) and not m.context.forward


def _is_given_the_rank(call: Call) -> bool:
    given = (value for key, value in call.keywords.items() if key != "map_location")
    return bool(held_traits(*call.args, *given) & BY_RANK)


def _drawn_from(subject: Value, name: str, kind: str) -> str:
    """The library whose global generator a call may draw from."""
    library = subject.name.partition(".")[0] if isinstance(subject, External) else ""
    if kind in _DRAW or (library == "torch" and suggests("draws", name)):
        return library
    return "numpy" if not kind and not isinstance(subject, Instance) and suggests("draws", name) else ""


def _is_seeded(m: Machine, library: str) -> bool | None:
    return truth(m.state.cell.get(_SEEDED[library], FALSE))


@watches("loader")
def _build(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    loader = proceed()
    written = dict(call.node.keywords).get("shuffle") if call.node else None
    for each in instances(loader) if written and _is_off_for_ranks(m, written) else ():
        each.notes.shuffles_only_alone = True
    m.signal(call.site, Sign.LOADER_BUILT, loader)
    note_work(m, call.site)
    return loader


def _is_off_for_ranks(m: Machine, switch: ir.Expr) -> bool:
    """As `sampler is None` and `not distributed` are."""
    if isinstance(switch, ir.Compare) and (switch.operator, switch.right) == ("is", ir.Literal(None)):
        return bool(instances(peek(m, switch.left), "distributed_sampler"))
    return read(m, switch, UNKNOWN).means_ranks is False


@watches("loader.__iter__")
def _iterate(m: Machine, loader: Value, call: Call, proceed: Proceed) -> Value:
    count, began, result = len(m.log.events), m.store.tick(), proceed()
    if not (is_rank(m) and isinstance(loader, Instance)):
        return result
    book = ledger(m)
    if loader not in book.orders:
        book.orders[loader] = _order_of(m, loader, m.log.events[count:])
    m.emit(Batches(call.site, book.label(loader), loader, book.orders[loader]))
    is_collated = loader.cell.get("collate_fn", NONE) != NONE or loader.cell.get("batch_size") == NONE
    return marked(m, result, book.label(loader) | COLLATED * is_collated, began)


def _order_of(m: Machine, loader: Instance, fetching: list[Event]) -> Order:
    cell = loader.cell
    samplers = [each for name in ("sampler", "batch_sampler") for each in options(cell.get(name, NONE))]
    inner = (each.cell.get("sampler", UNKNOWN) if _is_a_plain_batcher(each) else each for each in samplers)
    samplers = [option for each in inner for option in options(each)]
    hints = {getattr(each, "hint", "?") for each in samplers if each != NONE}
    if loader.notes.managed or not hints <= {IN_ORDER.hint, SHUFFLED.hint, SELF_SEEDED.hint}:
        return Order.OWN
    signals = [each for each in fetching if isinstance(each, Signal)]
    dataset = cell.get("dataset", UNKNOWN)
    traits = held_traits(*(parcel.value for parcel in contents(m, {"dataset": dataset}, pickled=False)))
    if traits & (BY_RANK | OUTPUT) or any(each.kind is Sign.RANKS_DIFFER for each in signals):
        return Order.OWN
    is_plain = (
        not loader.cls and not loader.notes.open and getattr(loader.fact, "name", "").startswith("torch.")
    )
    if not is_plain or traits & SKIPPED or not all(_is_known(each, signals) for each in options(dataset)):
        return Order.UNKNOWN
    # Workers seed all three libraries from a number that torch's generator gives the loader.
    has_workers = loaders.worker_count(loader) != 0
    drawn = {
        "torch" if has_workers else each.text
        for each in signals
        if each.kind is Sign.DRAWS_APART and each.text
    }
    seeded = [_is_seeded(m, library) for library in drawn]
    if SHUFFLED.hint in hints or (loaders.may(loader, "shuffle") and not loader.notes.shuffles_only_alone):
        generator = cell.get("generator", NONE)
        seeded.append(_is_seeded(m, "torch") if generator == NONE else bool(instances(generator, "rng")))
    if SELF_SEEDED.hint in hints:
        seeded.append(True)
    if False in seeded:
        return Order.OWN
    return Order.PERHAPS_SEEDED if None in seeded else Order.SEEDED if seeded else Order.FIXED


def _is_a_plain_batcher(sampler: Value) -> TypeGuard[Instance]:
    """Torch's own `BatchSampler` keeps the order of the sampler inside it."""
    return isinstance(sampler, Instance) and sampler.kind == "batch_sampler" and sampler.cls is None


def _is_known(dataset: Value, fetching: list[Signal]) -> bool:
    if not isinstance(dataset, Instance):
        is_data = isinstance(dataset, (Tensor, Sequence))
        return is_data and not held_traits(dataset) & FOREIGN
    if dataset.notes.half_built or (
        dataset.cls.has_unknown_base if dataset.cls else dataset.kind != "dataset"
    ):
        return False
    if datasets.is_iterable(dataset):
        # A library's stream may shard itself, and what is read from a queue or a simulator is a rank's own.
        sources = (each.subject for each in fetching if each.kind is Action.UNKNOWN_SOURCE)
        return bool(dataset.cls) and not any(isinstance(each, (Unknown, External)) for each in sources)
    return getattr(dataset.fact, "name", "") != "unknown.dataset"
