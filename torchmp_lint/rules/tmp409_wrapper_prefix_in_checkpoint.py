"""A wrapper's state is loaded into a bare model, or a bare model's into a wrapper.

`DataParallel` and `DistributedDataParallel` put `module.` before every key of their `state_dict()`. No key
then fits the other form. With `strict=False` nothing is loaded, and nothing says so.

The save and the load may be in different scripts. It is an error when the file's name shows them to belong
together, and a warning when only the model's class and the checkpoint's layout do. It is not reported when
the program may rewrite the keys, when both sides are wrapped under a condition, or when the project saves the
fitting form too. A comprehension that only filters the keys leaves the prefix on.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchmp_lint.analysis.core.events import LoadedWeights, SavedWeights
from torchmp_lint.analysis.program import Program
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.syntax.places import Site

SYMPTOM = (
    'RuntimeError: Error(s) in loading state_dict: Unexpected key(s) in state_dict: "module.head.weight"'
)
REPAIR = (
    "save and load the model inside, `model.module`; for existing files, strip the prefix with "
    '`consume_prefix_in_state_dict_if_present(state, "module.")`'
)


def check(program: Program) -> Iterator[Hazard]:
    loads = program.events(LoadedWeights)
    for load in () if loads and program.fell_back_to_cpu else loads:
        # A model that is wrapped only on some paths is loaded once in each form.
        is_either = any(
            other.prefix != load.prefix and (other.site, other.context) == (load.site, load.context)
            for other in loads
        )
        file, other, hazard = load.checkpoint, 0 if load.prefix else 1, _describe(load)
        if load.source:
            if other in load.source.prefixes and not is_either:
                yield replace(hazard, notes=[Note(load.source.site, "the state is taken here")])
            continue
        is_named = bool(file.file.rpartition(".")[0].strip("_-")) or (
            bool(file.file) and "." not in file.file
        )
        if load.is_foreign and not is_named:
            continue
        partly_named = () if load.is_foreign else (f"as {ending}" for ending in file.endings)
        yield replace(
            hazard,
            severity="error" if is_named and not is_either else "warning",
            needs=tuple(file.fact(other, each) for each in (f"ending in {file.file}", *partly_named)),
            unless=file.fact(load.prefix, "ending in " if is_either else "always"),
        )


def _describe(load: LoadedWeights) -> Hazard:
    saved, given = ("a bare model", "a wrapper") if load.prefix else ("a wrapper", "a bare model")
    result = "fails" if load.is_strict else "silently loads nothing"
    return Hazard(
        load.site,
        f"the state of {saved} is loaded into {given}, and every key differs by `module.`",
        outcome=f"{result} with weights that were saved in that form",
        says_where=True,
        error=f'{"Missing" if load.prefix else "Unexpected"} key(s) in state_dict: "module.'
        if load.is_strict
        else "",
        help="load into the model inside: `model.module.load_state_dict(...)`" if load.prefix else "",
    )


def _evidence(program: Program) -> dict[str, tuple[Site, str]]:
    """The form in which the program saves each model."""
    return {
        fact: (save.site, f"the state of {'the wrapper' if prefix else 'the bare model'} is saved here")
        for save in (() if program.fell_back_to_cpu else program.events(SavedWeights))
        for prefix in save.prefixes
        for fact in save.facts(prefix)
    }


PROFILE = Profile(
    errors=('Unexpected key(s) in state_dict: "module.', 'Missing key(s) in state_dict: "module.'),
    may_print_nothing=True,
    gives_wrong_results=True,
    evidence=_evidence,
)
