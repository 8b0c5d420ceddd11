"""Gather what a project's plan is made from."""

from __future__ import annotations

import posixpath
from bisect import bisect_left
from functools import partial

from torchmp_lint.engine.database import Database
from torchmp_lint.engine.failures import describe_failure
from torchmp_lint.project import planner
from torchmp_lint.project.commands import declared_commands
from torchmp_lint.project.plan import FilePlan
from torchmp_lint.syntax.index import EMPTY_INDEX, FileIndex


def make_plan(database: Database) -> tuple[dict[str, FilePlan], bool]:
    """The plan, and whether it is whole. A file on which the planner fails is reported and left out."""
    texts, own = database.read_project(), database.project.files
    commands = [command for name, text in texts.items() for command in declared_commands(name, text)]
    is_entry = partial(database.policy.is_entry, strict=bool(database.project.settings.strict))
    indexes, is_whole = _indexes(database), True
    files = list(indexes)

    def attempt(count: int) -> dict[str, FilePlan] | str:
        """The plan if only the first `count` files had any code, or else what has gone wrong."""
        given = indexes | dict.fromkeys(files[count:], EMPTY_INDEX)
        try:
            return planner.make_plan(given, database.modules, database.knowledge, commands, is_entry)
        except Exception as error:
            if not count:
                raise
            return describe_failure(error)

    while isinstance(plan := attempt(len(files)), str):
        count = bisect_left(range(len(files)), True, key=lambda count: isinstance(attempt(count), str))
        database.files.give_up(files[count - 1], plan)
        indexes[files[count - 1]], is_whole = EMPTY_INDEX, False
    for outside in plan.keys() - own:
        plan[outside] = plan[outside]._replace(entries=[])
    return plan, is_whole


def _indexes(database: Database) -> dict[str, FileIndex]:
    """Those of the project's files, and of the excluded or unnamed files that they import."""
    indexes = {file: database.files.index(file) for file in database.project.files}
    modules, files, seen = database.modules, list(indexes), set()
    for file in files:
        folder = posixpath.dirname(file)
        for module, name, _, _ in indexes[file].imports:
            if (module, name, folder) in seen:
                continue
            seen.add((module, name, folder))
            target = modules.resolve(module, name, folder, folder)
            for imported in modules.run_by(target, module, name) if target else ():
                if imported.file and imported.file not in indexes:
                    indexes[imported.file] = database.read_shape(imported.file)
                    files.append(imported.file)
    return indexes
