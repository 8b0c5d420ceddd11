"""The state of one abstract run, and the operations that its parts and the library models share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torchmp_lint.analysis.core.events import (
    ALL_RANKS,
    Caller,
    Context,
    Departure,
    Event,
    Loop,
    Process,
    Signal,
)
from torchmp_lint.analysis.core.host import Host
from torchmp_lint.analysis.core.process_state import SURELY_FIXED
from torchmp_lint.analysis.core.store import Changes, Store
from torchmp_lint.analysis.core.values import (
    FALSE,
    ITEMS,
    MAX_EXACT_ITEMS,
    UNKNOWN,
    Class,
    Container,
    Dictionary,
    External,
    Function,
    Heap,
    Instance,
    Items,
    Module,
    Scope,
    Sequence,
    Setting,
    Slot,
    Tensor,
    Value,
    join_all,
    some_of,
)
from torchmp_lint.analysis.core.work import Detail, Work
from torchmp_lint.finding import Environment
from torchmp_lint.knowledge import Fact
from torchmp_lint.knowledge.effects import OF_RANKS
from torchmp_lint.project.plan import Entry
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import NOWHERE, TOP_LEVEL, Site

if TYPE_CHECKING:
    from torchmp_lint.analysis.core.codebase import Codebase
    from torchmp_lint.analysis.policy import Policy

AnyEvent = TypeVar("AnyEvent", bound=Event)
AnyHeap = TypeVar("AnyHeap", bound=Heap)
Path = Callable[[], "Value | None"]
"""One way through the code. It returns `None` if it does not reach its end."""


class Call:
    """The arguments of a call."""

    __slots__ = ("args", "extra", "keywords", "name", "node", "open", "open_traits", "site", "via")

    def __init__(self, site: Site, *args: Value, keywords: Mapping[str, Value] | None = None) -> None:
        self.site = site
        self.args = args
        self.keywords = dict(keywords) if keywords else {}
        self.extra: Value | None = None
        """Each of an unknown number of further positional arguments."""
        self.open = False
        """Whether unknown keywords may follow."""
        self.open_traits = 0
        """The traits of those keywords, in a program that may run as several ranks."""
        self.node: ir.Call | None = None
        self.name = ""
        """The method being called, for a model that stands in for several."""
        self.via: External | None = None
        """The library name being called."""

    @classmethod
    def from_outside(cls, site: Site, *args: Value) -> Call:
        """A call by code that is out of sight, so that any further parameter may be given."""
        call = cls(site, *args)
        call.open = True
        return call

    def get(self, index: int | None, name: str = "") -> Value | None:
        if index is not None and index < len(self.args):
            return self.args[index]
        return self.keywords.get(name)

    @property
    def first(self) -> Value:
        return self.args[0] if self.args else self.extra or next(iter(self.keywords.values()), UNKNOWN)

    @property
    def values(self) -> list[Value]:
        if self.extra:
            return [*self.args, self.extra, *self.keywords.values()]
        return [*self.args, *self.keywords.values()]

    @property
    def before_dot(self) -> ir.Expr | None:
        """The code for the object whose method is called."""
        callee = self.node.callee if self.node else None
        return callee.base if isinstance(callee, ir.Attribute) else None

    def named(self, fact: Fact | None) -> dict[str, Value]:
        return dict(zip(fact.parameters if fact else (), self.args, strict=False)) | self.keywords

    def with_args(self, *args: Value) -> Call:
        call = Call(self.site, *args, keywords=self.keywords)
        call.extra, call.open, call.open_traits = self.extra, self.open, self.open_traits
        return call

    def spread(self, items: Items) -> Call:
        if items.exact and not self.extra:
            self.args += items.values
        else:
            self.extra = join_all([*items.values, *([self.extra] if self.extra else [])])
        return self


class Exit(NamedTuple):
    changes: Changes
    value: Value
    ranks: int
    is_pause: bool = False


class Pause(NamedTuple):
    """A `yield` at which a context manager waits for its block to end."""

    frame: Frame
    node: ir.Yield
    context: Context
    ranks: int


class OpenLoop:
    def __init__(self, loop: Loop, position: int, ranks: int) -> None:
        self.loop = loop
        self.position = position
        self.ranks = ranks
        self.pass_position = position
        self.breaks: list[Changes] = []
        self.continues: list[Changes] = []
        self.departures: list[Departure] = []
        """Those of the present pass."""


class Frame:
    """One running function, class body or module."""

    def __init__(self, scope: Scope, module: Module, chunk: str, qualname: str = "") -> None:
        self.scope = scope
        self.module = module
        self.file = module.file
        self.chunk = chunk
        self.qualname = qualname
        self.function: Function | None = None
        self.defining: Class | None = None
        self.receiver: Value | None = None
        self.position = 0
        self.ranks = ALL_RANKS
        self.exits: list[Exit] = []
        self.raises: list[int] = []
        """The ranks on each path that has ended in an exception."""
        self.loops: list[OpenLoop] = []
        self.yielded: list[Value] = []
        self.pauses: list[Pause] | None = None
        """Not `None` if a `yield` ends this run of the function, as it does in a context manager."""
        self.returned_at: Site | None = None
        self.calling: tuple[Instance, ...] = ()
        """The objects whose calls it has begun and not ended."""
        self.unpacked: dict[str, list[dict[str, Value]]] = {}
        """For a variable that may be a flag, each tuple that it may have come from, by variable."""
        self.jumps = 0
        """How many `return`, `break` and `continue` statements it has run, in a program that has ranks."""
        self.may_jump_by_rank = False
        """Whether one of those was under a condition that may be about ranks."""


class Imports:
    """The modules of one interpreter. Forked children share their parent's."""

    def __init__(self, process: Process, state: Heap) -> None:
        self.process = process
        self.state = state
        self.modules: dict[str, Module] = {}
        self.is_eager = False
        """Whether the running code is in its true order, so that imports and definitions may run at once."""
        self.parent: Imports | None = None
        self.has_failed = False
        """Whether a child's import has started a process, where the real one would have ended."""
        self.settings: list[Setting] = []
        """The names in the configs that have been loaded."""
        self.registries: dict[str, Instance] = {}
        """The libraries' own, by the name of their table."""
        self.environments: dict[str, Value] = {}
        """What is registered with gymnasium, by its id. As with the registries, no branch undoes this."""


