"""One file's results as plain data, and how the results of many become a project's findings."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from torchmp_lint.engine.files import Files
from torchmp_lint.finding import Environment, Finding, Location, Related
from torchmp_lint.project.plan import FilePlan
from torchmp_lint.syntax.places import CONFIG, NOWHERE, TOP_LEVEL, owner_of

Place = list[Any]
"""A site's three fields, and perhaps its span within the chunk. Neither changes when other code moves."""


class StoredFinding(TypedDict):
    finding: dict[str, Any]
    """The fields of a `Finding`, with places for locations."""
    elsewhere: list[dict[str, Any]]
    """The same cause at other boundaries, in case a `noqa` silences this one."""
    unless: list[str]
    """The facts that drop it when another entry shows one to hold."""
    needs: list[str]
    """Facts of which some entry must show one. If that is not the first, it is a warning."""


class StoredBoundary(TypedDict):
    label: str
    place: Place
    methods: list[str]
    crossings: list[tuple[str, Place | None]]
    lost: list[tuple[str, Place | None]]
    only_lacks_a_caller: bool
    """Whether all that was lost there is what a caller would have given."""
    skipped: list[str]
    """Where it is only a call that may lead to a boundary, the functions that were not followed there."""
    homes: list[str]
    """The files that define the classes and functions which cross it."""


class EntryResult(TypedDict):
    kind: str
    name: str
    chunk: str
    is_whole: bool
    """Whether no call was skipped for want of budget."""
    awaits_candidates: bool
    """Whether it has a loader whose dataset is unknown, and in which the project's have not been tried."""
    covers: dict[str, str]
    """The chunks that it ran, by file, with a space before and after each."""
    facts: list[str]
    evidence: dict[str, tuple[Place, str]]
    """The place of each fact that a finding may need, and a note for it."""
    pins: list[str]
    """The facts that say under which start method each file that it ran is used."""
    findings: list[StoredFinding]
    boundaries: list[StoredBoundary]
    skips: list[tuple[str, Place | None]]


class FileResult(NamedTuple):
    entries: list[EntryResult]
    problems: dict[str, str]
    """The files that it needed and could not read."""
    failures: list[str]
    """The internal errors that stopped some of its entries."""


def locate(files: Files, place: Place) -> Location:
    file, chunk, at, *span = place
    if chunk == CONFIG:
        line = "".join(files.tree.config_text(file).split("\n")[at - 1 : at]).rstrip()
        return Location(
            files.tree.root / file, at, len(line) - len(line.lstrip()) + 1, at, len(line) + 1, None, line
        )
    parsed = files.parsed(file)
    if at == NOWHERE:
        return parsed.source.location(1, 1, 1, 1)
    return parsed.locate(chunk, tuple(span) or parsed.span(chunk, at))


def _decode_finding(files: Files, data: dict[str, Any]) -> Finding:
    location, (file, chunk, *_) = locate(files, data["location"]), data["location"]
    related = (
        Related(locate(files, place), message, role, place[1] == CONFIG)
        for place, message, role in data["related"]
    )
    is_class = files.index(file).definitions[chunk].kind == "class"
    decoded: dict[str, Any] = {
        "location": location,
        "owner": chunk if is_class else owner_of(chunk) or chunk,
        "related": tuple(
            each for each in related if each.role != "step" or each.location.order[:3] != location.order[:3]
        ),
        "environments": tuple(Environment(*pair) for pair in data["environments"]),
        "hints": {name: tuple(words) for name, words in data["hints"].items()},
        "marks": {
            role: tuple(locate(files, each) for each in places) for role, places in data["marks"].items()
        },
    }
    return Finding(**(data | decoded))


