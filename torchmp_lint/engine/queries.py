"""The questions that a check asks of a project: its plan, and the results of each file's entries."""

from __future__ import annotations

import posixpath
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

from torchmp_lint.engine import garbage, workers
from torchmp_lint.engine.database import Database
from torchmp_lint.engine.deep_stack import on_deep_stack
from torchmp_lint.engine.files import FileState
from torchmp_lint.engine.memo import Sealed
from torchmp_lint.engine.named_configs import possible_readers
from torchmp_lint.engine.results import FileResult, Standing
from torchmp_lint.project.plan import FilePlan, closure
from torchmp_lint.syntax.index import FileIndex

Progress = Callable[[int, int], None]
_PLAN = "<plan>"
_ENTRY = "\0"
"""A question is a file, or a file and the name of one entry with this between them."""
_FILES_TO_INDEX_PER_WORKER = 150
FILES_PER_WORKER = 24
_PROGRAMS_PER_WORKER = 1 if sys.platform == "linux" else 3
"""A worker that is not forked must import everything again."""


def load_plans(databases: Sequence[Database], jobs: int | None) -> None:
    unknown = [
        (number, file)
        for number, database in enumerate(databases)
        for file in database.project.files
        if not database.files.is_known(file)
    ]
    count = workers.count(jobs, len(unknown) // _FILES_TO_INDEX_PER_WORKER)
    for (number, file), indexed in workers.run(_index, databases, unknown, count):
        databases[number].files.add(file, *indexed)
    for database in databases:
        on_deep_stack(partial(_load_plan, database))


def _index(database: Database, file: str) -> tuple[FileState, FileIndex]:
    return database.files.read(file)


def _load_plan(database: Database) -> None:
    plan = database.memo.answer(database, _PLAN)
    if plan is None:
        from torchmp_lint.engine.planning import make_plan

        with database.recording() as reads:
            plan, is_whole = make_plan(database)
        if is_whole:
            database.remember(_PLAN, plan, database.seal(reads))
    database.plan = {file: FilePlan(*fields) for file, fields in plan.items()}


def concerned(plan: Mapping[str, FilePlan], named: Collection[str]) -> list[str]:
    """The files whose entries can have something to say about the named ones."""
    files = closure(named, lambda file: (*plan[file].importers, *plan[file].readers) if file in plan else ())
    if any(plan[file].on_import for file in named if file in plan):
        # What a module does on import is done before every entry in a package that imports it.
        packages = tuple(
            file.removesuffix("__init__.py") for file in files if posixpath.basename(file) == "__init__.py"
        )
        files.update(file for file in plan if file.startswith(packages))
    return [file for file, own in plan.items() if own.entries and file in files]


def results_for(
    requests: Sequence[tuple[Database, Collection[str]]], jobs: int | None, progress: Progress | None
) -> list[dict[str, FileResult]]:
    """For each project, the results of all the files that concern the named ones."""
    databases = [database for database, _ in requests]

    def files() -> list[list[str]]:
        return [concerned(each.plan, {*named, *possible_readers(each, named)}) for each, named in requests]

    return _answers(databases, on_deep_stack(files), jobs, progress)


def try_candidates(
    databases: Sequence[Database], results: Sequence[dict[str, FileResult]], jobs: int | None
) -> None:
    """Where no caller speaks for an entry, replace its result by one in which the candidates were tried."""
    waiting = [
        {f"{file}{_ENTRY}{entry['name']}": (file, entry) for file, entry in standing.awaiting_candidates()}
        for standing in map(Standing, (each.plan for each in databases), results)
    ]
    for found, asked, answers in zip(results, waiting, _answers(databases, waiting, jobs, None), strict=True):
        for question, (file, entry) in asked.items():
            before, tried = found[file], answers[question]
            found[file] = FileResult(
                [(tried.entries or [entry])[0] if each is entry else each for each in before.entries],
                before.problems | tried.problems,
                before.failures + tried.failures,
            )


def _answers(
    databases: Sequence[Database],
    questions: Sequence[Collection[str]],
    jobs: int | None,
    progress: Progress | None,
) -> list[dict[str, FileResult]]:
    results: list[dict[str, FileResult]] = [{} for _ in databases]
    missing: list[tuple[int, str]] = []

    def look_up() -> None:
        for number, database in enumerate(databases):
            for question in questions[number]:
                if (fields := database.memo.answer(database, question)) is None:
                    missing.append((number, question))
                else:
                    results[number][question] = FileResult(*fields)

    on_deep_stack(look_up)
    if not missing:
        return results
    # A program often takes as long as dozens of other files, so each is a batch of its own, and goes first.
    programs = [task for task in missing if _has_program(databases[task[0]], task[1])]
    missing = list(dict.fromkeys([*programs, *missing]))
    # flake8 checks file after file, and a program that calls us should not fork for so little.
    for_programs = len(programs) // _PROGRAMS_PER_WORKER if workers.is_our_command() else 0
    count = workers.count(jobs, len(missing) // FILES_PER_WORKER + for_programs)
    if count > 1:
        # Imported once here, rather than once in each worker.
        import torchmp_lint.engine.running
        import torchmp_lint.syntax.parse  # noqa: F401
    left = Counter(number for number, _ in missing)
    for done, ((number, question), (result, reads)) in enumerate(
        workers.run(_analyse, databases, missing, count, alone=len(programs)), 1
    ):
        results[number][question] = result
        if count > 1:
            databases[number].revisit(reads)
        if not result.failures:
            databases[number].remember(question, result, reads)
        left[number] -= 1
        if not left[number] and len(databases) > 1:
            on_deep_stack(databases[number].release)
            garbage.collect_all()
        if progress:
            progress(done, len(missing))
    return results


def _has_program(database: Database, question: str) -> bool:
    entries = database.plan[question].entries if _ENTRY not in question else ()
    return any(kind in ("script", "command") for kind, *_ in entries)


def _analyse(database: Database, question: str) -> tuple[FileResult, Sealed]:
    from torchmp_lint.engine.running import analyse_file, analyse_with_candidates

    file, _, name = question.partition(_ENTRY)
    with database.recording() as reads:
        result = analyse_with_candidates(database, file, name) if name else analyse_file(database, file)
    return result, database.seal(reads)


def save(database: Database) -> None:
    def can_be_asked(question: str) -> bool:
        return question == _PLAN or question.partition(_ENTRY)[0] in database.plan

    database.memo.save(database.files.rows(), can_be_asked)
