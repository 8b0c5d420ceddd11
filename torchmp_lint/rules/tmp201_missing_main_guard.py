"""Importing the script starts processes, because the code is not under a main guard.

A spawned child begins by importing the script. Whatever is not under `if __name__ == "__main__":` runs again
there, and the child tries to start children of its own. Python stops it; a `Pool` then replaces it for ever,
and a loader may hang.

It is a warning when a script without a guard hands a loader with workers to code that is not known.
It is not reported when `fork` is pinned, when a loader or executor is only built, or in a notebook.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Difference, GlobalRead, Start
from torchmp_lint.analysis.core.values import Class, Function, Instance
from torchmp_lint.analysis.program import SPAWNED, Program
from torchmp_lint.rules import Profile, forking
from torchmp_lint.rules.hazard import Hazard, start_notes
from torchmp_lint.syntax.places import Site

SYMPTOM = (
    "RuntimeError: An attempt has been made to start a new process before the current process has "
    "finished its bootstrapping phase."
)
REPAIR = 'move the script\'s work under `if __name__ == "__main__":`'
PROFILE = Profile(
    fixes=("main_guard", "compute_on_first_use"), fix_order=70, hang_order=5, is_about_importing=True
)


def check(program: Program) -> Iterator[Hazard]:
    by_file: dict[str, dict[Site, Start]] = {}
    made = [
        each for each in program.reimported(Start) if each.method in SPAWNED and each.boundary.imports_main
    ]
    for start in [each for each in made if each.seen] or made:
        site = start.module_level_site
        by_file.setdefault(site.file, {}).setdefault(site, start)
    for file, starts in by_file.items():
        site, start = next(iter(starts.items()))
        read = {event.name for event in program.events(GlobalRead) if event.site.file == file}
        is_script = file == program.entry_file
        hazard = Hazard(
            site,
            f"this starts processes whenever the file is imported, and each spawned child imports "
            f"{'it' if is_script else 'it through the script'}",
            start_notes(start),
            start.method,
            error=SYMPTOM.removeprefix("RuntimeError: "),
            help="" if is_script else "move this into a function, and call it under the script's main guard",
            hints={"child_globals": tuple(sorted(read)), **_hints(program, file)},
            marks={"starts": tuple(starts), **_marks(program, file)},
        )
        if not start.seen:
            hazard.severity, hazard.outcome = "warning", "would fail once that call iterates the loader"
        hedged = [forking.hedged(hazard, each.boundary) for each in starts.values()]
        yield hazard if hazard in hedged else hedged[0]


def _hints(program: Program, file: str) -> dict[str, tuple[str, ...]]:
    elsewhere = {event.name for event in program.events(GlobalRead) if event.site.file != file}
    kinds = {start.boundary.kind for start in program.events(Start)}
    return {"other_globals": tuple(sorted(elsewhere)), "kinds": tuple(sorted(kinds))}


def _marks(program: Program, file: str) -> dict[str, tuple[Site, ...]]:
    """For the guard: the code that children get, what changes what they read, and what differs anyway."""
    values = [parcel.value for _, parcel in program.pickled()]
    code = [value.cls if isinstance(value, Instance) else value for value in values]
    differences = program.events(Difference)
    statements = (change.statement for read in differences for change in read.changes)
    return {
        "sent": tuple(dict.fromkeys(each.site for each in code if isinstance(each, (Function, Class)))),
        "changes": tuple(dict.fromkeys(site for site in statements if site and site.file == file)),
        "varying": tuple(dict.fromkeys(read.definition for read in differences if read.varies)),
    }