class Standing:
    """Which entries' results stand. A caller in sight knows better than an entry with unknown arguments.

    Tests prove nothing about how other code is used, and examples speak only for their own folder.
    """

    def __init__(self, plan: Mapping[str, FilePlan], results: Mapping[str, FileResult]) -> None:
        self._plan = plan
        self.entries = [(file, entry) for file in sorted(results) for entry in results[file].entries]
        self._runners: dict[str, list[tuple[str, EntryResult]]] = {}
        """The entries that ran something in each file."""
        for pair in self.entries:
            for file in pair[1]["covers"]:
                self._runners.setdefault(file, []).append(pair)

    def findings(self, files: Files) -> Iterator[tuple[str, list[Finding]]]:
        """Each cause with the file of its entry, and a finding for each boundary that it reaches there."""
        for file, entry in self.entries:
            if not entry["findings"]:
                continue
            facts, callers = self._facts_for(file), self.callers(file, entry)
            for item in entry["findings"]:
                # A caller that never got as far as the cause says nothing of it.
                cause = item["finding"]["location"][:2]
                is_replaced = any(_ran(caller, *cause) or entry["chunk"] == TOP_LEVEL for caller in callers)
                # A caller either knows the loader's dataset, or has tried the same candidates itself.
                is_replaced = is_replaced or bool(callers and "is_candidate" in item["finding"]["hints"])
                if is_replaced and self._is_left_to_users(file, entry, callers):
                    is_replaced = False
                    item = item | {"finding": item["finding"] | {"severity": "warning"}, "elsewhere": []}
                if is_replaced or not facts.isdisjoint(item["unless"]):
                    continue
                if finding := self._with_evidence(file, item) if item["needs"] else item["finding"]:
                    yield file, [_decode_finding(files, each) for each in (finding, *item["elsewhere"])]

    def awaiting_candidates(self) -> Iterator[tuple[str, EntryResult]]:
        """The entries whose warnings for candidate datasets would stand."""
        for file, entry in self.entries:
            if entry["awaits_candidates"]:
                callers = self.callers(file, entry)
                if not callers or self._is_left_to_users(file, entry, callers):
                    yield file, entry

    def _is_left_to_users(self, file: str, entry: EntryResult, callers: list[EntryResult]) -> bool:
        """Whether a package exports it, and no caller in sight starts any of the processes that it can."""
        is_exported = any(posixpath.basename(each) == "__init__.py" for each in self._plan[file].importers)
        own = started_by(entry)
        is_public = entry["kind"] in ("function", "method") and not entry["name"].startswith("_")
        # A console command's own function has no other user.
        is_public = is_public and all(each["name"] != entry["name"] for each in callers)
        return (
            is_exported
            and is_public
            and bool(own)
            and all(own.isdisjoint(started_by(each)) for each in callers)
        )

    def _with_evidence(self, file: str, item: StoredFinding) -> dict[str, Any] | None:
        finding, needs = item["finding"], item["needs"]
        for fact in needs:
            for _, other in self._speakers(file, self.entries):
                if fact in other["evidence"]:
                    related = [*finding["related"], [*other["evidence"][fact], "step"]]
                    severity = finding["severity"] if fact == needs[0] else "warning"
                    return finding | {"related": related, "severity": severity}
        return None

    def callers(self, file: str, entry: EntryResult) -> list[EntryResult]:
        """The entries that run this one's code, and so speak in its place."""
        return [
            other
            for other_file, other in self._speakers(file, self._runners.get(file, ()))
            if other["kind"] != "smoke test" and _replaces(other_file, other, file, entry)
        ]

    def is_followed_elsewhere(self, file: str, call: StoredBoundary) -> bool:
        """Whether another entry has gone through a call that one of this file has skipped."""
        place = call["place"][:3]
        return bool(call["skipped"]) and any(
            other["kind"] != "smoke test"
            and _ran(other, *place[:2])
            and all(each["place"][:3] != place for each in other["boundaries"])
            and all(any(f" {name} " in ran for ran in other["covers"].values()) for name in call["skipped"])
            for _, other in self._speakers(file, self._runners.get(place[0], ()))
        )

    def _speakers(
        self, file: str, entries: Iterable[tuple[str, EntryResult]]
    ) -> Iterator[tuple[str, EntryResult]]:
        for other_file, other in entries:
            folder = self._plan[other_file].speaks_for
            if folder is not None and file.startswith(folder):
                yield other_file, other

    def _facts_for(self, file: str) -> set[str]:
        facts: set[str] = set()
        for other_file, other in self._speakers(file, self.entries):
            if other["kind"] != "smoke test":
                facts.update(other["facts"], other["pins"])
            elif not self._plan[other_file].importers:
                facts.update(other["pins"])  # with no other user, its guard is how the file is run
        return facts


def started_by(entry: EntryResult) -> set[tuple[object, ...]]:
    """The places at which it starts processes."""
    return {tuple(each["place"][:3]) for each in entry["boundaries"] if each["methods"]}


def _ran(entry: EntryResult, file: str, chunk: str) -> bool:
    return f" {chunk} " in entry["covers"].get(file, "")


def _replaces(caller_file: str, caller: EntryResult, file: str, entry: EntryResult) -> bool:
    # Two that run each other are both entries, and a run that was cut short may have built half a module.
    if not _ran(caller, file, entry["chunk"]) or _ran(entry, caller_file, caller["chunk"]) or caller is entry:
        return False
    if caller["kind"] == "class" and entry["kind"] == "method":
        # A class is built with its defaults, which say nothing of a boundary that an option turns on.
        reached = [each["place"][:3] for each in caller["boundaries"]]
        return all(each["place"][:3] in reached for each in entry["boundaries"])
    return caller["is_whole"] or caller["kind"] == "class" or entry["kind"] != "class"
