"""Lowered chunks survive the cache, and their nodes lead back to the right text."""

import json
from pathlib import Path

import pytest

from torchmp_lint.source.file import source_from_text
from torchmp_lint.syntax import ir
from torchmp_lint.syntax.indexer import index_of
from torchmp_lint.syntax.parsed_file import ParsedFile
from torchmp_lint.syntax.places import DEFINED_NAME

EVERY_CONSTRUCT = """\
import a.b as c
from .d import e, f as g
x: int = 1
x += -2.5 * 1e999 + 3j
del x
def outer(p, /, q=None, *rest, key: str = "Name", **more):
    global x
    class Local(Base, metaclass=Meta):
        field: int
    with a as b, c:
        yield from (i for i in b[1:2] if i < 0 or not i)
    try:
        return {**more, "é": [*rest], 1: {k: v for k, v in more}}
    except (A, B):
        raise
    finally:
        assert (n := f"{p!r}") if q else True
for item in range(3):
    while item.ready:
        if item.done:
            break
match outer():
    case [1, *others]:
        print(lambda: ..., b"bytes")
"""


def parsed_of(text, stored=None):
    source = source_from_text(Path("main.py"), text)
    return ParsedFile(source, index_of(source), stored or {})


def locate(parsed, chunk, at):
    return parsed.locate(chunk, parsed.span(chunk, at))


def nodes(tree):
    if isinstance(tree, tuple):
        yield tree
        for child in tree:
            yield from nodes(child)


def blocks(parsed):
    return tuple(map(parsed.block, parsed.index.definitions))


def test_every_kind_of_node_survives_the_cache():
    fresh = parsed_of(EVERY_CONSTRUCT)
    lowered = blocks(fresh)
    assert {type(node) for node in nodes(lowered)} >= set(ir._NODE_TYPES.values())
    restored = parsed_of(EVERY_CONSTRUCT, json.loads(json.dumps(fresh.stored_blocks())))
    # Named tuples of different types compare equal; their representations do not.
    assert repr(blocks(restored)) == repr(lowered)
    assert not restored.grew


def test_comments_and_blank_lines_leave_a_chunk_as_it_is():
    plain, spaced = "def f():\n    return 1\n", "\n# why\ndef f():\n\n    # because\n    return 1\n"
    assert parsed_of(plain).chunk("f").digest == parsed_of(spaced).chunk("f").digest
    assert parsed_of(plain).chunk("f").digest != parsed_of(plain.replace("1", "2")).chunk("f").digest


def test_a_chunk_is_lowered_only_when_asked_for():
    parsed = parsed_of("def f(): pass\ndef g(): pass\n")
    parsed.block("g")
    assert [ir.decode(data) for data in parsed.stored_blocks().values()] == [parsed.block("g")]


@pytest.mark.parametrize("separator", [", ", ",\n"])
def test_a_data_table_is_not_lowered(separator):
    rows = separator.join(f"'é{number}': [{number}, -1.5]" for number in range(2_000))
    parsed = parsed_of(f"TABLE = {{{rows}}}; go()\n")
    assert len(list(nodes(parsed.block("")))) < 20
    [call] = [node for node in nodes(parsed.block("")) if isinstance(node, ir.Call)]
    place = locate(parsed, "", call.at)
    assert place.line_text[place.column - 1 : place.end_column - 1] == "go()"


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("go()\n", (1, 1, 1, 5)),
        ("def f():\n    pass\n\n\n# note\nx = go()\n", (6, 5, 6, 9)),
        ("class A:\n    def m(s):\n        pass\n\n    x = go()\n", (5, 9, 5, 13)),
        ("x = 1\nclass A:\n\t@cached\n\tdef m(s):\n\t\treturn go()\n", (5, 10, 5, 14)),
        ("\n@go()\ndef f(): pass\n", (2, 2, 2, 6)),
        ("if a:\n    def f():\n        go(\n1,\n  )\n", (3, 9, 5, 4)),
        ('def f():\n    """one\ntwo"""; "é😀"; go()\n', (3, 15, 3, 19)),
        ("def f():\r\n    pass\r\nx = go()\r\n", (3, 5, 3, 9)),
        ("def f(): pass\n\fx = go()", (2, 6, 2, 10)),
        ('x = """\n# no comment"""; go()\n', (2, 18, 2, 22)),
        ('def f[\n  T\n](x):\n    print = f"{"#" * 2}"\nx = go()\n', (5, 5, 5, 9)),
        ("x = 1 + \\\n    go()\n", (2, 5, 2, 9)),
    ],
)
def test_positions_count_characters_in_the_whole_file(text, span):
    parsed = parsed_of(text)
    [place] = [
        locate(parsed, chunk, node.at)
        for chunk in parsed.index.definitions
        for node in nodes(parsed.block(chunk))
        if isinstance(node, ir.Call)
    ]
    assert (place.line, place.column, place.end_line, place.end_column) == span


def test_a_definition_is_placed_at_its_name():
    parsed = parsed_of(
        "@a\nclass Outer(Base):\n    @b\n    async def work(self):\n        def inner(): pass\n"
    )
    places = [locate(parsed, chunk, DEFINED_NAME) for chunk in ("Outer", "Outer.work")]
    assert [(at.line, at.column, at.end_column) for at in places] == [(2, 7, 12), (4, 15, 19)]
