"""Broken cells, generated tables, and syntax that is newer than the parser."""

import libcst
import pytest

POOL = "multiprocessing.Pool().map(lambda x: x, [1])"


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("x = 1\ny = (2,\n3", 2),
        ("  a = 1\n  if a:\n  b = 2", 3),
        ("%time x = 1\ntext = '''never closed\nat all", 2),
        ("x = [1,\n2)", 2),
    ],
)
def test_a_broken_cell_costs_only_itself_and_has_one_place(project, cli, notebook, cell, line):
    project({"a.ipynb": notebook("import multiprocessing", "# md", cell, POOL)})
    for _ in ("cold", "warm"):
        outcome = cli("--output-format", "concise")
        assert outcome.out.startswith("a.ipynb:cell 4:1:28: TMP202 ")
        assert "1 notebook cell skipped" in outcome.out
        assert outcome.err.startswith(f"error: a.ipynb: syntax error at cell 3, line {line}: ")
        assert outcome.err.count("line ") == 1


@pytest.mark.parametrize(
    ("cells", "status"),
    [
        (["import os", "x = ("], 0),
        (["import torch", "x = ("], 1),
        (["import os", "import torch\nx = ("], 1),
        (["import helpers", "helpers.run("], 1),
    ],
)
def test_a_broken_cell_is_an_error_only_if_it_could_hide_a_finding(project, cli, notebook, cells, status):
    helpers = "import multiprocessing\ndef run(job):\n    multiprocessing.Pool().apply(job)\n"
    project({"a.ipynb": notebook(*cells), "helpers.py": helpers})
    assert cli().status == status


@pytest.mark.parametrize("row", ["({n}, -0.5, None)", "dict(number={n}, weight=float('{n}'))"])
def test_a_generated_dictionary_is_not_refused(project, places, row):
    rows = "".join(f"    'label {n}': {row.format(n=n)},\n" for n in range(50_000))
    script = f"import multiprocessing\nLABELS = {{\n{rows}}}\nif __name__ == '__main__':\n    {POOL}\n"
    project({"labels.py": script, "use.py": "import labels, torch\nprint(labels.LABELS)\n"})
    assert places() == ["labels.py:50005:32: TMP202"]


@pytest.mark.parametrize("is_old", [False, True])
def test_an_old_libcst_is_named_as_the_possible_cause_of_a_syntax_error(project, cli, monkeypatch, is_old):
    monkeypatch.setattr(libcst, "LazyImport", object, raising=False)
    if is_old:
        monkeypatch.delattr(libcst, "LazyImport")
    project({"a.py": "import torch\nx = $\n"})
    error = cli().err
    assert "syntax error at line 2" in error
    assert ("upgrade libcst" in error) == is_old


def test_a_string_that_a_broken_cell_leaves_open_hides_no_noqa(project, cli, notebook):
    cells = "import multiprocessing", "a = '''", f"{POOL}  # noqa: TMP202", "b = '''", POOL
    project({"a.ipynb": notebook(*cells)})
    (line,) = cli("--output-format", "concise", "--quiet").out.splitlines()
    assert line.startswith("a.ipynb:cell 5:1:28: ")
