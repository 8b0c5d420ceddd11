"""Small programs with exact findings, each with a twin that must stay silent. They are in programs/*.txt.

    === a name: --options      starts a case; its first file is main.py
    --- pkg/other.py           starts another file
    <<faulty||repaired>>       the difference between the program and its twin
    # expect: TMP202           a finding of the faulty program on this line; a level may follow the code

A case without `<<` has no twin. A file gets those of `USUAL_IMPORTS` that it uses and does not bind itself.
"""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from torchmp_lint import check
from torchmp_lint.cli import check_options
from torchmp_lint.cli.options import settings_from

USUAL_IMPORTS = {
    "os": "import os",
    "sys": "import sys",
    "mp": "import multiprocessing as mp",
    "np": "import numpy as np",
    "torch": "import torch",
    "nn": "from torch import nn",
    "partial": "from functools import partial",
    "DataLoader": "from torch.utils.data import DataLoader",
    "Dataset": "from torch.utils.data import Dataset",
    "ProcessPoolExecutor": "from concurrent.futures import ProcessPoolExecutor",
}
ALTERNATIVES = re.compile(r"<<(.*?)\|\|(.*?)>>", re.DOTALL)
FAILS = pytest.mark.xfail(strict=True, raises=AssertionError)
KNOWN_FAULTS = {"known_misses": (FAILS, ()), "known_false_findings": ((), FAILS)}
"""In these files the program, or its twin, is expected to fail. Move a case out once it is mended."""


def sections(marker, text):
    parts = re.split(rf"^{marker} (.*)\n", text, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2], strict=True)


def with_imports(text):
    imports = [
        f"{statement}\n"
        for name, statement in USUAL_IMPORTS.items()
        if re.search(rf"(?<![\w.])(?<!from ){name}\b", text)
        and not re.search(rf"import (?:.*[ ,])?{name}(?:,|$)", text, re.MULTILINE)
    ]
    return "".join(imports) + text


def cases():
    for table in sorted(Path(__file__).with_name("programs").glob("*.txt")):
        marks, twin_marks = KNOWN_FAULTS.get(table.stem, ((), ()))
        for heading, text in sections("===", table.read_text("utf-8")):
            name, _, options = heading.partition(": ")
            name = f"{table.stem}/{name.replace(' ', '-')}"
            yield pytest.param(ALTERNATIVES.sub(r"\1", text), options.split(), id=name, marks=marks)
            if "<<" in text:
                twin = re.sub(r" *# expect:.*", "", ALTERNATIVES.sub(r"\2", text))
                yield pytest.param(twin, options.split(), id=f"{name}/twin", marks=twin_marks)


@pytest.mark.parametrize(("program", "options"), list(cases()))
def test_exactly_the_marked_lines_are_reported(write, program, options):
    files = {
        name: with_imports(text) if name.endswith(".py") else text
        for name, text in sections("---", f"--- main.py\n{program}")
    }
    root = write(files)
    expected = {
        (name, number, code): level
        for name, text in files.items()
        for number, line in enumerate(text.splitlines(), start=1)
        for code, level in re.findall(r"(TMP\d+) ?(error|warning)?", line.partition("# expect:")[2])
    }
    result = check([root], replace(settings_from(check_options.parse(options)), cache=False))
    found = [
        ((each.location.path.relative_to(root).as_posix(), each.location.line, each.code), each)
        for each in result.findings
    ]
    assert result.problems == ()
    assert sorted(place for place, _ in found) == sorted(expected)
    assert [place for place, each in found if expected[place] not in ("", each.severity)] == []
