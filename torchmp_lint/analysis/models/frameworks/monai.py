"""MONAI's random transforms, each of which keeps a generator in its attribute `R`."""

from __future__ import annotations

from torchmp_lint.analysis.core.definitions import defines, find
from torchmp_lint.analysis.core.events import Action
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function, method
from torchmp_lint.analysis.core.values import NONE, NUMBER, External, Instance, Value, instances
from torchmp_lint.analysis.processes.pickling import contents
from torchmp_lint.knowledge import Fact
from torchmp_lint.syntax.places import Site

_GENERATOR = "R"


def give_generator(m: Machine, transform: Instance) -> None:
    made = m.call(External("numpy.random.RandomState"), Call(transform.site))
    m.store.write(transform, _GENERATOR, made)


def draw(m: Machine, transform: Instance) -> None:
    """The first transform of a pipeline stands for the others, since one repair mends them all."""
    if m.first_time("MONAI draws", m.context.process):
        m.invoke(m.attribute(transform, _GENERATOR, transform.site), "rand", transform.site)


def set_random_states(m: Machine, holder: Value, site: Site) -> None:
    for parcel in contents(m, {"holder": holder}, pickled=False):
        for held in instances(parcel.value):
            if held is not m.frame.receiver and defines(held.cls, "set_random_state"):
                m.call_method(held, "set_random_state", Call(site, keywords={"seed": NUMBER}))
            bases = held.cls.library_bases if held.cls else (held.fact.name if held.fact else "",)
            if any(base.startswith("monai.") for base in bases):
                # The inherited method replaces the generator.
                kept = held.cell.get(_GENERATOR) or (held.cls and find(held.cls, _GENERATOR))
                for generator in instances(kept, "rng"):
                    m.signal(site, Action.SEED, generator)


@method("transform", "randomize")
def _randomize(m: Machine, transform: Instance, call: Call) -> Value:
    if transform.option("has_a_generator"):
        draw(m, transform)
    return NONE


@method("transform", "set_random_state")
def _seed(m: Machine, transform: Instance, call: Call) -> Value:
    set_random_states(m, transform, call.site)
    return transform


@function("reseeds")
def _seed_all(m: Machine, fact: Fact, call: Call) -> Value:
    set_random_states(m, call.first, call.site)
    return NUMBER
