"""Every rank trains on the same batches.

`DistributedDataParallel` averages gradients, but does not split the data. If a loader has no
`DistributedSampler`, and is unshuffled or shuffled from the same seed everywhere, all ranks compute the same
gradient. Eight GPUs then do the work of one.

It is a warning if only some paths set the seed, or if a framework is left to choose the number of ranks. It
is not reported when the rank takes any part in choosing the data or a seed, when an unseeded generator is
drawn from, when a framework prepares the loader, or when the dataset is unknown. Batches that are drawn
by hand, without a loader, are not looked at.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchmp_lint.analysis.core.events import ALL_RANKS, FIRST_RANK, OTHER_RANK, Event
from torchmp_lint.analysis.core.rank_events import Batches, Decision, Forward, Order, Sign, Use
from torchmp_lint.analysis.core.values import AGREED, BY_RANK, PerRank, instances
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.ranks import SEVERAL, backwards, is_reached_by_several

SYMPTOM = "No error: an epoch takes as long as on one GPU, and every rank logs the same loss."
REPAIR = (
    "give the loader `sampler=DistributedSampler(dataset)` in place of `shuffle`, and call `set_epoch`; let"
    " an iterable dataset take every `world_size`-th item"
)
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True)
_WHY = {
    Order.FIXED: "it neither shards nor shuffles its data",
    Order.SEEDED: "it does not shard its data, and all ranks draw from the same seed",
    Order.PERHAPS_SEEDED: "it does not shard its data, and all ranks may draw from the same seed",
}


def check(program: Program) -> Iterator[Hazard]:
    for backward in backwards(program):
        process = backward.process
        feeding = [each for each in program.events(Batches, process) if each.label & backward.traits]
        passes = [each for each in program.events(Forward, process) if each.label & backward.traits]
        wrapper = next((each.wrapper for each in passes if each.wrapper and not each.bare), None)
        if not (feeding and wrapper) or any(each.compares not in _WHY for each in feeding):
            continue
        batches = feeding[0]
        is_sure = batches.compares is not Order.PERHAPS_SEEDED
        is_sure = is_sure and not any(each.notes.is_frameworks for each in instances(wrapper))
        if not _may_differ(program, batches, backward):
            yield Hazard(
                batches.loader.site,
                f"every rank gets the same batches from this loader: {_WHY[batches.compares]}",
                [
                    *(
                        Note(each.site, "the model is wrapped here", "boundary")
                        for each in instances(wrapper)
                    ),
                    Note(backward.site, "the ranks average the same gradient here"),
                ],
                outcome=f"repeats one rank's work on all the others without an error, {SEVERAL}",
                severity="error" if is_sure else "warning",
            )


def _may_differ(program: Program, batches: Batches, backward: Use) -> bool:
    loader, process = batches.loader, backward.process
    built = [each for each in program.signals(Sign.LOADER_BUILT) if each.subject is loader]
    datasets = instances(loader.cell.get("dataset"))
    return bool(
        backward.traits & (BY_RANK | AGREED)
        or program.may_hide(Effect.RANK | Effect.EXONERATES, process)
        or any(each.order < backward.order for each in program.signals(Sign.RANKS_DIFFER, process=process))
        or any(
            each.order < batches.order and not each.text
            for each in program.signals(Sign.DRAWS_APART, process=process)
        )
        or any(
            each.order < backward.order and _picks_data(each, [dataset.born for dataset in datasets])
            for each in program.events(Decision)
        )
        or not all(is_reached_by_several(program, each) for each in built)
        or not _is_met_by_all(
            program, [each for each in program.events(Batches, process) if each.loader is loader], batches
        )
        or not _is_met_by_all(program, program.events(Use, process), backward)
    )


def _is_met_by_all(program: Program, alike: Sequence[Event], event: Event) -> bool:
    """Rank 0 often makes the same call as the others in an arm of its own, to hand it a logger."""
    if event.ranks == ALL_RANKS:
        return is_reached_by_several(program, event)
    twins = [each for each in alike if each.site == event.site]
    return all(
        any(is_reached_by_several(program, each, ranks) for each in twins)
        for ranks in (FIRST_RANK, OTHER_RANK)
    )


def _picks_data(decision: Decision, datasets: list[int]) -> bool:
    """Whether it may be a filter such as `index % world_size == rank`, or chooses a dataset by the rank."""
    if not decision.reading.traits & BY_RANK:
        return False
    if decision.context.serving or any(born in side for side in decision.sides for born in datasets):
        return True
    return bool(decision.context.loops) and not isinstance(decision.condition, PerRank)
