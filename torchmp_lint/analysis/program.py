"""The answer that rules query: one entry, run in one environment."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, TypeVar, cast

from torchmp_lint.analysis.config_origins import setting_behind
from torchmp_lint.analysis.core import constants, containers, definitions, names, surroundings
from torchmp_lint.analysis.core.events import (
    Action,
    Change,
    Departure,
    Difference,
    Event,
    Iteration,
    Loop,
    Parcel,
    Process,
    Send,
    Signal,
    Skip,
    Start,
)
from torchmp_lint.analysis.core.host import Aspect
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.values import (
    NONE,
    OTHERS,
    Class,
    External,
    Function,
    Instance,
    Setting,
    Unknown,
    Value,
    held,
    instances,
    options,
)
from torchmp_lint.analysis.models.torch import (
    distributed,
    epochs,
    loaders,
    loose_values,
    modules,
    replicas,
    wrappers,
)
from torchmp_lint.analysis.processes import daemons, fork_server, unpicklable
from torchmp_lint.analysis.processes.captures import free_variables
from torchmp_lint.analysis.processes.pickling import contents
from torchmp_lint.finding import Environment
from torchmp_lint.source.file import is_notebook_name
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import TOP_LEVEL, Site, own_name

AnyEvent = TypeVar("AnyEvent", bound=Event)
SPAWNED = ("spawn", "forkserver")


WRAPS_KNOWN_MODEL = "wraps a known model"


class Wrapper(NamedTuple):
    """Where a module is put under `DataParallel`."""

    site: Site
    is_sure: bool
    """False if the wrapped model was not identified, or a framework may not wrap it."""
    is_called: bool = False
    """Whether a framework calls it, so that the program need not be seen to."""


class Program:
    """All that a rule may ask. It walks no syntax, resolves no name and imports no model itself."""

    # Questions about one value.
    settle = staticmethod(names.settle)
    truth = staticmethod(constants.truth)
    stored = staticmethod(containers.stored)
    find = staticmethod(definitions.find)
    defines = staticmethod(definitions.defines)
    why_unpicklable = staticmethod(unpicklable.why_unpicklable)
    is_shared_by_server = staticmethod(fork_server.is_shared)
    forbidding_daemon = staticmethod(daemons.forbidding)
    worker_count = staticmethod(loaders.worker_count)
    switches_workers_off = staticmethod(loaders.switches_workers_off)
    may = staticmethod(loaders.may)
    is_left_to_the_user = staticmethod(loaders.is_left_to_the_user)
    goes_by_epoch = staticmethod(distributed.goes_by_epoch)
    parts = staticmethod(modules.tree)
    is_on_cuda = staticmethod(modules.is_on_cuda)
    is_stored_code = staticmethod(replicas.holds_code)

    def __init__(
        self, machine: Machine, environment: Environment, *, strict: bool, windows_named: bool
    ) -> None:
        self._machine = machine
        self._windows_named = windows_named
        self.strict = strict
        self.environment = environment
        """The one that the rules are asked about: the run's own, or another that it stands for."""
        self.asked_about_host = False
        self._skips = machine.work.skips
        self.entry_file = machine.entry.file
        self.is_program = machine.entry.is_program
        self.is_lone_class = machine.entry.kind == "class"
        """Whether the analysis itself built the object, with no user of the class in sight."""
        self.is_notebook = is_notebook_name(machine.entry.file)
        self._settings: dict[Site, Setting | None] = {}
        self._events: dict[type, list[Event]] = defaultdict(list)
        self._reimported: dict[type, list[Event]] = defaultdict(list)
        self._in_process: dict[tuple[type, Process], list[Event]] = defaultdict(list)
        self._signals: dict[tuple[Enum, Process | None], list[Signal]] = defaultdict(list)
        for event in machine.log.events:
            process = event.context.process
            (self._reimported if process.kind == "reimport" else self._events)[type(event)].append(event)
            self._in_process[type(event), process].append(event)
            if isinstance(event, Signal):
                self._signals[event.kind, None].append(event)
                self._signals[event.kind, process].append(event)

    def anew(self) -> Program:
        """The answer for what the machine's log holds now."""
        return Program(self._machine, self.environment, strict=self.strict, windows_named=self._windows_named)

    @property
    def on_windows(self) -> bool:
        """Whether this run is on Windows, and the user runs on Windows or asked about it."""
        return self._windows_named and self.platform == "windows"

    @property
    def platform(self) -> str:
        self.asked_about_host = True
        return self.environment.platform

    @property
    def may_be_python_314(self) -> bool:
        """Only older ones fork by default."""
        self.asked_about_host = True
        return self.environment.start_method != "fork"

    @property
    def shares_by_descriptor(self) -> bool:
        """Whether torch sends a tensor as a file descriptor. macOS and Windows have only `file_system`."""
        return not self.signals(Action.SHARES_BY_FILE) and self.platform == "linux"

    @staticmethod
    def pickler(send: Send) -> str:
        """Empty for multiprocessing's own, which is the only one that torch teaches to share tensors."""
        subject = send.boundary.subject
        return str((subject and subject.option("pickler")) or "")

    @property
    def fell_back_to_cpu(self) -> bool:
        """Whether the program asked for CUDA in this run and was told that there is none."""
        return Aspect.CUDA in self._machine.host.consulted and not self._machine.host.has_cuda

    @property
    def skips(self) -> list[Skip]:
        return list(self._skips.values())

    def setting_behind(self, site: Site) -> Setting | None:
        """The name in a config by which the program came to the code at `site`."""
        if site not in self._settings:
            self._settings[site] = setting_behind(self._machine, site)
        return self._settings[site]

    def may_hide(self, effects: int, process: Process | None = None) -> bool:
        """Whether code with these effects was skipped. A rule that reports an absence must ask this."""
        effects = int(effects)  # `&` with an `Effect` is slow
        return any(skip.effects & effects and process in (None, skip.process) for skip in self.skips)

    def events(self, kind: type[AnyEvent], process: Process | None = None) -> list[AnyEvent]:
        """The events of one kind in order. A child's import of the script is left out unless named."""
        found = self._events[kind] if process is None else self._in_process[kind, process]
        return cast("list[AnyEvent]", found.copy())

    def during(self, span: range, kind: type[AnyEvent], process: Process) -> list[AnyEvent]:
        """The events whose `order` is in the span."""
        events = self._in_process[kind, process]
        first, last = (bisect_left(events, end, key=attrgetter("order")) for end in (span.start, span.stop))
        return cast("list[AnyEvent]", events[first:last])

    def twins_of(self, event: Event) -> list[Event]:
        """The events of its kind that its process has had at its place, itself among them."""
        return self._by_place[type(event), event.process, event.site]

    @cached_property
    def _by_place(self) -> dict[tuple[type, Process, Site], list[Event]]:
        found = defaultdict(list)
        for (kind, process), events in self._in_process.items():
            for event in events:
                found[kind, process, event.site].append(event)
        return found

    def reimported(self, kind: type[AnyEvent]) -> list[AnyEvent]:
        """What happens while a spawned child imports the script."""
        return cast("list[AnyEvent]", self._reimported[kind].copy())

    def signals(self, *kinds: Enum, process: Process | None = None) -> list[Signal]:
        return [signal for kind in kinds for signal in self._signals[kind, process]]

    @property
    def forks(self) -> list[Start]:
        return [start for start in self.events(Start) if start.method == "fork"]

    @property
    def loader_starts(self) -> list[tuple[Start, Instance]]:
        return [
            (s, s.boundary.subject)
            for s in self.events(Start)
            if s.boundary.kind == "loader" and s.boundary.subject
        ]

    def pickled(self) -> Iterator[tuple[Send, Parcel]]:
        for send in self.events(Send):
            for parcel in send.parcels:
                yield send, parcel

    def captured(self, function: Function) -> Iterator[tuple[str, list[Parcel]]]:
        """Each variable that a local function takes from around it, with all that it holds."""
        for name, value in free_variables(function, with_globals=True):
            yield name, contents(self._machine, {name: value}, pickled=False)

    def iterations(self, loader: Instance) -> list[Iteration]:
        return [iteration for iteration in self.events(Iteration) if iteration.loader is loader]

    def repeats_of(self, iteration: Iteration) -> list[Loop]:
        """The loops around it that may come to the same loader again."""
        repeating = (loop for loop in iteration.context.loops if loop.count != 1)
        loops = (loop for loop in repeating if not (loop.gives and iteration.loader in held(loop.gives)))
        return [
            each for each in loops if not epochs.picks_the_loader(self._machine, each, iteration.loop_site)
        ]

    def counts_epochs(self, loop: Loop) -> bool:
        return epochs.counts_epochs(self._machine, loop)

    @cached_property
    def replicated(self) -> dict[Instance | None, Wrapper]:
        """Each module under `DataParallel`, and where it is wrapped. `None` is a model not identified."""
        wrapped: dict[Instance | None, Wrapper] = {}
        surest_first = ("and called", "", "perhaps").index
        for signal in sorted(self.signals(Action.REPLICATE), key=lambda signal: surest_first(signal.text)):
            subject = signal.subject or NONE
            wrapper = Wrapper(signal.site, signal.text != "perhaps", signal.text == "and called")
            if not instances(subject):
                wrapped.setdefault(None, Wrapper(signal.site, False))
            for parcel in contents(self._machine, {"module": subject}, pickled=False):
                if isinstance(parcel.value, Instance):
                    wrapped.setdefault(parcel.value, wrapper)
        return wrapped

    def has_weights(self, module: Instance) -> bool:
        """Where its constructor was not followed, the others of its class speak for it."""
        is_blank = module.cls and module.notes.half_built
        alike = (each for each in self._machine.log.made if each.cls is module.cls) if is_blank else (module,)
        return any(map(loose_values.has_weights, alike))

    def wrapper_of(self, module: Instance) -> Wrapper | None:
        """Where `DataParallel` wraps this module, or a model that may hold it."""
        return self.replicated.get(module) or self.replicated.get(None)

    @property
    def import_seeds(self) -> bool:
        return self._machine.interpreters.import_seeds

    def module_name(self, cls: Class) -> str:
        module = self._machine.imports.modules.get(cls.site.file)
        return module.name if module else ""

    def is_global(self, cls: Class) -> bool:
        """Whether a class is bound under its own name, or an unknown one, in the file that has made it."""
        module = self._machine.imports.modules.get(cls.site.file)
        bound = (module.cell.get(key, NONE) for key in (own_name(cls.qualname), OTHERS)) if module else ()
        return any(cls in held(self.settle(each)) for each in bound)

    def is_loaded_by_path(self, file: str) -> bool:
        return file in self._machine.interpreters.loaded_by_path

    def is_set_by_a_child(self, read: Difference) -> bool:
        """Whether children write what they read here, as they do a memo or what an initializer hands over."""
        writes = self._machine.interpreters.writes
        places = (*writes.get((read.owner, read.key), ()), *writes.get((read.owner, OTHERS), ()))
        return any(process.start for process, _, _ in places)

    def changes_after_import(self, read: Difference) -> list[Change]:
        """The parent's writes that a child's import of the program does not repeat."""
        own = self._machine.interpreters.writes.get((read.owner, read.key), ())
        repeated = {Change(site, caller).statement for _, site, caller in own} - {None}
        entry = self._machine.entry
        is_called = bool(entry.name)  # a function is run after its module has been imported
        script = None if is_called else entry.file
        return [
            change
            for change in read.changes
            if (statement := change.statement) not in repeated
            and (statement.file == script if statement else is_called and change.site.chunk != TOP_LEVEL)
        ]

    @cached_property
    def tests_for_wrapper(self) -> bool:
        """Whether the project asks if a model is a `DataParallel`."""
        return bool(self.signals(Action.TESTS_FOR_WRAPPER)) or wrappers.has_type_test(self._machine)

    @property
    def has_ranks(self) -> bool:
        return bool(self.signals(Action.JOINS_GROUP))

    def conditions(self, *route: Site) -> set[tuple[object, bool]]:
        """The tests around these places, each with its outcome there. A lone variable is its last name."""
        return {guard.meaning for guard in surroundings.guards_on(self._machine, route)}

    def names_tested(self, event: Event) -> set[str]:
        """The names in the conditions on the way to an event."""
        guards = surroundings.guards_on(self._machine, event.sites)
        return surroundings.names_in(tuple(guard.test for guard in guards))

    def names_at(self, site: Site) -> set[str]:
        """The names in the expression at a place."""
        return surroundings.names_in(surroundings.node_at(self._machine, site))

    def follows_a_way_out(self, site: Site) -> bool:
        """Whether the innermost `while` around a place has an earlier `if` that returns or jumps."""
        around = surroundings.nesting(self._machine, site)
        loop = max((depth for depth, (node, _) in enumerate(around) if isinstance(node, ir.While)), default=0)
        inside = around[loop + 1 :]
        guards = (each.statement for each in surroundings.within(site, inside) if each.statement)
        return any(all(statement is not node for node, _ in inside) for statement in guards)

    def is_switched(self, built: Instance, option: str, event: Event, *, on: bool) -> bool:
        """Whether the conditions on the way to an event so decide the test that was written for an option."""
        call = surroundings.node_at(self._machine, built.site)
        written = dict(call.keywords).get(option) if isinstance(call, ir.Call) else None
        around = self.conditions(*event.sites)
        return (
            written is not None and surroundings.Guard(built.site.definition, written, on).meaning in around
        )

    def is_beside(self, departure: Departure, event: Event) -> bool:
        """Whether no run comes to both: they lie in different arms of an `if`, or need opposite settings."""
        route = ((event.site, event.context.caller), *((each.site, each.outer) for each in event.stack))
        is_one_pass = departure.kind == "continue"
        return any(
            surroundings.are_alternatives(self._machine, departure.site, site, in_one_pass=is_one_pass)
            or surroundings.exclude_each_other(self._machine, departure.site, site)
            for site, caller in route
            if caller is departure.context.caller
        )

    def is_in_other_arm(self, site: Site, event: Event) -> bool:
        """Whether the event, or a call that led to it, lies in the other arm of the `if` around a place."""
        return any(surroundings.is_in_other_arm(self._machine, site, each) for each in event.sites)

    def has_run(self, instance: Instance, method: str) -> bool:
        """Whether the project's own method of that name has run, on this object or another."""
        found = _own_method(instance, method)
        return isinstance(found, Function) and found.site.definition in self._machine.log.executed

    def may_do(self, instance: Instance, effect: int, method: str) -> bool:
        """Whether the project's own method of that name has an effect. The run need not have called it."""
        found = _own_method(instance, method)
        return bool(found and self._machine.policy.effects_of(self._machine, found) & effect)

    def is_resolved(self, callback: Value | None) -> bool:
        """Whether an optional callback is absent, or its code was seen."""
        return not any(isinstance(option, (Unknown, External)) for option in options(callback or NONE))

    def loaded_fact(self, dataset: Instance) -> str:
        """The fact that what reads this dataset's class is in sight: a loader, or a program's own code."""
        return _about_class("loaded", dataset)

    def per_rank_fact(self, module: Instance) -> str:
        """The fact that each rank of some program builds its own module of this class."""
        return _about_class("built by each rank", module)

    @property
    def _read_directly(self) -> list[Signal]:
        """A look at one item proves nothing while a loader's dataset is unknown."""
        built = (loader for signal in self.signals(Action.LOADER) for loader in instances(signal.subject))
        is_lost = any(not instances(loader.cell.get("dataset")) for loader in built)
        return self.signals(Action.READ_DIRECTLY) if self.is_program and not is_lost else []

    @property
    def facts(self) -> set[str]:
        """What this run shows about the project, for other entries' hazards to depend on."""
        facts = {
            self.loaded_fact(dataset)
            for signal in (*self.signals(Action.LOADED), *self._read_directly)
            for dataset in instances(signal.subject, "dataset")
            if dataset.cls
        }
        made = self._machine.log.made
        if self.is_program and (any(self.replicated) or any(each.kind == "ddp" for each in made)):
            facts.add(WRAPS_KNOWN_MODEL)
        if self.has_ranks and not self.replicated:
            facts.update(self.per_rank_fact(each) for each in made if each.is_module and each.cls)
        return facts


def _own_method(instance: Instance, name: str) -> Value | None:
    return definitions.find(instance.cls, name) if instance.cls else None


def _about_class(fact: str, instance: Instance) -> str:
    site = instance.cls.site if instance.cls else instance.site
    return f"{fact} {site.file} {site.chunk}"
