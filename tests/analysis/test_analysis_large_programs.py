"""The savings that only large programs get must not change what is found in them."""

import pytest

from torchmp_lint import Settings, check
from torchmp_lint.analysis import budgeted
from torchmp_lint.analysis.core.events import Reason
from torchmp_lint.analysis.models.torch import candidates
from torchmp_lint.analysis.runner import Runner

FORKS = """\
import multiprocessing, torch
import lib
def work():
    torch.ones(1).cuda()
if __name__ == "__main__":
    multiprocessing.get_context("fork").Process(target=work).start()
"""
LONG_SET_UP = "class Part:\n    pass\n" + "parts = [Part() for _ in range(10)]\n" * 200


def library(innermost):
    """Forty modules, of which the last imports one that holds `innermost`."""
    files = {f"lib/part{number}.py": "SIZE = 1\n" for number in range(40)}
    files["lib/__init__.py"] = "".join(f"from lib.part{number} import SIZE\n" for number in range(40))
    return files | {"lib/part39.py": "from . import inner\nSIZE = 1\n", "lib/inner.py": innermost}


@pytest.mark.parametrize(
    ("innermost", "expected"),
    [
        ("import torch\nGPU = torch.cuda.is_available()\n", ["main.py:6:5: TMP101"]),
        (
            "import torch\ndef pick():\n    return torch.cuda.is_available()\nGPU = pick()\n",
            ["main.py:6:5: TMP101"],
        ),
        ("import torch\ndef pick():\n    return torch.cuda.is_available()\n", []),
    ],
)
def test_a_module_deep_in_a_large_library_acts_on_import(project, places, innermost, expected):
    project({"main.py": FORKS, **library(innermost)})
    assert places("--no-cache") == expected


@pytest.mark.parametrize(
    ("workers", "systems"),
    [
        ("2", "spawn (macOS, Windows) and forkserver"),
        ("0 if sys.platform == 'linux' else 2", "spawn (macOS, Windows):"),
        ("0 if sys.platform == 'win32' else 2", "spawn (macOS) and forkserver"),
    ],
)
def test_a_long_script_is_run_where_its_hazard_may_be(project, cli, workers, systems):
    loader = f"DataLoader([1], num_workers={workers}, collate_fn=lambda x: x)"
    head = "import sys\nfrom torch.utils.data import DataLoader\n"
    project({"main.py": f"{head}{LONG_SET_UP}if __name__ == '__main__':\n    {loader}\n"})
    assert f"fails under {systems}" in cli("--no-cache").out


@pytest.mark.parametrize(
    ("statement", "is_repeated"),
    [
        ("resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))", False),
        ("workers = hard", True),
        ("soft = 4", True),
        ("sys.exit()", True),
    ],
)
def test_a_platform_test_that_leaves_no_trace_costs_no_run(project, monkeypatch, statement, is_repeated):
    head = "import sys\nfrom torch.utils.data import DataLoader\nworkers = 2\nif sys.platform != 'win32':\n"
    block = f"    import resource\n    hard = resource.getrlimit(0)[1]\n    {statement}\n"
    root = project(
        {"main.py": f"{head}{block}if __name__ == '__main__':\n    DataLoader([1], num_workers=workers)\n"}
    )
    environments, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: environments.append(given[2]) or run(*given))
    check([root], Settings(cache=False, platforms=("linux", "windows"), start_methods=("spawn",)))
    assert (len(environments) > 1) is is_repeated


def platforms_run(root, monkeypatch):
    environments, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: environments.append(given[2]) or run(*given))
    check([root], Settings(cache=False, platforms=("linux", "windows", "macos"), start_methods=("spawn",)))
    return {each.platform for each in environments}


