"""Which of Linux's two default start methods a project can meet, going by its `requires-python`."""

from __future__ import annotations

from functools import cache

_FIRST_WITH_FORKSERVER = 14
_LAST_MINOR, _LAST_PATCH = 30, 30


@cache
def linux_defaults(requires_python: str | None) -> tuple[str, ...]:
    """Both, unless the requirement is valid and rules one out."""
    if not requires_python:
        return ("fork", "forkserver")
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        allowed = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return linux_defaults(None)
    minors = {
        "fork": range(_FIRST_WITH_FORKSERVER - 1, -1, -1),
        "forkserver": range(_FIRST_WITH_FORKSERVER, _LAST_MINOR),
    }
    return tuple(
        method
        for method, numbers in minors.items()
        if any(f"3.{minor}.{patch}" in allowed for minor in numbers for patch in range(_LAST_PATCH))
    ) or linux_defaults(None)
