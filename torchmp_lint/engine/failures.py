"""Turn a fault of the tool's own into a message, so that it costs one entry or file and not the run."""

from __future__ import annotations

import os


def describe_failure(error: Exception) -> str:
    """With `TORCHMP_LINT_DEBUG` set, this raises the error again instead."""
    if os.environ.get("TORCHMP_LINT_DEBUG"):
        raise error
    return f"internal error, please report it: {type(error).__name__}: {error}"
