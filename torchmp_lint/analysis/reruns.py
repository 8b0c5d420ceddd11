"""Decide which other environments a run stands for, so that it is repeated only where it could differ."""

from __future__ import annotations

from collections.abc import Collection

from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import (
    Action,
    CudaUse,
    ParallelWork,
    Reason,
    Send,
    Start,
    StartMethodClash,
    Transfer,
)
from torchmp_lint.analysis.core.host import Aspect
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import CUDA_STARTED, THREADS_STARTED
from torchmp_lint.analysis.core.values import Class, Function, Instance, Tensor, Value, instances, is_local
from torchmp_lint.analysis.models.torch.candidates import blind_start
from torchmp_lint.analysis.models.torch.loaders import worker_count
from torchmp_lint.analysis.processes.unpicklable import why_unpicklable
from torchmp_lint.analysis.program import Program
from torchmp_lint.finding import Environment

_PICKLING_HOOKS = ("__getstate__", "__reduce__", "__reduce_ex__")


def stood_for(
    m: Machine, program: Program, waiting: list[Environment], *, has_hazards: bool
) -> list[Environment]:
    """Those of `waiting` that need no run after this one, which was made in the first of them.

    A small run is repeated wherever something that it consulted differs. A large one is repeated only where
    its boundaries show that the difference may matter, and the rest is recorded as skipped.
    """
    aspects = set(m.host.consulted)
    if not _sends_or_starts(program) and not (m.entry.is_program or _has_idle_loader(program)):
        aspects &= {Aspect.PLATFORM}
    exact = [other for other in waiting if _agree(waiting[0], other, aspects, roughly=False)]
    if m.policy.repeats_exactly(m, has_hazards=has_hazards):
        return exact
    is_idle, roughly = _has_idle_loader(program), not _meets_server_state(m, program)
    if not has_hazards:
        chosen = (start.chosen_at for start in program.events(Start) if start.method in ("fork", "", None))
        if not (is_idle or any(chosen)):
            aspects.discard(Aspect.PLATFORM)
        if not _spawning_may_matter(m, program):
            aspects.discard(Aspect.START_METHOD)
    if roughly and not is_idle:
        aspects.discard(Aspect.CUDA)
    aspects |= program.asked
    alike = [other for other in waiting if _agree(waiting[0], other, aspects, roughly=roughly)]
    for other in alike:
        if other not in exact:
            m.policy.skip(m, m.nowhere, f"{other.start_method} on {other.platform}", Reason.ENVIRONMENT, 0)
    return alike


def sends_modules(program: Program) -> bool:
    """Whether a module may meet a child: a child holds one, or a loader's worker uses CUDA."""
    parcels = [parcel for start in program.events(Start) for parcel in start.held]
    parcels += [parcel for send in program.events(Send) for parcel in send.parcels]
    if any(isinstance(parcel.value, Instance) and parcel.value.is_module for parcel in parcels):
        return True
    return any(use.process.start and use.process.kind == "worker" for use in program.events(CudaUse))


def _agree(own: Environment, other: Environment, aspects: Collection[Aspect], *, roughly: bool) -> bool:
    """`roughly` overlooks how `forkserver` differs from `spawn`."""
    both_fork_or_not = (own.start_method == "fork") == (other.start_method == "fork")
    same = {
        Aspect.PLATFORM: own.platform == other.platform,
        Aspect.START_METHOD: both_fork_or_not if roughly else own.start_method == other.start_method,
        Aspect.CUDA: (own.platform == "macos") == (other.platform == "macos"),
    }
    return all(same[aspect] for aspect in aspects)


def _sends_or_starts(program: Program) -> bool:
    if any(program.events(kind) or program.reimported(kind) for kind in (Start, Send, StartMethodClash)):
        return True
    return any(transfer.context.serving for transfer in program.events(Transfer))


def _has_idle_loader(program: Program) -> bool:
    """A loader that is told to have no workers here may have some where the program takes another branch."""
    loaders = (loader for signal in program.signals(Action.LOADER) for loader in instances(signal.subject))
    return any("num_workers" in loader.cell and worker_count(loader) == 0 for loader in loaders)


def _spawning_may_matter(m: Machine, program: Program) -> bool:
    """Spawning imports the script again and pickles what forking inherits. Plain values survive that."""
    starts = program.events(Start)
    if blind_start(m) or any(start.method != "fork" for start in starts) or (starts and m.entry.is_program):
        return True
    return not all(_is_plain(parcel.value) for start in starts for parcel in start.held)


def _is_plain(value: Value) -> bool:
    if isinstance(value, (Function, Class)):
        return not is_local(value) and not (isinstance(value, Function) and value.wraps)
    if isinstance(value, Instance) and (value.is_module or defines(value.cls, *_PICKLING_HOOKS)):
        return False
    return not isinstance(value, Tensor) and why_unpicklable(value, "start") is None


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
    return any(each.process.kind == "reimport" for each in used) or bool(program.reimported(StartMethodClash))
