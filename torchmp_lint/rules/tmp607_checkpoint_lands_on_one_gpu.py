"""Every rank loads a checkpoint onto the same GPU.

A checkpoint remembers the device of each tensor, and `torch.load` puts it back there, whatever `set_device`
has chosen. Rank 0 saved it from the first GPU, so every rank starts CUDA on that one and keeps a copy there.

It is an error if `map_location` names one GPU, as a plain `"cuda"` does before `set_device`, or if the
program saves such a file from a GPU. It is a warning if the file goes into `load_state_dict` and comes from
elsewhere, since it may hold CPU tensors. It is not reported when `map_location` is the CPU, the rank's own
device or a function, when the path holds the rank, when the file was saved from the CPU, when one rank loads
it, or when all ranks use one fixed GPU number for everything, so that each must see a GPU of its own.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchmp_lint.analysis.core.events import CudaUse
from torchmp_lint.analysis.core.rank_events import Joining, Load, Save, Sign, Use
from torchmp_lint.analysis.core.values import Const, Text, Unknown, Value, options
from torchmp_lint.analysis.program import Program
from torchmp_lint.knowledge import suggests
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.rules import Profile
from torchmp_lint.rules.hazard import Hazard, Note
from torchmp_lint.rules.ranks import (
    SEVERAL,
    is_reached_by_several,
    is_shared_file,
    joining_notes,
    lightning_fits,
)

SYMPTOM = "Every rank holds memory on GPU 0, and a run that resumes ends with: CUDA out of memory"
REPAIR = 'pass `map_location="cpu"`; `load_state_dict` then copies the values to each rank\'s own GPU'
PROFILE = Profile(
    fixes=("load_onto_cpu",), fix_order=130, may_print_nothing=True, gives_wrong_results=True, gpus=2
)


def check(program: Program) -> Iterator[Hazard]:
    for load in program.events(Load):
        uses_a_gpu = program.events(CudaUse, load.process) or lightning_fits(program, load)
        if not (uses_a_gpu and is_shared_file(program, load)):
            continue
        if load.names_the_current_gpu and not _is_before_any_choice(program, load):
            continue
        uses = [use for use in program.events(Use, load.process) if use.traits & load.label]
        restores = {use.site for use in uses if use.kind == "load_state_dict"}
        saves = [each for each in program.events(Save) if _is_same_file(each.path, load.path, bool(restores))]
        # A file whose whole name is known, and is none that the program saves, comes from elsewhere too.
        is_foreign = type(load.path) is Const or any(
            suggests("foreign_weights", each) for each in _names(load.path)
        )
        if not saves and restores and ((len(restores) > 1 and not is_foreign) or _resumes(load.path)):
            saves = program.events(Save)
        origin = next((each for each in saves if each.holds_cuda), None)
        is_from_cpu = bool(saves) and all(each.holds_cuda is False for each in saves)
        if not (load.names_a_gpu or origin or (restores and not is_from_cpu)):
            continue
        if _sees_one_gpu(program, load) or not is_reached_by_several(program, load):
            continue
        notes = joining_notes(program, load)
        outcome = f"fills the first GPU with a copy for each rank, {SEVERAL}"
        if load.names_a_gpu:
            yield Hazard(load.site, "every rank loads this file onto the same GPU", notes, outcome=outcome)
            continue
        yield Hazard(
            load.site,
            "with no `map_location`, every rank loads this file onto the GPU that it was saved from",
            [*notes, Note(origin.site, "it is saved from a GPU here")] if origin else notes,
            outcome=outcome if origin else f"{outcome}, if it was saved from a GPU",
            severity="error" if origin else "warning",
        )


def _is_before_any_choice(program: Program, load: Load) -> bool:
    """Whether the ranks use GPUs of their own, and nothing can have made one of those the current one yet."""
    choices = (
        *program.signals(Sign.SETS_DEVICE, Sign.MAY_JOIN, process=load.process),
        *(skip for skip in program.skips if skip.effects & Effect.CUDA),
    )
    has_own = program.events(Joining, load.process) and program.signals(Sign.OWN_DEVICE, process=load.process)
    return bool(has_own) and all(each.order > load.order for each in choices)


def _sees_one_gpu(program: Program, load: Load) -> bool:
    """A program that puts everything on `cuda:0` works only if a launcher shows each rank its own GPU."""
    fixed, own = (
        program.signals(each, process=load.process) for each in (Sign.FIXED_DEVICE, Sign.OWN_DEVICE)
    )
    return bool(fixed) and not own


def _is_same_file(saved: Value, loaded: Value, holds_weights: bool) -> bool:
    """A variable such as `path` shows that only if the file is used as a checkpoint."""
    shared = _names(saved) & _names(loaded)
    return any(holds_weights or not suggests("any_file", name.strip("<>")) for name in shared)


def _names(path: Value) -> set[str]:
    """A file's name, if more is known than its ending, or the setting that holds it."""
    names = set()
    for each in options(path):
        if isinstance(each, Unknown) and each.hint:
            names.add(f"<{each.hint}>")
        elif isinstance(each, (Const, Text)):
            name = str(each.suffix if isinstance(each, Text) else each.value).rpartition("/")[2]
            names.add(name if not name.startswith(".") else "")
    return names - {"", "None"}


def _resumes(path: Value) -> bool:
    return any(suggests("resumes", name) for name in _names(path))
