"""A shuffling `DistributedSampler` is never told the epoch.

All ranks must shuffle alike, so the sampler takes its seed from an epoch number. Unless `set_epoch` is called
before each epoch, that stays 0, and every epoch has the same batches in the same order.

So it is when the sampler is built anew in each epoch, or is told one number once and for all. A subclass
counts if its own `__iter__` reads `self.epoch` and does not change it, and so does any such sampler that has
a `set_epoch`.

It is not reported with `shuffle=False`, for a loader that only evaluates, or when a framework owns the loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Action, Continuation, Iteration, Loop, Signal
from torchmp_lint.analysis.core.values import (
    FOREIGN,
    NONE,
    TRUE,
    Const,
    Heap,
    Instance,
    Unknown,
    instances,
    options,
)
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note

SYMPTOM = "No error: every epoch sees the same order."
REPAIR = "call `sampler.set_epoch(epoch)` at the start of each epoch"
PROFILE = Profile(fixes=("set_epoch",), fix_order=120, may_print_nothing=True, gives_wrong_results=True)
_FIRST = Const(0)


def check(program: Program) -> Iterator[Hazard]:
    tellings = program.signals(Action.SET_EPOCH)
    if any(each.subject is None for each in tellings) or program.may_hide(Effect.SETS_EPOCH):
        return
    for iteration in _iterations(program):
        for sampler, path in _samplers(program, iteration.loader):
            told = _concerning(sampler, tellings)
            is_told = any(_may_change(each, iteration) for each in told)
            if is_told or iteration.managed or not _keeps_its_order(program, sampler):
                continue
            repeats = program.repeats_of(iteration)
            outlived = [loop for loop in repeats if loop.began > sampler.born]
            epochs = outlived or _rebuilt_in(program, repeats, sampler)
            if not epochs or _only_evaluates(program, iteration) or _is_held_out(program, sampler):
                continue
            cause = "gives this sampler a new epoch" if told else "calls `set_epoch` on this sampler"
            notes = [Note(iteration.site, "its loader is iterated here, again and again", "boundary")]
            yield Hazard(
                sampler.site,
                f"nothing {cause}, so every epoch is shuffled the same way",
                [*notes, *(Note(each.site, "this sets the same one for all") for each in told[:1])],
                outcome="repeats one order without an error",
                hints={"sampler_path": (path,), "is_rebuilt": () if outlived else ("yes",)},
                marks={"loops": (iteration.loop_site or iteration.site,), "epoch_loops": (epochs[-1].site,)},
            )


def _iterations(program: Program) -> list[Iteration]:
    return [*program.events(Iteration), *program.events(Continuation)]


def _concerning(sampler: Instance, signals: list[Signal]) -> list[Signal]:
    """A loop may build it anew, so any sampler counts that comes of the same calls."""
    origin = sampler.site, sampler.notes.route
    return [
        each
        for each in signals
        if any((other.site, other.notes.route) == origin for other in instances(each.subject))
    ]


def _may_change(telling: Signal, iteration: Iteration) -> bool:
    """It does not if it gives a literal, or stands above the loops in the function that has them."""
    loops = iteration.context.loops
    is_above = bool(loops) and not telling.context.loops and telling.site[:2] == loops[0].site[:2]
    return not (telling.text or is_above)


def _keeps_its_order(program: Program, sampler: Instance) -> bool:
    return (
        _may_shuffle(program, sampler)
        and sampler.cell.get("epoch", _FIRST) == _FIRST
        and not program.has_run(sampler, "set_epoch")
        and program.goes_by_epoch(sampler)
        and not _concerning(sampler, program.signals(Action.HANDED_OVER))
    )


def _rebuilt_in(program: Program, loops: list[Loop], sampler: Instance) -> list[Loop]:
    """The loops over epochs that each make a sampler with the default seed, over the same dataset."""
    datasets = [each for each in options(sampler.cell.get("dataset", NONE)) if isinstance(each, Heap)]
    if sampler.cls or not datasets or "seed" in sampler.cell:
        return []
    return [
        loop
        for loop in loops
        if program.counts_epochs(loop) and all(each.born < loop.began for each in datasets)
    ]


def _may_shuffle(program: Program, sampler: Instance) -> bool:
    """A setting of that name counts, since whoever offers it means it to work. So does `is_train`."""
    shuffle = sampler.cell.get("shuffle", TRUE)
    # A whole program has no caller out of sight, so there such a value is a config's optional entry.
    is_in_use = program.is_program and program.has_ranks
    unknown = (each for each in options(shuffle) if isinstance(each, Unknown))
    given = (each.hint for each in unknown if is_in_use or not each.traits & FOREIGN)
    is_setting = any(suggests("shuffle", name) or suggests("training", name) for name in given)
    return is_setting or bool(program.truth(shuffle))


def _samplers(program: Program, loader: Instance) -> Iterator[tuple[Instance, str]]:
    held = [(loader.cell.get(option), option) for option in ("sampler", "batch_sampler")]
    for value, path in held.copy():
        for batches in instances(value, "batch_sampler"):
            if not program.may_do(batches, Effect.SETS_EPOCH, "__iter__"):
                held.append((batches.cell.get("sampler"), f"{path}.sampler"))
    for value, path in held:
        for sampler in instances(value):
            is_home_made = sampler.cell.get("epoch") == _FIRST and program.defines(sampler.cls, "set_epoch")
            tells_itself = program.may_do(sampler, Effect.SETS_EPOCH, "__iter__")
            if (sampler.kind == "distributed_sampler" or is_home_made) and not tells_itself:
                yield sampler, path


def _is_held_out(program: Program, sampler: Instance) -> bool:
    """Training and validation may share one loop, so that only the dataset's name tells them apart."""
    names = program.names_at(sampler.site)
    return any(suggests("held_out", name) for name in names) and not any(
        suggests("training", name) for name in names
    )


def _only_evaluates(program: Program, iteration: Iteration) -> bool:
    """The order does not matter in a loop that learns nothing, where the program learns in another."""
    if iteration.context.grad_enabled is False:
        return True
    learns_in = {loop.site for signal in program.signals(Action.BACKWARD) for loop in signal.context.loops}
    has_other = bool(program.signals(Action.SET_EPOCH)) or any(
        i.loop_site in learns_in for i in _iterations(program)
    )
    return has_other and iteration.loop_site not in learns_in
