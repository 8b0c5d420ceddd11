"""What the rules on ranks share: whether several ranks reach an event, and whether they name one file."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import (
    ALL_RANKS,
    OTHER_RANK,
    Collective,
    Event,
    Signal,
    Start,
)
from torchmp_lint.analysis.core.rank_events import Decision, Joining, Load, Save, Sign, Use
from torchmp_lint.analysis.core.values import (
    BY_RANK,
    FOREIGN,
    IN_MEMORY,
    LABELS,
    OF_THE_MOMENT,
    OUTPUT,
    SMALL,
    UNIQUE_TO_MAIN,
    Const,
    External,
    Instance,
    Items,
    PerRank,
    Text,
    Unknown,
    Value,
    options,
    traits_of,
)
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.rules.guards import Guard, checks_before, guards_of, refuses_several, side_of
from torchmp_lint.rules.hazard import Note

SEVERAL = "with two or more ranks"


def is_reached_by_several(
    program: Program, event: Event, ranks: int = ALL_RANKS, *, apart_from: Decision | None = None
) -> bool:
    """Whether nothing on the way may keep the other ranks from it, or keep it to runs without a group."""
    if event.ranks != ranks or _have_others_left(program, event) or refuses_several(program, event):
        return False
    joinings = [each for each in program.events(Joining, event.process) if each.order < event.order]
    shared = [guard for each in joinings for guard in guards_of(program, each)]
    if shared and all(each.is_inferred for each in joinings) and isinstance(event, (Save, Load)):
        return False  # a tool may share its set-up with the trainer, and never run as several ranks
    if any(guard.means_one_process and _spawns_otherwise(program, guard) for guard in shared):
        return False
    read = (name for guard in shared for name in guard.decision.reading.names)
    deciding = {name for name in read if not suggests("settings", name)}  # of `config["ddp"]`, only the key
    return not any(
        _may_pick_ranks(program, guard, deciding)
        and not _comes_either_way(program, guard, event)
        and not _holds_a_collective(program, guard)
        for guard in guards_of(program, event)
        if guard not in shared and guard.decision is not apart_from
    )


def _comes_either_way(program: Program, guard: Guard, event: Event) -> bool:
    """Whether each of the objects that may be called leads to this very place."""
    decision = guard.decision
    if decision.kind != "choice":
        return False
    orders = [each.order for each in program.twins_of(event) if each.ranks == event.ranks]
    return all(any(order in side for order in orders) for side in decision.sides)


def _holds_a_collective(program: Program, guard: Guard) -> bool:
    """In a program that works, all ranks take a way on which it calls a collective by name."""
    decision = guard.decision
    if guard.side is None or decision.kind != "test" or guard.means_one_process:
        return False
    way = decision.sides[guard.side]
    waits = (each for each in program.during(way, Collective, decision.process) if each.name.isidentifier())
    return any(
        each.ranks == ALL_RANKS
        and all(inner.means_ranks for inner in guards_of(program, each) if inner.decision.order in way)
        for each in waits
    )


def _spawns_otherwise(program: Program, guard: Guard) -> bool:
    """In `spawn(main) if gpus > 1 else main(0)`, the plain call is the run on one GPU."""
    starts = (each for each in program.events(Start) if each.boundary.kind == "launcher")
    return any(side_of(guard.decision, each) not in (None, guard.side) for each in starts)


def _have_others_left(program: Program, event: Event) -> bool:
    """Whether all ranks but the first have ended before it, as in `if rank > 0: sys.exit()`."""
    return any(
        decision.process is event.process
        and isinstance(decision.condition, PerRank)
        and side is not None
        and program.truth(decision.condition.first) is (side == 0)
        and program.truth(decision.condition.other) is (side != 0)
        for decision, side in checks_before(program, event, of_rank=True)
    )


def _may_pick_ranks(program: Program, guard: Guard, deciding: set[str]) -> bool:
    """`deciding` are the names on which it has depended whether a group was made."""
    decision, reading = guard.decision, guard.decision.reading
    if decision.kind == "handler":
        return bool(guard.side)
    if decision.kind == "choice":
        # Every rank has a trainer, whichever it is, but only one may have a real logger.
        return not _is_for_a_trainer(program, guard)
    if reading.holds_on_all_ranks and guard.side == 0:
        return False
    for condition in options(decision.condition or Const(None)):
        if isinstance(condition, PerRank):
            # The run itself has kept track of a rank whose answer is known.
            return program.truth(condition.other) is None
    if reading.means_ranks is not None and guard.side is not None:
        return guard.means_one_process
    is_about_wrapper = "isinstance" in reading.names or {"hasattr", "module"} <= reading.names
    is_named = guard.mentions("picks_ranks") or (guard.mentions("about_ranks") and not is_about_wrapper)
    is_named = is_named or not reading.names.isdisjoint(deciding)
    # A loss has been to the rank's own device, but a test of it is one of data, which any rank may pass.
    is_lost = reading.is_lost and not reading.traits & OUTPUT
    is_of_the_mode = bool(reading.names) and all(
        suggests("training", name) or suggests("precision", name) for name in reading.names
    )
    return is_lost or is_named or (reading.is_flag and not (is_about_wrapper or is_of_the_mode))


def _is_for_a_trainer(program: Program, choice: Guard) -> bool:
    """Whether the call that was chosen computes gradients, or builds or calls an object that does."""
    steps = backwards(program)
    if any(side_of(choice.decision, use) == choice.side for use in steps):
        return True
    chosen = _called(choice)
    called = (_called(guard) for use in steps for guard in guards_of(program, use))
    return chosen is not None and any(
        chosen in (each, each.cls) for each in called if isinstance(each, Instance)
    )


def _called(guard: Guard) -> Value | None:
    choices = guard.decision.condition
    if guard.decision.kind == "choice" and isinstance(choices, Items) and guard.side is not None:
        return choices.values[guard.side]
    return None


def is_shared_file(program: Program, event: Save | Load) -> bool:
    """Whether the process is a rank, or is sure to become one, and its path is the same on every rank."""
    later = (each for each in program.events(Joining, event.process) if each.order > event.order)
    is_launched = event.process.boundary is not None and event.process.boundary.kind == "launcher"
    # A file that the first rank saves before Lightning starts the others is mostly found there by them.
    is_repeated = isinstance(event, Load) and lightning_fits(program, event)
    if not (
        event.is_by_rank
        or is_repeated
        or any(is_launched or _is_sure_with_others(program, each) for each in later)
    ):
        return False
    path = event.path
    if event.context.forward and event.context.forward.is_assumed and not isinstance(path, Const):
        return False  # the batch is made up, so a name that is taken from it cannot be told
    # A step that was read from a checkpoint is the same on every rank.
    restored = sum(
        {each.label for each in program.events(Load, event.process) if not traits_of(each.path) & BY_RANK}
    )
    own = BY_RANK | OUTPUT | LABELS & ~restored
    own |= OF_THE_MOMENT | UNIQUE_TO_MAIN if event.process.kind == "main" else 0
    given = [each for each in options(path) if each != Const(None)]
    # A setting of any name will do for a load, which fills the GPU from a buffer just as well.
    is_known = all(_is_a_path(each) or (isinstance(event, Load) and _is_a_setting(each)) for each in given)
    return bool(given) and not traits_of(path) & own and is_known


def lightning_fits(program: Program, event: Event) -> list[Signal]:
    """The calls that start Lightning's other ranks, in a run that also gets to this event."""
    fits = program.signals(Sign.RUNS_THE_SCRIPT_AGAIN, process=event.process)
    guards = list(guards_of(program, event)) if fits else []
    return [fit for fit in fits if all(side_of(each.decision, fit) in (None, each.side) for each in guards)]


def _is_sure_with_others(program: Program, joining: Joining) -> bool:
    """Whether every run that has several ranks makes this call."""
    return joining.has_others and all(each.means_ranks for each in guards_of(program, joining))


def _is_a_setting(value: Value) -> bool:
    if not isinstance(value, Unknown) or value.traits & FOREIGN:
        return False
    return value.hint.isidentifier() or value.hint == IN_MEMORY


def _is_a_path(value: Value) -> bool:
    if isinstance(value, Unknown):
        return bool(value.traits & SMALL) or (
            suggests("names_a_file", value.hint) and not value.hint.startswith("<")
        )
    return isinstance(value, (Text, External)) or (isinstance(value, Const) and value.value != "/dev/null")


def spelled(collective: Collective) -> str:
    return collective.name if " " in collective.name else f"`{collective.name}`"


def backwards(program: Program) -> list[Use]:
    return [use for use in program.events(Use) if use.kind == "backward" and use.ranks & OTHER_RANK]


def joining_notes(program: Program, event: Event) -> list[Note]:
    joinings = program.events(Joining, event.process)[:1]
    return [Note(each.site, "the process becomes a rank here", "boundary") for each in joinings]
