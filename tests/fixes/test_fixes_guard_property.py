"""Whatever a script is made of, a safe guard leaves its output as it was, under fork and under spawn."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

# Each sets up some state, and gives an expression over it. `{n}` keeps the names of two uses apart.
STEADY = {
    "seed": ("random.seed({n})\nskipped{n} = random.random()\ndrawn{n} = random.random()", "drawn{n}"),
    "own generator": ("rng{n} = random.Random(1)\nrng{n}.random()\nnext{n} = rng{n}.random()", "next{n}"),
    "sorted set": ("words{n} = sorted(set('a b c d e f'.split()))", "words{n}"),
    "alias": ("conf{n} = dict(data=dict(size=1))\npart{n} = conf{n}['data']\npart{n}['size'] = 2", "conf{n}"),
    "held list": ("inner{n} = []\nouter{n} = [inner{n}]\ninner{n}.append({n})", "outer{n}"),
    "settings object": ("settings.options.gain = {n} + 5", "settings.options.gain"),
    "settings function": ("settings.merge(level={n} + 7)", "settings.options.level"),
    "parameter": ("def fill{n}(target):\n    target.append(3)\nrows{n} = []\nfill{n}(rows{n})", "rows{n}"),
    "file": ("Path('in{n}').write_text('4')\ntext{n} = Path('in{n}').read_text()", "text{n}"),
    "closure": (
        "def make{n}(k):\n    return lambda: k[0]\nbox{n} = [1]\nget{n} = make{n}(box{n})\nbox{n}[0] = 2",
        "get{n}()",
    ),
    "class attribute": ("class Unit{n}:\n    size = 1\nUnit{n}.size = 9", "Unit{n}.size"),
    "printed, then changed": ("sizes{n} = [1]\nprint(sizes{n})\nsizes{n}.append(2)", "sizes{n}"),
    "environment": ("os.environ['UNIT{n}'] = 'cm'", "os.environ['UNIT{n}']"),
}  # fmt: skip
UNSTEADY = {
    "no seed": ("noise{n} = random.Random().random()", "noise{n}"),
    "set order": ("order{n} = [word for word in set('a b c d e f g h'.split())]", "order{n}"),
    "printed draw": ("g{n} = random.Random(1)\nprint(g{n}.random())\nx{n} = g{n}.random()", "x{n}"),
    "removed file": ("Path('t').write_text('4')\nt{n} = Path('t').read_text()\nos.remove('t')", "t{n}"),
    "new folder": ("seen{n} = os.path.exists('d{n}')\nos.mkdir('d{n}')", "seen{n}"),
    "loud builder": ("def build{n}():\n    print('building')\n    return 1\nb{n} = build{n}()", "b{n}"),
}  # fmt: skip
SETTINGS = """\
from types import SimpleNamespace

options = SimpleNamespace(gain=1, level=1)


def merge(**values):
    for name, value in values.items():
        setattr(options, name, value)
"""
START = """\
import multiprocessing, runpy, sys
multiprocessing.set_start_method(sys.argv.pop())
runpy.run_path("main.py", run_name="__main__")
"""


def script(seed):
    """Its text, and whether children read anything unsteady. Every ingredient leads one script."""
    chance, every = random.Random(seed), STEADY | UNSTEADY
    names = [list(every)[seed % len(every)], *chance.sample(list(STEADY), 2)]
    unread = chance.choice([name for name in UNSTEADY if name not in ("removed file", "new folder")])
    parts = [(name, True) for name in names] + [(unread, False)]
    chance.shuffle(parts)
    lines = ["import os, random", "from multiprocessing import Pool", "from pathlib import Path"]
    lines += ["import settings", ""]
    for n, (name, _) in enumerate(parts):
        lines += [f"# {name}", every[name][0].format(n=n), *chance.choice([[], [f"print('step {n}')"]]), ""]
    read = [every[name][1].format(n=n) for n, (name, is_read) in enumerate(parts) if is_read]
    steady = [every[name][1].format(n=n) for n, (name, _) in enumerate(parts) if name in STEADY]
    lines += ["def state(_):", f"    return [{', '.join(read)}]", "", "with Pool(1) as pool:"]
    lines += ["    seen = pool.map(state, [0])", f"print(seen == [state(0)], {', '.join(steady)})", ""]
    return "\n".join(lines), names[0] in UNSTEADY


def output(text, method, folder):
    folder.mkdir()
    (folder / "main.py").write_text(text)
    (folder / "settings.py").write_text(SETTINGS)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    command = [sys.executable, "-u", "-c", START, method]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60, check=True
    ).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="the script as it was needs fork")
@pytest.mark.parametrize("seed", range(len(STEADY) + len(UNSTEADY)))
def test_a_safe_guard_keeps_the_output(seed, project, fix_here, tmp_path_factory):
    text, is_unsteady = script(seed)
    project({"main.py": text, "settings.py": SETTINGS})
    result = fix_here()
    fixed = Path("main.py").read_text()
    if is_unsteady:
        assert fixed == text
        assert all(finding.fix_reason for finding in result.remaining.findings)
        return
    assert [finding.fix_reason for finding in result.remaining.findings] == []
    runs = tmp_path_factory.mktemp("runs")
    before = output(text, "fork", runs / "before")
    assert "True" in before
    assert output(fixed, "fork", runs / "fork") == before
    assert output(fixed, "spawn", runs / "spawn") == before
