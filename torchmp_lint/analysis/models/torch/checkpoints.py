"""States that are saved and loaded. A wrapper puts `module.` before each key of its model's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from torchmp_lint.analysis.core import containers, hooks, surroundings
from torchmp_lint.analysis.core.constants import text_ends, truth
from torchmp_lint.analysis.core.definitions import defines
from torchmp_lint.analysis.core.events import (
    BY_A_FRAMEWORK,
    IN_A_PART,
    Action,
    AskedOfFile,
    Checkpoint,
    LoadedWeights,
    SavedWeights,
    SavedWrapper,
)
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.traces import Step, Trace, attach
from torchmp_lint.analysis.core.values import (
    NONE,
    TRUE,
    UNKNOWN,
    Dictionary,
    Heap,
    Instance,
    Sequence,
    Tensor,
    Value,
    constant,
    instances,
    options,
)
from torchmp_lint.analysis.models.torch import wrapped_paths
from torchmp_lint.analysis.models.torch.wrapped_paths import WRAPPERS
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import Site

GIVE_THE_MODEL = ("to", "cuda", "cpu", "eval", "train", "half", "float", "bfloat16", "requires_grad_")
_LEAVE_KEYS_ALONE = ("load_state_dict", "save", "print", "len", "isinstance", "type", "update")


@dataclass(frozen=True)
class _State(Trace):
    """A module's `state_dict()`, or else what a file holds under `keys`."""

    touched: Heap
    """Has the `keys` of each part whose own keys the program has looked at, and so may have rewritten."""
    module: Value | None = None
    path: Value = NONE
    keys: tuple[str, ...] = ()
    names: frozenset[str] = frozenset()
    """Those in the call that has read the file."""
    is_merged: bool = False
    """Whether it was merged into the model's own state, so that no key is found missing."""
    is_of_keys = True

    def after(self, m: Machine, value: Value, step: Step) -> Trace | None:
        if step.kind == "merged":
            return replace(self, is_merged=True)
        if step.kind in ("attribute", "method") and not self.module:
            if step.name in GIVE_THE_MODEL:
                return self
            _note_question(m, self, step)
            if step.kind == "attribute" and not hasattr(dict, step.name) and step.name != "module":
                return replace(self, keys=(*self.keys, step.name))  # a field of a record
        is_lookup = step.kind == "method" and step.name in ("get", "pop")
        key = constant(step.call.first if is_lookup and step.call else step.other)
        if self.module and isinstance(key, str) and "module" not in key:
            return None  # to take or replace one entry by its name leaves the other keys as they are
        is_part = type(key) in (str, int) and not self.module
        part = replace(self, keys=(*self.keys, str(key))) if is_part else None
        if part and step.kind != "changed":
            return part
        if step.name in ("copy", "deepcopy"):
            return self
        if step.kind != "kept" and (step.kind != "argument" or step.name not in _LEAVE_KEYS_ALONE):
            for each in (self, part or self):
                m.store.write(self.touched, each.keys, TRUE)
        return None


def _note_question(m: Machine, state: _State, step: Step) -> None:
    is_common = hasattr(dict, step.name) or step.name.startswith("_")
    if is_common or any(suggests(each, step.name) for each in ("of_any_wrapper", "of_ddp", "of_tensor")):
        return
    may_be_unwrapped = state.keys in state.touched.cell
    if not (may_be_unwrapped or m.context.caught or wrapped_paths.doubts_at(m, step.site, [])):
        m.emit(AskedOfFile(step.site, Checkpoint("", state.keys, _file_name(state.path)), step.name))


def _untouched(value: Value) -> list[_State]:
    """The states that a value may be, unless it may be anything else."""
    traces = [option.trace for option in options(value) if option != NONE]
    states = [each for each in traces if isinstance(each, _State) and each.keys not in each.touched.cell]
    return states if len(states) == len(traces) else []


def state_of(m: Machine, module: Value, site: Site) -> Trace:
    # The handler of a failed `model.module.state_dict()` is reached only by the bare model.
    is_for_bare = m.context.in_handler and surroundings.is_tried(m, site, "AttributeError")
    inner = [each.cell["module"] for each in instances(module, *WRAPPERS) if "module" in each.cell]
    return _State(m.new(Heap, site), options(inner[0])[0] if inner and is_for_bare else module)


def loaded(m: Machine, content: Value, call: Call) -> Value:
    path = call.get(0, "f") or call.keywords.get("filename", UNKNOWN)
    if m.context.serving:
        if call.via and call.via.name == "torch.load" and (call.get(1, "map_location") or NONE) == NONE:
            _note_folders(m, Action.LOADS_AS_SAVED, call)
        return content
    names = frozenset(surroundings.names_in(call.node))
    return attach(content, _State(m.new(Heap, call.site), path=path, names=names))


