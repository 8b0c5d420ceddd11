"""Libraries that load a config: PyYAML, json, toml, OmegaConf, yacs and mmengine's `Config`."""

from __future__ import annotations

import posixpath
from functools import partial

from torchmp_lint.analysis.core import by_name, hooks, imports, loaded, twins
from torchmp_lint.analysis.core.constants import text_ends
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.registry import function
from torchmp_lint.analysis.core.values import (
    NONE,
    UNKNOWN,
    Config,
    Const,
    Instance,
    Unknown,
    Value,
    instances,
    join_all,
    options,
    traits_of,
)
from torchmp_lint.analysis.models.configs import trees
from torchmp_lint.analysis.models.python.builtins import make_dictionary
from torchmp_lint.knowledge import Fact, suggests
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.config_parser import JSON, YAML
from torchmp_lint.syntax.places import Site


def files_at(
    m: Machine, path: Value, suffixes: tuple[str, ...], keys: frozenset[str] = frozenset()
) -> tuple[str, ...]:
    """The file that the program names, or else all that the command line may pick."""
    configs, folder = m.code.configs, posixpath.dirname(m.entry.file)
    files: list[str] = []
    for option in options(path):
        if _is_named(option, suffixes):
            files += configs.at(text_ends(option)[1], folder, is_whole=isinstance(option, Const))
        elif not isinstance(option, Const):
            files += configs.candidates(suffixes, folder, keys)
    return tuple(dict.fromkeys(files))


def _is_named(path: Value, suffixes: tuple[str, ...]) -> bool:
    """Whether the program spells out the file's name, though perhaps not its folder."""
    ending = text_ends(path)[1]
    return ending.lower().endswith(suffixes) and posixpath.basename(ending).rpartition(".")[0][:1].isalnum()


@function("config_loader")
def _load(m: Machine, fact: Fact, call: Call) -> Value:
    plain = hooks.call_unknown.run(m, UNKNOWN, call)  # which notes that the file is read
    suffixes, path = tuple(fact.options["suffixes"]), _path(m, call)
    config = None
    if not _reads_data(m):
        is_called_config = suffixes != JSON or _is_called_config(m, path)
        is_named = _is_named(path, JSON)
        files = files_at(m, path, suffixes) if is_called_config or is_named else ()
        files = files if is_called_config else tuple(filter(m.code.configs.names_code, files))
        found = m.code.configs.load(files, interpolates=bool(fact.options.get("interpolates")))
        config = trees.value_of(m, found, call.site)
    if fact.options.get("imports"):
        _import_for(m, config, call.site)
    return config or loaded.new(m, call.site, traits_of(plain))


def _import_for(m: Machine, config: Value | None, site: Site) -> None:
    """What is in sight registers itself anyway, so `custom_imports` matters only for examples and tests."""
    for module in trees.texts(trees.entry(config, "custom_imports", "imports")):
        target = imports.resolve(m, module, None)
        if target and target.file and not by_name.is_in_sight(m, target.file):
            imports.import_module(m, module, site)


def _path(m: Machine, call: Call) -> Value:
    source = call.first
    given = call.node.args[0] if call.node and call.node.args else None
    callee = given.callee if isinstance(given, ir.Call) else None
    if isinstance(callee, ir.Attribute) and callee.name in ("read", "read_text", "read_bytes"):
        with m.unrecorded():
            source = m.aside(partial(m.evaluate, callee.base))
    return join_all(
        each.notes.path or UNKNOWN if isinstance(each, Instance) else each for each in options(source)
    )


def _reads_data(m: Machine) -> bool:
    """What a dataset loads for itself is its index or its labels."""
    return bool(m.context.serving or instances(m.frame.receiver, "dataset"))


def _is_called_config(m: Machine, path: Value) -> bool:
    names = [each.hint if isinstance(each, Unknown) else text_ends(each)[1] for each in options(path)]
    return any(suggests("config", name) for name in (*names, m.frame.qualname))


@function("config_copy")
def _copy(m: Machine, fact: Fact, call: Call) -> Value:
    if not call.values and not call.open:
        return m.new(Config, call.site)
    has_entries = fact.options.get("like_dict") and call.keywords
    given = make_dictionary(m, call) if has_entries else trees.structured(m, call.first, call.site)
    if not trees.dictionaries(given):
        return given if isinstance(given, Unknown) and call.values else Unknown()
    return trees.copied(m, given, call.site)


@function("config_merge")
def _merge(m: Machine, fact: Fact, call: Call) -> Value:
    return trees.merged(m, [trees.structured(m, value, call.site) for value in call.values], call.site)


@function("config_defaults")
def _defaults(m: Machine, fact: Fact, call: Call) -> Value:
    config = m.new(Config, call.site)
    config.holds_defaults = True
    for source in trees.dictionaries(call.first):
        config.cell.update(source.cell if isinstance(source, Config) else {})
    return config


@hooks.method_of_config.model
def _method(m: Machine, config: Config, call: Call) -> Value | None:
    if call.name in ("clone", "copy", "to_dict", "deepcopy"):
        return trees.copied(m, config, call.site)
    if call.name.startswith(("merge_", "update")):
        twins.note_override(m, config, call.site)
    if call.name == "merge_from_file":
        keys = frozenset(key for key in trees.keywords(config) if trees.dictionaries(config.cell[key]))
        found = trees.value_of(m, m.code.configs.load(files_at(m, call.first, YAML, keys)), call.site)
    elif call.name in ("merge_from_other_cfg", "merge_with"):
        found = trees.copied(m, call.first, call.site)
    else:
        # Entries that are not known are overrides, which every value allows for already.
        is_override = call.name == "update" and call.args and isinstance(call.first, Unknown)
        return NONE if is_override else None
    for source in trees.dictionaries(found):
        trees.merge_into(m, config, source)
    return NONE
