"""What the main guard leaves outside, how it is laid out, and what it says when it is unsafe."""

from pathlib import Path

import pytest

POOL = "with Pool(1) as pool:\n    print(pool.map(work, [0]))\n"
GUARDED_POOL = "    with Pool(1) as pool:\n        print(pool.map(work, [0]))\n"
GUARD = 'if __name__ == "__main__":\n'
IMPORT = "from multiprocessing import Pool\n"
WORK = "def work(x):\n    return x\n"

LAYOUTS = {
    "comments go with their code, under one guard": (
        f"{IMPORT}\n# Data\nrows = list(range(4))\n\n\n{WORK}\n\n# Run\n{POOL}",
        f"{IMPORT}\n\n{WORK}\n\n{GUARD}    # Data\n    rows = list(range(4))\n\n    # Run\n{GUARDED_POOL}",
    ),
    "each cell keeps its marker and its own work": (
        f"{IMPORT}\n# %% hello\nprint(1)\n\n# %% helpers\n{WORK}\n# %% run\n{POOL}",
        f"{IMPORT}\n# %% hello\n{GUARD}    print(1)\n\n# %% helpers\n{WORK}\n# %% run\n{GUARD}{GUARDED_POOL}",
    ),
    "an earlier guard joins the new one": (
        f"{IMPORT}\n{GUARD}    print(1)\n\n\n{WORK}\n\n{POOL}",
        f"{IMPORT}\n\n{WORK}\n\n{GUARD}    print(1)\n\n{GUARDED_POOL}",
    ),
}
RISKS = {
    "an unlisted call": ("import nltk\nvalue = nltk.words()\n", "`nltk.words()`"),
    "a changed environment": ("import os\nvalue = os.getenv('A')\nos.environ['A'] = 'b'\n", "`environ`"),
    "a listing that changes": ("import os\nvalue = os.listdir()\nos.mkdir('new')\n", "`value`"),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_the_layout(case, project, fix_here):
    before, after = LAYOUTS[case]
    project({"main.py": before})
    fix_here()
    assert Path("main.py").read_text() == after


@pytest.mark.parametrize("case", RISKS)
def test_an_unsafe_guard_says_why(case, project, fix_here):
    set_up, named = RISKS[case]
    project({"main.py": f"{IMPORT}{set_up}def work(x):\n    return value\n{POOL}"})
    (finding,) = fix_here().remaining.findings
    assert finding.fix == "unsafe"
    assert named in finding.fix_reason
