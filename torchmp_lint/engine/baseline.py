"""Record the findings that a code base has today, so that later runs report only new ones."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable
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
            raise SettingsError(f"no such baseline: {file}; make one with --write-baseline") from None
        except OSError as error:
            raise SettingsError(f"cannot read the baseline {file}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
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
        entries = dict(enumerate(map(self._entry, result.findings)))
        unused = Counter(entry.identity for entry in self._entries)
        same_message = Counter((entry.identity, entry.message) for entry in self._entries)
        # Among identical lines the message tells old from new; failing that, the later one is new.
        for exact in (True, False):
            for index, entry in list(entries.items()):
                identity = entry.identity
                if unused[identity] and (same_message[identity, entry.message] or not exact):
                    unused[identity] -= 1
                    same_message[identity, entry.message] -= exact
                    del entries[index]
        return replace(
            result,
            findings=tuple(result.findings[index] for index in entries),
            baselined=len(result.findings) - len(entries),
        )

    def _updated(self, result: CheckResult) -> list[_Entry]:
        checked = {*result.files, *(finding.location.path for finding in result.findings)}
        checked -= {problem.path for problem in result.problems}
        names = {self._name(path) for path in checked} if self._entries else set()
        kept = [
            item for item in self._entries if item.path not in names and (self._root / item.path).exists()
        ]
        return sorted([*kept, *map(self._entry, result.findings)])

    def _entry(self, finding: Finding) -> _Entry:
        at = finding.location
        return _Entry(self._name(at.path), finding.code, at.line_text.strip(), finding.message)

    def _name(self, path: Path) -> str:
        real = Path(os.path.realpath(path.parent), path.name)
        return real.relative_to(
            self._root if real.is_relative_to(self._root) else project_root(real)
        ).as_posix()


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
