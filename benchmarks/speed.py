"""Measure the installed torchmp-lint beside other linters, and print a Markdown table."""

from __future__ import annotations

import argparse
import compileall
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from generated import deep_calls, many_files
from measure import Command, Cost, installed, measure

import torchmp_lint

TORCHFIX, FLAKE8, RUFF = "torchfix==0.7.0", "flake8==7.5.0", "ruff==0.17.8"
OURS = (sys.executable, "-m", "torchmp_lint", "--output-format", "concise", "--quiet")
OURS_COLD = (*OURS, "--no-cache", "--jobs", "1")
COLD_PACKAGES = ("accelerate", "stable_baselines3")
EDITED_FILES = ("transformers/models/bert/modeling_bert.py", "transformers/trainer.py")
# The cache trusts a file's times only once they are two seconds old.
SETTLING_SECONDS = 2.5


class Row(NamedTuple):
    work: str
    ours: str
    beside: str
    ratio: str
    target: str
    met: str


def faster(work: str, ours: float, other: str, theirs: float, target: float | None = None) -> Row:
    verdict = (f"at least {target:g}x", _yes(theirs >= target * ours)) if target else ("", "")
    return Row(work, f"{ours:.2f} s", f"{other}: {theirs:.2f} s", f"{theirs / ours:.2f}x as fast", *verdict)


def slower(work: str, ours: float, other: str, theirs: float, target: float) -> Row:
    ratio, met = f"{ours / theirs:.2f}x the time", _yes(ours <= target * theirs)
    return Row(work, f"{ours:.2f} s", f"{other}: {theirs:.2f} s", ratio, f"at most {target:g}x", met)


def _yes(is_met: bool) -> str:
    return "yes" if is_met else "no"


@dataclass
class Bench:
    corpus: Path
    environments: Path
    scratch: Path
    repeats: int
    size: int

    def best(self, command: Command, folder: Path) -> Cost:
        """Noise only ever adds time, so the quickest run counts."""
        return min(measure(command, folder) for _ in range(self.repeats))

    def in_turn(self, first: Callable[[], Cost], second: Callable[[], Cost]) -> tuple[float, float]:
        """The least CPU time of each. They take turns, so that a slow spell of the machine meets both."""
        firsts, seconds = zip(*((first(), second()) for _ in range(self.repeats)), strict=True)
        return min(firsts).cpu, min(seconds).cpu

    def tool(self, requirement: str) -> Path:
        return installed(requirement, self.environments)

    def project(self, name: str) -> Path:
        if not (self.corpus / name).is_dir():
            sys.exit(f"{self.corpus / name} is missing; run corpus.py first")
        return self.corpus / name

    @cached_property
    def warm_transformers(self) -> Path:
        """A copy that may be edited, checked once."""
        copy = self.scratch / "transformers"
        shutil.copytree(self.project("transformers"), copy)
        time.sleep(SETTLING_SECONDS)
        measure(OURS, copy)
        return copy


def _cold(bench: Bench, requirement: str, options: Command) -> Iterator[Row]:
    projects = [bench.project(name) for name in COLD_PACKAGES]
    theirs, ours = bench.in_turn(
        partial(measure, [bench.tool(requirement), *options, *projects], bench.scratch),
        partial(measure, [*OURS_COLD, *projects], bench.scratch),
    )
    work = "accelerate and stable-baselines3, no cache, one job"
    yield faster(work, ours, requirement.replace("==", " "), theirs)


def beside_torchfix(bench: Bench) -> Iterator[Row]:
    return _cold(bench, TORCHFIX, ["--jobs", "1"])


def beside_flake8(bench: Bench) -> Iterator[Row]:
    return _cold(bench, FLAKE8, ["--isolated", "--jobs", "1"])


def warm_cache(bench: Bench) -> Iterator[Row]:
    folder = bench.warm_transformers
    theirs = bench.best([bench.tool(RUFF), "check", "--no-cache", "--output-format", "concise"], folder).cpu
    ours = bench.best(OURS, folder).cpu
    yield faster("transformers, warm cache, nothing changed", ours, "`ruff check --no-cache`", theirs, 1)