@dataclass
class Interpreters:
    """What the main interpreter and the spawned ones need to know of each other."""

    outermost_frame: Frame
    """What every interpreter starts from."""
    spawned: dict[str, Imports] = field(default_factory=dict)
    """By start method."""
    global_sites: dict[tuple[str, str], Site] = field(default_factory=dict)
    """Where the parent first set each global, by file and name."""
    deferred_sites: dict[tuple[str, str], int] = field(default_factory=dict)
    """The same for globals whose values are put off, as places in the file's top level."""
    unbound: set[Site] = field(default_factory=set)
    """Where a file's top level has read a name in the parent before it was set."""
    loaded_by_path: set[str] = field(default_factory=set)
    """The files that the program loads as modules from their paths, under names that a child may not find."""
    spellings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The default and the choices of each option of the command line, where they are texts."""
    import_seeds: bool = False
    """Whether a child's import seeds any generator."""
    twins: dict[Heap, tuple[Heap, str, Site]] = field(default_factory=dict)
    """For an object of a child's import: the parent's, how it is reached, and where that global is set."""
    writes: dict[tuple[Heap, Hashable], dict[tuple[Process, Site, Caller | None], None]] = field(
        default_factory=dict
    )
    """Who has written to each attribute, global and container, in order."""
    write_counts: dict[Hashable, int] = field(default_factory=dict)
    """How many of those writes each object has had. All classes count as one, under `Class`."""


