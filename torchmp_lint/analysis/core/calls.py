"""Call whatever can be called."""

from __future__ import annotations

from functools import partial

from torchmp_lint.analysis.core import enums, guards, hooks, loaded, names, traces
from torchmp_lint.analysis.core.definitions import METACLASS, defines, find
from torchmp_lint.analysis.core.functions import call_function, default_argument, has_no_room
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.ranks import only_on
from torchmp_lint.analysis.core.registry import FUNCTIONS, INITIALISERS, method_model
from torchmp_lint.analysis.core.values import (
    CONTENTS,
    EMPTY,
    NONE,
    NUMBER,
    SMALL,
    UNKNOWN,
    Bound,
    Class,
    Config,
    Const,
    Container,
    Descriptor,
    External,
    Function,
    Instance,
    Method,
    PerRank,
    Super,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    constant,
    instances,
    join_all,
    member_of,
    options,
    some_of,
)
from torchmp_lint.knowledge import suggests
from torchmp_lint.syntax.places import Site

_FILE_MODES = ("r", "rb", "rt", "w", "wb", "a", "ab")


def call(m: Machine, callee: Value, arguments: Call) -> Value:
    if isinstance(callee, Function):
        return call_function(m, callee, arguments)
    if isinstance(callee, Bound):
        return call(m, callee.function, arguments.with_args(callee.receiver, *arguments.args))
    if isinstance(callee, External):
        model = partial(_call_external, m, callee, arguments)
        result = guards.library_call.run(m, callee, arguments, model) if m.watches_ranks else model()
        return traces.follow_arguments(m, callee.name.rpartition(".")[2], arguments, result)
    if isinstance(callee, Class):
        return enums.by_value(callee, arguments.first) if callee.members else _construct(m, callee, arguments)
    if isinstance(callee, Instance):
        return _call_object(m, callee, arguments)
    if isinstance(callee, Method):
        return _call_modelled(m, callee.receiver, callee.name, arguments)
    if isinstance(callee, Union):
        choices = [option for option in callee.options if not isinstance(option, Const)]
        # A program that works never picks a function which the call would fail to enter.
        choices = [each for each in choices if not has_no_room(each, arguments)] or choices
        paths = [partial(_call_one_of_several, m, each, arguments) for each in choices]
        return guards.one_of(m, choices, paths) or UNKNOWN
    names.dereference(m, callee, arguments.site)
    if m.watches_ranks:
        return guards.library_call.run(
            m, callee, arguments, partial(hooks.call_unknown.run, m, callee, arguments)
        )
    return hooks.call_unknown.run(m, callee, arguments)


def _call_object(m: Machine, callee: Instance, arguments: Call) -> Value:
    """Models can lead back to the object with no function between, as `net.forward = compile(net)` does."""
    frame = m.frame
    if callee in frame.calling:
        return UNKNOWN
    frame.calling += (callee,)
    result = call_method(m, callee, "__call__", arguments)
    frame.calling = frame.calling[:-1]
    return result


def _call_one_of_several(m: Machine, callee: Value, arguments: Call) -> Value:
    with m.policy.for_alternative(m, callee, "__call__"):
        return call(m, callee, arguments)


def _call_method_of_one(m: Machine, receiver: Value, choices: Union, name: str, arguments: Call) -> Value:
    if m.passes.wrappers:
        arguments = hooks.arguments_for.run(m, receiver, choices, arguments)
    with m.policy.for_alternative(m, receiver, name):
        return call_method(m, receiver, name, arguments)


