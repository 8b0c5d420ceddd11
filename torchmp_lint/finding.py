"""The plain results that every layer shares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Applicability = Literal["safe", "unsafe"]
Severity = Literal["error", "warning"]
Role = Literal["boundary", "cause", "step"]


class Environment(NamedTuple):
    """A platform, and the start method that a program gets there unless it pins one."""

    platform: str
    start_method: str


@dataclass(frozen=True)
class Location:
    """A span of source. Lines and columns count characters from 1; the end column is exclusive.

    In a notebook, `cell` counts from 1, Markdown cells included, and lines count within the cell.
    """

    path: Path
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None
    line_text: str = field(default="", compare=False)

    @property
    def order(self) -> tuple[str, int, int, int]:
        return (str(self.path), self.cell or 0, self.line, self.column)


@dataclass(frozen=True)
class Related:
    """Another place that takes part in a finding. `# noqa` works at a boundary or a cause, not at a step."""

    location: Location
    message: str
    role: Role = "step"
    is_in_config: bool = field(default=False, compare=False)
    """Whether it is the line of a config that names the code. Not part of the public interface."""


@dataclass(frozen=True)
class Finding:
    """One cause of one failure, placed where the repair goes."""

    code: str
    name: str
    message: str
    location: Location
    related: tuple[Related, ...] = ()
    consequence: str = ""
    """What happens and where, such as "fails under spawn (macOS, Windows)"."""
    error: str = ""
    """The text that the failing program prints, if it prints any."""
    help: str = ""
    environments: tuple[Environment, ...] = ()
    """The checked environments in which it happens."""
    fix: Applicability | None = None
    """Whether a repair exists. `check` leaves this unset; the fixes fill it in."""
    hints: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)
    """Names that a repair needs. Not part of the public interface."""
    marks: Mapping[str, tuple[Location, ...]] = field(default_factory=dict, compare=False)
    """Places that a repair needs. Not part of the public interface."""
    severity: Severity = "error"
    """An error if a program in sight meets the failure, a warning if the code only holds the hazard."""
    owner: str = field(default="", compare=False)
    """The class in which it lies, or else the function, if any. Not part of the public interface."""
    fix_reason: str = field(default="", compare=False)
    """Why its fix is unsafe, or why the rule's fix is withheld here. The fixes fill it in."""


@dataclass(frozen=True)
class FileProblem:
    """A file that was needed and could not be read, parsed or written."""

    path: Path
    message: str
    is_internal: bool = False
    """Whether the fault is the tool's own."""
    cell: int | None = None
    """The one cell of a notebook that was left out, if the others were checked."""


@dataclass(frozen=True)
class Unfollowed:
    """A boundary that the analysis could not follow, so that silence says nothing of it."""

    label: str
    location: Location
    reasons: tuple[str, ...]


@dataclass(frozen=True)
class CheckResult:
    findings: tuple[Finding, ...] = ()
    problems: tuple[FileProblem, ...] = ()
    files: tuple[Path, ...] = ()
    """The files that were named or lie under a named folder, less the excluded ones."""
    boundaries_checked: int = 0
    unfollowed: tuple[Unfollowed, ...] = ()
    """The other boundaries."""
    baselined: int = 0
    """How many findings a baseline has hidden."""
    in_other_files: int = 0
    """How many the named files' code runs into, whose cause and boundary are both in other files."""


@dataclass(frozen=True)
class Crossing:
    """Something that a boundary sends to another process, or a place where the analysis lost track."""

    text: str
    location: Location | None = None


@dataclass(frozen=True)
class BoundaryReport:
    """A place where processes start or values are sent, as `torchmp-lint boundaries` shows it."""

    label: str
    location: Location
    start_methods: tuple[str, ...]
    crossings: tuple[Crossing, ...] = ()
    lost: tuple[Crossing, ...] = ()


@dataclass(frozen=True)
class EntryReport:
    """The boundaries that one script, function or class reaches."""

    path: Path
    name: str
    """The function or class; empty for the script itself."""
    boundaries: tuple[BoundaryReport, ...]
    budget_spent: bool = False
    skips: tuple[Crossing, ...] = ()
    """What the analysis left out, and why."""