def _after_an_edit(path: Path, command: Command, folder: Path) -> Cost:
    with path.open("a", encoding="utf-8") as file:
        file.write(f"_edited_at = {time.time_ns()}\n")
    return measure(command, folder)


def edited_file(bench: Bench) -> Iterator[Row]:
    folder, with_plugin = bench.warm_transformers, (sys.executable, "-m", "flake8")
    if "torchmp" not in measure([*with_plugin, "--version"], folder).output:
        sys.exit("flake8 does not find the plugin; install the project in this environment")
    for name in EDITED_FILES:
        path = folder / name
        original = path.read_bytes()
        theirs, ours = bench.in_turn(
            partial(measure, [bench.tool(FLAKE8), "--isolated", name], folder),
            partial(_after_an_edit, path, [*with_plugin, "--isolated", name], folder),
        )
        path.write_bytes(original)
        time.sleep(SETTLING_SECONDS)
        measure(OURS, folder)
        yield slower(f"`{name}` edited, through flake8, warm cache", ours, "without plugins", theirs, 3)


def whole_corpus(bench: Bench) -> Iterator[Row]:
    projects = sorted(marker.parent for marker in bench.corpus.glob("*/pyproject.toml"))
    if not projects:
        sys.exit(f"{bench.corpus} holds no projects; run corpus.py first")
    one = measure([*OURS_COLD, *projects], bench.scratch)
    two = measure([*OURS, "--no-cache", "--jobs", "2", *projects], bench.scratch)
    if one.output != two.output:
        sys.exit("one job and two jobs gave different findings")
    yield faster("the corpus, no cache, two jobs (wall time)", two.wall, "one job", one.wall, 1.6)
    peak, met = f"{one.megabytes:.0f} MB", _yes(one.megabytes < 1000)
    yield Row("peak memory on the corpus, one job", peak, "", "", "under 1 GB", met)


def scaling(bench: Bench) -> Iterator[Row]:
    for generate, unit in ((many_files, "files"), (deep_calls, "calls deep")):
        seconds = []
        for size in (bench.size, 10 * bench.size):
            folder = bench.scratch / f"{generate.__name__}_{size}"
            expected = generate(folder, size)
            cost = bench.best(OURS_COLD, folder)
            # Giving up early would scale very well.
            if (found := len(cost.output.splitlines())) != expected:
                sys.exit(f"{size} {unit}: {found} findings where {expected} were expected")
            seconds.append(cost.cpu)
        work = f"generated code, {10 * bench.size:,} {unit}"
        yield slower(work, seconds[1], f"{bench.size:,} {unit}", seconds[0], 12)


ROWS = {
    "torchfix": beside_torchfix,
    "flake8": beside_flake8,
    "warm": warm_cache,
    "edit": edited_file,
    "jobs": whole_corpus,
    "scaling": scaling,
}


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder that corpus.py filled")
    parser.add_argument("--environments", type=Path, required=True, help="where the other linters are kept")
    parser.add_argument("--only", action="append", choices=ROWS, help="repeatable; `jobs` includes memory")
    parser.add_argument("--repeats", type=_positive, default=1, help="runs of each command, but for `jobs`")
    parser.add_argument("--size", type=_positive, default=100, help="of the smaller generated programs")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.system()} {platform.machine()}.")
    print(f"CPU time unless stated; the best of {options.repeats}.\n")
    print("| Work | torchmp-lint | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|", flush=True)
    # pip compiled the other linters, and does not compile an editable install.
    compileall.compile_dir(Path(torchmp_lint.__file__).parent, quiet=2)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHMP_LINT_CACHE_DIR"] = os.path.join(scratch, "cache")
        corpus, environments = options.corpus.resolve(), options.environments.resolve()
        bench = Bench(corpus, environments, Path(scratch), options.repeats, options.size)
        for name in dict.fromkeys(options.only or ROWS):
            for row in ROWS[name](bench):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
