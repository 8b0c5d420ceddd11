"""The abstract values that the analysis computes with, and how alternatives combine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from torchmp_lint.analysis.core.notes import Notes
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

if TYPE_CHECKING:
    from torchmp_lint.analysis.core.events import Process
    from torchmp_lint.analysis.core.traces import Trace

# Traits: what is known of a tensor or of an otherwise unknown value.
ON_REPLICA = 1 << 0  # on the device of `forward`'s input
FROM_INPUT = 1 << 1  # computed from `forward`'s input
RANDOM = 1 << 2
FROM_INDEX = 1 << 3  # computed from the index of the sample being fetched
FOREIGN = 1 << 4  # handed to an entry by a caller that is out of sight
OPTIONAL = 1 << 5  # the same, where leaving it out gives a default
SMALL = 1 << 6  # a number, a flag or a short text
INTEGER = 1 << 27  # made by `int()`, so as a device it is one GPU
LENGTH = 1 << 7
ARRAY = 1 << 8
PARAMETER = 1 << 9
WAS_PARAMETER = 1 << 10
BUFFER = 1 << 11
NEEDS_GRAD = 1 << 12
NON_LEAF = 1 << 13
VIEW = 1 << 14
MOVED = 1 << 15  # moved to a device inside `forward`
MAYBE_MODULE = 1 << 16  # known only by being moved, so it may be a module or a batch object
OUTPUT = 1 << 17  # came out of a model, so it is wherever the model is
KEPT_ON_CPU = 1 << 18  # put there by name, so the code around it is meant for the CPU
PRIVATE = 1 << 19  # an array in ordinary memory, of which each process has its own copy
SKIPPED = 1 << 20  # returned by a call that was not followed, and that may make a cause
PRESENT = 1 << 21  # known not to be `None`
LISTED = 1 << 22  # a list or tuple, as an annotation or a config shows
PER_CATEGORY = 1 << 28  # computed from one of the distinct values of something, of which there are few
OF_THE_MOMENT = 1 << 32  # computed from the clock, or from a name that is made to be unique
HASH_ORDER = 1 << 33  # computed from a position in a set of strings
STRINGS = 1 << 34  # strings that were cut from a text, or one of them
BY_RANK = 1 << 44  # computed from the rank, or from something else of which each rank has its own
AGREED = 1 << 45  # computed from what a collective has made the same on every rank
UNIQUE_TO_MAIN = 1 << 46  # a name that the main process has made for itself, and may hand to its children
GLOBAL_RANK = 1 << 47  # the rank among all machines, unchanged or as the number of a GPU
FIRST_LABEL = 1 << 48
LABELS = -FIRST_LABEL
"""This bit and all above it. A run hands them out, to follow a batch, a model's output or a checkpoint."""
ACROSS_RANKS = BY_RANK | AGREED | UNIQUE_TO_MAIN | LABELS
"""The traits that even a text or the answer to a test takes from its operands."""
INHERITED = OF_THE_MOMENT | HASH_ORDER | PER_CATEGORY | ON_REPLICA | FROM_INPUT | RANDOM | FROM_INDEX | OUTPUT
INHERITED |= ACROSS_RANKS
"""The traits that a result takes from its operands."""

SOME_DIMENSIONS = 99
"""In place of `Tensor.ndim`: at least one, but not known how many."""

_MAX_OPTIONS = 32
_MAX_CONSTANTS = 6
MAX_EXACT_ITEMS = 48
_HELD_DEPTH = 3


Answer = tuple[Hashable, bool]
"""A question about the command line's options, and how it comes out."""


class Value:
    """Only heap objects ever change. The others are not frozen, which would make them slow to build."""

    __slots__ = ()
    trace: Trace | None = None
    """Where it came from, if a model follows it from there."""


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Const(Value):
    value: Any


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Unset(Const):
    """A global that is still `None` in a spawned child, although the parent has set it."""

    name: str
    site: Site


