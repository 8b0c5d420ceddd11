"""Turn parsed configs into values, and copy and merge those."""

from __future__ import annotations

from torchmp_lint.analysis.core import containers, names
from torchmp_lint.analysis.core.machine import Call, Machine
from torchmp_lint.analysis.core.values import (
    DELETED,
    LISTED,
    UNKNOWN,
    Class,
    Config,
    Const,
    Dictionary,
    Instance,
    Items,
    Sequence,
    Setting,
    Unknown,
    Value,
    constant,
    join,
    join_all,
    options,
    some_of,
)
from torchmp_lint.knowledge import suggests
from torchmp_lint.project import plan
from torchmp_lint.project.config_trees import Blend, selector
from torchmp_lint.project.configs import Loaded
from torchmp_lint.syntax.config_parser import Node, is_config_name
from torchmp_lint.syntax.places import CONFIG, Site

_DIRECTIVES = ("_partial_", "_recursive_")
_PUNCTUATION = str.maketrans(".:-", "___")


def value_of(m: Machine, loaded: Loaded, site: Site) -> Value | None:
    m.code.report(loaded.problems)
    m.log.executed.update((file, CONFIG) for file in loaded.files)
    return _value(m, loaded.blend, "", site) if loaded.blend else None


def _value(m: Machine, blend: Blend, key: str, site: Site) -> Value:
    found: list[Value] = []
    for node, entries in _worth_building(m, blend, site):
        config = m.new(Config, site)
        config.cell.update((name, _value(m, each, name, site)) for name, each in entries.items())
        config.names_a_class = bool(selector(node).text)
        if config.names_a_class and (suggests("dataset", key) or suggests("dataset", selector(node).text)):
            config.cell.update((name, Const("cpu")) for name, each in entries.items() if _is_always_cpu(each))
        found.append(config)
    if blend.items is not None:
        items = [_value(m, each, "", site) for each in blend.items]
        if all(isinstance(item, Unknown) for item in items):
            found.append(Unknown(key, LISTED))
        else:
            found.append(m.new_sequence(site, Items(tuple(items)) if blend.is_exact else some_of(items)))
    # Beside a mapping, a `null` only switches it off.
    found += [
        _scalar(m, node.value, key, Site(node.file, CONFIG, node.line))
        for node in blend.scalars
        if node.text or not found
    ]
    return join_all([*(found or [Unknown(key)]), *[DELETED] * blend.may_be_missing])


def _is_always_cpu(blend: Blend) -> bool:
    """A dataset that is given the CPU by name is meant to stay there, unlike a model."""
    return [node.text for node in blend.scalars] == ["cpu"] and not blend.may_be_missing


def _worth_building(m: Machine, blend: Blend, site: Site) -> list[tuple[Node, dict[str, Blend]]]:
    """Of a whole zoo of models, the first stands for the rest."""
    if len(blend.mappings) < 2:
        return blend.mappings
    spelled = (selector(node).text.rpartition(".")[2] for node, _ in blend.mappings)
    classes = [m.code.listed(plan.class_named(name)) for name in spelled]
    chosen = set(m.policy.registrants_to_run(m, [each for named in classes for each in named], site))
    pairs = list(zip(blend.mappings, classes, strict=True))
    left_out = [mapping for mapping, named in pairs if named and chosen.isdisjoint(named)]
    return [mapping for mapping, named in pairs if not named or not chosen.isdisjoint(named)] + left_out[:1]


def _scalar(m: Machine, value: object, key: str, site: Site) -> Value:
    """The command line may override any value, so only one that may name something is kept."""
    text = value if isinstance(value, str) else ""
    is_name = text.translate(_PUNCTUATION).isidentifier() or is_config_name(text)
    is_device = text.partition(":")[0] in ("cpu", "cuda", "mps") or suggests("device", key)
    if (is_name and not is_device) or (key in _DIRECTIVES and value is not None):
        is_class_name = suggests("selector", key) and not text.islower()
        setting = Setting(value, site, set(), is_class_name)
        m.imports.settings.append(setting)
        return setting
    return Unknown("device" if text.partition(":")[0] == "cuda" and not suggests("device", key) else key)


