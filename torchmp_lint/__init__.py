"""Find PyTorch's multiprocessing traps without running the program."""

from torchmp_lint.engine import boundaries, check
from torchmp_lint.finding import (
    BoundaryReport,
    CheckResult,
    Crossing,
    EntryReport,
    Environment,
    FileProblem,
    Finding,
    Location,
    Related,
    Unfollowed,
)
from torchmp_lint.settings import Settings, SettingsError
from torchmp_lint.version import __version__

__all__ = [
    "BoundaryReport",
    "CheckResult",
    "Crossing",
    "EntryReport",
    "Environment",
    "FileProblem",
    "Finding",
    "Location",
    "Related",
    "Settings",
    "SettingsError",
    "Unfollowed",
    "__version__",
    "boundaries",
    "check",
]