@dataclass(unsafe_hash=True, slots=True, repr=False)
class ProcessId(Const):
    """What `os.getpid()` gives: a text that differs from process to process."""


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Setting(Const):
    """A name in a config. It picks from a table, but the command line may override it."""

    site: Site
    picked: set[Value] = field(compare=False)
    is_class_name: bool
    """Only then does it decide an `if`, so that a builder handles each class as its own."""


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Text(Value):
    """A string of which only the ends are known."""

    prefix: str
    suffix: str
    traits: int = 0


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Unknown(Value):
    hint: str = ""
    """The name of the parameter, attribute or key that it came from."""
    traits: int = 0
    additions: Dictionary | None = None
    """For data that was loaded from a file, what the program has put into it."""
    trace: Trace | None = None
    means: Answer | None = None
    """For an option of the command line or the outcome of a test of one, what holds if this is true."""


class Member:
    """What the `Const` of an enum's member holds. One of an `IntEnum` or `StrEnum` equals its plain value."""

    def __init__(self, cls: Class, name: str, value: Value, is_plain: bool) -> None:
        self.cls, self.name, self.value, self.is_plain = cls, name, value, is_plain
        self.attributes: dict[Hashable, Value] = {}
        """What the enum's own `__init__` has set."""
        self._key = constant(value) if is_plain else (cls.site, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._key == (other._key if isinstance(other, Member) else other))

    def __hash__(self) -> int:
        return hash(self._key)

    def __bool__(self) -> bool:
        return bool(self._key)

    def __str__(self) -> str:
        return str(self._key) if self.is_plain else f"{self.cls.qualname}.{self.name}"

    __repr__ = __str__


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Union(Value):
    options: tuple[Value, ...]
    known_traits: int | None = field(default=None, init=False, compare=False)
    """Those of all its options, once `traits_of` has been asked."""
    may_go_by_rank: bool = field(default=False, init=False, compare=False)
    """Whether a condition that may be about ranks has had a part in choosing among them."""
    hashed: dict[Value, None] | None = field(default=None, init=False, compare=False)
    """The options of a large union as keys. Copying these does not hash them again."""
    is_settled: bool = field(default=False, init=False, compare=False)
    """Whether it has been seen to hold nothing that is put off or deleted."""

    @property
    def trace(self) -> Trace | None:  # type: ignore[override]
        for option in self.options:
            if option.trace:
                return option.trace
        return None


@dataclass(unsafe_hash=True, slots=True, repr=False)
class PerRank(Value):
    """What a value is on rank 0 and on another rank of a running process group."""

    first: Value
    other: Value
    traits: int = BY_RANK


@dataclass(unsafe_hash=True, slots=True, repr=False)
class External(Value):
    """A name outside the project. One taken from a multiprocessing context carries its start method."""

    name: str
    is_module: bool = False
    method: str | None = None
    site: Site | None = None


@dataclass(unsafe_hash=True, slots=True, repr=False)
class ExactType(External):
    """What `type()` gives for a value of a library's class. Unlike other names, it decides comparisons."""


@dataclass(unsafe_hash=True, slots=True, repr=False)
class SomeModule(Value):
    """A module that was imported by a name that is not fully known."""

    files: tuple[str, ...] | None
    """Those of the project's that it may be, or `None` if it may be any module at all."""


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Device(Value):
    kind: str
    """"cpu", "cuda", "mps", "chosen" (by the user, so perhaps CUDA), "replica" (the input's) or "unseen"."""
    indexed: bool = False
    is_constant: bool = False
    """Whether the index is written out, and so is the same on every rank."""

    @property
    def may_be_cuda(self) -> bool:
        return self.kind in ("cuda", "chosen")


class Slot(NamedTuple):
    """An attribute, and the assignment that filled it."""

    owner: Instance
    name: str
    target: Site
    source: Site


CPU, CUDA, CHOSEN, REPLICA, UNSEEN = map(Device, ("cpu", "cuda", "chosen", "replica", "unseen"))


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Tensor(Value):
    origin: Site
    device: Device = UNSEEN
    traits: int = 0
    ndim: int | None = None
    size: int | None = None
    floating: bool | None = None
    stray: Slot | None = None
    """The plain attribute of a module that this is, or was computed from without a move."""
    trace: Trace | None = None


