"""`set_start_method` runs when the start method is already fixed.

It may be called once, before anything has used the default: making a queue or a pool, or iterating a loader
with workers, is enough to fix that. So is a tqdm bar, a parallel numba function or importing torchrl. A
spawned child has its method set before it imports the script, so a call outside the main guard fails there;
only Python 3.14's fork server imports the script first.

It is not reported with `force=True`, when the error is caught, or after a check of
`get_start_method(allow_none=True)`.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import StartMethodClash
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note

SYMPTOM = "RuntimeError: context has already been set"
REPAIR = "call it once, first thing under the main guard, or use `get_context(...)` where the processes start"
_EARLIER = "call it before that, pass `force=True`, or use `get_context(...)` where the processes start"
PROFILE = Profile(fixes=("set_start_method_once",), fix_order=80)


def check(program: Program) -> Iterator[Hazard]:
    for clash in program.events(StartMethodClash) + program.reimported(StartMethodClash):
        on_import = clash.process.kind == "reimport"
        yield Hazard(
            clash.site,
            "this runs again when a spawned child imports the file, and the start method is fixed by then"
            if on_import
            else "the start method is already fixed when this runs",
            [
                Note(
                    clash.earlier.site,
                    clash.earlier.text or "the child's method is set here",
                    "boundary" if on_import else "step",
                )
            ],
            help="" if on_import else _EARLIER,
            error="context has already been set",
            hints={"why": ("reimport" if on_import else "already-set",)},
        )