@pytest.mark.parametrize(
    ("test", "repeats"),
    [
        ("sys.platform == 'win32'", {"windows"}),
        ("platform.system() != 'Darwin'", {"macos"}),
        ("sys.platform.startswith('linux')", {"windows"}),
        ("NAME == 'win32'", {"windows", "macos"}),
    ],
)
def test_only_the_platforms_that_a_test_tells_apart_cost_a_run(project, monkeypatch, test, repeats):
    head = "import platform, sys\nfrom torch.utils.data import DataLoader\nNAME = 'linux'\n"
    head += "NAME = sys.platform\n" * ("NAME" in test)
    loader = f"DataLoader([1], num_workers=1 if {test} else 2)"
    root = project({"main.py": f"{head}if __name__ == '__main__':\n    {loader}\n"})
    assert platforms_run(root, monkeypatch) == {"linux", *repeats}


@pytest.mark.parametrize(
    ("loaders", "is_repeated"),
    [
        ("DataLoader([1], num_workers=0)", False),
        ("DataLoader([1], num_workers=0), DataLoader([2], num_workers=2)", False),
        ("DataLoader([1], num_workers=0 if has_gpu else 2)", True),
        ("DataLoader([1], num_workers=0) if has_gpu else DataLoader([1], num_workers=2)", True),
    ],
)
def test_a_loader_without_workers_costs_a_run_if_it_may_have_some(project, monkeypatch, loaders, is_repeated):
    head = "import torch\nfrom torch.utils.data import DataLoader\nhas_gpu = torch.cuda.is_available()\n"
    root = project({"main.py": f"{head}{many_calls(40)}if __name__ == '__main__':\n    busy(), {loaders}\n"})
    assert ("macos" in platforms_run(root, monkeypatch)) is is_repeated


@pytest.mark.parametrize(("call", "tried"), [("load(Plain())", 0), ("pass", 1)])
def test_candidate_datasets_are_tried_only_where_no_caller_knows_better(project, monkeypatch, call, tried):
    library = (
        "from torch.utils.data import DataLoader, Dataset\n"
        "class Plain(Dataset):\n    pass\n"
        "class Odd(Dataset):\n    def __init__(self):\n        self.step = lambda x: x\n"
        "def load(dataset):\n    return list(DataLoader(dataset, num_workers=2))\n"
    )
    script = f"from data import Plain, load\nif __name__ == '__main__':\n    {call}\n"
    root = project({"data.py": library, "main.py": script})
    trials, try_each = set(), candidates.try_each
    monkeypatch.setattr(candidates, "try_each", lambda m, start: trials.add(m.entry) or try_each(m, start))
    findings = check([root], Settings(cache=False)).findings
    assert (len(trials), [each.severity for each in findings]) == (tried, ["warning"] * tried)


def many_calls(count, body="pass"):
    """`busy()` makes this many calls, each of another function."""
    steps = "".join(f"def step{number}():\n    {body}\n" for number in range(count))
    return steps + "def busy():\n" + "".join(f"    step{number}()\n" for number in range(count))


TRAINER = """\
import sys, torch
from torch import nn
from work import busy
class Net(nn.Module):
    def forward(self, x):
        return x
    def export(self):
        pass
class Trainer:
    def __init__(self, model):
        self.model = model
    def fit(self):
        busy()
        self.save()
    def save(self):
        torch.save(self.model.export(), "last.pt")
if __name__ == "__main__":
    {before}
    Trainer(nn.DataParallel(Net())).fit()
"""


def test_a_long_step_does_not_hide_the_save_after_it(project, places):
    project({"main.py": TRAINER.format(before="pass"), "work.py": many_calls(150)})
    assert places("--no-cache") == ["main.py:16:20: TMP407"]


def test_a_long_set_up_does_not_hide_the_training(project, places):
    data = many_calls(1300, "torch.utils.data.DataLoader([1])")
    main = TRAINER.format(before="import data; data.busy()")
    project({"main.py": main, "work.py": many_calls(1), "data.py": f"import torch\n{data}"})
    assert places("--no-cache") == ["main.py:16:20: TMP407"]


