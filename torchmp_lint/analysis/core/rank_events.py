"""What is recorded of a program that may run as several ranks, beyond its collectives."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from torchmp_lint.analysis.core.events import Event, Loop
from torchmp_lint.analysis.core.values import BY_RANK, FIRST_LABEL, FOREIGN, LABELS, OPTIONAL, Instance, Value
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax.places import Site

OWN_DATA = FIRST_LABEL
"""The label of data that the rank has picked out or gone into."""
COLLATED = OWN_DATA << 1
"""The label of a batch that is not made by the default `collate_fn`, and so may be `None`."""


class Reading(NamedTuple):
    """What a condition looks at."""

    names: frozenset[str] = frozenset()
    """Its variables, attributes, keys and functions."""
    traits: int = 0
    is_flag: bool = False
    """Whether it reads what an earlier branch, perhaps one about ranks, has set one way or another."""
    is_computed: bool = False
    """Whether it reads what was worked out elsewhere, from something that is no longer known."""
    means_ranks: bool | None = None
    """The outcome which says that there are several ranks, if that is all that it asks."""
    is_remainder: bool = False
    """Whether it asks if one number divides another."""
    outcome_alone: bool | None = None
    """How it comes out in a single process, whatever else it asks."""
    outcome_unlaunched: bool | None = None
    """How it comes out for the rank -1, which a program has that no launcher has started."""
    names_minus_one: bool = False
    """Whether it compares a rank with -1, and so shows that the program uses that number."""
    holds_on_all_ranks: bool = False
    """Whether an `or` makes it true on every rank at some step, as in `is_main or step == last`."""
    is_settled: bool = False
    """Whether an earlier test of the same options has decided it."""

    @property
    def is_lost(self) -> bool:
        """Whether it reads the rank in a way that was not followed, or the result of a skipped call."""
        return bool(self.traits & BY_RANK) or self.traits & (FOREIGN | OPTIONAL) == OPTIONAL

    @property
    def may_be_about_ranks(self) -> bool:
        is_named = any(suggests(each, name) for name in self.names for each in ("picks_ranks", "about_ranks"))
        return is_named or self.is_flag or self.is_lost or bool(self.traits & LABELS)


@dataclass(eq=False)
class ControlFlow(Event):
    pass_ends: int = field(default=0, init=False)
    """When the pass of the innermost loop around it was over."""


@dataclass(eq=False)
class Decision(ControlFlow):
    """The run went more than one way, and recorded something on at least one."""

    kind: str
    """"test", "assertion", "handler" (a `try` and its handlers), or "choice" (of what is called)."""
    sides: tuple[range, ...]
    """The `order` of the events on each way. A test's first side is the true one."""
    reading: Reading
    condition: Value | None = None
    """The value that is tested. For a choice, `Items` with the callee or receiver on each side."""
    tried: range = range(0)
    """For handlers, the events in the body of the `try`."""


@dataclass(eq=False)
class Jump(ControlFlow):
    kind: str
    loops: tuple[Loop, ...]
    """The open loops of its own function, outermost first."""


@dataclass(eq=False)
class Joining(Event):
    """`init_process_group` is called."""

    FACT = "makes a process group"

    rank: Value | None
    has_others: bool
    is_inferred: bool = False
    """Whether it is only a wrapper that shows that a library has made the call."""


@dataclass(eq=False)
class Source(Event):
    """Where a value comes from. Whatever is computed from it has the `label` among its traits."""

    label: int


class Order(Enum):
    """How the batches of one rank compare with another's."""

    OWN = auto()
    FIXED = auto()  # the same, with no chance involved
    SEEDED = auto()  # the same, since the ranks seed alike
    PERHAPS_SEEDED = auto()  # the same on the paths that seed
    UNKNOWN = auto()


@dataclass(eq=False)
class Batches(Source):
    """A loader is iterated."""

    loader: Instance
    compares: Order


@dataclass(eq=False)
class Forward(Source):
    """A model is called with gradients on."""

    wrapper: Value | None
    """The `DistributedDataParallel` that it is, or that it is a part of."""
    bare: Value | None
    """The model itself, if it is called past that wrapper."""


@dataclass(eq=False)
class Load(Source):
    path: Value
    is_by_rank: bool
    names_a_gpu: bool
    """Whether `map_location` names one GPU for all ranks, rather than being left out."""
    names_the_current_gpu: bool = False
    """Whether that is a plain "cuda", which is the first GPU until `set_device` has been called."""


@dataclass(eq=False)
class Save(Event):
    path: Value
    is_by_rank: bool
    """Whether the process may be one of several ranks."""
    holds_cuda: bool | None
    is_open: bool
    """Whether the file was opened before the call."""


@dataclass(eq=False)
class Use(Event):
    """A value with these traits goes into `backward` or `load_state_dict`, or is reduced."""

    kind: str
    """"backward", "load_state_dict", "reduction", or "reduction in place" of what has other names too."""
    traits: int


@dataclass(eq=False)
class ManagedStep(Event):
    """A framework calls the program's step for each batch, and then `backward` on the loss that it gets."""

    empty_returns: frozenset[Site]
    has_ranks: bool
    """Whether the program asks for several ranks, rather than leaving that to the machine."""


@dataclass(eq=False)
class RankAsDevice(Event):
    text: str
    has_machines: bool
    """Whether the program has a setting for the number of machines."""


@dataclass(eq=False)
class MissingGroup(Event):
    """A call needs the default process group, and some path has come here without one."""

    name: str
    is_sure: bool
    """Whether no path has made one."""


@dataclass(eq=False)
class WorkWithoutGroup(MissingGroup):
    """A loader is built on such a path. It needs no group, but shows that the program goes on there."""

    FACT = "works without a process group"


@dataclass(eq=False)
class GroupLeftToLauncher(MissingGroup):
    """A call needs the group, which a framework does not make for a single process."""

    framework: str
    set_up_at: Site


@dataclass(eq=False)
class ModuleNeedsGroup(Event):
    """A module that no program is seen to call needs the group, and nothing asks whether there is one."""

    name: str


class Sign(Enum):
    """More kinds of `Signal`."""

    MAY_JOIN = auto()  # a library may make the process group; the subject says whether that is likely
    GOES_ON_ALONE = auto()  # making the group may fail, and a handler then lowers a flag
    RANKS_DIFFER = auto()  # the rank picks among data, or seeds a generator
    DRAWS_APART = auto()  # from an unseeded generator; while fetching, from that of the library in the text
    LOADER_BUILT = auto()
    OPTIMIZER_STEP = auto()
    UNEVEN_INPUTS = auto()  # DDP's `join` lets the ranks make different numbers of steps
    WRAPPER_HANDED_OVER = auto()  # to unknown code, which may call it
    FILE_USED = auto()  # a file that may be one that was saved; the text names the call
    FIXED_DEVICE = auto()  # something goes to a GPU whose number is written out
    OWN_DEVICE = auto()  # or to one that may depend on the rank
    SETS_DEVICE = auto()  # from here on, a plain "cuda" may be the rank's own GPU
    RUNS_THE_SCRIPT_AGAIN = auto()  # Lightning starts the other ranks, and each does all that came before
    RANK_MINUS_ONE = auto()  # that is the default for the rank, where no launcher gives one
    ONE_MACHINE = auto()  # the ranks meet at an address that only this machine has
