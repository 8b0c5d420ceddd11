"""What running a module-level statement does to the globals and to the world, judged from its syntax."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import Flag, auto

import libcst as cst

from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.syntax.linking import is_from_project, lineage, resolve
from torchmp_lint.fixes.syntax.module import ParsedModule
from torchmp_lint.fixes.syntax.tree import (
    argument,
    is_constant,
    last_name,
    methods,
    positional,
    receiver,
    root,
    string_value,
    walk,
)


class Does(Flag):
    NOTHING = 0
    CALLS = auto()
    PRINTS = auto()
    ACTS = auto()
    """What must happen only once: writing a file, asking for input, fixing the start method."""
    READS_FILES = auto()
    SETS_UP = auto()
    """Changes the state of the process or of another module, which a child needs too."""
    SEEDS = auto()
    DRAWS = auto()
    CONFIGURES = auto()
    """Assigns to an attribute of another of the project's modules, or of something imported from one."""
    DIFFERS = auto()
    """Gives each process a thing of its own: a queue, a temporary folder, the time."""


_BY_NAME = {
    Does.PRINTS: r"p?print|info|warn(ing)?|debug|error|exception|critical|show|summary",
    Does.ACTS: (
        r"set_start_method|freeze_support|input|chdir|rmtree|unlink|rmdir|mkdir|makedirs|touch|system"
        r"|Popen|sleep|check_call|save\w*|dump|tofile|write\w*|imwrite|imsave|to_(csv|json|parquet|pickle)"
        r"|copy(file|tree|2)|extractall|urlretrieve|init_process_group|SummaryWriter|FileHandler|create_dataset"
    ),
    Does.READS_FILES: r"open|File|load(txt)?|read_\w+|fromfile|memmap|listdir|r?glob|iterdir|imread",
    Does.SEEDS: r"\w*seed\w*",
    Does.DRAWS: r"rand\w*|shuffle|permutation|choices?|sample|normal_?|uniform_?|multinomial|bernoulli",
    Does.DIFFERS: (
        r"mkdtemp|mkstemp|(Named)?Temporary\w+|uuid\d|getpid|urandom|now|time|strftime|perf_counter|monotonic"
        r"|share_memory_?|SharedMemory"
    ),
}
_ACTS = re.compile(r"(os\.(remove|rename|replace|symlink)|shutil\.\w+|subprocess\.\w+|wandb\.init)")
_HARMLESS = re.compile(r"(numpy|torch)\.(save_for_backward|copy)|copy\..*")
_PRIMITIVE = re.compile(
    r"\w*Queue|R?Lock|\w*Semaphore|Event|Condition|Barrier|(Raw)?(Value|Array)|Pipe|Manager"
)
_SETUP = re.compile(
    r"(sys\.(path|modules)|os\.environ)\.(insert|append|extend|update|setdefault|pop)|.*\.(set_?\w+|use\w*|"
    r"register\w*|basicConfig|\w+Config|\w*warnings|simplefilter|disable\w*|enable\w*|load_dotenv|putenv|signal)"
)
_MUTATORS = re.compile(
    r"append|extend|insert|add\w*|update|pop\w*|remove|discard|clear|sort|reverse|setdefault|load_state_dict"
    r"|set_?\w+|fit\w*|fill|[a-z]\w*_"
)
_PURE = re.compile(
    r"len|range|tuple|list|dict|set|frozenset|int|float|str|min|max|sum|sorted|abs|round|\w*Path"
)


@dataclass
class Effects:
    does: Does = Does.NOTHING
    reads: set[str] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)
    mutates: set[str] = field(default_factory=set)
    may_mutate: set[str] = field(default_factory=set)
    """Globals whose methods it calls, or that it passes to code that may change them."""

    @property
    def changes(self) -> set[str]:
        return self.binds | self.mutates


def effects_of(
    draft: Draft, module: ParsedModule, statement: cst.CSTNode, skip: Container[cst.CSTNode] = ()
) -> Effects:
    """Calls are followed through the project. What the definitions in `skip` do to globals is left out."""
    effects = Effects()
    work: list[tuple[ParsedModule, cst.CSTNode]] = [(module, statement)]
    for owner, code in work:
        if len(work) > 200:
            break
        is_skipped = code is not statement and owner.top_statement(code) in skip
        own = Effects()
        for node in walk(code, into_functions=False):
            if isinstance(node, cst.Call):
                callees = _callees(draft, owner, node)
                work += [callee for callee in callees if callee not in work]
                _note_call(draft, owner, node, callees, own)
            elif isinstance(node, cst.Name | cst.Attribute | cst.Subscript):
                _note_access(draft, owner, node, own)
        effects.does |= own.does
        if owner is not module:
            effects.does |= Does.SETS_UP if own.changes else Does.NOTHING
            continue
        effects.reads |= own.reads
        if not is_skipped:
            effects.binds |= own.binds
            effects.mutates |= own.mutates
            effects.may_mutate |= own.may_mutate
    return effects


def _callees(draft: Draft, module: ParsedModule, call: cst.Call) -> list[tuple[ParsedModule, cst.CSTNode]]:
    owner, definition = resolve(draft, module, call.func) or (module, None)
    if isinstance(definition, cst.FunctionDef):
        return [(owner, definition.body)]
    if isinstance(definition, cst.ClassDef):
        classes = lineage(draft, owner, definition)
        return [(m, init.body) for m, base in classes if (init := methods(base).get("__init__"))]
    if receiver(call) is None or module.qualified(root(call.func)):
        return []
    own_classes = (statement for statement in module.tree.body if isinstance(statement, cst.ClassDef))
    return [(module, method.body) for own in own_classes if (method := methods(own).get(last_name(call)))]


