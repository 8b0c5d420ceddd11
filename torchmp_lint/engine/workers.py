"""Do one job for each of many files, in several processes when there are enough to pay for it."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from torchmp_lint.engine import garbage
from torchmp_lint.engine.database import Database
from torchmp_lint.engine.deep_stack import on_deep_stack

Result = TypeVar("Result")
Task = tuple[int, str]
"""A database's number, and one of its files."""
_BATCH = 12
_MOST_ON_WINDOWS = 61


def count(wanted: int | None, worthwhile: int) -> int:
    if wanted is None:
        # Without fork, workers import the caller's script, which may have no main guard.
        wanted = (os.cpu_count() or 1) if is_our_command() else 1
        if sys.platform == "linux":
            wanted = len(os.sched_getaffinity(0))
    return min(wanted, worthwhile, _MOST_ON_WINDOWS if sys.platform == "win32" else wanted)


def is_our_command() -> bool:
    """Whether this process is `torchmp-lint` or `python -m torchmp_lint`."""
    script = Path(sys.argv[0] if sys.argv else "")
    return script.stem == "torchmp-lint" or script.parts[-2:] == ("torchmp_lint", "__main__.py")


def run(
    job: Callable[[Database, str], Result],
    databases: Sequence[Database],
    tasks: Sequence[Task],
    workers: int,
    alone: int = 0,
) -> Iterator[tuple[Task, Result]]:
    """The first `alone` tasks are handed out one by one, and the others in batches."""
    left = dict.fromkeys(tasks)
    batches = [tasks[start : start + 1] for start in range(alone)]
    batches += [tasks[start : start + _BATCH] for start in range(alone, len(tasks), _BATCH)]
    for task, result in _in_parallel(job, databases, batches, workers) if workers > 1 else ():
        del left[task]
        yield task, result
    for task in left:
        yield task, _run_one(job, databases, task)
    _save_lowered(databases, list(left))


def _run_one(job: Callable[[Database, str], Result], databases: Sequence[Database], task: Task) -> Result:
    garbage.collect_if_due()
    return on_deep_stack(partial(job, databases[task[0]], task[1]))


def _save_lowered(databases: Sequence[Database], tasks: Sequence[Task]) -> None:
    for number in {number for number, _ in tasks}:
        on_deep_stack(databases[number].files.save_lowered)


def _in_parallel(
    job: Callable[[Database, str], Result],
    databases: Sequence[Database],
    batches: list[Sequence[Task]],
    workers: int,
) -> Iterator[tuple[Task, Result]]:
    """As many results as the pool gives; if it cannot start or breaks, the caller does the rest."""
    import multiprocessing
    import threading
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed

    can_fork = sys.platform == "linux"
    if multiprocessing.current_process().daemon or (can_fork and threading.active_count() > 1):
        return
    context = multiprocessing.get_context("fork" if can_fork else "spawn")
    try:
        pool = ProcessPoolExecutor(workers, context, _set_up_worker, (databases,))
    except (OSError, NotImplementedError):
        return
    try:
        pending = {pool.submit(_run_batch, job, batch): batch for batch in batches}
        for done in as_completed(pending):
            yield from zip(pending.pop(done), done.result(), strict=True)
    except (BrokenExecutor, OSError):
        return
    finally:
        pool.shutdown(cancel_futures=True)


_worker_databases: list[Database] = []


def _set_up_worker(databases: Sequence[Database]) -> None:
    import signal
    import threading

    gc.disable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _worker_databases[:] = databases
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    """A worker that outlived a killed parent would hold the output open, and its reader would hang."""
    import multiprocessing

    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_batch(job: Callable[[Database, str], Result], batch: Sequence[Task]) -> list[Result]:
    results = [_run_one(job, _worker_databases, task) for task in batch]
    _save_lowered(_worker_databases, batch)
    return results