@dataclass(unsafe_hash=True, slots=True, repr=False)
class SliceValue(Value):
    bounds: tuple[Value, ...]


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Bound(Value):
    function: Value
    receiver: Value


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Method(Value):
    """A method that a model stands in for."""

    receiver: Value
    name: str


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Super(Value):
    after: Class
    receiver: Value


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Descriptor(Value):
    kind: str
    """"property", "cached_property", "staticmethod" or "classmethod"."""
    function: Value
    setter: Value | None = None


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Items(Value):
    """What iterating gives: exactly `values`, or else `length` items that are each one of `values`."""

    values: tuple[Value, ...]
    exact: bool = True
    length: int | None = None
    endless: bool = False
    _element: Value | None = field(default=None, init=False, compare=False)

    @property
    def count(self) -> int | None:
        return len(self.values) if self.exact else self.length

    @property
    def element(self) -> Value:
        if self._element is None:
            self._element = join_all(self.values)
        return self._element


@dataclass(unsafe_hash=True, slots=True, repr=False)
class Mark(Value):
    """Something that has happened to a process, and where."""

    site: Site
    text: str = ""
    under: frozenset[Answer] = frozenset()
    """What must hold of the command line's options for it to happen, as in `Context.tested`."""
    is_for_ranks: bool = False
    """For the choice of a start method, whether it is made under a test for a launcher."""


class Lazy(Value):
    """A definition or import that is carried out when it is first read."""

    __slots__ = ("previous", "value")
    previous: Value | None
    value: Value | None

    def compute(self) -> Value:
        raise NotImplementedError


class Heap(Value):
    """A mutable object. Its `cell` is written only through the store, so that branches can be undone."""

    under: frozenset[Answer] = frozenset()
    """For an instance or a function, what must hold of the command line's options for it to be made."""

    def __init__(self, born: int, site: Site, process: Process) -> None:
        self.cell: dict[Hashable, Value] = {}
        self.born = born
        self.site = site
        self.process = process


class Scope(Heap):
    parent: Scope | None = None


class Module(Scope):
    name = ""
    folder = ""
    """The folder that its relative imports start from."""
    is_package = False
    is_loading = False
    """Whether its import has begun and not ended."""
    stars: tuple[Value, ...] = ()

    @property
    def file(self) -> str:
        return self.site.file


class Function(Heap):
    module: Module
    name: str
    is_generator = False
    node: ir.FunctionDef
    closure: Scope | None
    defaults: dict[str, Value]
    qualname: str
    owner: Class | None = None
    wraps: Value | None = None
    signature_known = True
    is_configured = False
    """Whether a decorator may replace its defaults with a config's values, as those of gin and sacred do."""
    doubt = ""
    """As for a container."""
    remembers = False
    by_value = False
    parallel = False
    makes: Fact | None = None
    """What calling a generator function gives, if a decorator such as `contextmanager` changed that."""
    grad_enabled: bool | None = None
    managers: tuple[Instance, ...] = ()
    """The context managers that decorate it, outermost first. Each call runs inside them."""
    only_on: int | None = None
    """The ranks that run it, if a decorator such as `rank_zero_only` makes the others skip it."""


