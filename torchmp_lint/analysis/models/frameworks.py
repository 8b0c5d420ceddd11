"""Frameworks that build loaders or start processes for their users."""

from __future__ import annotations

from torchmp_lint.analysis import children, containers, names
from torchmp_lint.analysis.constants import text_ends, truth
from torchmp_lint.analysis.definitions import defines
from torchmp_lint.analysis.machine import Call, Machine
from torchmp_lint.analysis.models import cuda, loaders, pools
from torchmp_lint.analysis.models.processes import boundary_of, own_method
from torchmp_lint.analysis.registry import function, initialiser, keep_arguments, method
from torchmp_lint.analysis.values import (
    FALSE,
    FOREIGN,
    NONE,
    NUMBER,
    TRUE,
    UNKNOWN,
    Const,
    Container,
    Instance,
    Mark,
    Unknown,
    Value,
    constant,
    instances,
    integer,
    join_all,
    options,
    some_of,
)
from torchmp_lint.knowledge import Fact
from torchmp_lint.source.file import is_notebook_name
from torchmp_lint.syntax.places import Site


@initialiser("lightning_trainer hf_trainer hf_arguments accelerator joblib_parallel")
def _configure(m: Machine, instance: Instance, call: Call) -> None:
    keep_arguments(m, instance, call)
    instance.notes.open = call.open


def _consume(m: Machine, given: Value, site: Site) -> None:
    """Iterate the loaders in `given`, as a framework's own loop does."""
    for option in options(given):
        for loader in instances(
            containers.stored(option).element if isinstance(option, Container) else option, "loader"
        ):
            loaders.iterate(m, loader, site, managed=True)


@method("lightning_trainer", "fit validate test predict")
def _lightning_run(m: Machine, trainer: Instance, call: Call) -> Value:
    site, hooks = call.site, trainer.option("loaders")[call.name]

    def run() -> Value:
        owners = [
            owner for value in reversed(call.values) for owner in instances(value, "module", "data_module")
        ]
        for owner in owners:
            for hook in owner.option("setup_hooks") or ():
                if defines(owner.cls, hook):
                    m.invoke(owner, hook, site, *([NUMBER] if hook == "setup" else []))
        for value in call.values:
            _consume(m, value, site)
        for hook in hooks:
            if source := next((owner for owner in owners if defines(owner.cls, hook)), None):
                _consume(m, m.invoke(source, hook, site), site)
        return UNKNOWN

    strategy = trainer.cell.get("strategy", NONE)
    name = text_ends(strategy)[0]
    if name == "ddp" and is_notebook_name(m.entry.file):
        # Lightning refuses this strategy in a notebook, before any worker starts.
        for loader in instances(join_all(call.values), "loader"):
            loader.notes.used = True
        return UNKNOWN
    start_method = next(
        (way for prefix, way in trainer.option("strategies").items() if name.startswith(prefix)), None
    )
    choice = Mark(trainer.site, start_method) if start_method else None
    if isinstance(strategy, Instance) and constant(strategy.cell.get("start_method")) != "popen":
        choice = children.chosen_method(strategy.cell.get("start_method"), strategy.site)
    if choice is None:
        return run()
    payload = {
        "model": call.first,
        "arguments": m.new_tuple(site, *call.values[1:]),
        "callbacks": trainer.cell.get("callbacks"),
    }
    started = children.start(
        m, boundary_of(trainer, "framework", "Lightning's `Trainer`"), site, choice, payload
    )
    if "cpu" not in text_ends(trainer.cell.get("accelerator", NONE))[0]:
        children.run_in_child(m, started, lambda: _use_gpu(m, site))
    return children.run_in_child(m, started, run)


def _use_gpu(m: Machine, site: Site) -> Value:
    cuda.use(m, site, "training on the GPU")
    return NONE


@method("hf_trainer", "train evaluate predict get_train_dataloader")
def _hugging_face_run(m: Machine, trainer: Instance, call: Call) -> Value:
    if call.name == "train" and defines(trainer.cls, "get_train_dataloader"):
        _consume(m, m.invoke(trainer, "get_train_dataloader", call.site), call.site)
        return UNKNOWN
    given = trainer.cell.get("args", NONE)
    settings = given.cell if isinstance(given, Instance) else {}
    is_known = given == NONE or (
        isinstance(given, Instance) and given.kind == "hf_arguments" and not given.notes.open
    )
    keywords = {
        option: settings[f"dataloader_{option}"]
        for option in ("num_workers", "pin_memory", "persistent_workers", "multiprocessing_context")
        if f"dataloader_{option}" in settings
    }
    keywords.setdefault("num_workers", Const(0) if is_known else UNKNOWN)
    keywords.setdefault("pin_memory", FALSE if truth(settings.get("use_cpu", FALSE)) else TRUE)
    keywords["collate_fn"] = trainer.cell.get("data_collator", NONE)
    own = trainer.cell.get("eval_dataset" if call.name == "evaluate" else "train_dataset", UNKNOWN)
    dataset = call.first if call.name in ("evaluate", "predict") and call.args else own
    loader = m.call(
        names.external(m, "torch.utils.data.DataLoader"), Call(trainer.site, dataset, keywords=keywords)
    )
    if call.name == "get_train_dataloader":
        return loader
    _consume(m, loader, call.site)
    return UNKNOWN


