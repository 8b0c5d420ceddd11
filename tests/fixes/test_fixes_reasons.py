"""What each repair of a closure, handle, buffer or sampler looks like, and why it is unsafe or withheld."""

import json
import random
from textwrap import dedent, indent

import pytest

from torchmp_lint.cli import main


def script(body, top=""):
    """`body` runs in a `main(scale)`, and sends its function with `in_child`."""
    return (
        f"from launcher import in_child\n{dedent(top)}\n\n\ndef main(scale):\n"
        f'{indent(dedent(body).strip(), "    ")}\n\n\nif __name__ == "__main__":\n    main(3)\n'
    )


def holder(init, more=""):
    top = f"import h5py\n\n\nclass Rows:\n    def __init__(self, paths):\n{indent(init, ' ' * 8)}\n{more}"
    return script('in_child(len, Rows(["a.h5"]))', top)


def buffered(value, more=""):
    return f"""\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.mask = {value}

    def forward(self, x):
        return x * self.mask
{more}"""


def sampled(body):
    return f"""\
from torch.utils.data import DataLoader, DistributedSampler


def train(data, done):
    loader = DataLoader(data, sampler=DistributedSampler(data))
{indent(body, "    ")}
"""


STACK = """
def first(function):
    def wrapper(x):
        return function(x)
    return wrapper

def second(function):
    def inner(x):
        return function(x)
    return inner

@first
@second
def work(x):
    return x
"""