@dataclass
class Log:
    """What a run has recorded so far."""

    events: list[Event] = field(default_factory=list)
    executed: set[tuple[str, str]] = field(default_factory=set)
    """The file and chunk of each definition that it has run."""
    unfinished: list[Instance] = field(default_factory=list)
    """Loaders, processes, datasets and modules, to be exercised at the end if the program did not."""
    once: set[Hashable] = field(default_factory=set)
    made: list[Instance] = field(default_factory=list)


@dataclass
class Passes:
    """How a run treats `nn.Module`s and the passes through them."""

    follows_every_pass: bool = False
    """Whether a module that is never called gets a pass even if it holds nothing loose."""
    builds_submodules: bool = True
    detail: Detail = Detail.ALL
    weights_frozen: bool = False
    """Whether any weights were frozen. Which ones is not followed, so all then count as frozen."""
    fetched: dict[Instance, tuple[Slot, Container]] = field(default_factory=dict)
    """The modules that were taken from plain containers and have not been called yet."""
    companions: dict[Slot, dict[Slot | None, Tensor]] = field(default_factory=dict)
    """The other loose tensors that were computed with one. A result remembers only the first."""
    wrappers: list[Instance] = field(default_factory=list)
    """Each `DataParallel` and DDP that has been built."""
    reductions: frozenset[str] = frozenset()
    """Whether the latest pass through a wrapper has taken a "mean", a "sum" or both."""
    keeps_batches: bool = False
    """Whether a loader's workers have made batches, which a container may keep."""