@method("accelerator", "prepare prepare_data_loader prepare_model setup setup_dataloaders")
def _prepare(m: Machine, accelerator: Instance, call: Call) -> Value:
    for loader in instances(join_all(call.args), "loader"):
        loader.notes.managed = True
    return call.args[0] if len(call.args) == 1 else m.new_tuple(call.site, *call.args)


@function("hf_dataset")
def _hugging_face_dataset(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact)


@method("hf_dataset", "*")
def _hugging_face_operation(m: Machine, dataset: Instance, call: Call) -> Value:
    function_ = call.get(0, "function") or call.keywords.get("transform") or UNKNOWN
    if call.name in ("set_transform", "with_transform"):
        holder = dataset if call.name == "set_transform" else m.new_instance(dataset.site, dataset.fact)
        m.store.write(holder, "transform", function_)
        return holder
    if call.name in ("map", "filter"):
        processes = call.keywords.get("num_proc", NONE)
        if processes == NONE or integer(processes) in (0, 1):
            m.call(function_, Call(call.site, UNKNOWN))
        else:
            pool = m.new_instance(
                call.site,
                Fact("pool", f"datasets.{call.name}", options=dataset.fact.options if dataset.fact else {}),
            )
            pools.run_task(m, pool, function_, Call(call.site, UNKNOWN))
    elif call.name == "__getitem__" and not isinstance(constant(call.first), str):
        return (
            m.call(dataset.cell["transform"], Call(call.site, UNKNOWN))
            if "transform" in dataset.cell
            else UNKNOWN
        )
    elif call.name.startswith("__") and call.name != "__getitem__":
        return Unknown(traits=FOREIGN)
    return dataset


@initialiser("vector_env")
def _vector_env(m: Machine, env: Instance, call: Call) -> None:
    arguments = call.named(env.fact)
    makers = arguments.get("env_fns", UNKNOWN)
    choice = children.chosen_method(arguments.get(env.option("method_from")), call.site) or own_method(m, env)
    label = f"`{env.fact.short_name}`" if env.fact else ""
    started = children.start(m, boundary_of(env, "framework", label), call.site, choice, {"env_fns": makers})
    children.run_in_child(m, started, lambda: m.call(m.iterate(makers, call.site).element, Call(call.site)))


@function("joblib_delayed")
def _delayed(m: Machine, fact: Fact, call: Call) -> Value:
    return m.new_instance(call.site, fact, function=call.first)


@method("joblib_delayed", "__call__")
def _delayed_call(m: Machine, delayed: Instance, call: Call) -> Value:
    task = m.new_instance(call.site, delayed.fact, function=delayed.cell["function"])
    task.notes.call = call
    return task


@method("joblib_parallel", "__call__")
def _parallel(m: Machine, parallel: Instance, call: Call) -> Value:
    backend, preference = (constant(parallel.cell.get(name)) for name in ("backend", "prefer"))
    in_process = backend == "threading" or preference == "threads" or "require" in parallel.cell
    in_process = in_process or parallel.cell.get("n_jobs", NONE) in (NONE, Const(1))
    pool = m.new_instance(
        parallel.site, Fact("pool", "joblib.Parallel") if backend == "multiprocessing" else parallel.fact
    )
    results = []
    for task in instances(m.iterate(call.first, call.site).element, "joblib_delayed"):
        target, arguments = task.cell["function"], task.notes.call or Call(call.site)
        results.append(
            m.call(target, arguments) if in_process else pools.run_task(m, pool, target, arguments)
        )
    return m.new_sequence(call.site, some_of(results or [UNKNOWN]))


@function("ray_remote")
def _remote(m: Machine, fact: Fact, call: Call) -> Value:
    remote = m.new_instance(call.site, fact)
    return _remote_decorate(m, remote, call) if call.args else remote


@method("ray_remote", "__call__")
def _remote_decorate(m: Machine, decorator: Instance, call: Call) -> Value:
    remote = m.new_instance(call.site, decorator.fact)
    remote.notes.target = call.first
    return remote


@method("ray_remote", "options remote")
def _remote_call(m: Machine, remote: Instance, call: Call) -> Value:
    if call.name == "options":
        return remote
    # An actor stays where it is built, and a task's result is fetched only on demand.
    target = remote.notes.target or UNKNOWN
    pools.run_task(m, m.new_instance(call.site, remote.fact), target, call, returns=False)
    return UNKNOWN
