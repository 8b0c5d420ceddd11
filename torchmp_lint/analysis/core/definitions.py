"""Make functions and classes, and look names up along a class's bases."""

from __future__ import annotations

from collections.abc import Iterable

from torchmp_lint.analysis.core import enums, hooks, imports, names, surroundings
from torchmp_lint.analysis.core.events import FIRST_RANK
from torchmp_lint.analysis.core.frames import run_frame
from torchmp_lint.analysis.core.machine import Call, Frame, Machine
from torchmp_lint.analysis.core.registry import INITIALISERS
from torchmp_lint.analysis.core.values import (
    UNKNOWN,
    Class,
    Const,
    Descriptor,
    External,
    Function,
    Scope,
    Sequence,
    Unknown,
    Value,
    join_all,
    options,
)
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.places import DEFINED_NAME, Site, mangled, own_name

_CONTAINERS = {
    "builtins.dict": "dict_subclass",
    "collections.OrderedDict": "dict_subclass",
    "collections.defaultdict": "dict_subclass",
    "builtins.list": "list_subclass",
    "collections.UserDict": "dict_subclass",
    "collections.UserList": "list_subclass",
}
METACLASS = "<metaclass>"
"""Where a class keeps its metaclass, if that is one of the project's. Subclasses inherit it."""


def run_definition(m: Machine, node: ir.FunctionDef | ir.ClassDef) -> bool:
    names.bind(m, node.name, _define(m, node), node.at)
    return True


def run_deferred(m: Machine, node: ir.Deferred) -> bool:
    frame = m.frame
    chunk = m.code.index(frame.file).definitions[frame.chunk].children[node.child]
    name, site = mangled(own_name(chunk), own_name(frame.chunk)), Site(frame.file, chunk, DEFINED_NAME)
    runs_now = m.imports.is_eager and m.policy.defines_at_once(m, site, name)
    value = _define_chunk(m, chunk) if runs_now else imports.Deferred(m, _define_later, chunk, name)
    if frame.scope is frame.module and frame.file == m.entry.file:
        names.bind_global(m, frame.module, name, value, site)
    else:
        m.store.write(frame.scope, name, value)
    return True


class _UnparsedFunction(Function):
    """Many functions are looked up and then not followed, so each is parsed when its code is first read."""

    definition: Value

    def __getattr__(self, name: str) -> object:
        if name not in ("node", "defaults"):
            raise AttributeError(name)
        parsed = names.settle(self.definition)
        if isinstance(parsed, Function):
            self.node, self.defaults = parsed.node, parsed.defaults
        else:
            self.node, self.defaults = ir.FunctionDef(self.name, (), (), (), False, (), (), 0), {}
        return vars(self)[name]


def _define_later(m: Machine, chunk: str) -> Value:
    if not m.code.index(m.frame.file).definitions[chunk].is_plain_function:
        return _define_chunk(m, chunk)
    function = m.new(_UnparsedFunction, Site(m.frame.file, chunk, DEFINED_NAME))
    function.definition = imports.Deferred(m, _define_chunk, chunk, "")
    _place(m, function, own_name(chunk))
    return function


def _define_chunk(m: Machine, chunk: str) -> Value:
    frame = m.frame
    block = m.code.block(frame.file, chunk)
    # An indented chunk is parsed under an `if`.
    statement = block[0].body[0] if block and isinstance(block[0], ir.If) else next(iter(block), None)
    if not isinstance(statement, (ir.FunctionDef, ir.ClassDef)):
        return UNKNOWN
    outer, frame.chunk = frame.chunk, chunk
    value = _define(m, statement)
    frame.chunk = outer
    return value


def _define(m: Machine, node: ir.FunctionDef | ir.ClassDef) -> Value:
    outer, m.work.is_registering = m.work.is_registering, True
    try:
        return _decorated(m, node)
    finally:
        m.work.is_registering = outer


