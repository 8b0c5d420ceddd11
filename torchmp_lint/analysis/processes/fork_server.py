"""What a fork server imports before it forks. Its children share whatever those imports made."""

from __future__ import annotations

from torchmp_lint.analysis.core.events import Start
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import Const, Key, constant, options
from torchmp_lint.syntax.places import Site

PRELOAD = Key("set_forkserver_preload")
"""A constant set of the project's files, in which `SCRIPT` stands for the script and all that it imports."""
SCRIPT = "__main__"
SHARED_IMPORTS = Key("imported by the fork server")
"""The same, in the state that a child begins with."""


def preloaded(m: Machine) -> frozenset[str]:
    asked = options(m.state.cell.get(PRELOAD, Const(frozenset({SCRIPT}))))
    files = frozenset.intersection(*(constant(option) for option in asked))
    # A file with relative imports is run with `-m`, and the server is then told of no script.
    is_run_by_name = m.entry.kind in ("script", "smoke test") and m.code.imports_relatively(m.entry.file)
    return files - {SCRIPT} if is_run_by_name else files


def is_shared(start: Start, made_at: Site) -> bool:
    """Whether what an import made at this place is one thing in all the children, rather than one in each."""
    files = constant(start.inherited.get(SHARED_IMPORTS)) or ()
    return SCRIPT in files or made_at.file in files