def _note_access(
    draft: Draft, module: ParsedModule, node: cst.Name | cst.Attribute | cst.Subscript, effects: Effects
) -> None:
    name = root(node)
    if not isinstance(name, cst.Name) or not module.is_variable(name) or not module.is_global(name):
        return
    if isinstance(node, cst.Attribute) and module.qualified(node) == "sys.stdin":
        effects.does |= Does.ACTS
    if node is name:
        (effects.binds if module.is_stored(node) else effects.reads).add(name.value)
        if isinstance(module.parents[node], cst.AugAssign):
            effects.reads.add(name.value)
    elif module.is_stored(node):
        if origin := module.qualified(name):
            effects.does |= Does.SETS_UP
            effects.does |= Does.CONFIGURES if is_from_project(draft, module, origin) else Does.NOTHING
        else:
            effects.mutates.add(name.value)


def _note_call(
    draft: Draft,
    module: ParsedModule,
    call: cst.Call,
    callees: list[tuple[ParsedModule, cst.CSTNode]],
    effects: Effects,
) -> None:
    name, qualified = last_name(call), module.qualified(call.func)
    is_discarded = isinstance(module.parents[call], cst.Expr)
    does = Does.NOTHING if callees else _library_call(draft, module, call, qualified, is_discarded)
    effects.does |= does
    if not _PURE.fullmatch(name) and not qualified.startswith(("os.path.", "math.")):
        effects.does |= Does.CALLS
    changed = {index for owner, body in callees for index in _changed_parameters(owner, body)}
    subject = _global_value(module, receiver(call))
    if subject:
        # A method that is called for no result, and for no output either, is there to change its object.
        is_command = is_discarded and not callees and not does & (Does.PRINTS | Does.ACTS)
        is_changed = is_command or 0 in changed or _MUTATORS.fullmatch(name)
        (effects.mutates if is_changed else effects.may_mutate).add(subject)
    is_bound = any(isinstance(owner.scope(owner.parents[body]), cst.ClassDef) for owner, body in callees)
    for index, arg in enumerate(call.args, is_bound):
        if passed := _global_value(module, arg.value):
            if name == "shuffle" or (index in changed and arg.keyword is None):
                effects.mutates.add(passed)
            elif (is_discarded or callees) and not name[:1].isupper():
                effects.may_mutate.add(passed)


def _changed_parameters(module: ParsedModule, body: cst.CSTNode) -> Iterator[int]:
    function = module.parents[body]
    for index, param in enumerate(positional(function) if isinstance(function, cst.FunctionDef) else ()):
        if any(is_mutated_at(module, use) for use in module.uses(param.name)):
            yield index


def is_mutated_at(module: ParsedModule, use: cst.Name) -> bool:
    """As in `use.a[0] = 1` or `use.a.append(1)`."""
    node: cst.CSTNode = use
    while isinstance(parent := module.parents[node], cst.Attribute | cst.Subscript) and parent.value is node:
        node = parent
    is_mutator = module.is_callee(node) and _MUTATORS.fullmatch(last_name(node))
    return node is not use and bool(is_mutator or module.is_stored(node))


def _library_call(
    draft: Draft, module: ParsedModule, call: cst.Call, qualified: str, is_discarded: bool
) -> Does:
    name, does = last_name(call), Does.NOTHING
    for kind, pattern in _BY_NAME.items():
        if re.fullmatch(pattern, name) and not _HARMLESS.fullmatch(qualified):
            does |= kind
    if _ACTS.fullmatch(qualified) or _opens_for_writing(call) or argument(call, "filemode"):
        does |= Does.ACTS
    if argument(call, "exist_ok"):
        does &= ~Does.ACTS  # it can be repeated
    if re.match(
        r"(numpy\.)?random\.|torch\.nn\.(init\.|[A-Z]\w*(Linear|Conv|\dd)|Linear|Embedding|LSTM|GRU)",
        qualified,
    ):
        is_own_stream = re.fullmatch(r"default_rng|RandomState|Random", name) and call.args
        does |= Does.SEEDS if is_own_stream or Does.SEEDS in does else Does.DRAWS
    if is_primitive(module, call):
        does |= Does.DIFFERS
    is_foreign = "." in qualified and is_from_project(draft, module, qualified)
    if is_discarded and Does.ACTS not in does and (is_foreign or _SETUP.fullmatch(qualified)):
        does |= Does.SETS_UP
    return does


def is_primitive(module: ParsedModule, call: cst.Call) -> bool:
    qualified = module.qualified(call.func)
    return bool(_PRIMITIVE.fullmatch(last_name(call))) and ("multiprocessing" in qualified or not qualified)


def _opens_for_writing(call: cst.Call) -> bool:
    modes = (string_value(arg.value) or "" for arg in call.args)
    return last_name(call) in ("open", "File", "ZipFile", "memmap") and any(
        re.fullmatch(r"[wax][bt+]*(:\w+)?", mode) for mode in modes
    )


def _global_value(module: ParsedModule, node: cst.CSTNode | None) -> str | None:
    """The global that an expression is part of, unless that is an import, a definition or immutable."""
    name = root(node) if node is not None else None
    if not isinstance(name, cst.Name) or not module.is_variable(name) or not module.is_global(name):
        return None
    value = module.only_value(name)
    if module.qualified(name) or is_constant(value) or last_name(value).endswith("Path"):
        return None
    return None if isinstance(module.definition(name), cst.FunctionDef) else name.value