@function("load_weights")
def _load_weights(m: Machine, fact: Fact, call: Call) -> Value:
    return loaded(m, hooks.call_unknown.run(m, call.via or UNKNOWN, call), call)


def _models(module: Value, prefix: int = 0) -> Iterator[tuple[str, int]]:
    """The class of each model that this may be or wrap, and how many wrappers are around it."""
    if not isinstance(module, Instance):
        if module.trace and module.trace.model_class:
            yield module.trace.model_class, prefix
    elif module.kind in WRAPPERS and module.notes.is_frameworks and not prefix:
        inner = (each for each in instances(module.cell.get("module")) if each.kind not in WRAPPERS)
        yield from ((_class_of(each), BY_A_FRAMEWORK) for each in inner)
    elif module.kind in WRAPPERS:
        if not module.option("shards") and prefix < 3:
            for each in options(module.cell.get("module", UNKNOWN)):
                yield from _models(each, prefix + 1)
    elif (
        module.is_module
        and not module.notes.may_be_wrapped
        and not defines(module.cls, "_load_from_state_dict")
    ):
        yield from ((_class_of(module), form) for form in ((prefix,) if prefix else _bare_forms(module)))


def _bare_forms(module: Instance) -> tuple[int, ...]:
    """A model whose parts are wrapped has `module.` in the middle of their keys."""
    wrapped = [
        value for value in module.cell.values() if any(map(_changes_keys, instances(value, *WRAPPERS)))
    ]
    if not wrapped:
        return (0,)
    is_sure = any(len(instances(value, *WRAPPERS)) == len(options(value)) for value in wrapped)
    return (IN_A_PART,) if is_sure else (0, IN_A_PART)


def _changes_keys(wrapper: Instance) -> bool:
    """A loss of torch's own has no keys."""
    inner = wrapper.cell.get("module")
    is_empty = (
        isinstance(inner, Instance) and inner.kind == "layer" and not (inner.cls or inner.option("weights"))
    )
    return not (wrapper.option("shards") or is_empty)


def _class_of(module: Instance) -> str:
    if module.cls:
        return f"{module.cls.site.file}:{module.cls.qualname}"
    name = module.fact.name if module.fact else ""
    lists = (value for value in module.cell.values() if isinstance(value, Sequence))
    held = (part for each in lists for value in containers.stored(each).values for part in instances(value))
    return " ".join(
        (name, *(part.cls.qualname if part.cls else part.fact.name if part.fact else "" for part in held))
    )


def _file_name(path: Value) -> str:
    """The known end of the last part of a path, or of an open file's."""
    path = path.notes.path or UNKNOWN if isinstance(path, Instance) else path
    return text_ends(path)[1].replace("\\", "/").rpartition("/")[2]


def _saved(site: Site, states: list[_State], keys: tuple[str, ...], file: str) -> list[SavedWeights]:
    found = [pair for state in states if state.module for pair in _models(state.module)]
    return [
        SavedWeights(site, Checkpoint(model, keys, file), frozenset(n for name, n in found if name == model))
        for model in dict.fromkeys(name for name, _ in found)
    ]


@function("save")
def _save(m: Machine, fact: Fact, call: Call) -> Value:
    saved, path = (call.named(fact).get(name, UNKNOWN) for name in fact.parameters)

    def search(value: Value, keys: tuple[str, ...]) -> None:
        for event in _saved(call.site, _untouched(value), keys, _file_name(path)):
            m.emit(event)
        if instances(value, *WRAPPERS):
            m.emit(SavedWrapper(call.site, Checkpoint("", keys, _file_name(path))))
        for option in options(value) if len(keys) < 3 else ():
            for key, part in _parts(option).items():
                search(part, (*keys, key))

    search(saved, ())
    if m.context.loops and _is_a_gpu_tensor(saved, call):
        _note_folders(m, Action.SAVES_GPU_TENSOR, call)
    return UNKNOWN


def _parts(saved: Value) -> dict[str, Value]:
    """The entries of a dictionary or a list, or the fields of a named tuple, a dataclass or a namespace."""
    if isinstance(saved, Sequence) and (items := containers.stored(saved)).exact:
        return {str(place): part for place, part in enumerate(items.values)}
    if isinstance(saved, Dictionary):
        return {str(key.value): part for key, part in containers.entries(saved)}
    if isinstance(saved, Instance) and (saved.kind == "namespace" or (saved.cls and saved.cls.is_record)):
        return {name: part for name, part in saved.cell.items() if isinstance(name, str)}
    return {}


