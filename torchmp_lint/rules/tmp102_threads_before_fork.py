"""A process runs parallel CPU work, then forks a child that does too.

torch and numba keep a pool of OpenMP threads. A forked child inherits the pool but none of its threads, so
torch waits for them for ever, with no message, and numba kills the child. Loader workers are safe from
torch's pool, because they use one thread, but not from numba's. Python 3.14's fork server imports the script,
so work at module level counts there too.

It is not reported when `spawn` is pinned, or, for torch, when `torch.set_num_threads(1)` runs before the fork
or first in the child. `OMP_NUM_THREADS=1` does the same, but only if it is set before torch is imported.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import ParallelWork, Start
from torchmp_lint.analysis.core.process_state import THREADS_STARTED
from torchmp_lint.analysis.core.values import Mark
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import LOST_THREAD, Profile, forking, respawning
from torchmp_lint.rules.hazard import Hazard, Note

SYMPTOM = (
    "The children hang at their first large operation, with no message and no CPU use. With numba: "
    "Terminating: fork() called from a process already using GNU OpenMP, this is unsafe."
)
REPAIR = "start these processes with `spawn`, or call `torch.set_num_threads(1)` first in the child"
_ONE_THREAD = "call `torch.set_num_threads(1)` before that work, or first in the child"
_NUMBA_ERROR = "Terminating: fork() called from a process already using GNU OpenMP, this is unsafe."
_NUMBA_REPAIR = "start these processes with `spawn`, or compile the function without `parallel=True`"
PROFILE = Profile(
    fixes=("single_thread", "spawn_context"),
    fix_order=130,
    may_print_nothing=True,
    hang_order=0,
    hangs_in=LOST_THREAD,
    is_inherited=True,
)


def check(program: Program) -> Iterator[Hazard]:
    for start in program.events(Start):
        if start.method == "forkserver" and _import_fails_first(program):
            continue
        for work in program.events(ParallelWork, start.child):
            earlier = start.inherited.get(THREADS_STARTED[work.library])
            is_numba = work.library == "numba"
            if not isinstance(earlier, Mark) or (program.fell_back_to_cpu and not is_numba):
                continue
            hazard = Hazard(
                start.boundary.site,
                f"{work.library}'s threads are running when {start.boundary.label} forks its children, "
                f"which {'are killed' if is_numba else 'hang'} when they need them",
                [
                    Note(
                        earlier.site, f"{earlier.text} starts the threads in {forking.forker(start)}", "cause"
                    ),
                    Note(work.site, f"{work.text} needs them in the child"),
                ],
                start.method,
                outcome=None if is_numba else "hangs without a message",
                error=_NUMBA_ERROR if is_numba else "",
                help=_NUMBA_REPAIR if is_numba else _ONE_THREAD if forking.advice(start) else "",
                hints=respawning.hints(program, start) | {"work": (work.library,)},
                marks=respawning.marks(start),
            )
            yield forking.hedged(hazard, start.boundary)


def _import_fails_first(program: Program) -> bool:
    """Whether the server's import of the script starts processes, and so ends, before it does any work."""
    starts = [each.order for each in program.reimported(Start) if each.seen]
    return bool(starts) and all(work.order > starts[0] for work in program.reimported(ParallelWork))
