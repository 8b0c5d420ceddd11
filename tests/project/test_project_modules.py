"""Which file an import means."""

import pytest

FILES = {
    "utils.py": "def build():\n    pass\ndef shared():\n    pass\n",
    "scripts/utils.py": "def shared():\n    pass\n",
    "src/tool/__init__.py": "",
    "src/tool/multiprocessing.py": "",
    "src/tool/data/__init__.py": "",
    "src/tool/data/rows.py": "",
    "lib/nets.py": "",
}


@pytest.mark.parametrize(
    ("module", "name", "folder", "expected"),
    [
        ("utils", "shared", "scripts", "scripts/utils.py"),
        ("utils", "build", "scripts", "utils.py"),
        ("utils", "missing", "scripts", "scripts/utils.py"),
        ("tool.data.rows", None, "scripts", "src/tool/data/rows.py"),
        (".rows", None, "src/tool/data", "src/tool/data/rows.py"),
        ("..", "data", "src/tool/data", "src/tool/__init__.py"),
        ("multiprocessing", None, "src/tool", None),
        ("nets", None, "scripts", "lib/nets.py"),
        ("nowhere", None, "scripts", None),
    ],
)
def test_an_import_is_resolved(database, module, name, folder, expected):
    target = database(FILES).modules.resolve(module, name, folder, folder)
    assert (target and target.file) == expected


def test_packages_run_from_the_outermost_inwards(database):
    packages = database(FILES).modules.packages_around("src/tool/data/rows.py")
    assert [each.file for each in packages] == ["src/tool/__init__.py", "src/tool/data/__init__.py"]


def test_an_import_in_a_function_does_not_run_with_its_file(database):
    plan = database({"a.py": "import b\ndef later():\n    import c\n", "b.py": "", "c.py": ""}).plan
    assert (plan["a.py"].imports, plan["c.py"].importers) == (["b.py"], ["a.py"])