def _note_folders(m: Machine, action: Action, call: Call) -> None:
    """A file for each sample has no name that could be known, so its folder is read from the code."""
    for name in sorted(surroundings.names_in(call.node)):
        is_a_setting = "_" in name and suggests("gives_path", name)
        if folder := name.lstrip("_") if is_a_setting else name.rpartition("/")[0].rpartition("/")[2]:
            m.signal(call.site, action, text=folder)


def _is_a_gpu_tensor(saved: Value, call: Call) -> bool:
    """A model that is known only by being moved looks the same, so its name must tell."""
    written = call.node.args[0] if call.node and call.node.args else None
    is_model = suggests("model", getattr(written, "name", ""))
    return isinstance(saved, Tensor) and saved.device.may_be_cuda and not is_model


@function("file_copy")
def _copy_file(m: Machine, fact: Fact, call: Call) -> Value:
    """The best checkpoint is often a copy of the last."""
    source, target = (_file_name(call.named(fact).get(name, UNKNOWN)) for name in fact.parameters)
    saves = (each for each in m.log.events if isinstance(each, SavedWeights)) if m.passes.wrappers else ()
    copies = {(each.site, each.checkpoint, each.prefixes) for each in saves if each.checkpoint.file == source}
    for site, checkpoint, prefixes in sorted(copies, key=lambda each: each[:2]):
        m.emit(SavedWeights(site, checkpoint._replace(file=target), prefixes))
    return hooks.call_unknown.run(m, call.via or UNKNOWN, call)


def note_load(m: Machine, module: Value, call: Call) -> None:
    states = _untouched(call.get(0, "state_dict") or UNKNOWN)
    parts = (module, *(each for model in instances(module) for each in _wrappers_in(model)))
    wrappers = [
        each
        for each in m.passes.wrappers
        if each in parts
        or (_is_around(each, module) and not wrapped_paths.is_of_another_mode(m, call.site, each))
    ]
    if not states or any(each.notes.is_mixed_up for each in wrappers):
        return
    doubts = [each for each in wrapped_paths.doubts_at(m, call.site, wrappers) if not _loads_either_way(each)]
    if not all(module in wrappers and wrapped_paths.is_for_one_gpu(m, each, wrappers) for each in doubts):
        return
    if any(
        surroundings.is_tried(m, each, "RuntimeError") for each in surroundings.route_to(m, call.site)[:2]
    ):
        return  # the handler may try the other form
    is_strict = truth(call.get(1, "strict") or TRUE) is not False and not states[0].is_merged
    first, sources = states[0], _saved(states[0].touched.site, states, (), "")
    for model, prefix in _models(module):
        checkpoint = Checkpoint(model, first.keys, _file_name(first.path))
        source = next((each for each in sources if each.checkpoint.model == model), None)
        if prefix != BY_A_FRAMEWORK and (source or not first.module):
            m.emit(
                LoadedWeights(call.site, checkpoint, prefix, is_strict, source, _is_foreign(m, first, call))
            )


def _is_around(wrapper: Instance, model: Value) -> bool:
    inner = options(wrapper.cell.get("module", NONE))
    return model in inner or (model.trace is not None and any(each.trace == model.trace for each in inner))


def _wrappers_in(model: Instance) -> Iterator[Instance]:
    return (each for value in model.cell.values() for each in instances(value, *WRAPPERS))


def _loads_either_way(guard: surroundings.Guard) -> bool:
    """Whether both arms load a file straight into one model, so that they differ at most in its device."""
    if not isinstance(guard.statement, ir.If):
        return False
    first, second = map(_loaded_straight_into, (guard.statement.body, guard.statement.otherwise))
    return first is not None and first == second


def _loaded_straight_into(arm: ir.Block) -> object:
    call = arm[0].value if len(arm) == 1 and isinstance(arm[0], ir.Evaluate) else None
    if not (isinstance(call, ir.Call) and call.args and isinstance(call.args[0], ir.Call)):
        return None
    is_from_a_file = getattr(call.args[0].callee, "name", "") == "load"
    return surroundings.shape((call.callee, call.args[0].args[:1])) if is_from_a_file else None


def _is_foreign(m: Machine, state: _State, call: Call) -> bool:
    tests = tuple(guard.test for guard in surroundings.guards_on(m, [call.site]))
    if any(suggests("foreign_model", name) for name in surroundings.names_in(call.before_dot)):
        return True
    names = {
        *surroundings.names_in(tests),
        *state.names,
        *text_ends(state.path),
        getattr(state.path, "hint", ""),
        call.site.chunk,
    }
    return any(suggests("foreign_weights", name) for name in names)