class Class(Heap):
    qualname: str
    order: tuple[Class, ...]
    """Its method resolution order among the project's classes, starting with itself."""
    behind_library: frozenset[Class] = frozenset()
    """The bases whose `__init__` it does not inherit, because a library's comes first."""
    fact: Fact | None = None
    """What the nearest known base outside the project is."""
    start_method: str | None = None
    has_unknown_base = False
    fields: tuple[str, ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    """The fields that its own body declares, each with the names in its annotation."""
    is_record = False
    """Whether its constructor fills its `fields`, as a dataclass's does."""
    is_tuple = False
    is_made_by_a_call = False
    """Pickle then looks for it under its bare name, among the globals of the file that made the call."""
    library_bases: frozenset[str] = frozenset()
    members: tuple[Const, ...] = ()
    """Those of an enum."""


class Instance(Heap):
    """An object of a project class, of a known library class, or of the first derived from the second."""

    cls: Class | None = None
    watched = False
    """Whether reads and writes of its attributes are recorded."""
    registered = False

    def __init__(self, born: int, site: Site, process: Process, fact: Fact | None = None) -> None:
        super().__init__(born, site, process)
        self.slots: dict[str, Slot] = {}
        self.notes = Notes()
        self.become(fact)

    def become(self, fact: Fact | None) -> None:
        """Set its fact, and what follows from that. These are read too often to be properties."""
        self.fact = fact
        self.kind = fact.kind if fact else ""
        self.is_module = self.kind in ("module", "layer", "module_container", "data_parallel", "ddp")

    def option(self, name: str) -> Any:
        return self.fact.options.get(name) if self.fact else None

    def set_option(self, name: str, value: object) -> None:
        """For this object alone, where its arguments say more than its class does."""
        if self.fact:
            self.fact = replace(self.fact, options={**self.fact.options, name: value})


class Container(Heap):
    kind = "list"
    holder: Slot | None = None
    fill: Callable[[Value], None] | None = None
    """For a registry, lets the definitions register that a key may mean."""
    pick: Callable[[Value], Value] | None = None
    """For a module's globals, gives what a key may mean that is not fully known, or not bound there."""
    doubt = ""
    """What must be true for it to be there at all, if that is only assumed."""
    may_go_by_rank = False
    """Whether some of its items were added under a test of the rank."""
    built_on = 0
    """For a dictionary, the ranks that have made it."""
    is_bounded = False
    """Whether it drops old items to make room for new ones."""
    order = 0
    """`HASH_ORDER` or `RANDOM`, if that is what decides the order of its items."""


class Sequence(Container):
    """A list, tuple, set, generator, dictionary view or other iterator."""

    produce: Callable[[], Items] | None = None
    """Works out the items of one that is lazy."""
    is_default = False
    """Whether it is the default of a parameter or a lookup, so that no code out of sight has filled it."""
    keys_of: Dictionary | None = None
    """For what `keys()` gives, the dictionary."""


class Dictionary(Container):
    kind = "dict"
    shows: Heap | None = None
    """The object or module whose `__dict__` this is."""
    is_keyed_by_rank = False
    """Whether a rank has stored something under a key of its own, as a cache for each device does."""


class Config(Dictionary):
    """A mapping from a config file. Its keys are attributes too, and the command line may add others."""

    names_a_class = False
    holds_defaults = False
    """Whether what the program assigns is only a default, as with yacs."""


class Key:
    """A key in a cell that no program's own key or attribute can equal."""

    def __init__(self, name: str, *, is_for_set_up: bool = False) -> None:
        self.name = name
        self.is_for_set_up = is_for_set_up
        """Whether only the choice of a start method depends on it. No loop is rerun for such a key."""

    def __repr__(self) -> str:
        return self.name


ITEMS = Key("items")
OTHERS = Key("values under unknown keys")
FACTORY = Key("default_factory")
CONTENTS = Key("contents")
"""The items of an object whose class derives from `dict` or `list`."""
DEVICE = Key("device")
CLOSED = Key("closed")

UNKNOWN = Unknown()
NUMBER = Unknown(traits=SMALL)
POSITION = Unknown(traits=SMALL | PRESENT)
"""An item of a `range` over the length of something."""
COUNTER = Unknown("<counter>", SMALL | PRESENT)
"""An item of any other `range`."""
NONE, TRUE, FALSE = Const(None), Const(True), Const(False)
DELETED = Const(Key("deleted"))
EMPTY = Items(())
ANYTHING = Items((UNKNOWN,), exact=False)
NEVER = Unknown("<never>")
"""The value of an expression after which the code does not go on, such as `sys.exit()`."""
AUTO = Unknown("<auto>", SMALL)
"""`enum.auto()`, until its class gives it a value."""
IN_MEMORY = "<in memory>"
"""The `hint` of a file that is only a buffer."""
TOO_MANY = Unknown("<too many>")
"""In a union, the alternatives for which there was no room."""


def options(value: Value) -> tuple[Value, ...]:
    return value.options if type(value) is Union else (value,)


_WITH_TRAITS = frozenset({Unknown, Tensor, Text, PerRank})
_HOLDERS = frozenset({Items, SliceValue, Container, Sequence, Dictionary, Config})
_PLAIN = frozenset({Const, Unset, Unknown, Tensor})


def traits_of(value: Value) -> int:
    if type(value) in _WITH_TRAITS:
        return value.traits  # type: ignore[attr-defined, no-any-return]
    if type(value) is not Union:
        return 0
    if value.known_traits is None:
        value.known_traits = all_traits(value.options)
    return value.known_traits


def all_traits(values: Iterable[Value]) -> int:
    traits = 0
    for value in values:
        if type(value) in _WITH_TRAITS:
            traits |= value.traits  # type: ignore[attr-defined]
        elif type(value) is Union:
            traits |= traits_of(value)
    return traits


def held(value: Value) -> list[Value]:
    """What a value may be, and what it holds if it is a container or a slice, a few levels deep."""
    if type(value) is not Union and type(value) not in _HOLDERS:
        return [value]
    found: list[Value] = []
    level, seen = [value], set[Value]()
    for depth in range(_HELD_DEPTH, -1, -1):
        inner: list[Value] = []
        start = len(found)
        for each in level:
            found += options(each)
        for option in [each for each in found[start:] if type(each) in _HOLDERS]:
            if isinstance(option, (Items, SliceValue)):
                inner += option.values if isinstance(option, Items) else option.bounds
            elif type(option) is Config and depth < _HELD_DEPTH:
                continue  # a section's settings are read by name, and there may be thousands
            elif depth and isinstance(option, Container) and option not in seen:
                seen.add(option)
                for part in option.cell.values():
                    if isinstance(part, Items):
                        found.append(part)
                    inner += part.values if isinstance(part, Items) else (part,)
        if not (level := inner):
            break
    return found


def held_traits(*values: Value) -> int:
    traits = 0
    for value in values:
        is_plain = type(value) in _WITH_TRAITS or type(value) is Const
        traits |= traits_of(value) if is_plain else all_traits(held(value))
    return traits


def constant(value: Value | None) -> Any:
    """The one Python value that this is, or else `None`."""
    plain = value.value if isinstance(value, Const) else None
    return (
        plain.value.value
        if type(plain) is Member and plain.is_plain and isinstance(plain.value, Const)
        else plain
    )


def integer(value: Value | None) -> int | None:
    number = constant(value)
    return number if isinstance(number, int) else None


def instances(value: Value | None, *kinds: str) -> list[Instance]:
    if type(value) is not Union:
        return [value] if type(value) is Instance and (not kinds or value.kind in kinds) else []
    found = [option for option in value.options if type(option) is Instance]
    return [option for option in found if option.kind in kinds] if kinds else found


def contents_of(value: Value) -> Value:
    """The container inside an object that derives from one. Any other value stands for itself."""
    inner = value.cell.get(CONTENTS) if type(value) is Instance else None
    return inner if isinstance(inner, Container) else value


def names_a_class(value: Value) -> bool:
    """Whether it is a config from which an object is built."""
    return type(value) is Config and value.names_a_class


def has_tensor(value: Value) -> bool:
    return type(value) is Tensor or (type(value) is Union and any(type(o) is Tensor for o in value.options))


def member_of(value: Value) -> Member | None:
    return value.value if isinstance(value, Const) and type(value.value) is Member else None


def named(value: Value, name: str) -> Value:
    """An unknown value takes the first name that it is given, which is all there is to tell what it is."""
    if type(value) is Unknown and not value.hint:
        return Unknown(name, value.traits, value.additions, value.trace, value.means)
    return value


def join(left: Value, right: Value) -> Value:
    if left is right or left == right:
        return left
    if isinstance(left, Items) and isinstance(right, Items):
        return _join_items(left, right)
    if isinstance(left, Mark):
        return replace(left, under=left.under & right.under) if isinstance(right, Mark) else left
    return join_all((left, right))


def join_all(values: Iterable[Value]) -> Value:
    given = list(values)
    if len(given) == 1:
        return given[0]
    merged: dict[Value, None] = {}
    may_go_by_rank = False
    for value in given:
        if type(value) is Union:
            may_go_by_rank |= value.may_go_by_rank
            merged.update(value.hashed or dict.fromkeys(value.options))
        else:
            merged[value] = None
    first = given[0] if given else None
    if type(first) is Union and first.hashed and len(merged) == len(first.hashed):
        merged = first.hashed  # the others add nothing, and this has been cut down already
    else:
        merged = _thinned(merged) if len(merged) > _MAX_CONSTANTS else merged
        merged = _bounded(merged) if len(merged) > _MAX_OPTIONS else merged
    if len(merged) > 1:
        union = Union(tuple(merged))
        union.may_go_by_rank, union.hashed = may_go_by_rank, merged if len(merged) > _MAX_CONSTANTS else None
        return union
    return next(iter(merged), UNKNOWN)


def note_choice_by_rank(*values: Value | None) -> None:
    for value in values:
        if type(value) is Union:
            value.may_go_by_rank = True


def one_for_each(source: Value, results: Iterable[Value]) -> Value:
    """The union of what each option of `source` gives. What chose among those has chosen among these."""
    result = join_all(results)
    if type(source) is Union and source.may_go_by_rank:
        note_choice_by_rank(result)
    return result


def _thinned(values: Collection[Value]) -> dict[Value, None]:
    """Keep one of each sort of plain value, so that unions stay small and objects keep their place."""
    kept: dict[Hashable, Value] = {}
    package = _shared_package(values)
    for value in values:
        if type(value) not in _PLAIN:
            kept[value] = value
            continue
        if isinstance(value, Const) and not _is_kept_apart(value):
            value = package if package and isinstance(value.value, str) else NUMBER
        if isinstance(value, Unknown):
            kept.setdefault((value.traits, value.additions, value.trace), value)
        elif isinstance(value, Tensor):
            kept.setdefault((value.device, value.traits, value.stray, value.trace), value)
        else:
            kept[value] = value
    return dict.fromkeys(kept.values())


def _is_kept_apart(value: Const) -> bool:
    if type(value.value) in (int, float):
        return False
    return value in (NONE, DELETED) or str(value.value).startswith("cuda")


def _shared_package(values: Iterable[Value]) -> Text | None:
    """The start that dotted names have in common, as those in a table of modules to import do."""
    texts = [each.value for each in values if type(each) is Const and type(each.value) is str]
    package = texts[0].rpartition(".")[0] if len(texts) > 1 else ""
    while package and not all(text.startswith(f"{package}.") for text in texts):
        package = package.rpartition(".")[0]
    return Text(f"{package}.", "") if package.replace(".", "").isidentifier() else None


def _bounded(values: Iterable[Value]) -> dict[Value, None]:
    """Keep the first few, and of the rest one function, class or object for each place in the code."""
    kept: dict[Hashable, Value] = {}
    for number, value in enumerate(values):
        if number < _MAX_OPTIONS:
            kept[value] = value
        elif isinstance(value, (Function, Class, Instance)):
            kept.setdefault((value.site, getattr(value, "cls", None), getattr(value, "order", ())[1:]), value)
        elif names_a_class(value):
            kept[value] = value
        else:
            kept[TOO_MANY] = TOO_MANY
    return dict.fromkeys(kept.values())


def _join_items(left: Items, right: Items) -> Items:
    if left.exact and right.exact and len(left.values) == len(right.values):
        return Items(tuple(map(join, left.values, right.values)))
    length = None if left.count is None or right.count is None else max(left.count, right.count)
    return some_of(left.values + right.values, length)


def some_of(values: Iterable[Value], length: int | None = None) -> Items:
    values = tuple(values)
    return Items(options(join_all(values)) if values else (), False, length)


def is_local(definition: Function | Class) -> bool:
    """Whether it is a lambda or is defined inside a function, so that it has no name to be imported by."""
    return "<" in definition.qualname


def overridable(default: Value, name: str) -> Value:
    """A default, or else what someone out of sight gives in its place."""
    return join(default, Unknown(name, FOREIGN | OPTIONAL))
