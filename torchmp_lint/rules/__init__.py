"""The rules: one file each, named `tmp<number>_<name>.py`.

The file names are the catalogue, so listing the rules imports none of them and start-up stays quick.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchmp_lint.analysis.program import Program
    from torchmp_lint.rules.hazard import Hazard
    from torchmp_lint.syntax.places import Site

RULE_NAMES: dict[str, str] = {
    file[:6].upper(): file[7:-3].replace("_", "-")
    for file in sorted(os.listdir(os.path.dirname(__file__)))
    if file.startswith("tmp") and file.endswith(".py")
}
"""Each rule's name by its code."""
LOST_THREAD = "<lost thread>"
"""For `Profile.hangs_in`: a child waits, outside Python, for a thread that its fork left behind."""


@dataclass(frozen=True)
class Profile:
    """What the other commands need to know of a rule. A rule's file may give one, as `PROFILE`."""

    fixes: tuple[str, ...] = ()
    """The files in `fixes/repairs` that can mend it, best first."""
    fix_order: int = 0
    """Lower goes first: the guard must know every definition that children import, and a change of start
    method comes once the program can be spawned."""
    errors: tuple[str, ...] = ()
    """Text that, in a traceback, names this rule alone. `explain/signs.toml` weighs what several share."""
    may_print_nothing: bool = False
    """It can hang or corrupt data with no error of its own."""
    gives_wrong_results: bool = False
    """A run shows it only if the program checks its results."""
    hang_order: int | None = None
    """Its place among the rules that may lie behind a hang, if it is one of them."""
    hangs_in: str = ""
    """A function, or part of a path, in which a hanging process is sure to mean this rule."""
    gpus: int = 0
    """How many it takes to show it."""
    needs_windows: bool = False
    is_inherited: bool = False
    """It comes of state that a forked child inherits, so also of what a fork server has imported."""
    is_about_importing: bool = False
    """It comes of a child importing the script, which a notebook's child cannot do."""
    needs_passes: bool = False
    """Whether it reports that no pass does something, which a run that leaves passes out cannot tell."""
    follows_from_the_class: bool = False
    """A dataset's class alone shows it, under any start method, so it is reported for a candidate too."""
    evidence: Callable[[Program], Mapping[str, tuple[Site, str]]] | None = None
    """Gives the facts that its hazards in other entries may need, each with a place and a note for it."""


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    summary: str
    """One sentence: the first line of the file's docstring."""
    explanation: str
    """Why it happens, in Markdown: the rest of the docstring."""
    symptom: str
    """The error as users see it, or what they notice when there is none."""
    repair: str
    check: Callable[[Program], Iterable[Hazard]]
    profile: Profile


@cache
def load_rule(code: str) -> Rule:
    name = RULE_NAMES[code]
    module = importlib.import_module(f"{__name__}.{code.lower()}_{name.replace('-', '_')}")
    summary, _, explanation = (module.__doc__ or "").strip().partition("\n")
    profile = getattr(module, "PROFILE", Profile())
    return Rule(
        code, name, summary, explanation.strip(), module.SYMPTOM, module.REPAIR, module.check, profile
    )


def all_rules() -> list[Rule]:
    return [load_rule(code) for code in RULE_NAMES]
