"""What the analysis records as it runs a program. Rules are queries on these."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from torchmp_lint.analysis.core.values import (
    Container,
    Device,
    Function,
    Heap,
    Instance,
    Mark,
    Slot,
    Tensor,
    Value,
)
from torchmp_lint.syntax.places import Site

FIRST_RANK, OTHER_RANK, ALL_RANKS = 1, 2, 3


class Process:
    def __init__(self, kind: str, start: Start | None = None, boundary: Boundary | None = None) -> None:
        self.kind = kind
        """"main", "child", "worker" (of a loader), or "reimport": a spawned child importing the script."""
        self.start = start
        self.boundary = start.boundary if start else boundary


class Caller(NamedTuple):
    """One link of the call stack, innermost first."""

    site: Site
    enters_module: bool
    outer: Caller | None
    depth: int
    ranks: int = ALL_RANKS
    """Those that make the call."""


class Loop:
    def __init__(self, site: Site, began: int, count: int | None) -> None:
        self.site = site
        self.began = began
        self.count = count
        self.endless = False
        self.unrolled = False
        self.breaks = False
        """Whether a `break` or `return` can end it."""
        self.counts_only = False
        """Whether it goes over plain numbers, rather than over data."""
        self.gives: Value | None = None
        """What each of its items may be."""


class Serving(NamedTuple):
    """Code is producing a loader's items. `loader` is `None` for a dataset with no loader in sight."""

    dataset: Value
    loader: Instance | None


class Pass(NamedTuple):
    """One outermost call of a module."""

    module: Instance
    began: int
    is_assumed: bool = False
    """Whether the analysis makes it, because the program was not seen to."""
    is_split: bool = False
    """Whether it goes through a `DataParallel`, with a batch that several GPUs may share."""
    handlers: int = 0
    """How many of `Context.caught` were there before it."""
    stored: StoredCall | None = None
    is_wrapped: bool = False
    """Whether it goes through a wrapper at all."""


class StoredCall(NamedTuple):
    """Code is running that a module keeps in an attribute, and that knows nothing of replicas."""

    slot: Slot
    given: tuple[Value, ...]
    """Its arguments, the only way by which it gets a replica."""


GUESSED_TYPE = "the value that is tested has that type"
"""What must be true for something that is made under `Context.guessed_type`."""


class Context(NamedTuple):
    process: Process
    caller: Caller | None = None
    loops: tuple[Loop, ...] = ()
    serving: Serving | None = None
    forward: Pass | None = None
    grad_enabled: bool | None = None
    caught: tuple[str, ...] = ()
    """The exceptions that the enclosing `try` statements catch."""
    in_handler: bool = False
    """Whether only an exception leads here."""
    on_cpu: bool = False
    """Whether an enclosing condition has found the chosen device to be the CPU."""
    guessed_type: bool = False
    """Whether only `isinstance` or `callable` on a value that is not known leads here."""
    guessed_absence: bool = False
    """Whether only a `None` leads here, in an optional argument for which the caller has given something."""
    follows_a_tensor: bool = False
    """Whether only `x.is_cuda` leads here, for a tensor that is not known to be on a GPU."""
    device: Value | None = None
    """That of an enclosing `with torch.device(...)`, on which new tensors are made."""
    tested: frozenset[tuple[Hashable, bool]] = frozenset()
    """What enclosing conditions have asked of the command line's options, with the answers."""
    iterated: Site | None = None
    """The expression whose items a `for` statement is asking for."""
    returns: list[Site] | None = None
    """Collects where each call returns or yields its value, for a model that needs to know."""

    def inside(self, caller: Caller) -> Context:
        """As `_replace(caller=caller)`, which is slower."""
        return tuple.__new__(Context, (self.process, caller, *self[2:]))

    def is_after(self, loops: frozenset[Site]) -> bool:
        """Whether one of these loops, which have all begun, has ended."""
        return not loops <= {loop.site for loop in self.loops}

    def catches(self, exception: str) -> bool:
        return not {exception, "Exception", "BaseException"}.isdisjoint(self.caught)


@dataclass(eq=False)
class Event:
    site: Site
    context: Context = field(init=False)
    order: int = field(init=False)
    ranks: int = field(init=False)
    """Which ranks of a process group get here."""

    @property
    def process(self) -> Process:
        return self.context.process

    @property
    def stack(self) -> list[Caller]:
        """The calls that led here, innermost first."""
        callers, caller = [], self.context.caller
        while caller:
            callers.append(caller)
            caller = caller.outer
        return callers

    @property
    def sites(self) -> tuple[Site, ...]:
        """Its own place, and then those of the calls that led here."""
        return (self.site, *(caller.site for caller in self.stack))