def _decorated(m: Machine, node: ir.FunctionDef | ir.ClassDef) -> Value:
    decorators = [m.evaluate(decorator) for decorator in node.decorators]
    value: Value = make_function(m, node) if isinstance(node, ir.FunctionDef) else _make_classes(m, node)
    for written, decorator in reversed(list(zip(node.decorators, decorators, strict=True))):
        if isinstance(value, Function):
            hooks.decorated.run(m, written, value)
        with m.policy.for_decorator(m):
            decorated = m.call(decorator, Call(m.site(node.at), value))
        if not all(isinstance(option, Unknown) for option in options(decorated)):
            value = decorated
        elif isinstance(value, Function):
            # An unknown decorator most likely wraps the function and may supply some of its arguments.
            value.signature_known = False
            mentioned = surroundings.names_in(written)
            value.is_configured |= any(suggests("supplies_arguments", name) for name in mentioned)
            if any(suggests("one_rank_only", name) for name in mentioned):
                value.only_on = FIRST_RANK
    return value


def qualified(m: Machine, name: str) -> str:
    frame = m.frame
    if frame.function and name not in frame.function.node.global_names:
        return f"{frame.qualname}.<locals>.{name}"
    return f"{frame.qualname}.{name}" if frame.defining and not frame.function else name


def _closure(m: Machine) -> Scope | None:
    frame = m.frame
    is_class_body = frame.defining is not None and frame.scope.cell is frame.defining.cell
    scope = frame.scope.parent if is_class_body else frame.scope
    return scope if type(scope) is Scope else None


def _place(m: Machine, function: Function, name: str) -> None:
    function.name, function.qualname = name, qualified(m, name)
    function.module, function.closure, function.owner = m.frame.module, _closure(m), m.frame.defining


def make_function(m: Machine, node: ir.FunctionDef) -> Function:
    function = m.new(Function, m.site(node.at))
    function.node, function.is_generator, function.under = node, node.is_generator, m.context.tested
    _place(m, function, node.name)
    if m.context.guessed_type and m.frame.function and m.frame.function.name == "__getattr__":
        function.doubt = "the attribute that it stands in for is a method"
    elif m.context.guessed_absence:
        function.doubt = "the argument that it stands in for is `None`"
    function.defaults = {
        parameter.name: m.evaluate(parameter.default)
        for parameter in node.parameters
        if parameter.default is not None
    }
    for parameter in node.parameters:
        default = function.defaults.get(parameter.name)
        if isinstance(default, Sequence) and not isinstance(parameter.default, (ir.Name, ir.Attribute)):
            default.is_default = True
    return function


def _make_classes(m: Machine, node: ir.ClassDef) -> Value:
    """Where a function picks a base by name, there is a class for each choice, though not for each pair."""
    is_registering, m.work.is_registering = m.work.is_registering, m.frame.function is None
    given = [options(m.evaluate(expression)) for expression in node.bases]
    m.work.is_registering = is_registering
    bases: list[list[Value]] = [
        [each for each in choices if isinstance(each, (Class, External))] or [UNKNOWN] for choices in given
    ]
    lists = base_lists(bases)
    return join_all(_make_class(m, node, each) for each in (lists if m.frame.function else lists[:1]))


def base_lists(choices: list[list[Value]]) -> list[list[Value]]:
    """The fewest lists of bases in which every choice for every base occurs."""
    count = max(map(len, choices), default=1)
    return [[each[number % len(each)] for each in choices] for number in range(count)]


def _make_class(m: Machine, node: ir.ClassDef, bases: list[Value]) -> Class:
    cls = derive(m, m.site(node.at), node.name, bases)
    scope = m.new(Scope, cls.site)
    scope.cell, scope.parent = cls.cell, _closure(m)
    frame = Frame(scope, m.frame.module, m.frame.chunk, cls.qualname)
    frame.defining = cls
    run_frame(m, frame, node.body, cls.site)
    complete(m, cls)
    if hook := find(cls, "__init_subclass__", after=cls):
        keywords = {name: m.evaluate(value) for name, value in node.keywords if name != "metaclass"}
        m.call(
            hook.function if isinstance(hook, Descriptor) else hook, Call(cls.site, cls, keywords=keywords)
        )
    _run_metaclass(m, node, cls, bases)
    return cls


