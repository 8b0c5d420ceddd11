"""Ranks that a framework starts: when they have a group, and the part that it takes in their steps."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core.constants import truth
from torchmp_lint.analysis.core.definitions import find
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.nodes import walk
from torchmp_lint.analysis.core.rank_events import OWN_DATA, ManagedStep, Sign
from torchmp_lint.analysis.core.values import (
    CHOSEN,
    DEVICE,
    FALSE,
    NUMBER,
    TRUE,
    Function,
    Instance,
    Sequence,
    Unknown,
    Value,
    instances,
    join_all,
)
from torchmp_lint.analysis.models.frameworks import lightning_strategies as strategies
from torchmp_lint.analysis.models.frameworks import transformers
from torchmp_lint.analysis.models.ranks.groups import leave_to
from torchmp_lint.analysis.models.ranks.steps import note_parts
from torchmp_lint.analysis.models.ranks.watching import GROUP, Proceed, is_rank, ledger, set_state, watches
from torchmp_lint.analysis.models.torch import cuda
from torchmp_lint.analysis.models.torch.modules import keeping_unused, tree
from torchmp_lint.knowledge import Fact
from torchmp_lint.knowledge.effects import Effect
from torchmp_lint.syntax import ir


@watches("accelerator.prepare accelerator.prepare_model")
def _prepare(m: Machine, accelerator: Value, call: Call, proceed: Proceed) -> Value:
    result = proceed()
    prepared = m.iterate(result, call.site).element if isinstance(result, Sequence) else result
    for wrapper in instances(prepared, "ddp"):
        if not wrapper.notes.is_frameworks:
            continue
        note_parts(m, wrapper)
        if isinstance(accelerator, Instance) and not truth(accelerator.cell.get("cpu", FALSE)):
            cuda.use(m, call.site, f"`{call.name}()`")
            for part in tree(wrapper):
                m.store.write(part, DEVICE, CHOSEN)
    return result


@watches("fabric.launch")
def _launch(m: Machine, fabric: Value, call: Call, proceed: Proceed) -> Value:
    if isinstance(fabric, Instance) and strategies.has_ranks(m, fabric):
        set_state(m, GROUP, TRUE)
    return proceed()


@watches("fabric.setup fabric.setup_module")
def _set_up(m: Machine, fabric: Value, call: Call, proceed: Proceed) -> Value:
    """Fabric's wrapper hands every name on, so the model itself stands for it."""
    if isinstance(fabric, Instance) and is_rank(m):
        wrapper = m.new_instance(call.site, Fact("fabric_module"))
        wrapper.notes.is_frameworks = not strategies.surely_has_ranks(fabric)
        ledger(m).managed.update(dict.fromkeys(instances(call.first, "module"), wrapper))
    return proceed()


@watches("hf_trainer.train")
def _train(m: Machine, trainer: Value, call: Call, proceed: Proceed) -> Value:
    if isinstance(trainer, Instance) and trainer.notes.ready and transformers.is_launched(trainer):
        set_state(m, GROUP, TRUE)
        transformers.run_callbacks(m, trainer, call.site, Effect.TRAINS | Effect.COLLECTIVE)
    return proceed()


@watches("hf_arguments")
def _set_up_training(m: Machine, subject: Value, call: Call, proceed: Proceed) -> Value:
    result = proceed()
    if not call.open and call.keywords.keys().isdisjoint(transformers.FOR_RANKS):
        leave_to(m, "transformers", call.site)
    return result


@watches("lightning_trainer.validate lightning_trainer.test lightning_trainer.predict")
def _run(m: Machine, trainer: Value, call: Call, proceed: Proceed) -> Value:
    if isinstance(trainer, Instance) and strategies.may_run_alone(trainer):
        leave_to(m, "Lightning", trainer.site)
    return proceed()


@watches("lightning_trainer.fit")
def _fit(m: Machine, trainer: Value, call: Call, proceed: Proceed) -> Value:
    if isinstance(trainer, Instance) and strategies.has_ranks(m, trainer):
        is_sure = strategies.surely_has_ranks(trainer)
        if is_sure:
            set_state(m, GROUP, TRUE)
        if is_sure and strategies.start_method(m, trainer) is None and strategies.may_use_gpu(trainer):
            m.signal(call.site, Sign.RUNS_THE_SCRIPT_AGAIN)
        for model in instances(join_all(call.values), "module"):
            _try_step(m, model, call, is_sure=is_sure)
    return _run(m, trainer, call, proceed)


def _try_step(m: Machine, model: Instance, call: Call, *, is_sure: bool) -> None:
    """Lightning calls `backward` on what `training_step` returns, and leaves that out for `None`."""
    step = find(model.cls, "training_step") if model.cls else None
    switch = "automatic_optimization"
    if not (model.cls and isinstance(step, Function)) or switch in model.cell or find(model.cls, switch):
        return
    returns = [each for each in walk(step.node.body) if isinstance(each, ir.Jump) and each.kind == "return"]
    empty = [each for each in returns if each.value in (None, ir.Literal(None))]
    if 0 < len(empty) < len(returns):
        m.emit(ManagedStep(call.site, frozenset(step.site._replace(at=each.at) for each in empty), is_sure))
        batch = Call.from_outside(call.site, Unknown("batch", OWN_DATA), NUMBER)
        with keeping_unused([model]), m.policy.for_configured(m):
            m.aside(partial(m.call_method, model, "training_step", batch))
