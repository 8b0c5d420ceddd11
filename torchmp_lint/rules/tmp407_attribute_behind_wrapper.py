"""A wrapped model is asked for its own attribute, or a bare one for `.module`.

`DataParallel` and `DistributedDataParallel` hand only the call on to their model. Its other methods,
attributes and items are behind `.module`, which the bare model in turn does not have. A program that wraps
only on several GPUs thus fails one way or the other, often at its first checkpoint.

Behind DDP it is a warning in a script that is not seen to join a process group. So it is for a model from
accelerate's `prepare`, or one that transformers' `Trainer` hands to a step: they wrap only on several GPUs.
So it is for a model from `torch.load`, if the project saves a whole wrapper under such a name.
A `.module` is an error where one GPU or one process leaves the model bare. It is a warning where only some
other option or a machine without CUDA does, or the model's class is unknown. Nothing is reported under a test
that may tell the two apart (`isinstance`, `hasattr`, the condition that wrapped the model, or one that speaks
of GPUs or of distributed training), for a wrapper class with `__getattr__`, or for a name that was set on the
wrapper. Nor is a `.module` where a run without ranks fails anyway with TMP609, before it or in the same loop.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import Action, AskedOfFile, CudaUse, SavedWrapper, WrongSide
from torchmp_lint.analysis.core.rank_events import MissingGroup
from torchmp_lint.analysis.core.values import UNKNOWN, Const, Instance, instances
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.group_paths import is_met, joinings_of
from torchmp_lint.rules.guards import guards_of
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.syntax.places import Site

SYMPTOM = "AttributeError: 'DataParallel' object has no attribute 'generate'"
REPAIR = 'ask the model inside: `model.module`, or `getattr(model, "module", model)` if it may be bare too'
_UNWRAP = 'use `getattr(model, "module", model)`, which suits a wrapped model and a bare one'


def check(program: Program) -> Iterator[Hazard]:
    for use in program.events(WrongSide):
        if use.wrapper and use.name != "module":
            yield _behind(program, use, use.wrapper)
        elif not _has_failed_before(program, use):
            yield _bare(use, on_cpu_only=program.fell_back_to_cpu)
    yield from _from_a_file(program)


def _from_a_file(program: Program) -> Iterator[Hazard]:
    for use in program.events(AskedOfFile):
        file = use.checkpoint
        yield Hazard(
            use.site,
            f"`{use.name}` is asked of a model from a file, which the project saves inside its wrapper",
            outcome="would fail on such a file",
            severity="warning",
            error=f"DataParallel' object has no attribute '{use.name}'",
            help="save `model.module`, or better its `state_dict()`",
            needs=tuple(file.fact(1, each) for each in file.namesakes),
            hints={"obstacle": ("the repair belongs where the model is saved",)},
        )


def _evidence(program: Program) -> dict[str, tuple[Site, str]]:
    return {
        save.checkpoint.fact(1, name): (save.site, "the whole wrapper is saved here")
        for save in program.events(SavedWrapper)
        for name in save.checkpoint.names
    }


def _has_failed_before(program: Program, use: WrongSide) -> bool:
    """Whether a run with the bare model ends earlier, or in the same loop, for want of CUDA or a group."""
    if program.fell_back_to_cpu:
        return bool(program.events(CudaUse))
    is_for_ranks = use.wrapper and use.wrapper.kind == "ddp" and not use.wrapper.notes.is_frameworks
    needs = program.events(MissingGroup, use.process) if is_for_ranks else []
    joinings = joinings_of(program) if needs else {}
    if not joinings:
        return False
    on_the_way = set(guards_of(program, use))
    return any(
        (need.order < use.order or not set(need.context.loops).isdisjoint(use.context.loops))
        and on_the_way.issuperset(guards_of(program, need))
        and is_met(program, need, joinings)
        for need in needs
    )


def _behind(program: Program, use: WrongSide, wrapper: Instance) -> Hazard:
    label = wrapper.cls.qualname if wrapper.cls else wrapper.fact.short_name if wrapper.fact else ""
    may_train = wrapper.kind == "ddp" and use.context.grad_enabled is not False and not _is_plain(use)
    # A script that is not seen to join a group may share a trainer with those that do, and never wrap.
    joins = any(signal.site != wrapper.notes.route[0] for signal in program.signals(Action.JOINS_GROUP))
    is_sure = (wrapper.kind != "ddp" or joins or not program.is_program) and not wrapper.notes.is_frameworks
    several = "as several ranks" if wrapper.kind == "ddp" else "on several GPUs"
    asked, fault = f"`{use.name}`", f"has no attribute '{use.name}'"
    if use.name == "__getitem__":
        asked, fault = "an item", "is not subscriptable"
    return Hazard(
        use.site,
        f"{asked} is asked of a {label}, which does not hand it on to the model inside",
        [Note(wrapper.site, "the model is wrapped here", "boundary")],
        outcome="fails wherever the model is wrapped" if is_sure else f"would fail if this ran {several}",
        severity="error" if is_sure else "warning",
        says_where=True,
        error=f"'{label}' object {fault}",
        hints={"may_train": ("yes",)} if may_train else {},
        marks={"wrapper": (wrapper.site,)},
    )


def _is_plain(use: WrongSide) -> bool:
    """Whether the attribute holds a number or a text, and so takes no part in training."""
    held = [model.cell.get(use.name, UNKNOWN) for model in instances(use.model)]
    return bool(held) and all(isinstance(value, Const) for value in held)


def _bare(use: WrongSide, *, on_cpu_only: bool) -> Hazard:
    where = (
        "without CUDA" if on_cpu_only else "wherever it is left bare" if use.wrapper else "when it gets here"
    )
    how_often = "not always" if use.wrapper or on_cpu_only else "not"
    is_sure = bool(instances(use.model)) and use.is_usual and not on_cpu_only
    if use.wrapper and use.wrapper.notes.is_frameworks:
        where, is_sure = "on one GPU, where the framework leaves it bare", False
    return Hazard(
        use.site,
        f"only a wrapper has `.module`, and this model is {how_often} wrapped",
        [Note(use.wrapper.site, "it is wrapped here", "boundary")] if use.wrapper else [],
        outcome=f"{'fails' if is_sure else 'would fail'} {where}",
        says_where=True,
        severity="error" if is_sure else "warning",
        error="object has no attribute 'module'",
        help=_UNWRAP,
    )


PROFILE = Profile(
    fixes=("unwrap_model",),
    fix_order=110,
    errors=(
        "DataParallel' object has no attribute",
        "DataParallel' object is not subscriptable",
        "object has no attribute 'module'",
    ),
    evidence=_evidence,
)