def derive(m: Machine, site: Site, name: str, bases: Iterable[Value]) -> Class:
    """A new class that has only what it inherits."""
    cls = m.new(Class, site)
    cls.qualname = qualified(m, name)
    inherited: list[Class] = []
    for base in bases:
        if isinstance(base, Class):
            inherited += base.order
            cls.behind_library |= base.behind_library
            if cls.fact and cls.fact.parameters and not base.fact and not base.has_unknown_base:
                cls.behind_library |= set(base.order) - set(inherited[: -len(base.order)])
            cls.fields += base.fields
            cls.has_unknown_base |= base.has_unknown_base
            cls.is_record |= base.is_record
            cls.is_tuple |= base.is_tuple
            cls.library_bases |= base.library_bases
            is_container = base.fact and base.fact.name in _CONTAINERS  # any other known base goes first
            cls.fact = cls.fact or (None if is_container else base.fact)
            cls.start_method = cls.start_method or base.start_method
        else:
            _inherit_external(m, cls, base)
    # A shared base comes after all that derive from it, as in Python's own order.
    cls.order = (cls, *reversed(dict.fromkeys(reversed(inherited))))
    return cls


def complete(m: Machine, cls: Class) -> None:
    """Work out what kind of class it is, once it has its own members."""
    if cls.fact is None and (containers := cls.library_bases & _CONTAINERS.keys()):
        cls.fact = Fact(_CONTAINERS[min(containers)], min(containers))
    if cls.fact is None and defines(cls, "forward"):
        cls.fact = m.knowledge.fact_of_forward(cls.library_bases)
    if any((fact := m.knowledge.fact(base)) and fact.kind == "enum" for base in cls.library_bases):
        enums.make_members(m, cls)


def _run_metaclass(m: Machine, node: ir.ClassDef, cls: Class, bases: list[Value]) -> None:
    """The new class stands for its metaclass too, so it takes over the attributes of that."""
    named = next((m.evaluate(value) for name, value in node.keywords if name == "metaclass"), None)
    if isinstance(named, Class):
        cls.cell[METACLASS] = named
        for name in (name for base in named.order for name in base.cell if isinstance(name, str)):
            if not (name.startswith("__") or defines(cls, name)) and (value := find(named, name)):
                cls.cell[name] = Descriptor("classmethod", value) if isinstance(value, Function) else value
    metaclass = find(cls, METACLASS)
    for step in ("__new__", "__init__"):
        if isinstance(metaclass, Class) and (hook := find(metaclass, step)):
            members = m.new_dictionary(cls.site, {})
            members.cell = cls.cell
            call = Call(cls.site, cls, Const(node.name), m.new_tuple(cls.site, *bases), members)
            m.call(hook.function if isinstance(hook, Descriptor) else hook, call)


def _inherit_external(m: Machine, cls: Class, base: Value) -> None:
    cls.library_bases |= {base.name} if isinstance(base, External) else set()
    fact = m.knowledge.fact_of_base(base.name) if isinstance(base, External) else None
    if isinstance(base, External) and fact and fact.kind in INITIALISERS:
        if cls.fact is None or fact.options.get("iterable"):
            cls.fact, cls.start_method = fact, base.method
    elif fact and fact.kind == "record":
        cls.is_record, cls.is_tuple = True, bool(fact.options.get("is_tuple"))
        cls.has_unknown_base |= not cls.is_tuple
    elif not (fact and (fact.kind == "plain_base" or fact.name == "builtins.object")):
        cls.has_unknown_base = True


def find(cls: Class, name: str, after: Class | None = None) -> Value | None:
    """A class attribute, as it is stored. `after` skips the bases up to that one, as `super()` does."""
    order = cls.order
    if after is not None:
        # A spawned child has its own copy of each class, so they are told apart by where they stand.
        order = order[next((i + 1 for i, base in enumerate(order) if base.site == after.site), len(order)) :]
    for base in order:
        if name in base.cell and not (name == "__init__" and base in cls.behind_library):
            return names.settle(base.cell[name])
    return None


def defines(cls: Class | None, *attributes: str) -> bool:
    """Whether the project's classes define one of these, without parsing it."""
    for base in cls.order if cls else ():  # noqa: SIM110 - this runs often, and a generator is slower
        if not base.cell.keys().isdisjoint(attributes):
            return True
    return False
