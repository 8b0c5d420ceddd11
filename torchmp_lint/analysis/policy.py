"""The questions that the analysis asks before it leaves anything out, and the limits that every run has.

`Budgeted` gives the default answers, and the tests hold it against `Exhaustive`, which leaves out only
endless work. What cannot matter, by its effects, is left out freely. Anything else becomes a `Skip`.
"""

from __future__ import annotations

from collections import abc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from torchmp_lint.analysis.core.containers import spread_out
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import Boundary, Reason, Skip
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Bound,
    Class,
    Function,
    Instance,
    Sequence,
    Value,
    constant,
    is_local,
    options,
)
from torchmp_lint.analysis.core.work import Detail, History
from torchmp_lint.knowledge.effects import BOUNDARY, Effect
from torchmp_lint.project.entries import Candidate
from torchmp_lint.project.plan import Entry
from torchmp_lint.syntax.places import DefId, Site

if TYPE_CHECKING:
    from torchmp_lint.analysis.core.machine import Call, Machine, Path

# Budgets, in calls.
_PROGRAM_BUDGET = 400
_DEFINITION_BUDGET = 80
_SET_UP_BUDGET = 30  # for building an object only to call one of its methods
_CHILD_BUDGET = 60
_CHILDREN_WITH_BUDGETS = 6
_ALTERNATIVE_BUDGET = 40  # for each of the datasets that a name may stand for
_ALTERNATIVE_RUNS = 3  # a program builds one for training, one for validation and one for testing
_LAZY_ALLOWANCE = 20  # for a definition or import that was put off until its name was read

_RECURSION = 3
_METHOD_RECURSION = 6  # one method often serves several nested objects
LOADER_RUNS = 2
_ACCESSORS = frozenset({"__getattr__", "__setattr__", "__getitem__", "__setitem__"})

_DATASET = int(Effect.MAKES_DATASET)
CODE = int(Effect.MAKES_UNPICKLABLE)
DISTINCT = int(Effect.MAKES_UNPICKLABLE | Effect.MAKES_DATASET)


