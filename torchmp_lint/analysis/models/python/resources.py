"""Open files, connections and other handles, and random generators."""

from __future__ import annotations

from copy import copy

from torchmp_lint.analysis.core import containers
from torchmp_lint.analysis.core.constants import across_traits, text_ends, truth
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import attribute, function, initialiser, method
from torchmp_lint.analysis.core.values import (
    ARRAY,
    BY_RANK,
    CLOSED,
    FROM_INDEX,
    IN_MEMORY,
    INHERITED,
    NONE,
    RANDOM,
    TRUE,
    UNKNOWN,
    Bound,
    Class,
    Const,
    Function,
    Instance,
    Sequence,
    SliceValue,
    Text,
    Unknown,
    Value,
    all_traits,
    constant,
    instances,
    join_all,
    options,
    some_of,
    traits_of,
)
from torchmp_lint.analysis.models.python import seeding
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

_SEEDS = ("seed", "manual_seed", "set_state", "setstate", "__setstate__")
_SHUFFLES = ("shuffle", "permutation", "permuted")
_DRAWS_NOTHING = ("get_state", "getstate", "initial_seed", "spawn", "__exit__")


@initialiser("resource")
def _open(m: Machine, handle: Instance, call: Call) -> None:
    handle.notes.path = call.first
    if suffix := handle.option("suffix"):
        ending = text_ends(call.first)[1]
        handle.notes.is_array = not ending.endswith(suffix)
        if ending.endswith(".npy"):
            handle.notes.replaced_by = Unknown(traits=ARRAY)
    if (option := handle.option("only_with")) and not truth(call.keywords.get(option, NONE)):
        handle.notes.replaced_by = Unknown()
    if option := handle.option("safe_without"):
        handle.notes.safe_to_share = call.open or truth(call.keywords.get(option, TRUE)) is not True
    picklers = []
    if any(getattr(option, "hint", "") == IN_MEMORY for value in call.values for option in options(value)):
        # There is no descriptor, so each process has a position of its own.
        handle.notes.safe_to_share = True
        picklers += ["", "pickle", "cloudpickle"] if handle.option("pickles_in_memory") else []
    if handle.option("has_mode"):
        mode = constant(call.get(1, "mode") or Const("r"))
        if isinstance(mode, str) and "b" in mode:
            kind = "Random" if "+" in mode else "Reader" if "r" in mode else "Writer"
            handle.set_option("error", handle.option("error").replace("TextIOWrapper", f"Buffered{kind}"))
        # cloudpickle sends the content of a text file that can be read.
        if not isinstance(mode, str) or ("b" not in mode and ("r" in mode or "+" in mode)):
            picklers.append("cloudpickle")
    if picklers:
        handle.set_option("taken_by", [*picklers, *(handle.option("taken_by") or ())])


@function("folder_walk")
def _walk(m: Machine, fact: Fact, call: Call) -> Value:
    found = Unknown(traits=all_traits(call.args) & INHERITED)
    return m.new_sequence(call.site, some_of([found]), "generator")


@function("memory_file")
def _memory_file(m: Machine, fact: Fact, call: Call) -> Value:
    return Unknown(IN_MEMORY, all_traits(call.args) & INHERITED)


@method("resource", "*")
def _operate(m: Machine, handle: Instance, call: Call) -> Value:
    name, key = call.name, call.first
    if name in ("close", "__exit__"):
        m.store.write(handle, CLOSED, TRUE)
        return NONE
    by_text = isinstance(key, Text) or isinstance(constant(key), str)
    is_sliced = name == "__getitem__" and isinstance(key, (SliceValue, Sequence))
    if handle.option("suffix") and (is_sliced or name in ("__setitem__", "pop", "update", "item")):
        # No archive allows this, so the file held an array or a pickle, and is closed.
        handle.notes.is_array = handle.notes.is_no_archive = True
    if handle.option("suffix") and name == "__getitem__" and by_text and not handle.notes.is_no_archive:
        handle.notes.is_array = False
    if name in (handle.option("uses") or ()) and CLOSED not in handle.cell and not handle.notes.is_array:
        m.signal(call.site, Action.USE, handle.notes.root or handle)
    is_selection = isinstance(key, (SliceValue, Sequence)) or traits_of(key) & FROM_INDEX
    opens_group = (
        handle.option("groups")
        and name == "__getitem__"
        and (by_text or (not handle.notes.root and not is_selection))
    )
    if opens_group or name in (handle.option("derives") or ()):
        derived = m.new_instance(handle.site, handle.fact)
        derived.notes = copy(handle.notes)
        derived.notes.root = handle.notes.root or handle
        return derived
    if name == "__iter__":
        return m.new_sequence(call.site, some_of([Unknown(traits=ARRAY)]), "iterator")
    is_ranks_own = name == "read" and across_traits(handle.notes.path or NONE) & BY_RANK
    return Unknown(traits=ARRAY | all_traits(call.args) & INHERITED | BY_RANK * bool(is_ranks_own))