@dataclass(eq=False)
class Boundary:
    """Something that starts processes or carries values between them."""

    kind: str
    """"process", "process-subclass", "pool", "executor", "manager", "loader", "launcher",
    "framework" or "queue"."""
    label: str
    site: Site
    subject: Instance | None = None
    workers: int | None = None
    by_value: bool = False
    """Whether functions and classes travel whole, as with cloudpickle."""
    imports_main: bool = True


@dataclass(eq=False)
class Start(Event):
    boundary: Boundary
    method: str
    chosen_at: Site | None
    """Where the program chose the method, if it did."""
    seen: bool
    """False when the boundary is only built, and is taken to be started out of sight."""
    inherited: dict[Hashable, Value] = field(default_factory=dict)
    """The process state that the child begins with."""
    targets: list[Value] = field(default_factory=list)
    held: list[Parcel] = field(default_factory=list)
    """All that the child is handed, whether it is pickled or inherited."""
    child: Process = field(init=False)
    is_choice_optional: bool = False
    """Whether other runs of the program get here without having chosen the method."""

    @property
    def may_be_by_default(self) -> bool:
        return self.is_choice_optional or not self.chosen_at

    @property
    def module_level_site(self) -> Site:
        """The innermost expression outside any function that led here."""
        if self.context.caller and self.context.caller.enters_module:
            return self.site
        callers = self.stack
        return next((c.site for c in callers if c.outer and c.outer.enters_module), self.site)


class Parcel(NamedTuple):
    """One value in the object graph that a boundary carries."""

    value: Value
    route: str
    slot: Slot | None
    crowd: Container | None = None
    """The outermost container on the route that may hold very many items."""
    is_choice: bool = False
    """Whether the route passes an object that may be of several classes."""
    doubt: str = ""
    """That of the first container on the route which has one."""
    may_be_unknown: bool = False
    """Whether, within its `crowd`, something unknown may be in its place or in that of what holds it."""


@dataclass(eq=False)
class Send(Event):
    """Values are pickled."""

    boundary: Boundary
    purpose: str
    """"start", "task", "result", "item" or "batch"."""
    parcels: list[Parcel]
    method: str | None
    """The start method of the process at the other end, where that is known."""

    @property
    def sent_at(self) -> Site:
        """The call that names the values, which for a start may come well before it."""
        return self.boundary.site if self.purpose == "start" else self.site


class Reason(Enum):
    """Why the policy left something out, as `boundaries` says it."""

    BUDGET = "the work budget ran out"
    OFTEN = "it had been followed too often"
    REPEAT = "it had been followed with the same arguments"
    RECURSION = "it calls itself"
    IMPORTS = "too many modules had been imported"
    REGISTRATIONS = "too many definitions can be picked by name"
    GENERATIONS = "its processes are nested too deeply"
    SIZE = "it holds too many values"
    EARLIER_RUN = "a run in another environment had followed it"
    ENVIRONMENT = "a run in another environment stood for it"


@dataclass(eq=False)
class Skip(Event):
    """The policy left something out."""

    subject: str
    reason: Reason
    effects: int
    """What may have gone unseen."""


@dataclass(eq=False)
class CudaUse(Event):
    text: str


@dataclass(eq=False)
class Transfer(Event):
    """A value is moved to, or made on, a device that is named in the call."""

    device: Device
    is_of_a_global: bool = False
    """Whether `forward` only uses a global here, which the file's top level has put on the device."""


@dataclass(eq=False)
class ParallelWork(Event):
    library: str
    text: str


@dataclass(eq=False)
class StartMethodClash(Event):
    earlier: Mark


@dataclass(eq=False)
class MissingState(Event):
    """A spawned child needs what only its parent has told a library."""

    what: str
    given_at: Site
    method: str
    error: str
    is_sure: bool


@dataclass(eq=False)
class MissingName(Event):
    """A spawned child needs a name that its import of the script did not set."""

    name: str
    definition: Site
    pickled_at: Boundary | None = None
    """Set when the name arrives in a pickle, rather than being read by the child's code."""
    method: str | None = None
    is_by_path: bool = False
    """Whether its module was loaded from a path, under a name that an import may not find."""


@dataclass(eq=False)
class GlobalRead(Event):
    name: str


class Change(NamedTuple):
    """A write by the main process."""

    site: Site
    caller: Caller | None

    @property
    def statement(self) -> Site | None:
        """The innermost expression outside any function that led to it, if a module's code did."""
        site, caller = self.site, self.caller
        while caller and not caller.enters_module:
            site, caller = caller.site, caller.outer
        return site if caller else None