class Policy:
    """What the analysis asks before it does anything that could be left out."""

    # These hold under any policy, so that every run ends.
    generations = 3
    """Children of children of children start no more."""
    parcels = 3_000
    """The values that are followed across one boundary."""
    assumed_passes = 2
    """For each class of module that is never called. A deep model's blocks are all alike."""
    unrolled_items, unrolled_passes = 16, 64
    """Beyond these, in one loop or in nested ones, a loop runs on all its items at once, and skips none."""

    def skip(self, m: Machine, site: Site, subject: str, reason: Reason, effects: int) -> None:
        """Record that something was left out. Unlike other events, this holds for unrecorded code too."""
        key = subject, reason, m.context.process
        if key not in m.work.skips:
            m.work.skips[key] = m.stamp(Skip(site, subject, reason, effects))

    def effects_of(self, m: Machine, value: Value) -> int:
        """What may come of calling or using a value."""
        effects = 0
        for option in options(value):
            option = option.function if isinstance(option, Bound) else option
            if isinstance(option, (Function, Class)):
                effects |= m.code.effects(option.site.file, option.site.chunk) | CODE * is_local(option)
            elif isinstance(option, Instance) and option.fact:
                # Code that is handed a loader builds none, but it may set the loader's epoch.
                is_loader = option.fact.effects & Effect.LOADS
                effects |= Effect.EXONERATES.value if is_loader else option.fact.effects
        return effects

    def may_make_a_cause(self, m: Machine, function: Function, call: Call) -> bool:
        """Whether what a skipped call would have made, or kept, could matter at a boundary."""
        return bool(self.effects_of(m, function) & DISTINCT) or keeps_objects(function, call)

    def is_entry(self, candidate: Candidate, *, strict: bool) -> bool:
        # The one stated limit: tests come by the hundred, and the code that they call is an entry anyway.
        if not candidate.is_in_test_suite or candidate.entry.kind not in ("function", "method"):
            return True
        has_workers = candidate.direct & Effect.LOADS and candidate.sets_loader_options
        return bool(has_workers or candidate.direct & Effect.STARTS)

    def budget(self, entry: Entry) -> int:
        return _PROGRAM_BUDGET if entry.is_program else _DEFINITION_BUDGET

    def follow(self, m: Machine, function: Function, call: Call, history: History) -> int | None:
        """The allowance under which a call is followed, 0 if it has none, or `None` if it is skipped."""
        is_method = function.owner is not None
        if history.active >= (_METHOD_RECURSION if is_method else _RECURSION):
            self.skip(m, call.site, function.qualname, Reason.RECURSION, 0)
            return None
        return 0

    def is_free(self, function: Function, call: Call, history: History) -> bool:
        """Whether a call only stands for reading or writing a setting, as in a dictionary with attributes.

        A program makes hundreds, and each that was skipped would leave a wrong default standing.
        """
        if function.name not in _ACCESSORS or history.active or len(call.args) < 2:
            return False
        owner, key = call.args[:2]
        is_plain = isinstance(owner, Instance) and owner.kind in ("", "dict_subclass", "namespace")
        return is_plain and isinstance(constant(key), str)

    def modules_to_run(self, m: Machine, file: str, site: Site) -> list[str]:
        """Which modules run at once when `file` is imported. The others run when a name is first read."""
        return [file]

    def defines_at_once(self, m: Machine, site: Site, name: str) -> bool:
        """Whether a definition is made where it stands, rather than when its name is first read."""
        return True

    def registrants_to_run(self, m: Machine, members: list[DefId], site: Site) -> list[DefId]:
        """Which of the definitions that an unknown name may mean are told apart."""
        return members

    def names_to_try(self, m: Machine, names: list[str], site: Site) -> list[str]:
        """The same for the names that a module may be asked for. An option's default comes first."""
        return names

    def candidates_to_try(self, m: Machine, datasets: list[DefId]) -> list[DefId]:
        """Which of the project's dataset classes stand in for a dataset that is unknown."""
        return datasets

    def runs_loader_again(self, m: Machine, runs: int, *, is_touched: bool) -> bool:
        """For a loader that holds no new object. `is_touched` if what its workers read has changed."""
        return runs < LOADER_RUNS

    def fetches_again(self, m: Machine, dataset: Instance, site: Site) -> bool:
        """For a library's dataset, which is fetched from without any call of the project's being counted."""
        return True

    def repeats_exactly(self, m: Machine, *, has_hazards: bool) -> bool:
        """Whether a run is repeated in every environment that differs in something that it consulted."""
        return True

    def later_detail(self, m: Machine, *, sends_modules: bool) -> Detail:
        """How closely an entry's later runs, in other environments, look at its models."""
        return Detail.ALL

    @contextmanager
    def own_budget(self, m: Machine, budget: int, allowance: int = 0) -> Iterator[None]:
        work = m.work
        outer = work.spent, work.budget, work.allowance
        work.spent, work.budget, work.allowance = 0, budget, allowance
        try:
            yield
        finally:
            work.spent, work.budget, work.allowance = outer

    def for_import(self, m: Machine) -> AbstractContextManager[None]:
        """What is imported does not come out of the importer's budget."""
        return self.own_budget(m, m.work.budget)

    def for_lazy_value(self, m: Machine) -> AbstractContextManager[None]:
        return self.own_budget(m, _LAZY_ALLOWANCE, _LAZY_ALLOWANCE)

    def for_decorator(self, m: Machine) -> AbstractContextManager[None]:
        return nullcontext()

    def for_alternative(self, m: Machine, value: Value, method: str) -> AbstractContextManager[None]:
        """Each of several datasets gets a budget, so that the last is seen as well as the first."""
        maker = value.cls if isinstance(value, Instance) else value
        if not (isinstance(maker, (Class, Function)) and self._makes_a_dataset(m, maker)):
            return nullcontext()
        # Each loader's workers fetch from them all. Other children, which may nest, share their budgets.
        process = m.context.process
        key = "alternative", maker, method, process if process.kind == "worker" else process.kind
        if any(m.first_time(*key, nth) for nth in range(_ALTERNATIVE_RUNS)):
            return self.own_budget(m, _ALTERNATIVE_BUDGET)
        return nullcontext()

    def _makes_a_dataset(self, m: Machine, maker: Class | Function) -> bool:
        if self.effects_of(m, maker) & (_DATASET | BOUNDARY) == _DATASET:
            return True
        if not (isinstance(maker, Class) and defines(maker, "__getitem__")):
            return False
        return not (maker.fact and maker.fact.effects & Effect.MAKES_MODULE)

    def each_alternative(self, m: Machine, paths: abc.Sequence[Path], site: Site) -> Value:
        """Only one of several configs is ever used, so each starts with what was left before the first."""
        work = m.work
        spent, runs, began = work.spent, work.runs, work.total

        def follow(path: Path) -> Value | None:
            if path is not paths[0] and not self.follows_more_configs(m, began):
                self.skip(m, site, "a further config", Reason.BUDGET, Effect.MAKES_DATASET.value)
                return UNKNOWN
            work.spent, work.runs = spent, dict(runs)
            return path()

        if len(paths) == 1:
            return paths[0]() or UNKNOWN
        return m.either(*(partial(follow, path) for path in paths)) or UNKNOWN

    def follows_more_configs(self, m: Machine, began: int) -> bool:
        """`began` is the run's work when it met this choice of configs."""
        return True

    def for_configured(self, m: Machine) -> AbstractContextManager[None]:
        """Each object that a config names has its own budget, so that a model cannot hide a dataset."""
        return self.own_budget(m, m.work.budget)

    def begin_training(self, m: Machine) -> None:
        """A model has been wrapped. What building it and the data has cost must not hide the steps."""
        if not m.work.allowance and m.entry.is_program and m.first_time("training", m.context.process):
            m.work.spent = 0

    def for_candidate(self, m: Machine) -> AbstractContextManager[None]:
        return self.own_budget(m, _ALTERNATIVE_BUDGET)

    def for_set_up(self, m: Machine) -> AbstractContextManager[None]:
        return self.own_budget(m, _SET_UP_BUDGET)

    @contextmanager
    def for_child(self, m: Machine, boundary: Boundary) -> Iterator[None]:
        """Give the first few children budgets of their own, so that a long set-up cannot hide their code."""
        work = m.work
        if work.children_with_budgets < _CHILDREN_WITH_BUDGETS and m.first_time("budget", boundary.site):
            work.children_with_budgets += 1
            # What a launcher runs is the program itself.
            is_program = boundary.kind in ("launcher", "framework") and m.first_time("program budget")
            with self.own_budget(m, work.budget if is_program else min(work.budget, _CHILD_BUDGET)):
                yield
        else:
            outer, work.allowance = work.allowance, 0
            yield
            work.allowance = outer


class Exhaustive(Policy):
    """The tests' oracle. On a real project it would take hours."""


def keeps_objects(function: Function, call: Call) -> bool:
    """Whether a constructor is handed objects or code, as one that composes transforms is."""
    return function.name == "__init__" and any(
        isinstance(option, (Function, Bound)) or (isinstance(option, Instance) and not option.is_module)
        for value in call.values[1:]
        for option in options(spread_out(value, Sequence))
    )
