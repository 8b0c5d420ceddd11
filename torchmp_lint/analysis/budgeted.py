"""The default policy: what a check of a real project leaves out, so that it ends in seconds."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from torchmp_lint.analysis.core.constants import text_ends
from torchmp_lint.analysis.core.containers import stored
from torchmp_lint.analysis.core.events import Reason
from torchmp_lint.analysis.core.nodes import once, walk
from torchmp_lint.analysis.core.values import (
    Config,
    Const,
    Container,
    Dictionary,
    Function,
    Instance,
    Setting,
    Value,
    is_local,
    options,
)
from torchmp_lint.analysis.core.work import Detail, History
from torchmp_lint.analysis.policy import CODE, DISTINCT, LOADER_RUNS, Policy, keeps_objects
from torchmp_lint.knowledge.effects import BOUNDARY, CAUSES, LEADING, PROCESS_STATE, Effect
from torchmp_lint.project.entries import Candidate
from torchmp_lint.project.plan import DATASETS, MODELS, STREAMS, class_named
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.index import Feature
from torchmp_lint.syntax.places import DefId, Site

if TYPE_CHECKING:
    from torchmp_lint.analysis.core.machine import Call, Machine

# In calls. A side call is one that does not lead to a boundary, such as building a model.
_OVERDRAFT = 3  # calls that lead to a boundary are followed until this many budgets are spent
_RENEWALS = 4  # further budgets for the later steps of a program that has not reached a loader by then
_LATE_STEP, _LATE_STEPS = 30, 8  # for a step or a save that a spent budget would hide, and for how many
_ALLOWANCE = 100  # for each side call, so that a large model cannot hide the loader after it
_LATE_ALLOWANCE = 5  # the same once the budget is spent
_DATASET_ALLOWANCE = 20  # for each place that builds a dataset, once the allowance is used up
_GRACE = 20  # what side calls that may make a cause get beyond their allowance
_CONFIGURED_CALLS = 3_000  # in one run, after which only the first of several configs is followed
_CALLS_FOR_A_LATE_CHOICE = 600  # beyond that, so that many configured models cannot hide the datasets
_CEILING = 30_000  # for one run, however many parts of it have budgets of their own
_DECORATOR_ALLOWANCE = 8
_WRAPPER_ALLOWANCE = 1  # the same for a class that is judged alone, which reads no registry

# How often one function is run before an earlier result stands in for it.
_RUNS = 8
_REPEATS = 3
_PATIENCE = 4  # multiplies both for a call that may matter
_DEPTH = 1_500
_JOINS = 100_000  # over all its runs. A builder that rewrites many configs costs far more than a call

_EAGER_MODULES = 120
_REGISTRATIONS = 150  # later ones wait until their name or their registry is read
_LIBRARY_REGISTRATIONS = 20  # the same where the entry is no program
_MODELS_BY_NAME = 8
_MEMBERS_BY_NAME = 900  # of more than these, only the datasets are told apart
_SMALL_RUN = 25
_LARGE_RUN = 150

_MATTERS = int(LEADING | CAUSES | Effect.MAKES_MODULE)
_ON_IMPORT = int(LEADING | CAUSES | Effect.REGISTERS | Effect.MAKES_TENSOR | Effect.MAKES_MODULE)
_COLLECTIVE_BY_RANK = int(Effect.COLLECTIVE | Effect.RANK)
_TRAINS = int(Effect.TRAINS)
_CUDA_DATASET = int(Effect.MAKES_DATASET | Effect.CUDA)
_LOOSE_MODULE = int(Effect.MAKES_MODULE | Effect.KEEPS_LOOSE)
_HELD_BY_A_DATASET = int(Effect.MAKES_UNPICKLABLE | Effect.CUDA | Effect.SETS_UP)


class Budgeted(Policy):
    def is_entry(self, candidate: Candidate, *, strict: bool) -> bool:
        return super().is_entry(candidate, strict=strict) and _may_show_something(candidate, strict)

    def follow(self, m: Machine, function: Function, call: Call, history: History) -> int | None:
        if super().follow(m, function, call, history) is None:
            return None
        work = m.work
        own, handed = self.effects_of(m, function), 0
        for value in call.values[function.owner is not None :]:
            handed |= self.effects_of(m, value) | CODE * _holds_local_code(value)
        effects = own | handed
        may_matter = handed & _MATTERS or own & (LEADING | CAUSES) or keeps_objects(function, call)
        patience = _PATIENCE if may_matter else 1
        if history.repeats >= _REPEATS * patience:
            self.skip(m, call.site, function.qualname, Reason.REPEAT, 0)
            return None
        depth = m.context.caller.depth if m.context.caller else 0
        has_room = depth < _DEPTH and work.total < _CEILING
        if has_room and 0 < work.allowance <= work.spent and _builds_a_new_dataset(m, function, call):
            return work.spent + _DATASET_ALLOWANCE
        if _is_a_new_step(m, call) and work.spent >= _OVERDRAFT * work.budget and _renews_overdraft(m):
            work.spent = (_OVERDRAFT - 1) * work.budget
        if own & _TRAINS and _is_a_late_step(m, function):
            work.spent = (_OVERDRAFT - 1) * work.budget - _LATE_STEP
        if work.spent >= _OVERDRAFT * work.budget or not has_room:
            self.skip(m, call.site, function.qualname, Reason.BUDGET, effects)
            return None
        if history.joins >= _JOINS:
            self.skip(m, call.site, function.qualname, Reason.BUDGET, effects)
            return None
        if m.passes.detail is Detail.NO_MODELS and _builds_only_a_model(m, function, call):
            self.skip(m, call.site, function.qualname, Reason.EARLIER_RUN, 0)
            return None
        if effects & BOUNDARY or (effects & LEADING and history.runs < _RUNS * _PATIENCE):
            return 0
        if history.runs < _RUNS * _PATIENCE and _calls_hooks_by_name(m, function, call):
            return 0
        if own & _TRAINS and history.runs < _REPEATS and _has_room_to_train(m):
            return 0
        is_often = history.runs >= _RUNS * patience and not (work.is_registering and own & Effect.REGISTERS)
        is_distinct = effects & DISTINCT and not work.allowance
        if is_often and not (_has_a_new_choice(m, function, call, own) or is_distinct):
            self.skip(m, call.site, function.qualname, Reason.OFTEN, effects)
            return None
        if not work.allowance:
            return work.spent + (_ALLOWANCE if work.spent <= work.budget else _LATE_ALLOWANCE)
        if work.spent < work.allowance + (_GRACE if effects & CAUSES else 0):
            return work.allowance
        self.skip(m, call.site, function.qualname, Reason.BUDGET, effects)
        return None

    def modules_to_run(self, m: Machine, file: str, site: Site) -> list[str]:
        wanted = _ON_IMPORT if m.entry.is_program else 0 if m.entry.kind == "class" else PROCESS_STATE
        chosen: list[str] = []
        for module, effects in m.code.acting_imports(file) if wanted else ():
            if not effects & wanted or module in m.imports.modules:
                continue
            if effects & (PROCESS_STATE | BOUNDARY) or len(m.imports.modules) + len(chosen) < _EAGER_MODULES:
                chosen.append(module)
            else:
                self.skip(m, site, module, Reason.IMPORTS, effects)
        return chosen

    def defines_at_once(self, m: Machine, site: Site, name: str) -> bool:
        effects = m.code.effects_at_definition(site.file, site.chunk)
        # A large library decorates nearly every class, and each of its files is set up anew.
        is_counted = effects == Effect.REGISTERS or (effects & Effect.REGISTERS and not m.entry.is_program)
        if not is_counted:
            return bool(effects)
        m.work.registrations += 1
        if m.work.registrations <= (_REGISTRATIONS if m.entry.is_program else _LIBRARY_REGISTRATIONS):
            return True
        self.skip(m, site, name, Reason.REGISTRATIONS, effects)
        return False

    def registrants_to_run(self, m: Machine, members: list[DefId], site: Site) -> list[DefId]:
        if not m.passes.builds_submodules:
            return []  # only the attributes of one module are wanted
        if len(members) > _MEMBERS_BY_NAME:
            self.skip(m, site, f"a choice of {len(members)} definitions", Reason.REGISTRATIONS, CODE)
            datasets = set(m.code.listed(DATASETS))
            return [each for each in members if each in datasets]
        # Each model is an entry by itself, and building a whole zoo would take most of the time.
        models = set(m.code.listed(MODELS)).intersection(members)
        if len(models) <= _MODELS_BY_NAME:
            return members
        self.skip(m, site, f"a choice of {len(models)} models", Reason.REGISTRATIONS, 0)
        return [each for each in members if each not in models]

    def names_to_try(self, m: Machine, names: list[str], site: Site) -> list[str]:
        if len(names) <= _MODELS_BY_NAME:
            return names
        self.skip(m, site, f"a choice of {len(names)} names", Reason.REGISTRATIONS, 0)
        return names[:1]

    def for_decorator(self, m: Machine) -> AbstractContextManager[None]:
        """Library code needs a decorator's wrapper or registration, not the docstring that it may build."""
        if m.entry.is_program:
            return nullcontext()
        allowance = _WRAPPER_ALLOWANCE if m.entry.kind == "class" else _DECORATOR_ALLOWANCE
        return self.own_budget(m, allowance, allowance)

    def follows_more_configs(self, m: Machine, began: int) -> bool:
        total = m.work.total
        is_cheap = total - began < _CALLS_FOR_A_LATE_CHOICE and total < _OVERDRAFT * _CONFIGURED_CALLS
        return total < _CONFIGURED_CALLS or is_cheap

    def candidates_to_try(self, m: Machine, datasets: list[DefId]) -> list[DefId]:
        streams = set(m.code.listed(STREAMS))  # each worker may repeat one, whatever it holds
        return [each for each in datasets if m.code.effects(*each) & _HELD_BY_A_DATASET or each in streams]

    def runs_loader_again(self, m: Machine, runs: int, *, is_touched: bool) -> bool:
        return runs < LOADER_RUNS and (is_touched or m.work.total <= _SMALL_RUN)

    def fetches_again(self, m: Machine, dataset: Instance, site: Site) -> bool:
        """Wrappers that may each hold any of the others give ever more ways to one dataset."""
        key = "item", dataset, m.context.process, m.context.serving
        if any(m.first_time(*key, nth) for nth in range(_REPEATS)):
            return True
        self.skip(m, site, "a library's dataset", Reason.REPEAT, 0)
        return False

    def repeats_exactly(self, m: Machine, *, has_hazards: bool) -> bool:
        return m.work.total <= (_LARGE_RUN if has_hazards else _SMALL_RUN)

    def later_detail(self, m: Machine, *, sends_modules: bool) -> Detail:
        if m.work.total <= _LARGE_RUN:
            return Detail.ALL
        return Detail.NO_PASSES if sends_modules else Detail.NO_MODELS