@dataclass(eq=False)
class Difference(Event):
    """A spawned child reads state from its own import that may not be the parent's."""

    route: str
    definition: Site
    owner: Heap
    key: Hashable
    changes: list[Change] = field(default_factory=list)
    """What the parent wrote to its own."""
    differs: bool = False
    is_sure: bool = False
    """Whether it differs on every path."""
    varies: int = 0
    """The traits that make each import compute it differently."""


@dataclass(eq=False)
class BadLaunch(Event):
    problem: str
    text: str
    function: Function | None


@dataclass(eq=False)
class Access(Event):
    owner: Instance
    name: str
    function: Function | None
    written: Value | None = None
    """`None` for a read."""
    in_place: bool = False
    accumulates: bool = False
    """Whether it is written by `+=` or the like."""
    changes_a_tensor: bool = False
    """Whether that changes a tensor in place, which may be in shared memory."""


@dataclass(eq=False)
class Mix(Event):
    """A tensor from a plain attribute meets one that is on the replica's device."""

    tensor: Tensor
    slot: Slot
    meets_gpu: bool = False
    """Whether the other tensor is known to be on a GPU."""
    movers: tuple[str, ...] = ()
    """The overrides of `_apply`, `to` and `cuda` that look after the attribute."""


@dataclass(eq=False)
class LooseCall(Event):
    """A module is called that was taken from a plain container."""

    module: Instance
    slot: Slot
    container: Container


@dataclass(eq=False)
class WrongSide(Event):
    """A wrapper is asked for an attribute of its model, or a bare model for `.module`."""

    name: str
    model: Value
    wrapper: Instance | None
    """`None` for a model that nothing wraps."""
    is_usual: bool = True
    """False if a model is bare only under an option that its users may never choose."""


@dataclass(eq=False)
class Unreduced(Event):
    """`backward()` is called on what a `DataParallel` has gathered from its replicas."""

    gathered_at: Site
    wrapper: Instance
    is_sure: bool
    """False if an index was taken from it, which may have picked one replica's value."""
    is_mean: bool
    """Whether the replicas were seen to average, and never to add up."""


IN_A_PART = -1
"""In place of a number of wrappers: the model is bare, and some part of it is wrapped."""
BY_A_FRAMEWORK = -2
"""Or a framework has wrapped it, which it does only on several GPUs."""


class Checkpoint(NamedTuple):
    """Which weights a file holds, and where in it."""

    model: str
    """Equal for models of one class."""
    keys: tuple[str, ...]
    file: str
    """As much of the end of its name as is known."""

    def fact(self, prefix: int, detail: str) -> str:
        """That the project saves this model under these keys, inside `prefix` wrappers."""
        return f"saves {self.model} under {self.keys} with prefix {prefix} {detail}"

    @property
    def endings(self) -> list[str]:
        return [self.file[start:] for start in range(len(self.file) + 1)]

    @property
    def names(self) -> list[str]:
        """The details under which a save is known."""
        return [f"as {self.file}", *(f"ending in {ending}" for ending in self.endings)]

    @property
    def namesakes(self) -> list[str]:
        """The details of the saves that a load may read, the surest first."""
        return [f"ending in {self.file}", *(f"as {ending}" for ending in self.endings)]


@dataclass(eq=False)
class SavedWeights(Event):
    checkpoint: Checkpoint
    prefixes: frozenset[int]
    """How many wrappers are around the model, on each path."""

    def facts(self, prefix: int) -> list[str]:
        file = self.checkpoint
        return [file.fact(prefix, each) for each in (*file.names, *(["always"] * (len(self.prefixes) == 1)))]


@dataclass(eq=False)
class SavedWrapper(Event):
    """A whole wrapper is pickled into a file. The checkpoint names no class."""

    checkpoint: Checkpoint


@dataclass(eq=False)
class AskedOfFile(Event):
    """What a file holds is asked for an attribute that no wrapper, dictionary or tensor has."""

    checkpoint: Checkpoint
    name: str


@dataclass(eq=False)
class LoadedWeights(Event):
    """`load_state_dict` gets a state whose keys nothing has rewritten."""

    checkpoint: Checkpoint
    prefix: int
    is_strict: bool
    source: SavedWeights | None
    """Set if the state comes straight from another model, rather than from a file."""
    is_foreign: bool
    """Whether names around it suggest that some other project has saved the file."""


