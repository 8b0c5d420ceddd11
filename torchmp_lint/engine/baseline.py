"""Record the findings that a code base has today, so that later runs report only new ones."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchmp_lint.finding import CheckResult, Finding
from torchmp_lint.settings import SettingsError
from torchmp_lint.source.project import project_root

FORMAT_VERSION = 1
_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|#.*""")


class _Entry(NamedTuple):
    """A finding without its position, so that it survives moved lines."""

    path: str
    code: str
    source: str
    message: str

    @property
    def identity(self) -> tuple[str, str, str]:
        """What must stay the same. Indentation, spacing, comments and the kind of quotes may change."""
        code = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", self.source)
        return self.path, self.code, "".join(code.split()).replace("'", '"').rstrip(",")


class Baseline:
    """The known findings in one file. Paths count from the folder of the project that holds that file."""

    def __init__(self, file: Path, entries: Iterable[_Entry] = ()) -> None:
        self._root = project_root(os.path.realpath(file))
        self._entries = list(entries)

    @classmethod
    def read(cls, file: Path) -> Baseline:
        try:
            document = json.loads(file.read_bytes())
        except FileNotFoundError:
            raise SettingsError(f"no such baseline: {file}; make one with --write-baseline FILE") from None
        except OSError as error:
            raise SettingsError(f"cannot read the baseline {file}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            if isinstance(error, json.JSONDecodeError) and not error.doc:
                raise SettingsError(f"the baseline {file} is empty; fill it with --write-baseline") from None
            raise SettingsError(f"{file} is not a baseline: not valid JSON ({error})") from None
        if not isinstance(document, dict) or "version" not in document or "findings" not in document:
            raise SettingsError(f"{file} is not a baseline: it lacks `version` or `findings`")
        if document["version"] != FORMAT_VERSION:
            raise SettingsError(
                f"the baseline {file} has format version {document['version']!r}, and this torchmp-lint "
                f"reads version {FORMAT_VERSION}; upgrade, or delete it and write it again"
            )
        if not isinstance(document["findings"], list):
            raise SettingsError(f"{file} is not a baseline: `findings` is not a list")
        return cls(
            file, [_parse_entry(file, number, item) for number, item in enumerate(document["findings"], 1)]
        )

    def new_in(self, result: CheckResult) -> CheckResult:
        """`result` less the known findings. Each entry excuses one, so a copy of a known line is new."""
        new = _unmatched([*map(self._entry, result.findings)], self._entries)
        return replace(
            result,
            findings=tuple(result.findings[index] for index in new),
            baselined=len(result.findings) - len(new),
        )

    def _updated(self, result: CheckResult) -> list[_Entry]:
        checked = {*result.files, *(finding.location.path for finding in result.findings)}
        checked -= {problem.path for problem in result.problems}
        names = {self._name(path) for path in checked} if self._entries else set()
        kept = [
            item for item in self._entries if item.path not in names and (self._root / item.path).exists()
        ]
        # A file that was checked only in part keeps its entries, but for those that were found again.
        found = [*map(self._entry, result.findings)]
        return sorted([*(kept[index] for index in _unmatched(kept, found)), *found])

    def _entry(self, finding: Finding) -> _Entry:
        at = finding.location
        return _Entry(self._name(at.path), finding.code, at.line_text.strip(), finding.message)

    def _name(self, path: Path) -> str:
        real = Path(os.path.realpath(path.parent), path.name)
        return real.relative_to(
            self._root if real.is_relative_to(self._root) else project_root(real)
        ).as_posix()


def _unmatched(entries: Sequence[_Entry], others: Sequence[_Entry]) -> list[int]:
    """The indexes of the entries that are left when each of `others` takes one with its identity."""
    files = {entry.path for entry in entries}
    left, spare = dict(enumerate(entries)), [other for other in others if other.path in files]
    # Among such lines the message and the exact text tell old from new; failing that, the later one is new.
    keys: list[Callable[[_Entry], Hashable]] = [
        lambda entry: entry,
        lambda entry: (entry.identity, entry.message),
        lambda entry: (entry.identity, entry.source),
        lambda entry: entry.identity,
    ]
    for key in keys:
        waiting: dict[Hashable, list[_Entry]] = defaultdict(list)
        for other in spare:
            waiting[key(other)].append(other)
        for index, entry in list(left.items()):
            if alike := waiting[key(entry)]:
                alike.pop()
                del left[index]
        spare = [other for alike in waiting.values() for other in alike]
    return list(left)


def write_baseline(file: Path, result: CheckResult) -> int:
    """Record `result`, keeping what is known about files that it did not cover. Returns the total."""
    # Reading first also keeps a slip such as `--write-baseline train.py` from overwriting that file.
    is_new = not file.exists() or (file.is_file() and file.stat().st_size == 0)
    if not is_new and not file.is_file():
        raise SettingsError(f"cannot write the baseline {file}: not a regular file")
    entries = (Baseline(file) if is_new else Baseline.read(file))._updated(result)
    document = {"version": FORMAT_VERSION, "findings": [entry._asdict() for entry in entries]}
    target = Path(os.path.realpath(file))
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(json.dumps(document, indent=2).encode() + b"\n")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SettingsError(f"cannot write the baseline {file}: {error.strerror}") from None
    return len(entries)


def _parse_entry(file: Path, number: int, item: object) -> _Entry:
    for key in _Entry._fields:
        if not isinstance(item, dict) or not isinstance(item.get(key), str):
            raise SettingsError(f"{file} is not a baseline: finding {number} has no text for `{key}`")
    assert isinstance(item, dict)
    return _Entry(*(item[key] for key in _Entry._fields))
