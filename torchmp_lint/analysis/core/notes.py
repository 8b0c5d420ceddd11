"""What the library models remember about an object, whichever branch ran."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchmp_lint.analysis.core.events import Caller, Process, Start
    from torchmp_lint.analysis.core.machine import Call, Pause
    from torchmp_lint.analysis.core.values import External, Instance, Slot, Value
    from torchmp_lint.syntax import ir
    from torchmp_lint.syntax.places import Site


class Notes:
    """Each field is replaced, never changed in place, so that a shallow copy is a snapshot."""

    # Any object.
    used = False
    """Whether the program has exercised it, so that the end of the run need not."""
    constructing = False
    built_on = 0
    """The ranks that have built it, if its class is the project's."""
    is_listed_by_rank = False
    """Whether only some ranks have built it and put it in a list, as is done with hooks that log."""
    half_built = False
    """Whether a call was skipped while it was being built."""
    may_hide_a_cause = False
    """Whether such a call may have given it something that cannot cross a boundary."""
    via: External | None = None
    """The library name that made it, which may carry a context's start method."""
    replaced_by: Value | None = None
    open = False
    """Whether it was given arguments that are not known."""
    context: Mapping[str, Any] = MappingProxyType({})
    """The fields of `Context` that a `with` statement on it changes."""
    state_writes: frozenset[Hashable] = frozenset()
    """The keys that its `__getstate__` overwrites."""

    helps: Slot | None = None
    """For a plain object that a module's constructor has made, the attribute that keeps it."""

    # What holds a call for later: a task, a remote function, a context manager.
    target: Value | None = None
    call: Call | None = None
    pauses: tuple[Pause, ...] = ()

    # Handles and random generators.
    path: Value | None = None
    is_array = False
    is_no_archive = False
    safe_to_share = False
    root: Instance | None = None
    """The handle that it was derived from."""
    fixed_seed = False

    # Datasets and loaders.
    given: tuple[Hashable, ...] = ()
    """The attributes that hold its constructor's arguments."""
    waited = False
    ready = False
    is_guessed = False
    """Whether it stands for one that a library's unknown code is taken to build."""
    shuffles_only_alone = False
    """Whether a loader's `shuffle` is off in runs with several ranks."""
    chooses_workers = False
    """Whether the call that built it has a condition in its `num_workers`."""
    workers_go_by_name = False
    """Whether that number is asked of a dataset or a config module that is one of several."""
    managed = False
    """Whether a framework owns the loop over it."""
    runs: tuple[Process, ...] = ()
    batch: Value | None = None
    """What its workers send, if it has any: a sample, or what its own `collate_fn` returns."""
    writes_seen = 0
    """How many writes there had been to what its workers read, when they last ran."""
    inherited: frozenset[Hashable] = frozenset()
    """What its workers have got so far: where each value was made, and the state of the process."""
    caller: Caller | None = None
    """The call that built it."""
    rivals: tuple[tuple[Instance, ir.Expr], ...] = ()
    """The loaders that are built in its place on other paths, each with the condition that decides."""

    # Modules.
    size: int | None = None
    pre_hooks: tuple[Instance, ...] = ()
    buffers: frozenset[Hashable] = frozenset()
    parameter_origins: frozenset[Site] = frozenset()
    constant_origins: frozenset[Site] = frozenset()
    """Those of its parameters that are made with `requires_grad=False`."""
    follows_the_input = False
    """Whether a pass moves it to its input's device."""
    reaches_gpu = False
    """Whether the program or a framework moves it to a GPU at some point."""
    listed = False
    """Whether its parameters are asked for, to train or save them."""
    sharded = False
    """Whether its parameters are spread over the ranks, so that every pass gathers them."""
    memos: frozenset[str] = frozenset()
    """The plain containers in which `forward` keeps tensors, which all its replicas share."""
    is_moved_as_a_part = False
    """Whether a module around it is moved, which does not call its own `to` or `cuda`."""
    inputs: frozenset[str] = frozenset()
    """The attributes in which a method keeps a batch that it was handed."""
    set_in_passes: frozenset[str] = frozenset()
    """The attributes in which `forward` keeps code, which is therefore bound to the replica."""
    stored_code: frozenset[str] = frozenset()
    """The attributes whose code has used the weights of the original during a pass."""
    may_be_wrapped = False
    """Whether a framework has handed it back, perhaps in a wrapper."""
    route: tuple[Site, ...] = ()
    """For a wrapper, where it was built and the calls that led there."""
    built_by: Value | None = None
    """For a wrapper, the object whose method has built it."""
    hook_loops: frozenset[Site] = frozenset()
    """For a wrapper, the loops around the call of its maker that ran on all their items at once."""
    is_frameworks = False
    """For a wrapper, whether a framework has added it, as it does only when it runs on several GPUs."""
    is_mixed_up = False
    """For a wrapper, whether a variable may seem to hold it on a path where it holds the bare model."""

    # Processes, pools and channels.
    method: str | None = None
    """The start method of the context that made a lock or queue."""
    copies: int | None = None
    arguments: Mapping[str, Value] = MappingProxyType({})
    started: Start | None = None
    other_end: Instance | None = None
    never_blocks_exit = False

    # Parsers of the command line.
    options: tuple[str, ...] = ()