# Each program, with its fix, a part of the reason, and texts that the result must hold.
CASES = {
    "a forwarding lambda": (
        script(
            "in_child(len, map(lambda x: x, []))\nin_child(lambda x: add(x, scale), 1)",
            "def add(x, y):\n    return x + y",
        ),
        ("safe", "", ["partial(add, y=scale)"]),
    ),
    "a method of the global generator is not sent": (
        script("in_child(lambda: random.random())", "import random"),
        ("safe", "", ["return random.random()"]),
    ),
    "identical lambdas": (
        script("in_child(len, [lambda x: x / 255, lambda x: 1 - x, lambda x: x / 255])"),
        ("safe", "", ["[divide_by_255, invert, divide_by_255]"]),
    ),
    "a comment after the colon": (
        script("in_child(\n    lambda x:  # pixels\n    x / 255,\n    1,\n)"),
        ("safe", "", ["    # pixels\n    return x / 255"]),
    ),
    "a global that a helper fills": (
        script(
            'fill(TABLE)\nin_child(lambda: TABLE["a"])', "TABLE = {}\ndef fill(table):\n    table.update(a=1)"
        ),
        ("safe", "", ["TABLE=TABLE"]),
    ),
    "a loop's variable in a lambda that is kept": (
        script("jobs = []\nfor k in range(scale):\n    jobs.append(lambda: k)\nin_child(len, jobs)"),
        ("unsafe", "`k` is bound early", []),
    ),
    "a variable that changes before the start": (
        script(
            "for k in range(2):\n    p = Process(target=lambda: k)\n    k += 1\n    p.start()",
            "from multiprocessing import Process",
        ),
        (None, "`k` is assigned afterwards", []),
    ),
    "a deep copy": (
        script(
            'rates = {}\nf = deepcopy(lambda: rates["a"])\nrates["a"] = 1\nin_child(f)',
            "from copy import deepcopy",
        ),
        ("unsafe", "`deepcopy` shares `rates`", []),
    ),
    **{
        f"a local subclass of {base}": (
            script(
                f"class Kept({base}):\n    def most(self):\n        return scale\nin_child(len, Kept())",
                "from collections import OrderedDict, deque",
            ),
            (None, "without `scale`", []),
        )
        for base in ("OrderedDict", "deque", "dict", "ValueError")
    },
    "a captured lock": (
        script("lock = Lock()\nin_child(lambda: bool(lock))", "from threading import Lock"),
        (None, "would cause TMP204", []),
    ),
    "a dict that numbers its keys": (
        script(
            "ids = defaultdict(lambda: len(ids))\nin_child(len, ids)", "from collections import defaultdict"
        ),
        ("unsafe", "`ids`", ["self[key] = len(self)"]),
    ),
    "a dict of counts": (
        script("in_child(len, defaultdict(lambda: 0))", "from collections import defaultdict"),
        ("safe", "", ["defaultdict(int)"]),
    ),
    "a named tuple": (
        script(
            'Pair = namedtuple("Pair", "a b")\nin_child(len, Pair(1, 2))',
            "from collections import namedtuple",
        ),
        ("safe", "", ['\nPair = namedtuple("Pair", "a b")\n']),
    ),
    "stacked decorators": (
        script("in_child(work, 1)", STACK),
        ("safe", "", ["wraps(function)\n    def wrapper", "wraps(function)\n    def inner"]),
    ),
    "a docstring": (
        script('def work():\n    """One.\n\n    Two.\n    """\nin_child(work)'),
        ("safe", "", ['\n    """One.\n\n    Two.\n    """\n']),
    ),
    "a file in one branch only": (
        holder('if input():\n    self.file = h5py.File(paths[0], "r")\nelse:\n    self.file = None'),
        ("unsafe", "`self.file`", ["self._file_path = None", "if self._file_path is not None and"]),
    ),
    "files that are appended": (
        holder('self.files = []\nfor path in paths:\n    self.files.append(h5py.File(path, "r"))'),
        ("unsafe", "`self.files`", ["self._files_paths.append(path)"]),
    ),
    "datasets that are appended": (
        holder('self.xs = []\nfor p in paths:\n    f = h5py.File(p, "r")\n    self.xs.append(f["x"])'),
        ("unsafe", "`self.xs`", ['[h5py.File(path, "r")["x"] for path in self._xs_paths]']),
    ),
    "files that are listed": (
        holder('self.files = [h5py.File("a.h5", "r"), h5py.File("b.h5", "r")]'),
        ("unsafe", "`self.files`", ['self._files_paths = ["a.h5", "b.h5"]']),
    ),
    "a helper that reads what the parent has set": (
        script(
            "TABLE.load()\nin_child(lambda: look(1))",
            "import maps\nTABLE = maps.new()\ndef look(x):\n    return TABLE[x]",
        ),
        ("unsafe", "`TABLE`", []),
    ),
    "files by name": (
        holder('self.files = {p: h5py.File(p + ".h5", "r") for p in paths}'),
        ("unsafe", "`self.files`", ['self._files_paths = {p: p + ".h5" for p in paths}']),
    ),
    "a dataset of a local file": (
        holder('file = h5py.File(paths[0], "r")\nself.x = file[paths[0][0]]\nself.size = len(file["y"])'),
        ("unsafe", "file`", ["self._x_key = paths[0][0]", 'len(self.file["y"])']),
    ),
    "a file that is closed at exit": (
        holder(
            'self.file = h5py.File(paths[0], "r")', "\n    def __del__(self):\n        self.file.close()\n"
        ),
        ("unsafe", "`self.file`", ["if self._file is not None:\n            self._file.close()"]),
    ),
    "a mask of literals": (buffered("torch.ones(3, dtype=torch.bool)"), ("safe", "", [])),
    "a mask that may differ between ranks": (
        buffered("torch.arange(size, dtype=torch.long)", "\n\nimport torch.distributed\n"),
        ("unsafe", "`mask` may differ between ranks", []),
    ),
    "an epoch that is counted from a checkpoint": (
        sampled("for turn in range(9):\n    epoch = done + turn\n    for batch in loader:\n        pass"),
        ("unsafe", "order", ["set_epoch(epoch)"]),
    ),
    "passes within an epoch": (
        sampled(
            "for epoch in range(9):\n    for turn in range(2):\n        for x in loader:\n            pass"
        ),
        ("unsafe", "order", ["set_epoch(epoch)"]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_repair_and_its_reason(case, program, fix_here):
    text, (applicability, reason, expected) = CASES[case]
    path = program(text) / "main.py"
    result = fix_here(unsafe=True)
    findings = (*result.fixed, *result.remaining.findings)
    assert {finding.fix for finding in findings} == {applicability}
    assert all(reason in f.fix_reason and bool(reason) == bool(f.fix_reason) for f in findings)
    for part in expected:
        assert part in path.read_text()


def test_the_reason_is_reported(program, capsys):
    program(CASES["a variable that changes before the start"][0])
    main(["--no-cache", "."])
    assert "= no fix: `k` is assigned afterwards" in capsys.readouterr().out
    main(["--no-cache", "--output-format", "json", "."])
    assert json.loads(capsys.readouterr().out)[0]["fix_reason"].startswith("`k` is assigned")


def test_a_notebook_with_a_broken_cell_is_fixed(project, fix_here):
    texts = ["def broken(:", buffered("torch.zeros(3)")]
    cells = [{"cell_type": "code", "metadata": {}, "source": text} for text in texts]
    path = project({"a.ipynb": json.dumps({"cells": cells, "metadata": {}, "nbformat": 4})}) / "a.ipynb"
    assert fix_here(unsafe=True).fixed
    broken, fixed = (cell["source"] for cell in json.loads(path.read_text())["cells"])
    assert broken == texts[0]
    assert 'register_buffer("mask"' in fixed


@pytest.mark.parametrize("seed", range(4))
def test_safe_fixes_keep_what_generated_closures_print(seed, program, fix_here, run):
    pick = random.Random(seed).choice
    blocks = []
    for number in range(6):
        value = pick(["size", "table['a']", "SETTINGS['a']", "box.a", "alias['a']", "turn"])
        function = pick(
            [
                f"f = lambda x: x * {value}",
                f"def f(x):\n    return x + {value}",
                f"f = lambda x: add(x, {value})",
            ]
        )
        change = pick(
            [
                "pass",
                "size += 1",
                "alias['a'] += 1",
                "bump(SETTINGS)",
                "setattr(box, 'a', 9)",
                "f = deepcopy(f)\nbump(table)",
            ]
        )
        body = f"{function}\n{change}\nin_child(f, 2)"
        start = "size, table, box = 2, {'a': 3}, Namespace(a=4)\nalias = table\nfor turn in range(1, 2):\n"
        blocks.append(f"def part_{number}():\n{indent(start + indent(body, '    '), '    ')}\n")
    top = "from argparse import Namespace\nfrom copy import deepcopy\nSETTINGS = {'a': 5}\n"
    top += "def add(x, y):\n    return x + y\ndef bump(table):\n    table['a'] += 1\n" + "".join(blocks)
    program(script("\n".join(f"part_{number}()" for number in range(6)), top))
    before = run("fork")
    assert before.clean, before.output
    result = fix_here()
    assert result.fixed
    assert run("fork").output == before.output
    if not result.remaining.findings:
        assert run("spawn").output == before.output


def test_a_lambda_in_a_file_that_is_loaded_by_path_is_left_alone(program, fix_here):
    program(
        """
        import importlib.util
        from launcher import in_child

        if __name__ == "__main__":
            spec = importlib.util.spec_from_file_location("options", "configs/base.py")
            options = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(options)
            in_child(options.scale, 2)
        # file: configs/base.py
        scale = lambda x: x / 255
        """
    )
    result = fix_here(unsafe=True)
    assert not result.changes
    [finding] = result.remaining.findings
    assert "loaded from its path" in finding.fix_reason
    assert "imported in the usual way" in finding.help
