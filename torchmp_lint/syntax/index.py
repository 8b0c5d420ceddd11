"""What a file defines, imports and refers to, as plain data. `indexer.py` makes it.

A reference is text. Its first character tells its kind:

| Reference       | Stands for                                                 |
|-----------------|------------------------------------------------------------|
| `np.random.rand`| a global name, with the attributes that are read from it   |
| `self.fit`      | an attribute of a method's own object or class             |
| `.fit`          | an attribute of any other value                            |
| `.load_*`       | any attribute that starts so, as `getattr` may pick        |
| `=device`       | a keyword in a call                                        |
| `:rank`         | a parameter                                                |
| `'RANK`         | a key in capitals, as environment variables are written    |
"""

from __future__ import annotations

from typing import Any, NamedTuple

from torchmp_lint.syntax.places import TOP_LEVEL, Span

References = tuple[str, ...]
ANY_ENDING = "*"
ITEM = "[]"
"""The `maker` of a value that is put into a container."""
PICKED = "[?]"
"""The `maker` of a value that is taken out of one."""


class Feature:
    """What a definition's own code does, whatever its names mean. These are bits of `features`."""

    DEFINES_CODE = 1 << 0  # a lambda, or a function or class inside a function
    DEFINES_CLASS = 1 << 1  # a class inside a function
    YIELDS = 1 << 2
    MAKES_GENERATOR = 1 << 3  # it yields, or keeps or returns a generator expression
    BRANCHES = 1 << 4
    LOOPS = 1 << 5
    WRITES_OUTSIDE = 1 << 6  # it changes a global, or a table that its object or class keeps
    TAKES_ARGUMENTS = 1 << 7
    FILES_AN_ARGUMENT = 1 << 8  # it puts one into a table that it was handed, or that an inner function keeps


Table = tuple[Span, str]
"""A long stretch of data in a literal, and the code that stands in for it. Columns count UTF-8 bytes."""


class Kept(NamedTuple):
    """One value that a function assigns to an attribute, traced back through its local variables."""

    attribute: str
    maker: str
    """What is called to make it, `ITEM`, `PICKED`, or empty if it is no plain call."""
    references: References


class Definition(NamedTuple):
    """A function, class or method, or the top level. What is nested in a function counts as its own."""

    kind: str
    """"module", "class" or "def"."""
    first_line: int
    last_line: int
    children: tuple[str, ...]
    references: References
    """Those of its body. Outside functions, a name that is merely assigned to a variable is left out."""
    features: int
    decorators: References = ()
    bases: References = ()
    metaclass: References = ()
    defaults: References = ()
    changes: References = ()
    """What a function changes in place, traced back through its local variables."""
    kept: tuple[Kept, ...] = ()

    @property
    def is_plain_function(self) -> bool:
        """Whether its name can be bound without reading its code."""
        return self.kind == "def" and not (self.decorators or self.features & Feature.YIELDS)


class Import(NamedTuple):
    module: str
    name: str
    """Empty for `import module`."""
    alias: str
    """The name that it binds. Empty for an `import module` without `as`."""
    when: str
    """"always" or "maybe" as the file is imported, or "later": in a function, under the guard, or lazily."""


class Variable(NamedTuple):
    """A global or a class attribute that is assigned to."""

    references: References
    aliases: References
    """The names of which it is simply another spelling."""


class FileIndex(NamedTuple):
    definitions: dict[str, Definition]
    """By chunk name, outer ones first."""
    imports: tuple[Import, ...] = ()
    variables: dict[str, Variable] = {}  # noqa: RUF012 - never changed
    guarded: References | None = None
    """The references under the main guard, or `None` if the file has no guard."""
    tables: tuple[Table, ...] = ()
    broken_cells: dict[str, str] = {}  # noqa: RUF012 - never changed
    """What is wrong with each cell of a notebook that is left out, by the cell's number."""
    added_folders: tuple[str, ...] = ()
    """Those that it puts on `sys.path`."""

    @property
    def shape(self) -> object:
        """All but the positions: what the project's graph is made from."""
        definitions = [(name, each[0], each[3:]) for name, each in self.definitions.items()]
        return definitions, self.imports, self.variables, self.guarded


EMPTY_INDEX = FileIndex({TOP_LEVEL: Definition("module", 1, 0, (), (), 0)})


def decode_index(data: Any) -> FileIndex:
    """The index that was written as this JSON data."""
    definitions, imports, variables, guarded, tables, broken_cells, added_folders = _as_tuples(data)
    return FileIndex(
        {name: _decode_definition(_as_tuples(fields)) for name, fields in definitions.items()},
        tuple(Import(*fields) for fields in imports),
        {name: Variable(*_as_tuples(fields)) for name, fields in variables.items()},
        guarded,
        tables,
        broken_cells,
        added_folders,
    )


def _decode_definition(fields: Any) -> Definition:
    definition = Definition(*fields)
    return definition._replace(kept=tuple(Kept(*each) for each in fields[-1])) if fields[-1] else definition


def _as_tuples(data: list[Any]) -> Any:
    return tuple([_as_tuples(item) if type(item) is list else item for item in data])