@pytest.mark.parametrize(
    ("skipped", "expected"),
    [("torch.manual_seed(1)", ["main.py:6:15: TMP602"]), ("sampler.set_epoch(1)", [])],
)
def test_only_a_skipped_set_epoch_excuses_a_sampler(project, places, skipped, expected):
    main = """\
import torch
from torch.utils.data import DataLoader, DistributedSampler
import work
if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    sampler = DistributedSampler(range(9))
    for epoch in range(9):
        list(DataLoader(range(9), sampler=sampler))
    work.busy()
    work.last(sampler)
"""
    last = f"def last(sampler):\n    {skipped}\n"
    project({"main.py": main, "work.py": f"import torch\n{many_calls(1300, 'torch.manual_seed(1)')}{last}"})
    assert places("--no-cache") == expected


@pytest.mark.parametrize(("calls", "unfollowed"), [(100, 0), (1300, 1)])
def test_a_call_that_some_entry_has_followed_is_no_possible_boundary(project, calls, unfollowed):
    window = """\
from multiprocessing import Pool
from work import busy, load
class Window:
    def __init__(self):
        busy()
        load()
    def show(self):
        pass
    def export(self):
        Pool()
"""
    work = many_calls(calls, "torch.manual_seed(1)") + "def load():\n    return tools.Pool()\n"
    main = "from window import Window\nif __name__ == '__main__':\n    Window().show()\n"
    project(
        {"window.py": window, "work.py": f"import torch, tools\ntools = tools.get()\n{work}", "main.py": main}
    )
    labels = [each.label for each in check(["."], Settings(cache=False)).unfollowed]
    assert labels.count("possible boundary") == unfollowed


@pytest.mark.parametrize(
    ("exchanged", "expected"), [("loss", ["main.py:11:16: TMP603"]), ("next(model.parameters()).grad", [])]
)
def test_a_skipped_call_excuses_a_bypassed_wrapper_only_if_it_may_average(
    project, places, exchanged, expected
):
    main = """\
import torch
from torch import nn
import work
if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters())
    work.busy()
    for x in torch.ones(9, 2):
        optimizer.zero_grad()
        loss = model.module(x).sum()
        loss.backward()
        work.exchange(model, loss)
        optimizer.step()
"""
    exchange = f"def exchange(model, loss):\n    torch.distributed.all_reduce({exchanged})\n"
    project(
        {"main.py": main, "work.py": f"import torch\n{many_calls(1300, 'torch.manual_seed(1)')}{exchange}"}
    )
    assert places("--no-cache") == expected


def test_a_buffer_in_a_module_that_was_not_built_is_no_lost_state(project, places):
    main = """\
import torch
from torch import nn
from work import busy
class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))
    def forward(self, x):
        self.count += 1
        return x / self.count
def build():
    busy()
    return Norm()
if __name__ == "__main__":
    nn.DataParallel(build())(torch.ones(8))
"""
    project({"main.py": main, "work.py": many_calls(150)})
    assert places("--no-cache") == []


@pytest.mark.parametrize(("limit", "skipped"), [(20, ["merge.<locals>.walk"]), (100_000, [])])
def test_only_the_function_that_merges_much_is_cut_short(project, monkeypatch, limit, skipped):
    """Each call makes `walk` anew, and its callers merge nothing themselves."""
    main = """\
from torch.utils.data import DataLoader
def merge(table, flag):
    def walk():
        for key in (1, 2, 3):
            if flag:
                table["a"] = table["b"] = table["c"] = table["d"] = table["e"] = [key]
    walk()
def load(flag):
    merge({"a": 0, "b": 0, "c": 0, "d": 0, "e": 0}, flag)
if __name__ == "__main__":
    for flag in (input(), input("?"), open("x").read()):
        load(flag)
    DataLoader([1], num_workers=2)
"""
    monkeypatch.setattr(budgeted, "_JOINS", limit)
    works, run = [], Runner.run

    def recorded(*given):
        machine = run(*given)
        works.append(machine.work)
        return machine

    monkeypatch.setattr(Runner, "run", recorded)
    check([project({"main.py": main})], Settings(cache=False, jobs=1))
    skips = works[0].skips.values()
    assert [each.subject for each in skips if each.reason is Reason.BUDGET] == skipped