def _is_a_new_step(m: Machine, call: Call) -> bool:
    """Whether the program's own file makes this call, and has made none from that place before."""
    is_own = m.entry.is_program and call.site.file == m.entry.file and not m.work.allowance
    return is_own and m.first_time("step", call.site)


def _renews_overdraft(m: Machine) -> bool:
    """A few times, so that a step such as building all registered datasets cannot hide the first loader."""
    is_left = any(m.first_time("overdraft", turn) for turn in range(_RENEWALS))
    return is_left and not any(each.kind == "loader" for each in m.log.made)


def _is_a_late_step(m: Machine, function: Function) -> bool:
    """Whether the passes have left no room for a step or a save that has not run yet."""
    is_spent = m.work.spent >= (_OVERDRAFT - 1) * m.work.budget - _LATE_STEP
    is_due = is_spent and m.entry.is_program and m.passes.wrappers and not m.work.allowance
    is_new = is_due and not (m.context.forward or m.context.serving) and m.first_time("late", function.site)
    return bool(is_new) and any(m.first_time("late step", turn) for turn in range(_LATE_STEPS))


def _has_room_to_train(m: Machine) -> bool:
    """With a wrapped model, the way to each step and each save leads as a boundary does.

    Otherwise one pass through the model would use up the allowance of the whole training loop. The last part
    of the overdraft is kept for real boundaries.
    """
    is_spent = m.work.spent >= (_OVERDRAFT - 1) * m.work.budget
    return bool(m.passes.wrappers) and not (is_spent or m.context.forward or m.context.serving)


