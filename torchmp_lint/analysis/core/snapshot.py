"""Return a machine to an earlier state, so that several entries can share one set-up."""

from __future__ import annotations

from copy import copy
from typing import TypeVar

from torchmp_lint.analysis.core.machine import Machine

Record = TypeVar("Record")


class Snapshot:
    """The host is left out: what was put off is done only once, so what it consulted holds for later runs."""

    def __init__(self, m: Machine) -> None:
        self._machine = m
        self._records = _copied(m.log), _copied(m.work), _copied(m.passes), _copied(m.interpreters)
        self._place = m.context, m.frame, m.state, m.imports, m.ranks
        self._instances = [(each, copy(each.notes), dict(each.slots)) for each in m.log.made]
        self._position = len(m.store.trail)
        m.store.open()

    def restore(self) -> Machine:
        m, (log, work, passes, interpreters) = self._machine, self._records
        m.store.undo(self._position, everything=True)
        m.store.open()
        m.log, m.work, m.passes = _copied(log), _copied(work), _copied(passes)
        m.interpreters = _copied(interpreters)
        m.context, m.frame, m.state, m.imports, m.ranks = self._place
        for instance, notes, slots in self._instances:
            instance.notes, instance.slots = copy(notes), dict(slots)
        return m


def _copied(record: Record) -> Record:
    """A copy that shares none of its own lists, sets and dictionaries."""
    twin = copy(record)
    for name, value in vars(record).items():
        if type(value) in (dict, list, set):
            setattr(twin, name, value.copy())
    return twin
