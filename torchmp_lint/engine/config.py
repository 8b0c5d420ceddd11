"""Read `[tool.torchmp-lint]`, lay the caller's settings over it, and validate both."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal

from torchmp_lint.engine.selection import adjusted, codes_for, selected_codes, unknown
from torchmp_lint.settings import PLATFORMS, SEVERITIES, START_METHODS, Settings, SettingsError
from torchmp_lint.source.file import SourceError, read_bytes

_TABLE = re.compile(r"torchmp[-_]?lint", re.IGNORECASE)
_KEY_ALIASES = {
    "start-method": "start-methods",
    "platform": "platforms",
    "extend-exclude": "exclude",
    "extend-ignore": "ignore",
}
_PLATFORM_ALIASES = {"darwin": "macos", "mac": "macos", "osx": "macos", "win32": "windows", "win": "windows"}
_ADDITIVE = ("exclude", "launchers", "loaders", "dataset_bases", "module_bases", "unpicklable", "collectives")


def resolve_settings(root: Path, given: Settings) -> Settings:
    """The settings for the project at `root`. In the result, `select` alone lists the codes that run.

    As in Ruff, a given `select` starts afresh, while a given `ignore` or `extend_select` adjusts the file's.
    """
    given = validated(given)
    stored = _read(given.config, is_named=True) if given.config else _read(root / "pyproject.toml")
    stored = replace(stored, requires_python=_required_python(root / "pyproject.toml"))
    values = _values(stored) | _values(given)
    for name in _ADDITIVE:
        if name in values:
            values[name] = _union(getattr(stored, name), getattr(given, name))
    if stored.per_file_ignores and given.per_file_ignores:
        values["per_file_ignores"] = {**stored.per_file_ignores, **given.per_file_ignores}
    if given.select is None:
        codes = adjusted(selected_codes(stored), given.extend_select or (), given.ignore or ())
    else:
        codes = selected_codes(given)
    return replace(Settings(**values), select=tuple(sorted(codes)), extend_select=None, ignore=None)


def validated(settings: Settings) -> Settings:
    """The same settings in their one spelling. A wrong value raises `SettingsError`."""
    values = _values(settings)
    if not isinstance(required := values.get("requires_python", ""), str):
        raise SettingsError(f'`requires_python` must be a string such as ">=3.14", not {required!r}')
    for name, value in values.items():
        if name not in ("config", "requires_python"):
            values[name] = _READERS[key := name.replace("_", "-")](key, value)
    return Settings(**values)


def _read(path: Path, *, is_named: bool = False) -> Settings:
    if not is_named and not path.exists():
        return Settings()
    try:
        text = _text_of(path)
        # Someone else's pyproject.toml need not even be valid, and most have nothing for us.
        if not is_named and "torchmp" not in text.lower():
            return Settings()
        table = _our_table(_parse_toml(text), is_named and Path(path).name != "pyproject.toml")
        settings = _from_table(table)
    except (SourceError, SettingsError) as error:
        raise SettingsError(f"{path}: {error}") from None
    return replace(settings, baseline=settings.baseline and Path(path).parent / settings.baseline)


def _required_python(path: Path) -> str | None:
    """The file is the project's packaging tool's to complain of, so a broken one requires nothing."""
    try:
        text = _text_of(path)
        project = _parse_toml(text).get("project") if "requires-python" in text else None
    except (SourceError, SettingsError):
        return None
    required = project.get("requires-python") if isinstance(project, dict) else None
    return required if isinstance(required, str) else None


def _text_of(path: Path) -> str:
    data = read_bytes(Path(path))
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def _parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", text))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"not valid TOML: {error}") from None


def _our_table(document: dict[str, Any], may_be_bare: bool) -> object:
    tools = document.get("tool")
    for tables in (tools if isinstance(tools, dict) else {}, document):
        for name, table in tables.items():
            if _TABLE.fullmatch(name):
                return table
            if tables is tools and name.lower().startswith("torchmp"):
                raise unknown("table", f"tool.{name}", ["tool.torchmp-lint"])
    return document if may_be_bare and tools is None else {}


def _from_table(table: object) -> Settings:
    if not isinstance(table, dict):
        raise SettingsError("`tool.torchmp-lint` must be a table")
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = written.lower().replace("_", "-")
        key = _KEY_ALIASES.get(key, key)
        if key not in _READERS:
            raise unknown("setting", written, [*_READERS, *_KEY_ALIASES])
        name = key.replace("-", "_")
        value = _READERS[key](written, value)
        if name in values and not isinstance(value, tuple):
            raise SettingsError(f"`{key}` is set twice")
        values[name] = _union(values[name], value) if name in values else value
    return Settings(**values)


def _values(settings: Settings) -> dict[str, Any]:
    return {
        field.name: value
        for field in fields(settings)
        if (value := getattr(settings, field.name)) is not None
    }


def _union(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*(first or ()), *(second or ()))))


def _strings(key: str, value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise SettingsError(f"`{key}` must be a string or a list of strings, not {value!r}")
    return tuple(item.strip() for item in items if item.strip())


def _words(key: str, value: object) -> tuple[str, ...]:
    return tuple(word for item in _strings(key, value) for word in re.findall(r"[^\s,]+", item))


def _selectors(key: str, value: object) -> tuple[str, ...]:
    selectors = _words(key, value)
    for selector in selectors:
        codes_for(selector)
    return selectors


def _per_file_selectors(key: str, value: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, Mapping):
        raise SettingsError(f'`{key}` must be a table such as {{ "tests/*" = ["TMP201"] }}, not {value!r}')
    return {pattern: _selectors(f"{key}.{pattern}", selectors) for pattern, selectors in value.items()}


def _choices(kind: str, known: tuple[str, ...], key: str, value: object) -> tuple[str, ...]:
    chosen = set()
    for word in _words(key, value):
        choice = _PLATFORM_ALIASES.get(word.lower(), word.lower())
        if choice not in known:
            raise unknown(kind, word, known)
        chosen.add(choice)
    if not chosen:
        raise SettingsError(f"`{key}` needs at least one of {', '.join(known)}")
    return tuple(choice for choice in known if choice in chosen)


def _dotted_names(key: str, value: object) -> tuple[str, ...]:
    names = _words(key, value)
    for name in names:
        if "." not in name or not all(part.isidentifier() for part in name.split(".")):
            raise SettingsError(
                f"`{key}` takes full dotted names such as `package.module.name`, not `{name}`"
            )
    return names


def _flag(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise SettingsError(f"`{key}` must be true or false, not {value!r}")
    return value


def _severity(key: str, value: object) -> str:
    if not isinstance(value, str):
        raise SettingsError(f"`{key}` must be one of {', '.join(SEVERITIES)}, not {value!r}")
    if value.strip().lower() not in SEVERITIES:
        raise unknown("severity", value, SEVERITIES)
    return value.strip().lower()


def _path(key: str, value: object) -> Path | Literal[False]:
    if value is False:
        return False
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise SettingsError(f"`{key}` must be the path of a file, not {value!r}")
    return Path(value)


def _count(key: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise SettingsError(f"`{key}` must be a whole number of 1 or more, not {value!r}")
    return value


_READERS: dict[str, Callable[[str, object], Any]] = {
    "select": _selectors,
    "extend-select": _selectors,
    "ignore": _selectors,
    "per-file-ignores": _per_file_selectors,
    "start-methods": lambda key, value: _choices("start method", START_METHODS, key, value),
    "platforms": lambda key, value: _choices("platform", PLATFORMS, key, value),
    "strict": _flag,
    "exclude": _strings,
    "force-exclude": _flag,
    "launchers": _dotted_names,
    "loaders": _dotted_names,
    "dataset-bases": _dotted_names,
    "module-bases": _dotted_names,
    "unpicklable": _dotted_names,
    "collectives": _dotted_names,
    "min-severity": _severity,
    "baseline": _path,
    "cache": _flag,
    "jobs": _count,
}