def structured(m: Machine, value: Value, site: Site) -> Value:
    """A dataclass, or one of its objects, as a config. Anything else stays as it is."""

    def convert(option: Value, key: str, above: tuple[Class, ...]) -> Value:
        cls = option.cls if isinstance(option, Instance) else option
        if isinstance(cls, Class) and cls.is_record and not cls.is_tuple and cls not in above:
            record = m.call(cls, Call(site)) if option is cls else option
            config = m.new(Config, site)
            for name in cls.fields:
                held = options(m.attribute(record, name, site))
                config.cell[name] = join_all(convert(each, name, (*above, cls)) for each in held)
            config.names_a_class = "_target_" in config.cell
            return config
        if above and isinstance(option, Sequence):
            items = containers.stored(option)
            values = tuple(convert(each, "", above) for each in items.values)
            return m.new_sequence(site, Items(values, items.exact, items.length), option.kind)
        return _scalar(m, option.value, key, above[-1].site) if above and type(option) is Const else option

    return join_all(convert(option, "", ()) for option in options(value))


def dictionaries(value: Value | None) -> list[Dictionary]:
    return [each for each in options(names.settle(value)) if isinstance(each, Dictionary)] if value else []


def entry(value: Value | None, *path: str) -> Value | None:
    """What any of the alternatives has under a path of keys."""
    for key in path:
        found = [each.cell[key] for each in dictionaries(value) if each.cell.get(key, DELETED) is not DELETED]
        value = names.settle(join_all(found)) if found else None
    return value


def texts(value: Value | None) -> list[str]:
    """The strings that a value, or the items of a list, may be."""
    held = [containers.stored(v).element if isinstance(v, Sequence) else v for v in options(value or DELETED)]
    return [text for each in options(join_all(held)) if isinstance(text := constant(each), str)]


def keywords(config: Dictionary, *left_out: str) -> dict[str, Value]:
    pairs = ((key.value, value) for key, value in containers.entries(config))
    return {key: value for key, value in pairs if isinstance(key, str) and key not in left_out}


def copied(m: Machine, value: Value, site: Site, above: tuple[Value, ...] = ()) -> Value:
    """A deep copy in which every dictionary is a config."""

    def copy(original: Value) -> Value:
        if not isinstance(original, Dictionary) or original in above:
            return original
        twin = m.new(Config, site)
        twin.cell.update(
            (key, copied(m, each, site, (*above, original))) for key, each in original.cell.items()
        )
        if isinstance(original, Config):
            twin.names_a_class, twin.holds_defaults = original.names_a_class, original.holds_defaults
        return twin

    return join_all(map(copy, options(value)))


def merged(m: Machine, layers: list[Value], site: Site) -> Value:
    """Each layer over the one before. One that is unknown may override any value."""
    parts = [join_all(found) for layer in layers if (found := dictionaries(layer))]
    if not parts:
        return UNKNOWN
    result = copied(m, parts[0], site)
    for target in dictionaries(result):
        for part in parts[1:]:
            for source in dictionaries(copied(m, part, site)):
                merge_into(m, target, source)
    if any(isinstance(each, Unknown) for layer in layers[1:] for each in options(layer)):
        _as_defaults(m, result, site)
    return result


def _as_defaults(m: Machine, config: Value, site: Site) -> None:
    """Treat the constants that code has put into a config as those of a file are."""
    sections = dictionaries(config)
    for section in sections:
        for key, value in list(section.cell.items()):
            sections += [each for each in dictionaries(value) if each not in sections]
            if type(value) is Const and value is not DELETED and isinstance(key, str):
                m.store.write(section, key, _scalar(m, value.value, key, site))


def merge_into(m: Machine, target: Dictionary, source: Dictionary) -> None:
    for key, value in list(source.cell.items()):
        old, new = dictionaries(target.cell.get(key)), dictionaries(value)
        if len(old) == len(new) == 1 and old[0].born != new[0].born and isinstance(new[0], Config):
            merge_into(m, old[0], new[0])
        elif key in target.cell and (DELETED in options(value) or (old and not new)):
            m.store.write(target, key, join(target.cell[key], names.settle(value)))
        else:
            m.store.write(target, key, value)
