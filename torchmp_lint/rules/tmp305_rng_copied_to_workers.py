"""Every worker draws from its own copy of one random generator.

A loader gives the global generators of `random`, NumPy and torch a new seed in each worker. A generator that
the dataset or a transform holds is only copied, so all workers draw the same numbers, and draw them again in
the next epoch. One at module level is copied by `fork`, and by Python 3.14's fork server too.

A `worker_init_fn` that gives every worker one and the same seed does the same to any generator, the global
ones too, and is reported when the workers draw from that generator.

It is a warning when the draw only picks another sample in place of one that cannot be read.
It is not reported when the generator is seeded again per worker or per item, as MONAI's loader does for
its transforms.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Action, Signal, Start
from torchmp_lint.analysis.core.values import Instance, Mark, instances
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note, boundary_note

SYMPTOM = "No error: augmentations repeat across workers and epochs."
REPAIR = "seed it in `worker_init_fn` from `get_worker_info().seed`, or use the global generators"
PROFILE = Profile(may_print_nothing=True, gives_wrong_results=True, is_inherited=True)


def check(program: Program) -> Iterator[Hazard]:
    for start, loader in program.loader_starts:
        worker = start.child
        if not program.is_resolved(loader.cell.get("worker_init_fn")):
            continue
        if program.may_hide(Effect.EXONERATES, worker):
            continue
        yield from _seeded_alike(program, start)
        draws = [draw for draw in program.signals(Action.DRAW, process=worker) if draw.context.serving]
        # One that the worker makes anew in the same place replaces the copy, wherever that is kept.
        seeded = {g.site for s in program.signals(Action.SEED, process=worker) for g in instances(s.subject)}
        renewed_at = {draw.site for draw in draws for g in instances(draw.subject) if g.process is worker}
        for draw in draws:
            generator = draw.subject
            if not isinstance(generator, Instance) or generator.site in seeded or draw.site in renewed_at:
                continue
            # Each spawned worker's import makes a new one, which differs unless its seed is fixed.
            is_own = generator.process.kind == "reimport" and not program.is_shared_by_server(
                start, generator.site
            )
            if is_own and not generator.notes.fixed_seed:
                continue
            # Workers that share items out must shuffle them alike.
            if program.signals(Action.WORKER_INFO, process=worker) and draw.text == "shuffle":
                continue
            if start.boundary.workers == 1 and (
                program.may(loader, "persistent_workers") or _changes_each_epoch(program, generator)
            ):
                continue
            is_rare = _is_a_retry(program, draw)
            yield Hazard(
                generator.site,
                "each worker gets a copy of this generator, so they all draw the same numbers, "
                "epoch after epoch",
                [boundary_note(start.boundary), Note(draw.site, "the workers draw from it here")],
                start.method,
                outcome=f"{'would repeat' if is_rare else 'repeats'} its random numbers without an error",
                severity="warning" if is_rare else "error",
            )


def _is_a_retry(program: Program, draw: Signal) -> bool:
    """Whether only a handler draws, or a `while True` after its way out, for an unreadable sample."""
    loops = (loop for loop in draw.context.loops if loop.endless and loop.site[:2] == draw.site[:2])
    return draw.context.in_handler or (any(loops) and program.follows_a_way_out(draw.site))


def _seeded_alike(program: Program, start: Start) -> Iterator[Hazard]:
    # Workers that share items out may need to draw alike.
    shards = any(each.context.serving for each in program.signals(Action.WORKER_INFO, process=start.child))
    if shards or start.boundary.workers == 1:
        return
    for draw in program.signals(Action.DRAW_AFTER_ONE_SEED, process=start.child):
        if isinstance(draw.subject, Mark) and draw.context.serving:
            yield Hazard(
                draw.subject.site,
                "`worker_init_fn` gives every worker this same seed, so they all draw the same numbers, "
                "epoch after epoch",
                [boundary_note(start.boundary), Note(draw.site, "the workers draw here")],
                outcome="repeats its random numbers without an error",
                help="seed with `torch.initial_seed() % 2**32`, which differs for each worker and each epoch",
            )


def _changes_each_epoch(program: Program, generator: Instance) -> bool:
    seedings = [signal for signal in program.signals(Action.SEED) if signal.subject is generator]
    return any(signal.context.loops for signal in seedings)
