"""Try the project's dataset classes in a loader whose own is unknown, or that a library's user will build."""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core import by_name
from torchmp_lint.analysis.core.containers import spread_out
from torchmp_lint.analysis.core.events import Start
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Class,
    Const,
    Instance,
    Sequence,
    Unknown,
    Value,
    instances,
    options,
)
from torchmp_lint.analysis.models.torch import loaders
from torchmp_lint.knowledge import Fact
from torchmp_lint.project import plan
from torchmp_lint.syntax.places import DefId, Site


def blind_start(m: Machine) -> Start | None:
    """The first start of workers for a dataset of which nothing is known."""
    for event in m.log.events:
        if isinstance(event, Start) and event.boundary.kind == "loader" and event.process.kind != "reimport":
            dataset = event.boundary.subject.cell.get("dataset", NONE) if event.boundary.subject else NONE
            sources = _sources(dataset, set())
            is_unknown = any(isinstance(each, Unknown) for each in sources)
            if (
                event.method
                and is_unknown
                and not any(isinstance(each, Instance) and each.cls for each in sources)
            ):
                return event
    return None


def _sources(dataset: Value, seen: set[Value]) -> list[Value]:
    """What a dataset may be, or what it takes its samples from if it is a `Subset` or the like."""
    found: list[Value] = []
    for each in options(dataset):
        if each in seen:
            continue
        seen.add(each)
        cell = each.cell if isinstance(each, Instance) and not each.cls else {}
        if inner := cell.get("dataset") or cell.get("datasets"):
            found += _sources(spread_out(inner, Sequence), seen)
        else:
            found.append(each)
    return found


def try_each(m: Machine, start: Start) -> Iterator[Instance]:
    """Yield each candidate once the loader has run on it, while the machine's log holds only that run."""
    blind = start.boundary.subject
    assert blind is not None
    given = {"num_workers": blind.cell["num_workers"]}
    if start.chosen_at:
        given["multiprocessing_context"] = Const(start.method)
    for where in m.policy.candidates_to_try(m, by_name.in_sight(m, plan.DATASETS)):
        yield from _try(m, where, blind.site, blind.fact, given)


def try_offered(m: Machine) -> Iterator[Instance]:
    """The same for an entry that is a dataset of a library. Its loader is made up, and is nowhere."""
    where = DefId(m.entry.file, m.entry.name)
    if m.entry.kind == "class" and where in m.code.listed(plan.OFFERED_DATASETS):
        fact = m.knowledge.fact("torch.utils.data.DataLoader")
        yield from _try(m, where, m.nowhere, fact, {"num_workers": Unknown("num_workers")})


def _try(
    m: Machine, where: DefId, site: Site, fact: Fact | None, given: dict[str, Value]
) -> Iterator[Instance]:
    def load() -> Value:
        cls = by_name.definition(m, where)
        if not isinstance(cls, Class):
            return UNKNOWN
        # Its options keep their defaults: one that opts in to a device is no fault.
        dataset = m.call(cls, Call(cls.site))
        loader = m.new_instance(site, fact, dataset=dataset, **given)
        loader.notes.ready = True
        loaders.iterate(m, loader, site, managed=True)
        return dataset

    with m.unrecorded(), m.policy.for_candidate(m):
        yield from instances(m.aside(load))[:1]
