"""A program keeps its finding, and its twin stays silent, however much harmless code surrounds the fault."""

import pytest

HEAD = """\
import logging
import multiprocessing as mp
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
"""
# A step that runs first, as it is in the faulty program and in its twin, and the step that it bears on.
FAULTS = {
    "TMP101": (
        "torch.ones(1).cuda()",
        "torch.ones(1)",
        'mp.get_context("fork").Process(target=on_gpu).start()',
    ),
    "TMP202": (
        'box["collate"] = lambda x: x',
        'box["collate"] = list',
        'list(DataLoader([1], num_workers=2, collate_fn=box["collate"]))',
    ),
    "TMP204": (
        'box["log"] = open("a.txt")',
        'box["log"] = "a.txt"',
        'mp.Process(target=print, args=(box["log"],)).start()',
    ),
    "TMP206": ('mp.set_start_method("fork")', "pass", 'mp.set_start_method("fork")'),
    "TMP601": (
        'box["leads"] = dist.get_rank() == 0',
        'box["leads"] = True',
        'box["leads"] and dist.barrier()',
    ),
}
CLEARED = {
    # The twin's first step takes away what would otherwise be a fault.
    "TMP202": ("pass", 'box["hook"] = None', "mp.Process(target=print, args=(box,)).start()"),
}


def program(first, last, *, before="", between="", helpers="", call="first(box)"):
    return f"""{HEAD}{helpers}
def on_gpu():
    torch.ones(1).cuda()
def first(box):
    {first}
def main():
    box = {{"hook": lambda: 1}}
{before}    {call}
{between}    {last}
if __name__ == "__main__":
    main()
"""


def long_chain(first, last):
    links = "".join(f"def step{n}(box):\n    step{n + 1}(box)\n" for n in range(60))
    return {
        "main.py": program(
            first, last, helpers=f"{links}def step60(box):\n    first(box)\n", call="step0(box)"
        )
    }


def many_helpers(first, last):
    helpers = "".join(f"def note{n}(text):\n    logging.info(text)\n" for n in range(450))
    calls = "".join(f"    note{n}('step')\n" for n in range(450))
    return {"main.py": program(first, last, helpers=helpers, before=calls, between=calls)}


def one_busy_helper(first, last):
    helpers = "def timed(action, *args):\n    logging.info('start')\n    return action(*args)\n"
    calls = "".join(f"    timed(print, {n})\n" for n in range(100))
    return {"main.py": program(first, last, helpers=helpers, before=calls, call="timed(first, box)")}


def long_set_up(first, last):
    helpers = "".join(f"def note{n}(text):\n    logging.info(text)\n" for n in range(200))
    helpers += (
        "def set_up(box):\n" + "".join(f"    note{n}('step')\n" for n in range(200)) + "    first(box)\n"
    )
    return {"main.py": program(first, last, helpers=helpers, call="set_up(box)")}


def many_modules(first, last):
    files = {f"parts/part{n}.py": f"from parts.part{n + 1} import first\n" for n in range(150)}
    files["parts/part150.py"] = f"{HEAD}def first(box):\n    {first}\n"
    return files | {
        "main.py": program(first, last, helpers="from parts import part0", call="part0.first(box)")
    }


def deep_inheritance(first, last):
    classes = "class Step0:\n    def run(self, box):\n        first(box)\n" + "".join(
        f"class Step{n + 1}(Step{n}):\n    def run(self, box):\n        super().run(box)\n" for n in range(20)
    )
    return {"main.py": program(first, last, helpers=classes, call="Step20().run(box)")}


def stacked_decorators(first, last):
    helpers = (
        "def logged(action):\n    def wrapper(*args):\n        return action(*args)\n    return wrapper\n"
    )
    helpers += "@logged\n" * 5 + "def step(box):\n    first(box)\n"
    return {"main.py": program(first, last, helpers=helpers, call="step(box)")}


@pytest.mark.parametrize(("code", "steps"), [*FAULTS.items(), *CLEARED.items()], ids=[*FAULTS, "cleared"])
@pytest.mark.parametrize(
    "pad",
    [
        long_chain,
        many_helpers,
        one_busy_helper,
        long_set_up,
        many_modules,
        deep_inheritance,
        stacked_decorators,
    ],
)
def test_padding_neither_loses_nor_invents_a_finding(project, places, pad, code, steps):
    faulty, repaired, last = steps
    found = []
    for first in (faulty, repaired):
        project(pad(first, last))
        found.append([place.rpartition(" ")[2] for place in places("--no-cache")])
    assert found == [[code], []]