def _calls_hooks_by_name(m: Machine, function: Function, call: Call) -> bool:
    """Whether it is told which method to call, as in `self.call_hook("before_run")`.

    Its own effects then say nothing of what it leads to. Each hook is judged when it is called.
    """
    is_named = len(call.args) > 1 and function.owner and any(text_ends(call.args[1]))
    return bool(is_named) and once(m.work, _looks_up_its_argument, function.node)


def _looks_up_its_argument(function: ir.FunctionDef) -> bool:
    """Whether a loop in a method gives the method's first argument to `getattr`, as the name."""
    names = [parameter.name for parameter in function.parameters[1:2]]
    loops = (node for node in walk(function.body) if isinstance(node, ir.For))
    calls = (node for loop in loops for node in walk(loop) if isinstance(node, ir.Call))
    return any(
        isinstance(call.callee, ir.Name)
        and call.callee.name == "getattr"
        and any(isinstance(key, ir.Name) and key.name in names for key in call.args[1:2])
        for call in calls
    )


def _being_built(function: Function, call: Call) -> Instance | None:
    made = call.args[0] if function.name == "__init__" and call.args else None
    return made if isinstance(made, Instance) else None


def _builds_a_new_dataset(m: Machine, function: Function, call: Call) -> bool:
    made = _being_built(function, call)
    return made is not None and made.kind == "dataset" and m.first_time("dataset", function, made.site)