class Machine(ABC):
    """Runs one entry in one environment. It holds where the run is; its collaborators hold the rest."""

    def __init__(self, code: Codebase, policy: Policy, entry: Entry, environment: Environment) -> None:
        self.code = code
        self.knowledge = code.knowledge
        self.policy = policy
        self.entry = entry
        self.nowhere = Site(entry.file, TOP_LEVEL, NOWHERE)
        self.host = Host(environment)
        self.store = Store()
        self.log = Log()
        self.work = Work(policy.budget(entry))
        self.passes = Passes()

        self.context = Context(Process("main"))
        self.ranks = ALL_RANKS
        """Which ranks of a process group get here."""
        self.watches_ranks = entry.is_program and bool(
            code.effects(entry.file, entry.name or entry.chunk) & OF_RANKS
        )
        """Whether the program may run as several ranks. Only then do `guards` record anything."""
        self.state = self.new(Heap, self.nowhere)
        """What has happened to the running process; the keys are in `process_state`."""
        self.state.cell[SURELY_FIXED] = FALSE
        self.imports = Imports(self.context.process, self.state)
        self.frame = Frame(self.new(Scope, self.nowhere), self.new(Module, self.nowhere), TOP_LEVEL)
        self.interpreters = Interpreters(self.frame)

    def discard(self) -> None:
        """Let go of the whole run. Most of it is then freed at once, which is cheaper than collecting it."""
        vars(self).clear()

    def site(self, at: int) -> Site:
        frame = self.frame
        return tuple.__new__(Site, (frame.file, frame.chunk, at))  # twice as quick as `Site(...)`

    def stamp(self, event: AnyEvent) -> AnyEvent:
        event.context, event.order, event.ranks = self.context, self.store.tick(), self.ranks
        return event

    def emit(self, event: AnyEvent) -> AnyEvent:
        self.log.events.append(self.stamp(event))
        return event

    def signal(self, site: Site, kind: Enum, subject: Value | None = None, text: str = "") -> None:
        self.emit(Signal(site, kind, subject, text))

    def first_time(self, *key: Hashable) -> bool:
        seen = key in self.log.once
        self.log.once.add(key)
        return not seen

    def new(self, kind: type[AnyHeap], site: Site) -> AnyHeap:
        return kind(self.store.tick(), site, self.context.process)

    def new_instance(self, site: Site, fact: Fact | None, **attributes: Value) -> Instance:
        instance = Instance(self.store.tick(), site, self.context.process, fact)
        self.log.made.append(instance)
        instance.notes.built_on, instance.under = self.ranks, self.context.tested
        instance.cell.update(attributes.items())
        return instance

    def new_sequence(self, site: Site, items: Items, kind: str = "list") -> Sequence:
        sequence = self.new(Sequence, site)
        sequence.kind = kind
        too_long = items.exact and len(items.values) > MAX_EXACT_ITEMS
        sequence.cell[ITEMS] = some_of(items.values, len(items.values)) if too_long else items
        return sequence

    def new_tuple(self, site: Site, *values: Value) -> Sequence:
        return self.new_sequence(site, Items(values), "tuple")

    def new_iterator(self, site: Site, produce: Callable[[], Items], kind: str = "iterator") -> Sequence:
        sequence = self.new(Sequence, site)
        sequence.kind, sequence.produce = kind, produce
        return sequence

    def new_dictionary(self, site: Site, entries: Mapping[Any, Value]) -> Dictionary:
        dictionary = self.new(Dictionary, site)
        dictionary.cell.update(entries)
        dictionary.built_on = self.ranks
        return dictionary

    def repeats_since(self, born: int) -> int | None:
        """How often the current statement runs for an object made at `born`, if that is known."""
        total = 1
        for loop in self.context.loops:
            if loop.began > born and not loop.unrolled:
                if loop.count is None:
                    return None
                total *= loop.count
        return total

    @contextmanager
    def within(self, **changes: Any) -> Iterator[None]:
        outer = self.context
        self.context = outer._replace(**changes)
        try:
            yield
        finally:
            self.context = outer

    def either(self, *paths: Path) -> Value | None:
        """Run each path from the present state, and go on with the union of those that reach their end."""
        store, entry_ranks = self.store, self.ranks
        position, outer_floor = len(store.trail), store.floor
        store.floor = store.tick()
        results, survivors, ranks = [], [], 0
        raises = self.frame.raises
        for path in paths:
            self.ranks, raised = entry_ranks, len(raises)
            result = path()
            changes = store.undo(position) if len(store.trail) > position else {}
            if result is not None:
                results.append(result)
                survivors.append(changes)
                ranks |= self.ranks
            # A rank that raises ends the whole job, so no other is left waiting for it.
            for each in raises[raised:]:
                ranks |= each
        store.floor = outer_floor
        store.merge(survivors)
        self.ranks = ranks & entry_ranks if results else entry_ranks
        if len(results) == 2 and results[0] is results[1]:
            return results[0]
        return join_all(results) if results else None

    def aside(self, action: Callable[[], Value | None]) -> Value:
        """Run `action`, keep its events and its result, and take back all that it changed."""
        checkpoint, ranks = self.store.open(), self.ranks
        result = action()
        self.store.undo(checkpoint.position)
        self.store.close(checkpoint)
        self.ranks = ranks
        return result or UNKNOWN

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """Run code for its values alone: another entry answers for what it does."""
        outer, self.log = self.log, Log(made=self.log.made)
        try:
            yield
        finally:
            self.log = outer

    def invoke(self, receiver: Value, name: str, site: Site, *args: Value) -> Value:
        return self.call_method(receiver, name, Call(site, *args))

    # The evaluator's parts call one another, and models call them, through these.

    @abstractmethod
    def finish(self) -> None:
        """Exercise what the running process built and was not seen to use."""

    @abstractmethod
    def evaluate(self, node: ir.Expr) -> Value: ...

    @abstractmethod
    def run_block(self, block: ir.Block) -> bool:
        """Whether the block reaches its end."""

    @abstractmethod
    def call(self, callee: Value, arguments: Call) -> Value: ...

    @abstractmethod
    def call_method(self, receiver: Value, name: str, arguments: Call) -> Value: ...

    @abstractmethod
    def attribute(self, base: Value, name: str, site: Site) -> Value: ...

    @abstractmethod
    def set_attribute(self, base: Value, name: str, value: Value, target: Site, source: Site) -> None: ...

    @abstractmethod
    def item(self, base: Value, key: Value, site: Site) -> Value: ...

    @abstractmethod
    def iterate(self, source: Value, site: Site) -> Items: ...

    @abstractmethod
    def assign(self, target: ir.Expr, value: Value, source: Site) -> None: ...