def call_method(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, Union):
        if (threads := instances(receiver, "thread_pool")) and isinstance(arguments.get(0), Union):
            # The kind of pool and its task were chosen together, and which went with which is lost.
            return call_method(m, threads[0], name, arguments)
        plain = [option for option in receiver.options if isinstance(option, (Tensor, Unknown))]
        paths = [partial(_call_modelled, m, join_all(plain), name, arguments)] if plain else []
        others = [option for option in receiver.options if option not in plain and option != NONE]
        paths += [partial(_call_method_of_one, m, option, receiver, name, arguments) for option in others]
        changes_mode = name in ("to", "cuda", "cpu", "eval", "train") and all(
            instance.is_module for instance in instances(receiver)
        )
        if len(paths) == 1 or changes_mode:
            # Whichever of them the receiver is, that one has changed.
            return join_all([path() for path in paths])
        return guards.one_of(m, others, paths) or UNKNOWN
    if type(receiver) is Instance and receiver.notes.is_listed_by_rank and m.ranks & ~receiver.notes.built_on:
        with only_on(m, receiver.notes.built_on):
            return call_method(m, receiver, name, arguments)
    if name == "__new__" and isinstance(cls := arguments.get(0), Class):
        if find(cls, METACLASS) and len(arguments.args) == 4:
            return cls  # a metaclass asks for the class that is being defined
        if _is_inherited(receiver, name):
            return _allocate(m, cls, arguments.site)
    member = member_of(receiver)
    if isinstance(receiver, (Tensor, Unknown, Const, Text, Container, PerRank)) and not (
        member is not None and defines(member.cls, name)
    ):
        names.dereference(m, receiver, arguments.site)
        return _call_modelled(m, receiver, name, arguments)
    arguments.name = ""  # another of a union's options may have set it
    method = m.attribute(receiver, name, arguments.site)
    if isinstance(method, Unknown) and method.hint == name and not name.startswith("__"):
        return _call_modelled(m, UNKNOWN, name, arguments)
    if isinstance(method, Union) and isinstance(receiver, Instance) and receiver.cell.get(name) is method:
        return _call_held(m, receiver, name, arguments)
    return call(m, method, arguments)


def _call_held(m: Machine, holder: Instance, name: str, arguments: Call) -> Value:
    """In `args.func(args)`, each function that may be called finds itself alone in `args.func`."""
    held = holder.cell[name]

    def follow(choice: Value) -> Value:
        m.store.write(holder, name, choice)
        result = call(m, choice, arguments)
        if holder.cell[name] is choice:
            m.store.write(holder, name, held)
        return result

    choices = [option for option in options(held) if not isinstance(option, Const)]
    return guards.one_of(m, choices, [partial(follow, choice) for choice in choices]) or UNKNOWN


