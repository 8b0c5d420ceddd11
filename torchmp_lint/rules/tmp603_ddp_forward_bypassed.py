"""A training step calls the model inside a `DistributedDataParallel`, and not the wrapper.

The wrapper's own `forward` arms the hooks that average the gradients. After a call of `ddp.module`, of one of
its methods or of the bare model, `backward` exchanges nothing. Each rank then follows its own gradients, and
the checkpoint holds what rank 0 has learned from its share of the data.

It is a warning if the same loss goes through another wrapper, since this model may be meant to stay as it is.
So it is for a model from accelerate's `prepare`, which wraps only when a launcher has started several ranks.
It is not reported when the step calls the wrapper too, under `no_grad`, when the result does not reach the
loss, when no optimizer steps, or when the program averages gradients or weights itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial

from torchmp_lint.analysis.core.events import Collective, Event, WrongSide
from torchmp_lint.analysis.core.rank_events import Forward, Sign, Use
from torchmp_lint.analysis.core.values import BUFFER, OUTPUT, Instance
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.ranks import SEVERAL, backwards, is_reached_by_several

SYMPTOM = "No error: the ranks' weights drift apart, and more GPUs give a worse model."
REPAIR = (
    "compute the loss through the wrapper, as `ddp(batch)`; move the work of other methods into `forward`"
)
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True, needs_passes=True)


def check(program: Program) -> Iterator[Hazard]:
    # Where a method is asked of a model that may be wrapped, only the bare one gets as far as calling it.
    refused = {use.site for use in program.events(WrongSide) if use.name != "module"}
    calls = [call for call in program.events(Forward) if call.wrapper and call.site not in refused]
    is_reached = cache(partial(is_reached_by_several, program))
    for backward in backwards(program) if any(call.bare for call in calls) else ():
        feeding = [
            call for call in calls if call.process is backward.process and call.label & backward.traits
        ]
        bare = (call for call in reversed(feeding) if call.bare and is_reached(call))
        first_calls = {call.wrapper: call for call in bare}
        for call in first_calls.values():
            if _is_left_unsynchronised(program, call, backward) and isinstance(call.wrapper, Instance):
                is_alone = all(other.bare for other in feeding)
                if call.wrapper.notes.is_frameworks and not is_alone:
                    continue  # accelerate leaves a frozen model bare
                yield Hazard(
                    call.site,
                    "this call goes past the DDP wrapper, so its gradients are not averaged",
                    [
                        Note(call.wrapper.site, "the model is wrapped here", "boundary"),
                        Note(backward.site, "the gradients are computed here"),
                    ],
                    outcome=f"lets the ranks' weights drift apart without an error, {SEVERAL}",
                    severity="error" if is_alone and not call.wrapper.notes.is_frameworks else "warning",
                )


def _is_left_unsynchronised(program: Program, call: Forward, backward: Use) -> bool:
    if isinstance(call.bare, Instance) and not call.bare.notes.listed:
        return False
    if isinstance(call.wrapper, Instance) and call.context.is_after(call.wrapper.notes.hook_loops):
        return False  # one of several callbacks wraps, and the others only seem to leave the model bare
    steps = [each for each in program.signals(Sign.OPTIMIZER_STEP) if each.order > backward.order]
    steps = [each for each in steps if _share_a_loop(each, backward)]
    return (
        bool(steps)
        and not _calls_the_wrapper(program, call, backward)
        and not _averages(program, backward, steps[0])
        and not _may_average_unseen(program, backward)
    )


def _may_average_unseen(program: Program, backward: Use) -> bool:
    """Whether a call in the step was skipped that may exchange weights or gradients."""
    needed, loops = int(Effect.COLLECTIVE | Effect.READS_WEIGHTS), backward.context.loops
    in_step = (each for each in program.skips if each.context.loops[: len(loops)] == loops)
    return any(each.effects & needed == needed and each.process is backward.process for each in in_step)


def _share_a_loop(event: Event, backward: Use) -> bool:
    return event.process is backward.process and event.context.loops[:1] == backward.context.loops[:1]


def _calls_the_wrapper(program: Program, call: Forward, backward: Use) -> bool:
    """Another update in the same loop counts, as a critic's does beside its actor's."""
    trained = 0
    for other in backwards(program):
        trained |= other.traits if _share_a_loop(other, backward) else 0
    earlier = (each for each in program.signals(Sign.WRAPPER_HANDED_OVER) if each.order < backward.order)
    handed = (each for each in earlier if each.subject is call.wrapper)
    # Any pass with gradients arms the hooks, whether or not its result is used.
    return any(each.context.loops[-1:] == backward.context.loops[-1:] for each in handed) or any(
        other.label & trained or other.context.loops == backward.context.loops or other.site == call.site
        for other in program.events(Forward, backward.process)
        if other.wrapper is call.wrapper and not other.bare and _share_a_loop(other, backward)
    )


def _averages(program: Program, backward: Use, step: Event) -> bool:
    """Whether weights or their gradients are reduced, or anything but the loss before the update."""
    uses = program.events(Use, backward.process)
    losses = {backward.site, *(use.site for use in uses if use.traits & OUTPUT)}
    return any(
        use.kind.startswith("reduction") and use.traits & BUFFER and _share_a_loop(use, backward)
        for use in uses
    ) or any(
        backward.order < each.order < step.order and each.site not in losses and each.operation != "barrier"
        for each in program.events(Collective, backward.process)
    )
