"""The index says what a file defines, imports and refers to, whatever the layout or the version of Python."""

import ast
import json
from pathlib import Path

import pytest

from torchmp_lint.source.file import SourceError, source_from_text
from torchmp_lint.syntax.index import Feature, Import, Kept, decode_index
from torchmp_lint.syntax.indexer import index_of
from torchmp_lint.syntax.older_syntax import in_older_syntax
from torchmp_lint.syntax.parsed_file import ParsedFile

PROGRAMS = {
    "decorators": "@a\n@b(\n    1,\n)\ndef f():\n    pass\n@c\n\n#\nclass C:\n    @d\n    def m(s): pass\n",
    "one-line": "def f(): return 1\nclass C: x = 1; y = 2\nasync def g(): pass\nz = 3\n",
    "nested": "class A:\n    class B:\n        def m(s):\n            def i(): pass\n    def n(s): pass\n",
    "tabs": "class A:\n\tdef m(s):\n\t\tpass\n\tx = 1\n\tdef n(s):\n\t\tpass\n",
    "strings": 'a = """\ndef no():\n"""\ndef f():\n    return \'\'\'\nclass No:\n\'\'\'\nb = "def ("\n',
    "escapes": "a = '\\''\nb = r'\\\\'\nc = 'x\\\ndef no():'\ndef f(): pass\n",
    "comments": "def f():\n    a = 1\n# def no(): it's (\n    return a\ndef g(): pass\n",
    "dedent-in-brackets": "def f():\n    a = [\n1,\n]\n    return a\ndef g(): pass\n",
    "backslash": "def f():\n    return 1 + \\\n2\ndef \\\n  g(): pass\n",
    "colons-in-header": "def f(\n    a: int = {1: 2},\n    b=lambda: 0,\n) -> x[1:]:\n    pass\n",
    "matrix-product": "a = (b\n@ c\n)\ndef f(): pass\n",
    "in-blocks": "if a:\n  def f(): pass\nelse:\n  def f():\n    pass\ntry:\n  class C: pass\nfinally: b\n",
    "look-alike-names": "define = 1\nclasses = 2\ndef größe(): pass\n",
    "no-last-newline": "class C:\n    def m(s):\n        pass",
}


def index(text):
    return index_of(source_from_text(Path("main.py"), text))


@pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)
def test_chunks_parse_alone_and_lose_nothing(text):
    def constants(source):
        return [repr(node.value) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]

    source = source_from_text(Path("main.py"), text)
    parsed = ParsedFile(source, index_of(source), {})
    texts = [parsed.chunk(name).text for name in parsed.index.definitions]
    wrappers = ["1" for each in texts if each.startswith("if 1:")]
    assert sorted(value for each in texts for value in constants(each)) == sorted(constants(text) + wrappers)


def test_a_second_definition_of_a_name_has_its_own_chunk():
    assert list(index(PROGRAMS["in-blocks"]).definitions) == ["", "f", "f#1", "C"]
    assert list(index(PROGRAMS["nested"]).definitions) == ["", "A", "A.B", "A.B.m", "A.n"]


def test_references_leave_out_locals_annotations_and_what_is_only_asked_about():
    text = (
        "class A:\n"
        "    def m(this, rank: Kind) -> Result:\n"
        "        local = np.zeros(isinstance(rank, Loader), device=this.device)\n"
        "        return local.to(os.environ['RANK']), super().m()\n"
    )
    assert set(index(text).definitions["A.m"].references) == {
        *(
            ":rank",
            "np.zeros",
            "isinstance",
            "=device",
            "self.device",
            ".to",
            "os.environ",
            "'RANK",
            "super.m",
        )
    }


def test_a_kept_value_is_traced_through_local_variables():
    text = "class A:\n    def m(self):\n        t=torch.ones(2)\n        u = t * 2\n        self.table = u\n"
    assert index(text).definitions["A.m"].kept == (Kept("table", "", ("torch.ones",)),)


@pytest.mark.parametrize(
    ("body", "writes"),
    [("TABLE[x] = 1", True), ("TABLE.append(x)", True), ("global y; y = 1", True), ("x.append(1)", False)],
)
def test_a_change_to_a_global_is_noticed(body, writes):
    assert (
        bool(index(f"def f(x):\n    {body}\n").definitions["f"].features & Feature.WRITES_OUTSIDE) == writes
    )


def test_imports_say_when_they_run():
    text = (
        "import a.b\nfrom . import (c as d,  # import no\n)\ntext = 'import no'\n"
        "if TYPE_CHECKING:\n    import no\nif x:\n    from e import *\ndef f():\n    import_module('g')\n"
        "if __name__ == '__main__':\n    import h as i\n"
    )
    assert index(text).imports == (
        Import("a.b", "", "", "always"),
        Import(".", "c", "d", "always"),
        Import("e", "*", "*", "maybe"),
        Import("g", "", "", "later"),
        Import("h", "", "i", "later"),
    )


NEWER_SYNTAX = {
    "nested quotes": 'x = f"{"#" * go()}"',
    "a field over lines": 'x = "a" f"{\n go()  # why\n}"',
    "template": 'x = t"{go()}"',
    "type parameters": "class C[\n  T = int\n]: go()\ntype P[T] = (\n  T\n)",
    "bare exceptions": "try: go()\nexcept A, B: pass",
    "exception groups": "try: go()\nexcept* A: pass",
    "lazy import": "lazy from a import (\n  b,\n)\nlazy import c\ngo()",
    "stars": "x = a[*b], [*go() for _ in c], {**d for d in e}",
}


@pytest.mark.parametrize("text", NEWER_SYNTAX.values(), ids=NEWER_SYNTAX)
def test_newer_syntax_is_indexed_with_every_line_in_its_place(text):
    text += "\ndef last(): pass\n"
    tree = ast.parse(in_older_syntax(text), feature_version=(3, 10))
    assert tree.body[-1].lineno == index(text).definitions["last"].first_line == text.count("\n")
    assert any("go" in each.references for each in index(text).definitions.values())


def test_a_syntax_error_names_one_line():
    with pytest.raises(SourceError, match=r"^syntax error at line 3: expected an indented block[^0-9]*$"):
        index("x = 1\nif x:\ny = 2\n")


def test_the_index_survives_the_cache():
    made = index("import a\nX = a.b\nclass C(a.B):\n    def m(self):\n        self.x = X()\n'__main__'\n")
    assert repr(decode_index(json.loads(json.dumps(made)))) == repr(made)
