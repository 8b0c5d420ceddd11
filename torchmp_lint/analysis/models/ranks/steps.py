"""A training step: the calls of a model with and without its wrapper, `backward`, and the update."""

from __future__ import annotations

from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.marking import marked, with_traits
from torchmp_lint.analysis.core.rank_events import Forward, Sign, Use
from torchmp_lint.analysis.core.readings import receiver_of
from torchmp_lint.analysis.core.registry import attribute
from torchmp_lint.analysis.core.surroundings import route_to
from torchmp_lint.analysis.core.values import (
    LABELS,
    UNKNOWN,
    External,
    Instance,
    Tensor,
    Unknown,
    Value,
    held_traits,
    instances,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.ranks.groups import note_wrapper
from torchmp_lint.analysis.models.ranks.watching import (
    Callee,
    Proceed,
    follows_all,
    is_rank,
    ledger,
    watches,
)
from torchmp_lint.analysis.models.torch.collectives import is_world
from torchmp_lint.analysis.models.torch.modules import has_parameters, tree
from torchmp_lint.analysis.models.torch.tensor_math import grad_enabled
from torchmp_lint.analysis.models.torch.tensor_methods import NOT_DIFFERENTIABLE
from torchmp_lint.analysis.models.torch.wrappers import is_plain_ddp
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax.places import Site, owner_of

_ENDS_THE_GRAPH = NOT_DIFFERENTIABLE | {"detach", "item", "tolist", "numpy", "long", "int", "bool", "sample"}


@watches("ddp")
def _wrap(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    note_wrapper(m, subject, call)
    result = proceed()
    for wrapper in instances(result, "ddp") if is_rank(m) else ():
        if is_plain_ddp(wrapper) and not call.open and is_world(wrapper.notes.arguments):
            note_parts(m, wrapper)
    return result


def note_parts(m: Machine, wrapper: Instance) -> None:
    """From now on, a call of one of these parts goes past the wrapper."""
    lost = [each for each in options(wrapper.cell["module"]) if _is_a_lost_model(each)]
    parts = [part for part in tree(wrapper) if part is not wrapper and has_parameters(part)]
    ledger(m).parts.update((id(part), (part, wrapper)) for part in (*lost, *parts))
    ledger(m).wrappers.add(wrapper)


def _is_a_lost_model(value: Value) -> bool:
    """One without a name may be the one object that stands for all that is unknown."""
    return isinstance(value, Tensor) or (isinstance(value, Unknown) and bool(value.hint))


@watches("ddp.forward")
def _call_wrapper(m: Machine, wrapper: Value, call: Call, proceed: Proceed) -> Value:
    book, began = ledger(m), m.store.tick()
    book.open_wrappers += 1
    result = proceed()
    book.open_wrappers -= 1
    return _labelled(m, call, result, began, wrapper if wrapper in book.wrappers else None)


@watches("module.__call__ layer.__call__ module_container.__call__ . .forward")
def _call_model(m: Machine, model: Value, call: Call, proceed: Proceed) -> Value:
    book, began, result = ledger(m), m.store.tick(), proceed()
    if book.open_wrappers or m.context.serving:
        return result
    if id(model) in book.parts:
        return _labelled(m, call, result, began, book.parts[id(model)][1], bare=model)
    is_outermost = isinstance(model, Instance) and model.cls and not m.context.forward
    wrapper = book.managed.get(model) if is_outermost else None
    return _labelled(m, call, result, began, wrapper) if is_outermost and is_rank(m) else result


@follows_all
def _call_method_of_lost_model(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    """A library's model has methods that run its layers, such as `encode_text`."""
    subject = callee.subject
    book = ledger(m)
    if (
        not book.parts
        or book.open_wrappers
        or call.name == "forward"
        or not suggests("runs_layers", call.name)
    ):
        return result
    model = subject if id(subject) in book.parts else receiver_of(m, call)
    if id(model) not in book.parts:
        return result
    return _labelled(m, call, result, m.store.tick(), book.parts[id(model)][1], bare=model)


def _labelled(
    m: Machine, call: Call, result: Value, began: int, wrapper: Value | None, bare: Value | None = None
) -> Value:
    """The output also takes the labels of the input, which may get lost inside a large model."""
    if not grad_enabled(m) or (m.context.forward and m.context.forward.is_assumed):
        return result
    book = ledger(m)
    label = book.label(call.site, wrapper, bare is None)
    book.bare_labels |= label if bare else 0
    m.emit(Forward(_outside_the_model(m, call.site) if bare else call.site, label, wrapper, bare))
    given = held_traits(*call.values) | call.open_traits
    return marked(m, result, label | given & LABELS & ~book.bare_labels, began)


def _outside_the_model(m: Machine, site: Site) -> Site:
    """The call by which the program has entered the wrapped model's own methods."""
    parts = (part for part, _ in ledger(m).parts.values() if isinstance(part, Instance) and part.cls)
    classes = {base.site[:2] for part in parts if part.cls for base in part.cls.order}
    route = route_to(m, site)
    inside = [place for place, each in enumerate(route[:-1]) if (each.file, owner_of(each.chunk)) in classes]
    return route[inside[-1] + 1] if inside else site


@watches("torch.autograd.backward .backward")
def _backward(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    m.emit(Use(call.site, "backward", held_traits(subject, *call.args)))
    return proceed()


@attribute("ddp", "join")
def _join(m: Machine, wrapper: Instance, site: Site) -> Value:
    """It may be kept in a variable and called later, so reading it is enough."""
    m.signal(site, Sign.UNEVEN_INPUTS)
    return UNKNOWN


@watches(".step")
def _step(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    result = proceed()  # which runs the closure, if there is one
    m.signal(call.site, Sign.OPTIMIZER_STEP)
    return result


@follows_all
def _follow_gradients(m: Machine, callee: Callee, call: Call, result: Value) -> Value:
    subject, name, kind = callee
    if name in ("Join", "join_uneven_inputs"):
        m.signal(call.site, Sign.UNEVEN_INPUTS)
    is_lost = isinstance(subject, Unknown) or (isinstance(subject, External) and not kind)
    for wrapper in (each for value in call.values for each in instances(value, "ddp")) if is_lost else ():
        m.signal(call.site, Sign.WRAPPER_HANDED_OVER, wrapper)
    if traits_of(result) & LABELS and (name in _ENDS_THE_GRAPH or not grad_enabled(m)):
        return with_traits(result, 0, ledger(m).bare_labels)
    return result
