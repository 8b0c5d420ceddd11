"""Apply repairs to one project in memory, keeping only those that the analysis then confirms."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from torchmp_lint.engine import Checker
from torchmp_lint.engine.failures import describe_failure
from torchmp_lint.finding import Applicability, CheckResult, FileProblem, Finding
from torchmp_lint.fixes.draft import Disk, Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair, in_order
from torchmp_lint.fixes.places import files_of, first_boundary_file
from torchmp_lint.fixes.registry import candidates
from torchmp_lint.fixes.result import Verdict
from torchmp_lint.fixes.soundness import require_sound
from torchmp_lint.fixes.tracking import Tracked, follow
from torchmp_lint.rules import load_rule
from torchmp_lint.settings import Settings

_MAX_FOLLOW_UPS = 8
_SWAYED_BY_OTHER_REPAIRS = frozenset({"main_guard", "set_start_method_once", "spawn_context"})
"""These judge a whole file, so one that declines may accept once something else there is repaired."""


class _Plan(NamedTuple):
    target: Tracked
    repair: Repair
    key: Hashable
    """Names this candidate for as long as the files that it concerns stay as they are."""


class _Outcome(NamedTuple):
    draft: Draft
    tracked: list[Tracked]
    raised: list[Finding]


class Session:
    def __init__(
        self,
        disk: Disk,
        wanted: Sequence[Finding],
        editable: Container[Path],
        settings: Settings,
        paths: Sequence[Path],
        checker: Checker,
        *,
        thorough: bool,
    ) -> None:
        """`paths` were checked. Unless it is `thorough`, a trial looks only at the findings' own files."""
        self.draft = Draft(disk)
        self.fixed: dict[Finding, Applicability] = {}
        self.reasons: dict[Finding, str] = {}
        """Why a finding's fix is unsafe or withheld."""
        self.consulted: dict[Finding, set[Path | str]] = {finding: {*files_of(finding)} for finding in wanted}
        self.faults: set[FileProblem] = set()
        self._wanted = {_identity(finding): finding for finding in wanted}
        self._editable = editable
        # A fix may leave no new finding of any rule, selected or not.
        self._settings = replace(
            settings, select=("ALL",), extend_select=None, ignore=None, force_exclude=False
        )
        self._checker = checker
        self._paths = paths
        self._focus = None if thorough else {path for finding in wanted for path in files_of(finding)}
        self._has_baseline = False
        self._problems: set[Path] = set()
        self._tracked = [Tracked(finding, finding) for finding in wanted]
        self.draft.findings = wanted
        self._rejected: dict[Hashable, str] = {}
        """The candidates that failed their trial, each with the reason."""
        self._suspects: set[Hashable] = set()

    def run(self, applicability: Applicability) -> None:
        """Repeat until nothing changes. "unsafe" allows the safe repairs too."""
        if not self._has_baseline:
            if not any(self._plan(self.draft, target, applicability) for target in self._pending()):
                return
            self._establish_baseline()
        while plans := self._plan_round(applicability):
            self._attempt(plans, applicability)

    def foresee(self) -> dict[Finding, Verdict]:
        """The verdicts that need no trial. A repair that judges a whole file needs the others there made."""
        plans = {target.finding: self._best_plan(target) for target in self._pending()}
        chosen = [plan for plan in plans.values() if plan]
        doubtful: set[Finding] = set()
        doubtful_files: set[Path] = set()
        for finding, plan in plans.items():
            is_swayed = not _SWAYED_BY_OTHER_REPAIRS.isdisjoint(load_rule(finding.code).profile.fixes)
            if plan is None:
                if is_swayed and any(_must_wait(Tracked(finding, finding), other) for other in chosen):
                    doubtful_files.add(finding.location.path)
            elif not (plan.repair.is_foreseen and self._is_sound(plan)):
                doubtful.add(finding)
                doubtful_files |= files_of(finding) if is_swayed else set()
        return {
            finding: Verdict("unsafe" if plan.repair.risk else "safe", plan.repair.risk)
            if plan
            else self.verdict(finding)
            for finding, plan in plans.items()
            if finding not in doubtful and finding.location.path not in doubtful_files
        }

    def verdict(self, finding: Finding) -> Verdict:
        return Verdict(self.fixed.get(finding), self.reasons.get(finding, ""))

    def _establish_baseline(self) -> None:
        result = self._check(self.draft, self._focus)
        if self._focus and not self._wanted.keys() <= set(map(_identity, result.findings)):
            self._focus = None
            result = self._check(self.draft, None)
        self._has_baseline = True
        self._problems = {problem.path for problem in result.problems}
        self.draft.findings = result.findings
        self._tracked = [
            Tracked(found, self._wanted.get(_identity(found), found)) for found in result.findings
        ]

    def _check(self, draft: Draft, focus: set[Path] | None) -> CheckResult:
        return self._checker.check(
            self._paths,
            self._settings,
            overlays=draft.overlays,
            unfiltered=True,
            seeks_evidence=focus is self._focus,
            focus=focus,
        )

    def _pending(self) -> list[Tracked]:
        """The findings to repair, for a new round of planning."""
        for module in self.draft.disk.modules.values():
            module.claimed.clear()
            module.shared.clear()
        pending = [target for target in self._tracked if target.origin in self.consulted]
        return sorted(pending, key=lambda target: (_fix_order(target), target.finding.location.order))

    def _plan_round(self, applicability: Applicability) -> list[_Plan]:
        """As many repairs as can be tried together, since each trial costs an analysis."""
        plans: list[_Plan] = []
        for target in self._pending():
            if any(_must_wait(target, other) for other in plans):
                continue
            plan = self._plan(self.draft, target, applicability)
            if plan is None:
                continue
            if plan.key not in self._suspects:
                if not any(_clash(plan, other) for other in plans):
                    plans.append(plan)
            elif not plans:
                return [plan]
        return plans

    def _plan(self, draft: Draft, target: Tracked, applicability: Applicability) -> _Plan | None:
        return next(self._plans(draft, target, applicability), None)

    def _best_plan(self, target: Tracked) -> _Plan | None:
        """The first that is safe, or else the first."""
        first = None
        for plan in self._plans(self.draft, target, "unsafe"):
            if not plan.repair.risk:
                return plan
            first = first or plan
        return first

    def _plans(self, draft: Draft, target: Tracked, applicability: Applicability) -> Iterator[_Plan]:
        draft.disk.consulted = self.consulted[target.origin] if target.origin else draft.disk.consulted
        versions = frozenset(draft.changed.get(path) for path in files_of(target.finding))
        refusals: list[str] = []
        for index, repair in enumerate(self._candidates(target.finding, draft, refusals)):
            # What a repair raises may be beyond the safe fixes and within the unsafe ones.
            key = (target.finding, index, versions, applicability if repair.follow_ups else None)
            if key in self._rejected:
                refusals.append(self._rejected[key])
            elif repair.risk and applicability == "safe":
                refusals.append(repair.risk)
            elif closed := [edit.path for edit in repair.edits if edit.path not in self._editable]:
                refusals.append(f"it would edit {draft.name(closed[0])}, which is not among the files to fix")
            else:
                yield _Plan(target, repair, key)
        if target.origin and refusals:
            self.reasons[target.origin] = refusals[0]

    def _candidates(self, finding: Finding, draft: Draft, refusals: list[str]) -> Iterator[Repair]:
        try:
            yield from candidates(finding, draft, refusals)
        except Exception as error:  # a fault in one repair must not cost the user the other results
            message = f"{describe_failure(error)} (in the fix for {finding.code})"
            self.faults.add(FileProblem(finding.location.path, message, is_internal=True))

    def _attempt(self, plans: list[_Plan], applicability: Applicability) -> None:
        suspects = plans
        try:
            follow_ups = plans[0].repair.follow_ups if len(plans) == 1 else ()
            outcome = self._trial(self.draft, self._tracked, plans, follow_ups)
            left = {tracked.origin for tracked in outcome.tracked}
            if ineffective := [plan.key for plan in plans if plan.target.origin in left]:
                self._rejected |= dict.fromkeys(
                    ineffective, "the finding would remain after the usual repair"
                )
                return
            if outcome.raised and len(plans) > 1:
                files = {path for finding in outcome.raised for path in files_of(finding)}
                suspects = [plan for plan in plans if files & _edited(plan)] or plans
                raise Declined("one of the repairs raised a finding")
            outcome = self._follow_up(outcome, follow_ups, applicability)
        except Declined as refusal:
            if len(plans) > 1:
                self._suspects.update(plan.key for plan in suspects)
            else:
                self._rejected[plans[0].key] = str(refusal)
            return
        left = {tracked.origin for tracked in outcome.tracked}
        risks = {plan.target.origin: plan.repair.risk for plan in plans}
        for _, origin in self._tracked:
            if origin in self.consulted and origin not in left and origin is not None:
                self.fixed[origin] = applicability
                # With no risk of its own, it was the follow-up or a neighbour's repair that was unsafe.
                reason = risks.get(origin) or self.reasons.get(origin) or plans[0].repair.risk
                self.reasons[origin] = reason if applicability == "unsafe" else ""
        self.draft, self._tracked = outcome.draft, outcome.tracked

    def _follow_up(self, outcome: _Outcome, codes: tuple[str, ...], applicability: Applicability) -> _Outcome:
        """Repair what a repair has raised, as many at a time as can be tried together."""
        for _ in range(_MAX_FOLLOW_UPS):
            tracked = outcome.tracked + [Tracked(finding, None) for finding in outcome.raised]
            raised = [target for target in tracked if target.origin is None]
            if not raised:
                return outcome
            worst, *others = sorted(raised, key=lambda each: (each.finding.code in codes, _fix_order(each)))
            first = self._plan(outcome.draft, worst, applicability) if worst.finding.code in codes else None
            if first is None:
                break
            plans = [first]
            for target in others:
                if not any(_must_wait(target, other) for other in plans):
                    plan = self._plan(outcome.draft, target, applicability)
                    plans += [plan] if plan and not any(_clash(plan, other) for other in plans) else []
            outcome = self._trial(outcome.draft, tracked, plans, codes)
        raise Declined(f"the usual repair would cause {worst.finding.code}: {worst.finding.message}")

    def _is_sound(self, plan: _Plan) -> bool:
        try:
            _edited_draft(self.draft, plan.repair.edits)
        except Declined:
            return False
        return True

    def _trial(
        self, before: Draft, tracked: list[Tracked], plans: list[_Plan], follow_ups: Container[str]
    ) -> _Outcome:
        """Many programs may share the edited code, so one for each finding is analysed first.

        If those already raise a finding that is not among the `follow_ups`, the outcome shows only them.
        """
        edits = in_order(edit for plan in plans for edit in plan.repair.edits)
        after = _edited_draft(before, edits)
        repaired = {plan.target.finding for plan in plans}
        own = set(filter(None, map(first_boundary_file, repaired)))
        for focus in (own, self._focus) if own and own != self._focus else (self._focus,):
            result = self._check(after, focus)
            if any(problem.path not in self._problems for problem in result.problems):
                raise Declined("the result cannot be analysed")
            after.findings = result.findings
            before.disk.consulted = set()  # following findings reads files on which no answer depends
            kept, raised = follow(tracked, repaired, before, edits, after)
            if any(finding.code not in follow_ups for finding in raised):
                break
        return _Outcome(after, kept, raised)


def _edited_draft(before: Draft, edits: Sequence[Edit]) -> Draft:
    after = before.edited(edits)
    for path in {edit.path for edit in edits}:
        require_sound(before.document(path), after.document(path))
    return after


def _edited(plan: _Plan) -> set[Path]:
    return {edit.path for edit in plan.repair.edits}


def _must_wait(target: Tracked, other: _Plan) -> bool:
    """Whether another repair has the finding's file for this round."""
    is_exclusive = other.repair.alone or other.target.finding.code != target.finding.code
    return is_exclusive and target.finding.location.path in _edited(other)


def _fix_order(target: Tracked) -> int:
    return load_rule(target.finding.code).profile.fix_order


def _identity(finding: Finding) -> Hashable:
    return finding.code, finding.location


def _clash(first: _Plan, second: _Plan) -> bool:
    if not _edited(first) & _edited(second):
        return False
    if first.repair.alone or second.repair.alone or first.target.finding.code != second.target.finding.code:
        return True
    return any(edit.overlaps(other) for edit in first.repair.edits for other in second.repair.edits)
