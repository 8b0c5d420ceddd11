"""A plain check promises what `--fix` does, and analyses the result only if it must."""

import pytest

from torchmp_lint import Settings
from torchmp_lint.engine import Checker, running
from torchmp_lint.fixes import mark_fixable

SETTINGS = Settings(cache=False, jobs=1)


def method(init, sent):
    return f"""
        import multiprocessing as mp
        import threading

        class Search:
            def __init__(self):
                self.held = {init}

            def score(self, x):
                return x

            def run(self):
                return mp.Pool(1).map({sent}, [1])

        if __name__ == "__main__":
            Search().run()
        """


def unguarded(top):
    return f"from launcher import in_child\n{top}\n\ndef read():\n    return VALUE\n\nin_child(read)\n"


# Each with the fixes that are promised, and whether that takes a second analysis.
CASES = {
    "a guard": (unguarded("VALUE = 3"), ["safe"], False),
    "a guard that would leave a value to chance": (
        unguarded("import random\nVALUE = random.random()"),
        [None],
        True,
    ),
    "a lambda that binds nothing": (method("1", "lambda x: x + 1"), ["safe"], False),
    "a lambda that binds a plain object": (method("1", "lambda x: self.score(x)"), ["safe"], False),
    "a lambda whose object holds a lock": (
        method("threading.Lock()", "lambda x: self.score(x)"),
        [None],
        True,
    ),
    "a lambda that clears the way for the guard": (
        """
        from launcher import in_child

        for power in (2, 3):
            in_child(lambda x: x**power, 2)
        """,
        ["unsafe", "unsafe"],
        True,
    ),
}


class CountingChecker(Checker):
    trials = 0

    def check(self, *arguments, overlays=None, **options):
        self.trials += bool(overlays)
        return super().check(*arguments, overlays=overlays, **options)


@pytest.mark.parametrize("case", CASES)
def test_the_marks_are_kept_by_the_fix(case, program, fix_here):
    text, expected, is_tried = CASES[case]
    program(text)
    checker = CountingChecker()
    marked = mark_fixable(checker.check(["."], SETTINGS), SETTINGS, paths=["."], checker=checker).findings
    assert [finding.fix for finding in marked] == expected
    assert bool(checker.trials) == is_tried
    assert set(fix_here(unsafe=True, write=False).fixed) == {finding for finding in marked if finding.fix}


SHARED = """\
from torch.utils.data import Dataset

class Images(Dataset):
    def __init__(self):
        file = open("images.bin", "rb")

        def load(index):
            return file.read(index)

        self.load = load
"""
USER = """\
from torch.utils.data import DataLoader
from shared import Images

if __name__ == "__main__":
    list(DataLoader(Images(), num_workers=2))
"""


@pytest.mark.parametrize("scripts", ["", "scripts/"])
def test_a_repair_that_fails_in_one_program_is_not_tried_in_the_others(project, monkeypatch, scripts):
    folder = project({"shared.py": SHARED, **{f"{scripts}run{number}.py": USER for number in range(4)}})
    checker, analysed, analyse = Checker(), set(), running.analyse_file
    result = checker.check([folder], SETTINGS)
    monkeypatch.setattr(running, "analyse_file", lambda data, file: analysed.add(file) or analyse(data, file))
    (finding,) = mark_fixable(result, SETTINGS, checker=checker).findings
    assert finding.fix is None and "TMP204" in finding.fix_reason
    assert len(analysed) == 1


def test_the_findings_that_one_repair_raises_are_tried_together(program, fix_here):
    held = ", ".join(f"lambda x: x + {number}" for number in range(12))
    program(method(f"[{held}]", "lambda x: self.score(x)"))
    checker = CountingChecker()
    marked = mark_fixable(checker.check(["."], SETTINGS), SETTINGS, paths=["."], checker=checker).findings
    assert ([finding.fix for finding in marked], checker.trials) == (["safe"], 2)
    assert fix_here().remaining.findings == ()
