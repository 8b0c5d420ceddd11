"""A finding's help is for the case at hand."""

import pytest

from torchmp_lint import check

SEND = """
import multiprocessing, os, sqlite3, threading
{}
if __name__ == "__main__":
    multiprocessing.Pool(2).apply(print, [sent])
"""
SPAWN = """
import torch
def train({}): ...
if __name__ == "__main__":
    torch.multiprocessing.spawn(train, args=(1,), nprocs=2)
"""
DECORATED = """
def timed(function):
    def wrapper():
        return function()
    return wrapper
@timed
def sent(): ...
"""
CASES = {
    "a database": (SEND.format("sent = sqlite3.connect('a')"), "open it", "lock"),
    "a lock": (SEND.format("sent = threading.Lock()"), "make a new one", "open"),
    "a module": (SEND.format("sent = os"), "import the module", "open"),
    "a thread": (SEND.format("sent = threading.Thread()"), "keep it out", "open"),
    "a wrapper": (SEND.format(DECORATED), "functools.wraps", "module level"),
    "a function": (
        SEND.format("def make():\n def f(): ...\n return f\nsent = make()"),
        "module level",
        "wraps",
    ),
    "a class": (
        SEND.format("def make():\n class C: ...\n return C()\nsent = make()"),
        "constructor",
        "wraps",
    ),
    "no rank": (SPAWN.format("size"), "first parameter", "`args`"),
    "the rank alone": (SPAWN.format("local_rank"), "passes the rank itself", "first parameter"),
    "too few": (SPAWN.format("rank, size, seed"), "missing value", "first parameter"),
}


@pytest.mark.parametrize(("program", "fitting", "unfitting"), CASES.values(), ids=CASES)
def test_help_fits(write, program, fitting, unfitting):
    (finding,) = check([write({"main.py": program})]).findings
    assert fitting in finding.help
    assert unfitting not in finding.help
