"""The plain settings that every layer shares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

START_METHODS = ("fork", "forkserver", "spawn")
PLATFORMS = ("linux", "macos", "windows")
SEVERITIES = ("warning", "error")


class SettingsError(ValueError):
    """A setting, option or path is wrong. The message names it."""


@dataclass(frozen=True)
class Settings:
    """What to check and how. A field left at `None` takes the project's setting, or else the default."""

    select: tuple[str, ...] | None = None
    extend_select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] | None = None
    per_file_ignores: Mapping[str, tuple[str, ...]] | None = None
    start_methods: tuple[str, ...] | None = None
    platforms: tuple[str, ...] | None = None
    strict: bool | None = None
    exclude: tuple[str, ...] | None = None
    force_exclude: bool | None = None
    launchers: tuple[str, ...] | None = None
    """Dotted names of functions that run their first argument in new processes."""
    loaders: tuple[str, ...] | None = None
    """Dotted names of classes that behave as `DataLoader`."""
    dataset_bases: tuple[str, ...] | None = None
    module_bases: tuple[str, ...] | None = None
    unpicklable: tuple[str, ...] | None = None
    """Dotted names of classes and functions whose results cannot be pickled."""
    cache: bool | None = None
    jobs: int | None = None
    config: Path | None = None
    """A TOML file to read in place of each project's `pyproject.toml`."""
    collectives: tuple[str, ...] | None = None
    """Dotted names of functions that every rank must call."""
    min_severity: str | None = None
    baseline: Path | Literal[False] | None = None
    """A file of known findings, which are left out. `False` sets the project's own aside."""
    requires_python: str | None = None
    """As under `[project]`, from where it is read."""