@dataclass(eq=False)
class KeptBatch(Event):
    """A tensor that a loader's worker has sent goes into a container that outlives the loop."""

    loader: Instance


@dataclass(eq=False)
class Iteration(Event):
    loader: Instance
    loop_site: Site | None
    """The iterated expression, when a `for` statement consumes the batches."""
    managed: bool


@dataclass(eq=False)
class Continuation(Iteration):
    """A subclass's own `__iter__` goes on with an iterator that it has made before, and starts no workers."""


DDP_PASS = "a pass through the DistributedDataParallel model"


@dataclass(eq=False)
class Collective(Event):
    name: str
    operation: str
    """What the other ranks must call to match it, however their library spells that."""
    is_lazy: bool = False
    """Whether it fills a lazy attribute, and so runs only the first time."""
    is_optional: bool = False
    """Whether an unknown flag from the caller switches it on."""
    follows_failure: bool = False
    """Whether it is reached only once something else has gone wrong."""
    waits_in_backward: bool = False
    """Whether it is a pass that broadcasts nothing itself, so that only its `backward` waits."""

    @property
    def only_evaluates(self) -> bool:
        """Whether it is a pass without gradients. Of a series of those, only the first broadcasts buffers."""
        return self.name == DDP_PASS and self.context.grad_enabled is False


@dataclass(eq=False)
class Departure(Event):
    """Only some ranks take a `break`, `continue` or `return`."""

    kind: str
    loop: Loop | None
    own_loops: tuple[Loop, ...] = ()
    """The loops that a `return` leaves."""
    value: Value | None = None
    pass_ends: int = field(default=0, init=False)
    """When the pass that a `continue` cuts short was over."""


class Action(Enum):
    """The kinds of `Signal`, each with its subject. A model may declare an enum of its own."""

    LOADER = auto()  # a loader is run; the text is its start method
    ASSUMED_LOADER = auto()  # a dataset with no loader in sight is fetched from; the same text
    LOADED = auto()  # an object is part of a loader's dataset
    STREAMED = auto()  # an iterable dataset is iterated
    INDEXED_PER_SAMPLE = auto()  # a container is read at a sample's index
    UNKNOWN_SOURCE = auto()  # a dataset's items come from this unknown value
    YIELD = auto()  # a dataset yields this
    WORKER_INFO = auto()
    PINS_CUDA_BATCH = auto()  # a loader
    SET_EPOCH = auto()  # a sampler, or nothing if it is not known; the text is "fixed" for a literal
    HANDED_OVER = auto()  # a loader or sampler goes to unknown code
    USE = auto()  # a handle is read
    SEED = auto()  # a random generator
    DRAW = auto()  # the same, or nothing for a global one; the text is "shuffle" for a shuffle
    GET = auto()  # a queue or pipe is read
    WAIT = auto()  # on a lock, event or queue
    MAY_WAIT = auto()  # a child calls something unknown that is named like a wait
    JOIN = auto()  # a process or launcher
    POLL = auto()
    SLEEP = auto()
    SHARES_BY_FILE = auto()
    GPU_BY_DEFAULT = auto()  # new tensors are made on the GPU, in forked children too
    CALLBACK = auto()  # some ranks hand control to code that is out of sight
    REPLICATE = auto()  # a model is wrapped in `DataParallel`; the text is "perhaps", or "and called"
    SPLIT_PASS = auto()  # a `DataParallel` calls this model with a batch that several GPUs may share
    TESTS_FOR_WRAPPER = auto()  # `isinstance` asks whether something is a `DataParallel`
    JOINS_GROUP = auto()  # the process becomes a rank
    READ_DIRECTLY = auto()  # a dataset is indexed or iterated outside any loader
    SAVES_GPU_TENSOR = auto()  # one for each pass of a loop; the text names the folder
    LOADS_AS_SAVED = auto()  # a dataset reads a file with no `map_location`; the same text
    NEEDS_A_LAUNCHER = auto()  # the rank is read from the environment, with no default
    BACKWARD = auto()
    DETACHED = auto()  # a tensor, in place
    FIRST_PARAMETER = auto()  # `forward` takes it from a module's `parameters()`; the text is the exception
    ASKS_IF_DAEMON = auto()  # a process looks at its own `daemon` flag, or changes it
    DRAW_AFTER_ONE_SEED = (
        auto()
    )  # a mark of where `worker_init_fn` has seeded that generator alike everywhere


@dataclass(eq=False)
class Signal(Event):
    """A small fact that needs no event class of its own, and what it concerns."""

    kind: Enum
    subject: Value | None = None
    text: str = ""