def _holds_local_code(value: Value) -> bool:
    """A call that is handed a container with a lambda in it may take the lambda out."""
    containers = (each for each in options(value) if isinstance(each, Container))
    held = (item for each in containers for item in stored(each).values)
    return any(isinstance(each, Function) and is_local(each) for item in held for each in options(item))


def _has_a_new_choice(m: Machine, function: Function, call: Call, effects: int) -> bool:
    """One builder makes a program's models, hooks and datasets, so one result is no guide to the next."""
    return any(m.first_time("choice", function, each) for each in _choices(m, call, effects))


def _choices(m: Machine, call: Call, effects: int) -> Iterator[Hashable]:
    """What a call is given that picks code: a registry, a class's name, or a config or a name from one."""
    for value in call.values:
        if type(value) is Setting and len(call.values) == 1:
            yield value
        # A function that registers may copy any section into a global. A skip would leave wrong defaults.
        if type(value) is Config and (
            effects & Effect.REGISTERS or (value.names_a_class and not m.work.allowance)
        ):
            yield value
        inside = value.cell.values() if isinstance(value, Instance) or type(value) is Dictionary else ()
        for each in (value, *inside):
            if isinstance(each, Container) and each.fill:
                yield from ((each, nth) for nth in range(_REPEATS))
            elif type(each) is Const and not isinstance(value, Instance) and _is_a_class_name(m, each.value):
                yield each


def _is_a_class_name(m: Machine, name: object) -> bool:
    return isinstance(name, str) and bool(m.code.listed(class_named(name)))


def _builds_only_a_model(m: Machine, function: Function, call: Call) -> bool:
    made = _being_built(function, call)
    if made is None or not (made.is_module and made.cls):
        return False
    return not m.policy.effects_of(m, made.cls) & (BOUNDARY | Effect.MAKES_DATASET)


def _may_show_something(candidate: Candidate, strict: bool) -> bool:
    entry, effects, direct = candidate.entry, candidate.effects, candidate.direct
    if entry.kind == "class":
        if direct & Effect.MAKES_DATASET:
            return bool(effects & Effect.CUDA) or candidate.awaits_a_loader
        return strict or bool(effects & Effect.KEEPS_LOOSE)
    if entry.is_program:
        wanted = BOUNDARY | Effect.COLLECTIVE | Effect.MAKES_DATASET | Effect.MAKES_MODULE
        # One that only reads weights may have a model that is a library's, or that is picked by name.
        return bool(effects & (wanted | Effect.READS_WEIGHTS))
    if candidate.features & Feature.DEFINES_CLASS and any(
        effects & each == each for each in (_CUDA_DATASET, _LOOSE_MODULE)
    ):
        return True
    if candidate.may_lack_a_group or candidate.is_given_a_model:
        return True
    is_by_rank = (
        effects & _COLLECTIVE_BY_RANK == _COLLECTIVE_BY_RANK and candidate.features & Feature.BRANCHES
    )
    return bool(effects & BOUNDARY or is_by_rank)
