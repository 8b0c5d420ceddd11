"""The default start method. `multiprocess` is a copy of `multiprocessing`, and keeps one of its own."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from torchmp_lint.analysis.core import surroundings
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.process_state import METHOD_FIXED, START_METHOD, SURELY_FIXED
from torchmp_lint.analysis.core.values import FALSE, TRUE, Instance, Key, Mark, Value, options
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax.places import Site


class Package(NamedTuple):
    """A package that starts processes, and the keys under which a process keeps its settings."""

    name: str
    method: Key
    fixed: Key
    surely_fixed: Key

    def settled_on(self, method: Mark, why: Mark) -> dict[Hashable, Value]:
        return {self.method: method, self.fixed: why, self.surely_fixed: TRUE}


_PINNED = Key("start method chosen", is_for_set_up=True)  # both true and false, if only on some paths
STANDARD = Package("multiprocessing", START_METHOD, METHOD_FIXED, SURELY_FIXED)
MULTIPROCESS = Package("multiprocess", Key("its start method"), Key("it is fixed"), Key("on every path"))


def package_of(subject: Fact | Instance | None) -> Package:
    fact = subject.fact if isinstance(subject, Instance) else subject
    return MULTIPROCESS if fact and fact.options.get("package") == MULTIPROCESS.name else STANDARD


def default_method(m: Machine, site: Site | None = None, package: Package = STANDARD) -> Mark:
    """The default start method, marked where it was set. Using it at `site` fixes it for good."""
    if site:
        fix(m, Mark(site, "this call has already used the default start method"), package)
    if isinstance(pinned := m.state.cell.get(package.method), Mark):
        return pinned
    if package is MULTIPROCESS:
        # It has not followed Python away from forking, on macOS or in 3.14.
        return Mark(m.nowhere, "spawn" if m.host.is_on("windows") else "fork")
    return Mark(m.nowhere, m.host.start_method)


def fix(m: Machine, why: Mark, package: Package = STANDARD) -> None:
    """From here on, `set_start_method` raises."""
    if not is_surely_fixed(m, package):
        m.store.write(m.state, package.surely_fixed, TRUE)
    if package.fixed not in m.state.cell:
        m.store.write(m.state, package.fixed, why)


def pin(m: Machine, method: Mark, text: str, package: Package = STANDARD) -> None:
    for key, value in package.settled_on(method, Mark(method.site, text)).items():
        m.store.write(m.state, key, value)
    if package is STANDARD:
        m.state.cell.setdefault(_PINNED, FALSE)
        m.store.write(m.state, _PINNED, TRUE)


def is_pinned_only_for_ranks(m: Machine) -> bool:
    """Whether the program chooses its method under a launcher, and gets here without one too.

    Any other condition most likely decides whether the choice is needed at all, as `if args.cuda:` does.
    """
    method = m.state.cell.get(START_METHOD)
    if not isinstance(method, Mark) or len(options(m.state.cell.get(_PINNED, TRUE))) == 1:
        return False
    is_same_case = bool(method.under) and method.under <= m.context.tested
    return method.is_for_ranks and not is_same_case


def is_under_a_launcher(m: Machine, site: Site) -> bool:
    guards = surroundings.guards_on(m, surroundings.route_to(m, site))
    names = surroundings.names_in(tuple(guard.test for guard in guards if not guard.is_assertion))
    return any(suggests("launched", name) for name in names)


def is_surely_fixed(m: Machine, package: Package = STANDARD) -> bool:
    # With no value from before a branch, what one side wrote would seem to hold on both.
    return m.state.cell.setdefault(package.surely_fixed, FALSE) == TRUE
