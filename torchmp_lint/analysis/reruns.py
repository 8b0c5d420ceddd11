"""Decide which other environments a run stands for, so that it is repeated only where it could differ.

The first run is one that spawns. Its children do all that forked ones would, and it also pickles and imports,
so it usually shows that forking can add nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.events import (
    Action,
    CudaUse,
    Difference,
    MissingName,
    ParallelWork,
    Reason,
    Send,
    Start,
    StartMethodClash,
    Transfer,
)
from torchmp_lint.analysis.core.host import Aspect
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.process_state import CUDA_STARTED, THREADS_STARTED
from torchmp_lint.analysis.core.values import Instance, Unknown, instances
from torchmp_lint.analysis.core.work import Detail
from torchmp_lint.analysis.models.torch.loaders import worker_count
from torchmp_lint.analysis.program import Program
from torchmp_lint.finding import Environment
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site


def running_order(environments: Collection[Environment]) -> list[Environment]:
    """A Mac goes last, because it is the one without CUDA."""
    return sorted(
        environments,
        key=lambda each: (each.platform == "macos", each.start_method == "fork", each.platform != "linux"),
    )


def stood_for(
    m: Machine, programs: Sequence[Program], waiting: list[Environment], *, has_hazards: bool
) -> list[Environment]:
    """Those of `waiting` that need no run after this one, which was made in the first of them.

    `programs` are the run itself, and then its trials of candidate datasets. A small run is repeated wherever
    something that it consulted differs. A large one is repeated only where its boundaries show that the
    difference may matter, and the rest is recorded as skipped.
    """
    own, program, aspects = waiting[0], programs[0], {Aspect.PLATFORM, *m.host.consulted}
    is_idle = _has_idle_loader(m, program)
    if not (_sends_or_starts(program) or m.entry.is_program or is_idle):
        aspects &= {Aspect.PLATFORM, Aspect.MPS}
    exact = [other for other in waiting if m.host.is_like(other, aspects)]
    if m.policy.repeats_exactly(m, has_hazards=has_hazards):
        return exact
    starts = program.events(Start)
    # A program that looks at the default may start its children in another way under another one.
    is_by_name = Aspect.METHOD_NAME in aspects and bool(starts or is_idle)
    aspects.discard(Aspect.METHOD_NAME)
    if not (has_hazards or is_idle or any(s.chosen_at for s in starts if s.method in ("fork", ""))):
        if starts:
            aspects.add(Aspect.WINDOWS)
        aspects -= {Aspect.PLATFORM, Aspect.MPS}
    if not _meets_server_state(m, program):
        if Aspect.START_METHOD in aspects and (
            is_by_name or own.start_method == "fork" or any(_forking_may_matter(m, each) for each in programs)
        ):
            aspects.add(Aspect.FORK)
        aspects.discard(Aspect.START_METHOD)
    if not is_idle:
        aspects.discard(Aspect.CUDA)
    alike = [other for other in waiting if m.host.is_like(other, aspects)]
    for other in alike:
        if other not in exact:
            m.policy.skip(m, m.nowhere, f"{other.start_method} on {other.platform}", Reason.ENVIRONMENT, 0)
    return alike


def later_details(m: Machine, program: Program) -> dict[bool, Detail]:
    """How closely an entry's later runs look at its models, by whether they fork."""
    parcels = [parcel for start in program.events(Start) for parcel in start.held]
    parcels += [parcel for send in program.events(Send) for parcel in send.parcels]
    sends_modules = any(isinstance(parcel.value, Instance) and parcel.value.is_module for parcel in parcels)
    is_used = any(use.process.kind == "worker" for use in program.events(CudaUse))
    detail = m.policy.later_detail(m, sends_modules=sends_modules or is_used)
    # A model's pass may be what starts CUDA or the threads in the parent.
    return {False: detail, True: Detail.ALL if _meets_parents_state(program) else detail}


def _sends_or_starts(program: Program) -> bool:
    if any(program.events(kind) or program.reimported(kind) for kind in (Start, Send, StartMethodClash)):
        return True
    return any(transfer.context.serving for transfer in program.events(Transfer))


def _has_idle_loader(m: Machine, program: Program) -> bool:
    """A loader that is told to have no workers here may have some where the program takes another branch."""
    loaders = (loader for signal in program.signals(Action.LOADER) for loader in instances(signal.subject))
    idle = {each.site for each in loaders if "num_workers" in each.cell and worker_count(each) == 0}
    built = {each.site for each in m.log.made if each.kind == "loader"} if idle else set()
    return not all(_is_always_idle(m, site, built) for site in idle)


def _is_always_idle(m: Machine, site: Site, built: Collection[Site]) -> bool:
    """Whether the call spells out its 0, and the run has made each like call that stands beside it."""
    own = surroundings.node_at(m, site)
    if not (isinstance(own, ir.Call) and ("num_workers", ir.Literal(0)) in own.keywords):
        return False
    chunk = site.file, site.chunk
    calls = (each for each in walk(m.code.block(*chunk)) if isinstance(each, ir.Call))
    others = (each for each in calls if getattr(each.callee, "name", "") == getattr(own.callee, "name", ""))
    return all(Site(*chunk, each.at) in built for each in others)


def _forking_may_matter(m: Machine, program: Program) -> bool:
    """Whether a child would use something that a fork inherits, or would find other globals there."""
    starts, default = program.events(Start), m.host.start_method
    if _meets_parents_state(program) or any(each.context.serving for each in program.events(Transfer)):
        return True
    if all((program.signals(Action.LOADS_AS_SAVED), program.events(CudaUse))):
        return True
    if any(start.chosen_at and start.method == default for start in starts):
        return True  # what the choice brings about could not be told from what the default does
    held = (each for start in starts for parcel in start.held for each in instances(parcel.value))
    if any(each.notes.method == default for each in held):
        return True  # a lock or queue is made for the default method
    children = {start.child for start in starts if start.may_be_by_default}
    reads = [*program.events(MissingName), *(read for read in program.events(Difference) if read.differs)]
    uses = [use for use in program.signals(Action.USE, Action.DRAW) if use.process in children]
    used = {each.site for use in uses for each in instances(use.subject)}
    return any(read.process in children for read in reads) or any(
        each.site in used and each.process.kind != "worker" for each in m.log.made
    )


def _meets_parents_state(program: Program) -> bool:
    """Whether a child that is started by the default method may use CUDA or the threads."""
    by_default = [start for start in program.events(Start) if start.may_be_by_default]
    users = {event.process.start for event in (*program.events(CudaUse), *program.events(ParallelWork))}
    is_open = program.strict or program.signals(Action.GPU_BY_DEFAULT)
    return any(
        is_open or start in users or any(isinstance(target, Unknown) for target in start.targets)
        for start in by_default
    )


def _meets_server_state(m: Machine, program: Program) -> bool:
    """Whether a child uses what the script's import made, which a `forkserver` would share."""
    imported = {key for imports in m.interpreters.spawned.values() for key in imports.state.cell}
    if CUDA_STARTED in imported and any(use.process.start for use in program.events(CudaUse)):
        return True
    if any(
        work.process.start and THREADS_STARTED[work.library] in imported
        for work in program.events(ParallelWork)
    ):
        return True
    used = (each for signal in program.signals(Action.USE, Action.DRAW) for each in instances(signal.subject))
    return any(each.process.kind == "reimport" for each in used) or bool(
        program.reimported(StartMethodClash) or program.reimported(MissingName)
    )
