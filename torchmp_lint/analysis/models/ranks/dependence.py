"""Carry what depends on the rank, or on a rank's own data, through calls whose models keep no traits."""

from __future__ import annotations

from torchmp_lint.analysis.core import guards, names
from torchmp_lint.analysis.core.constants import across_traits, text_ends
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.marking import marked, with_traits
from torchmp_lint.analysis.core.rank_events import OWN_DATA, Use
from torchmp_lint.analysis.core.readings import peek
from torchmp_lint.analysis.core.surroundings import names_in, nesting
from torchmp_lint.analysis.core.values import (
    ACROSS_RANKS,
    AGREED,
    BY_RANK,
    GLOBAL_RANK,
    SMALL,
    UNIQUE_TO_MAIN,
    Const,
    External,
    Instance,
    Sequence,
    Tensor,
    Text,
    Unknown,
    Value,
    held_traits,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.ranks.groups import note_need
from torchmp_lint.analysis.models.ranks.watching import (
    Callee,
    Proceed,
    follows_all,
    name_of,
    watches,
)
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax import ir


@follows_all
def _carry(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    subject, name, kind = callee
    if isinstance(subject, (Const, Text)):
        given = traits_of(subject) | across_traits(*call.values)
        is_device = call.name == "format" and text_ends(subject)[0] == "cuda:{}"
        return with_traits(result, given | (traits_of(call.first) & GLOBAL_RANK if is_device else 0))
    if not isinstance(subject, External) and hasattr(str, name) and not name.startswith("_"):
        # As in `str(rank).zfill(4)`.
        result = with_traits(result, traits_of(subject) & (BY_RANK | UNIQUE_TO_MAIN))
    if kind == "builtin" and name == "range" and len(call.args) > 1:
        # Each rank counts from a number of its own.
        return marked(m, result, BY_RANK, 0) if across_traits(call.first) & BY_RANK else result
    if kind == "iterator" and name == "islice" and across_traits(*call.args[1:]) & BY_RANK:
        return guards.as_own_share(m, result)
    if kind == "builtin":
        kept = {"bool": ACROSS_RANKS, "int": GLOBAL_RANK, "str": GLOBAL_RANK}.get(name, 0)
        result = with_traits(result, traits_of(call.first) & kept) if kept else result
        return with_traits(result, across_traits(call.first)) if name == "str" else result
    if isinstance(subject, External) and (kind == "moment" or suggests("own_name", subject.name)):
        return with_traits(result, UNIQUE_TO_MAIN if m.context.process.kind == "main" else BY_RANK)
    if kind == "factory":
        return with_traits(result, OWN_DATA) if held_traits(*call.args) & (BY_RANK | OWN_DATA) else result
    if kind in ("path_join", "consumer", "array"):
        return with_traits(result, held_traits(*call.values) & ACROSS_RANKS)
    if kind or not isinstance(subject, (External, Unknown)) or name in ("to", "cuda"):
        return result
    given = held_traits(*call.values) & ACROSS_RANKS
    if name == "joinpath" or (suggests("respells_a_path", name) and traits_of(subject) & SMALL):
        given |= SMALL
    if suggests("agreement", name) and call.values:
        m.emit(Use(call.site, "reduction in place", given))
        given |= AGREED
    is_library = isinstance(subject, External) and not m.knowledge.is_core(subject.name.partition(".")[0])
    if suggests("gives_rank", name) or (is_library and suggests("gives_path", name)):
        given |= BY_RANK
    return with_traits(result, given)


@watches("glob.glob glob.iglob")
def _list_files(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    """What is found depends on the rank only if the pattern does."""
    found = proceed()
    path = Unknown(traits=SMALL | traits_of(found) | across_traits(*call.values))
    return m.new_sequence(call.site, some_of([path]), found.kind if isinstance(found, Sequence) else "list")


@watches(".glob .rglob .iterdir")
def _list_folder(m: Machine, folder: Value, call: Call, proceed: Proceed) -> Value:
    began = m.store.tick()
    return marked(m, proceed(), across_traits(folder, *call.values), began)


@watches(".split_between_processes")
def _share_out(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    return with_traits(proceed(), BY_RANK)


@watches("collective")
def _agree(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    """Most collectives write their result into their first argument."""
    note_need(m, subject, call)
    result = proceed()
    if call.values and call.node and not suggests("barrier", name_of(subject, call)):
        written = call.node.args[0] if call.node.args else call.node.keywords[0][1]
        is_followed = _replace(m, written, marked(m, call.first, AGREED, 0)) and not _is_an_item(
            m, written, call
        )
        m.emit(Use(call.site, "reduction" if is_followed else "reduction in place", held_traits(call.first)))
    return with_traits(result, AGREED)


def _replace(m: Machine, written: ir.Expr, value: Value) -> bool:
    """Give a variable its new value. Returns whether no other name for it is likely to be left behind."""
    if isinstance(written, ir.Name):
        scope = names.holder_of(m, written.name)
        for name, other in list(scope.cell.items()):
            # A detached tensor shares its memory, and its origin, with the one that it came from.
            if isinstance(other, Tensor) and isinstance(value, Tensor) and other.origin == value.origin:
                m.store.write(scope, name, with_traits(other, AGREED))
        m.store.write(scope, written.name, value)
        parameters = m.frame.function.node.parameters if m.frame.function else ()
        return all(parameter.name != written.name for parameter in parameters)
    if isinstance(written, ir.Attribute) and isinstance(owner := peek(m, written.base), Instance):
        m.store.write(owner, written.name, value)
        return True
    return False


def _is_an_item(m: Machine, written: ir.Expr, call: Call) -> bool:
    """Whether it is the variable of a loop, whose source holds the same tensor."""
    targets = tuple(node.target for node, _ in nesting(m, call.site) if isinstance(node, ir.For))
    return not names_in(written).isdisjoint(names_in(targets))