@pytest.mark.parametrize(("assigns", "expected"), [("global LEVELS; LEVELS = {}", []), ("pass", ["TMP205"])])
def test_a_skipped_function_may_set_a_childs_global_up(project, monkeypatch, assigns, expected):
    main = f"""\
import multiprocessing
LEVELS = None
def set_up():
    {assigns}
def work():
    set_up()
    return LEVELS["info"]
if __name__ == "__main__":
    LEVELS = dict(info=1)
    multiprocessing.Process(target=work).start()
"""
    follow = budgeted.Budgeted.follow

    def skip_set_up(self, m, function, *rest):
        return None if function.name == "set_up" else follow(self, m, function, *rest)

    monkeypatch.setattr(budgeted.Budgeted, "follow", skip_set_up)
    result = check([project({"main.py": main})], Settings(cache=False, jobs=1))
    assert [finding.code for finding in result.findings] == expected


def test_a_hook_that_is_called_by_name_is_followed_after_a_long_set_up(project):
    main = f"""\
from torch.utils.data import DataLoader
class Part:
    def __init__(self):
        pass
class Hook:
    def before_run(self):
        list(DataLoader([1], num_workers=2, collate_fn=self.collate))
class Runner:
    def __init__(self, hooks):
        self.hooks = hooks
        self.parts = [{", ".join(f"part{number}()" for number in range(120))}]
        self.call_hook("before_run")
    def call_hook(self, name):
        for hook in self.hooks:
            getattr(hook, name)()
{"".join(f"def part{number}(): return Part(){chr(10)}" for number in range(120))}
if __name__ == "__main__":
    hook = Hook()
    hook.collate = lambda batch: batch
    Runner([hook])
    DataLoader([1])
"""
    result = check([project({"main.py": main})], Settings(cache=False, jobs=1))
    assert [finding.code for finding in result.findings] == ["TMP202"]


def test_a_step_that_uses_up_the_overdraft_does_not_hide_the_first_loader(project, places):
    builders = "".join(f"def build{number}(): dist.barrier()\n" for number in range(1300))
    calls = "".join(f"    build{number}()\n" for number in range(1300))
    lib = f"""\
import torch.distributed as dist
from torch.utils.data import DataLoader
def train(collate):
    list(DataLoader([1], num_workers=2, collate_fn=collate))
{builders}def build_all():
{calls}"""
    main = "import lib\nif __name__ == '__main__':\n    lib.build_all()\n    lib.train(lambda batch: batch)\n"
    project({"main.py": main, "lib.py": lib})
    assert places("--no-cache") == ["main.py:4:15: TMP202"]


HELD_WRAPPER = """\
import sys, torch
from torch import nn
class Holder(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner
    def forward(self, x):
        return self.inner(x)
if __name__ == "__main__":
    busy()
    torch.distributed.init_process_group("gloo")
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    if input():
        model = Holder(nn.parallel.DistributedDataParallel(model))
    for x in torch.utils.data.DataLoader([1], num_workers=0 if torch.cuda.is_available() else 1):
        model(x).sum().backward()
        optimizer.step()
"""


def test_a_pass_that_a_later_run_leaves_out_is_not_taken_to_bypass_its_wrapper(project, places, monkeypatch):
    monkeypatch.setattr(budgeted, "_LARGE_RUN", 30)
    project({"main.py": many_calls(40) + HELD_WRAPPER})
    assert [each for each in places("--no-cache") if "TMP603" in each] == []


def test_nested_wrappers_of_datasets_are_not_followed_along_every_way(project, places):
    """There are 2**40 ways to the innermost dataset, so this ends only if most are left out."""
    head = (
        "import torch\n"
        "from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset\n"
        "class Pictures(Dataset):\n"
        "    def __getitem__(self, index):\n"
        "        return torch.ones(2).cuda()\n"
        "if __name__ == '__main__':\n"
        "    data = Pictures()\n"
    )
    layers = "    data = ConcatDataset([Subset(data, [0]), Subset(data, [1])])\n" * 40
    project({"main.py": f"{head}{layers}    list(DataLoader(data, num_workers=2))\n"})
    assert places("--no-cache") == ["main.py:5:16: TMP301"]
