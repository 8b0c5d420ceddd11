"""Gather what a project's plan is made from."""

from __future__ import annotations

import posixpath
from functools import partial

from torchmp_lint.engine.database import Database
from torchmp_lint.project import planner
from torchmp_lint.project.commands import declared_commands
from torchmp_lint.project.plan import FilePlan
from torchmp_lint.syntax.index import FileIndex


def make_plan(database: Database) -> dict[str, FilePlan]:
    texts, own = database.read_project(), database.project.files
    commands = [command for name, text in texts.items() for command in declared_commands(name, text)]
    is_entry = partial(database.policy.is_entry, strict=bool(database.project.settings.strict))
    plan = planner.make_plan(_indexes(database), database.modules, database.knowledge, commands, is_entry)
    for outside in plan.keys() - own:
        plan[outside] = plan[outside]._replace(entries=[])
    return plan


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
