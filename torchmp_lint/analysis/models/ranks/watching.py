"""Look at each library call of a program that may run as several ranks, after its own model has run."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from torchmp_lint.analysis.core import guards
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.rank_events import COLLATED, Order
from torchmp_lint.analysis.core.values import (
    FALSE,
    TRUE,
    External,
    Instance,
    Key,
    Value,
    options,
)

GROUP = Key("process group")
"""In a process's state: true once it is one of several ranks, and false while it has no group."""
_LEDGER = Key("ledger")

Proceed = Callable[[], Value]
Watcher = Callable[[Machine, Value, Call, Proceed], Value]
Follower = Callable[[Machine, "Callee", Call, Value], Value]
_WATCHERS: dict[str, Watcher] = {}
_FOLLOWERS: list[Follower] = []


class Callee(NamedTuple):
    """A library's function, or the object whose method is called."""

    subject: Value
    name: str
    """The last part of the function's name, or the method's."""
    kind: str
    """That of the function's fact, if it has one."""


class Ledger(Value):
    """What one process has done, whichever branch ran."""

    def __init__(self) -> None:
        self.labels: dict[Hashable, int] = {}
        self.parts: dict[int, tuple[Value, Instance]] = {}
        """Each module under a DDP wrapper, and that wrapper. Unknown ones are equal, so `id` is the key."""
        self.wrappers: set[Value] = set()
        """Those that keep all the ranks in step. A model may be wrapped more than once."""
        self.managed: dict[Value, Instance] = {}
        """Each model that stands for a framework's wrapper around it, and that wrapper."""
        self.frozen: dict[int, Value] = {}
        """The models that have no weights to train, by their `id`."""
        self.bare_labels = 0
        """Those of calls that went past a wrapper."""
        self.open_wrappers = 0
        self.orders: dict[Instance, Order] = {}
        self.keeps_files_apart = False
        """Whether it has gone to a folder of its own, or takes turns under a lock."""
        self.saved: set[Value] = set()
        self.joined_at = -1
        """The `order` of its latest call of `init_process_group`."""
        self.rank: Value | None = None
        """What the program has worked out for itself and given to `init_process_group`."""

    def label(self, *key: Hashable) -> int:
        return self.labels.setdefault(key, COLLATED << (1 + len(self.labels)))


def ledger(m: Machine) -> Ledger:
    found = m.state.cell.get(_LEDGER)
    if not isinstance(found, Ledger):
        found = m.state.cell[_LEDGER] = Ledger()
    return found


def set_state(m: Machine, key: Hashable, value: Value) -> None:
    """The paths that do not come here keep it false."""
    m.state.cell.setdefault(key, FALSE)
    m.store.write(m.state, key, value)


def is_rank(m: Machine) -> bool:
    return TRUE in options(m.state.cell.get(GROUP, FALSE))


def watches(keys: str) -> Callable[[Watcher], Watcher]:
    """For a dotted name, a `kind` of function, a `kind.method` or any `.method`. It makes the call."""

    def register(watcher: Watcher) -> Watcher:
        _WATCHERS.update(dict.fromkeys(keys.split(), watcher))
        return watcher

    return register


def follows_all(follower: Follower) -> Follower:
    """It is given the result of every call, and hands it on."""
    _FOLLOWERS.append(follower)
    return follower


def kind_of(m: Machine, subject: Value) -> str:
    fact = m.knowledge.fact(subject.name) if isinstance(subject, External) else None
    return fact.kind if fact else ""


def name_of(subject: Value, call: Call) -> str:
    return subject.name.rpartition(".")[2] if isinstance(subject, External) else call.name


def arguments_of(m: Machine, subject: Value, call: Call) -> dict[str, Value]:
    if isinstance(subject, Instance):
        return call.named(subject.fact)
    return call.named(m.knowledge.fact(subject.name) if isinstance(subject, External) else None)


@guards.library_call.model
def _watch(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    kind = kind_of(m, subject)
    if isinstance(subject, External):
        watcher = _WATCHERS.get(subject.name) or _WATCHERS.get(kind)
    else:
        own = f"{subject.kind}.{call.name}" if isinstance(subject, Instance) else ""
        watcher = _WATCHERS.get(own) or _WATCHERS.get(f".{call.name}")
    result = watcher(m, subject, call, proceed) if watcher else proceed()
    callee = Callee(subject, name_of(subject, call), kind)
    for follower in _FOLLOWERS:
        result = follower(m, callee, call, result)
    return result