def _call_modelled(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    arguments.name = name
    model = partial(_call_model, m, receiver, name, arguments)
    result = guards.library_call.run(m, receiver, arguments, model) if m.watches_ranks else model()
    if receiver.trace and not isinstance(receiver, Container):
        return traces.follow(m, receiver, traces.Step("method", arguments.site, name, call=arguments), result)
    return traces.follow_arguments(m, name, arguments, result)


def _call_model(m: Machine, receiver: Value, name: str, arguments: Call) -> Value:
    if isinstance(receiver, Instance):
        if name == "__init__":
            _initialise(m, receiver, arguments)
            return NONE
        if name == "__setattr__" and len(arguments.args) == 2:
            return call(m, External("builtins.setattr"), arguments.with_args(receiver, *arguments.args))
        model = method_model(receiver, name)
        return model(m, receiver, arguments) if model else hooks.call_unknown.run(m, UNKNOWN, arguments)
    if (
        name == "open"
        and _is_a_path(receiver)
        and constant(arguments.get(0, "mode") or Const("r")) in _FILE_MODES
    ):
        return call(m, External("builtins.open"), Call(arguments.site, receiver))
    if (
        isinstance(receiver, Unknown)
        and receiver.additions
        and (found := loaded.call_method(m, receiver, receiver.additions, arguments))
    ):
        return found
    lists_paths = name in ("glob", "rglob", "iterdir") and isinstance(receiver, (Text, Unknown))
    if lists_paths and not suggests("file_system", getattr(receiver, "hint", "")):
        return m.new_sequence(arguments.site, some_of([NUMBER]), "generator")
    if isinstance(receiver, Config) and (found := hooks.method_of_config.run(m, receiver, arguments)):
        return found
    if isinstance(receiver, (Container, Const, Text, Descriptor, Function, Class)):
        return hooks.method_of_builtin.run(m, receiver, arguments)
    return hooks.method_of_other.run(m, receiver, arguments)


def _is_a_path(value: Value) -> bool:
    return isinstance(value, Text) or (
        isinstance(value, Unknown) and bool(value.traits & SMALL or suggests("path", value.hint))
    )


def _call_external(m: Machine, callee: External, arguments: Call) -> Value:
    arguments.via = callee
    if m.context.process.kind == "reimport" and arguments.values and suggests("seeding", callee.name):
        m.interpreters.import_seeds = True
    owner, _, method = callee.name.rpartition(".")
    if (receivers := instances(arguments.get(0))) and _is_method_of(m, receivers[0], owner, method):
        return _call_modelled(m, receivers[0], method, arguments.with_args(*arguments.args[1:]))
    fact = m.knowledge.fact(callee.name)
    if fact and fact.kind in INITIALISERS:
        instance = m.new_instance(arguments.site, fact)
        instance.notes.via = callee
        m.log.unfinished.append(instance)
        _initialise(m, instance, arguments)
        return instance.notes.replaced_by or instance
    if fact and fact.kind in FUNCTIONS:
        return FUNCTIONS[fact.kind](m, fact, arguments)
    return hooks.call_unknown.run(m, callee, arguments)


def _is_method_of(m: Machine, receiver: Instance, owner: str, method: str) -> bool:
    """As in `Process.__init__(self)` or `dict.get(self, key)`."""
    if CONTENTS in receiver.cell and receiver.fact and owner in ("builtins.dict", receiver.fact.name):
        return True
    fact = m.knowledge.fact(owner) if method.startswith("__") else None
    return fact is not None and (fact.kind == receiver.kind or method == "__setattr__")


def _initialise(m: Machine, instance: Instance, arguments: Call) -> None:
    if instance.fact:
        INITIALISERS[instance.kind](m, instance, arguments)
    else:
        hooks.initialise_unknown_base.run(m, instance, arguments)


def _is_inherited(receiver: Value, name: str) -> bool:
    """Whether a method is the one of `object`."""
    if isinstance(receiver, Class):
        return not defines(receiver, name) and not receiver.has_unknown_base
    if isinstance(receiver, Super):
        return isinstance(receiver.receiver, Class) and not find(receiver.receiver, name, receiver.after)
    return receiver == External("builtins.object")


def _allocate(m: Machine, cls: Class, site: Site) -> Instance:
    instance = m.new_instance(site, cls.fact)
    instance.cls = cls
    instance.watched = instance.is_module
    if instance.kind in ("dict_subclass", "list_subclass"):
        # Such dictionaries mostly hold settings, and may have keys that were not seen to be set.
        inner = m.new(Config, site) if instance.kind == "dict_subclass" else m.new_sequence(site, EMPTY)
        instance.cell[CONTENTS] = inner
        if not cls.library_bases.isdisjoint(("collections.UserDict", "collections.UserList")):
            instance.cell["data"] = inner
    if cls.start_method:
        instance.notes.via = External("", method=cls.start_method, site=cls.site)
    return instance


def _construct(m: Machine, cls: Class, arguments: Call) -> Value:
    if "typing.TypedDict" in cls.library_bases:
        return call(m, External("builtins.dict"), arguments)
    maker = find(cls, "__new__")
    if maker is None:
        return _set_up(m, cls, _allocate(m, cls, arguments.site), arguments)
    maker = maker.function if isinstance(maker, Descriptor) else maker
    made = call(m, maker, arguments.with_args(cls, *arguments.args))
    return join_all(_after_new(m, cls, each, arguments) for each in options(made) if each != NONE)


def _after_new(m: Machine, cls: Class, made: Value, arguments: Call) -> Value:
    """What `__new__` returns is initialised if it is of the class. An unknown result most likely is."""
    if isinstance(made, Unknown):
        return _set_up(m, cls, _allocate(m, cls, arguments.site), arguments)
    if isinstance(made, Instance) and made.cls and any(base.site == cls.site for base in made.cls.order):
        return _set_up(m, made.cls, made, arguments)
    return made


def _set_up(m: Machine, cls: Class, instance: Instance, arguments: Call) -> Value:
    if not m.passes.builds_submodules and m.frame.function and instance.is_module and defines(cls, "forward"):
        return instance
    m.log.executed.update((base.site.file, base.site.chunk) for base in cls.order)
    if cls.fact:
        m.log.unfinished.append(instance)
    if cls.is_record and not any("__init__" in base.cell and base.is_record for base in cls.order):
        _fill_fields(m, instance, cls, arguments)
    elif initialiser := find(cls, "__init__"):
        instance.notes.constructing = True
        call(m, Bound(initialiser, instance), arguments)
        instance.notes.constructing = False
    else:
        _initialise(m, instance, arguments)
    return instance


def _fill_fields(m: Machine, instance: Instance, cls: Class, arguments: Call) -> None:
    site = arguments.site
    for index, name in enumerate(dict.fromkeys(cls.fields)):
        value = arguments.get(index, name)
        if value is None:
            default = find(cls, name)
            for field in instances(default, "field"):
                factory = field.cell.get("default_factory") or field.cell.get("factory")
                default = call(m, factory, Call(site)) if factory else field.cell.get("default")
            value = default_argument(name, default, arguments)
        m.set_attribute(instance, name, value, site, site)
    for hook in ("__post_init__", "__attrs_post_init__"):
        if defines(cls, hook):
            m.invoke(instance, hook, site)