@initialiser("rng")
def _generator(m: Machine, generator: Instance, call: Call) -> None:
    generator.notes.fixed_seed = bool(call.values) and isinstance(call.first, Const) and call.first != NONE
    m.signal(call.site, Action.SEED, generator)
    seeding.note_seed(m, generator, call)
    if m.context.process.kind == "reimport" and call.values:
        m.interpreters.import_seeds = True


@method("rng", "*")
def _draw(m: Machine, generator: Instance, call: Call) -> Value:
    if call.name in _SEEDS:
        if m.context.process.kind == "reimport":
            m.interpreters.import_seeds = True
        generator.notes.fixed_seed = isinstance(call.first, Const) and call.first != NONE
        m.signal(call.site, Action.SEED, generator)
        seeding.note_seed(m, generator, call)
        return generator
    if call.name in _DRAWS_NOTHING:
        return UNKNOWN
    m.signal(call.site, Action.DRAW, generator, "shuffle" if call.name in _SHUFFLES else "")
    seeding.note_draw(m, generator, call)
    return _drawn(m, call.name, call, Unknown(traits=ARRAY if call.name in _SHUFFLES else RANDOM))


def note_draw(m: Machine, call: Call) -> None:
    """Record a draw from the call's `generator=`, or else from a global generator."""
    if m.context.serving:
        generator = next(iter(instances(call.keywords.get("generator"), "rng")), None)
        m.signal(call.site, Action.DRAW, generator)
        seeding.note_draw(m, generator or (call.via.name.partition(".")[0] if call.via else ""), call)


@function("random")
def _global_draw(m: Machine, fact: Fact, call: Call) -> Value:
    note_draw(m, call)
    is_array = fact.name.startswith("numpy") and (
        len(call.values) > 2 or "size" in call.keywords or fact.short_name in ("rand", "randn")
    )
    return _drawn(m, fact.short_name, call, Unknown(traits=RANDOM | ARRAY * is_array))


def _drawn(m: Machine, name: str, call: Call, plain: Value) -> Value:
    """A draw from a list of functions or objects gives those. `plain` stands for any other result."""
    if name not in ("choice", "choices", "sample") or not isinstance(call.first, Sequence):
        return plain
    held = options(containers.stored(call.first).element)
    objects = [each for each in held if isinstance(each, (Function, Bound, Class, Instance))]
    if not objects:
        return plain
    item = join_all([*objects, plain])
    return item if name == "choice" and len(call.values) == 1 else m.new_sequence(call.site, some_of([item]))


@function("shuffle")
def _shuffle(m: Machine, fact: Fact, call: Call) -> Value:
    if fact.short_name == "shuffle" and isinstance(call.first, Sequence) and not m.context.serving:
        containers.note_change(m, call.first, call.site, UNKNOWN)
        call.first.order |= RANDOM
    if m.context.serving:
        m.signal(call.site, Action.DRAW, None, "shuffle")
        seeding.note_draw(m, fact.name.partition(".")[0], call)
    return Unknown(traits=ARRAY)


@attribute("rng", "bit_generator")
def _state_access(m: Machine, generator: Instance, site: Site) -> Value:
    m.signal(site, Action.SEED, generator)
    return UNKNOWN
