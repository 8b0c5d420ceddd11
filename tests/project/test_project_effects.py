"""How effects spread from libraries to the code that refers to them."""

import pytest

from torchmp_lint.knowledge.effects import Effect

STARTER = "import multiprocessing\ndef start():\n    multiprocessing.Pool()\n"


@pytest.mark.parametrize(
    ("text", "starts"),
    [
        ("from lib import start as go\ndef run():\n    go()\n", True),
        ("from lib import *\ndef run():\n    start()\n", True),
        ("import lib\nSTEPS = [lib.start]\ndef run():\n    STEPS[0]()\n", True),
        ("import lib\ndef run(step=lib.start):\n    step()\n", True),
        ("import lib\ndef run():\n    again()\ndef again():\n    run()\n    lib.start()\n", True),
        ("import lib\ndef run(lib):\n    lib.start()\n", False),
        ("import lib\ndef run():\n    print('lib.start()')  # lib.start()\n", False),
        ("import lib\ndef run(step: lib.start):\n    pass\n", False),
    ],
)
def test_an_effect_follows_references_and_not_spelling(database, text, starts):
    effects = database({"lib.py": STARTER, "a.py": text}).effects("a.py", "run")
    assert bool(effects & Effect.STARTS) == starts


@pytest.mark.parametrize(
    ("decorator", "registers"),
    [
        ("TABLE = {}\ndef note(f):\n    TABLE['a'] = f\n", True),
        ("def put(table, f):\n    table['a'] = f\ndef note(f):\n    put({}, f)\n", True),
        (
            "def make():\n    table = {}\n    def add(f):\n        table['a'] = f\n    return add\n"
            "note = make()\n",
            True,
        ),
        ("def note(f):\n    return f\n", False),
    ],
)
def test_a_decorator_that_fills_a_table_acts_at_the_definition(database, decorator, registers):
    opened = database({"a.py": f"{decorator}@note\ndef run():\n    pass\n"})
    assert bool(opened.effects_at_definition("a.py", "run") & Effect.REGISTERS) == registers


def test_only_modules_that_act_run_on_import(database):
    files = {
        "a.py": "import b, lib\n",
        "b.py": "import c\n",
        "c.py": "import lib\nlib.start()\n",
        "lib.py": STARTER,
    }
    assert [file for file, _ in database(files).acting_imports("a.py")] == ["c.py"]
