"""The forms that the repairs of datasets, modules, samplers and start methods take. The fixtures run them."""

from textwrap import dedent, indent

import pytest


def dataset(item, loop="for batch in loader:\n    print(batch)", options=""):
    return f"""\
import torch
from torch.utils.data import DataLoader, Dataset

device = torch.device("cuda")


class Items(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
{indent(item, " " * 8)}


if __name__ == "__main__":
    loader = DataLoader(Items(), num_workers=2{options})
{indent(loop, " " * 4)}
"""


def module(init, forward):
    return f"""\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
{indent(init, " " * 8)}

    def forward(self, x):
{indent(forward, " " * 8)}
"""


def sampled(body):
    return f"""\
from torch.utils.data import DataLoader, DistributedSampler
from tqdm import tqdm


def train(data, distributed):
{indent(body, " " * 4)}
"""


def spawned(parameters, arguments, more=""):
    return f"""\
import torch.multiprocessing as mp


def work({parameters}):
    print("working")


if __name__ == "__main__":
    size = 4
    mp.spawn(work, {arguments})
{more}"""


def forked(body, before=""):
    return f"""\
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor

import torch
{before}

def work(results=None):
    return torch.ones(1).cuda()


if __name__ == "__main__":
    torch.cuda.init()
{indent(body, " " * 4)}
"""


CALL_LAYERS = "for layer in self.layers:\n    x = layer(x)\nreturn x"

# Each program, with the texts that its repair must hold.
FIXED = {
    "only the moved part of a pair": (
        dataset(
            "image = torch.ones(3).to(device)\nreturn image / 255, index",
            "for step, (image, label) in enumerate(loader):\n    print(image, label)",
        ),
        ["image = torch.ones(3)\n", "        image = image.to(device)\n        print"],
    ),
    "a dict": (
        dataset('return {"x": torch.ones(3, device=device), "id": index}'),
        ["torch.ones(3),", 'batch["x"] = batch["x"].to(device)'],
    ),
    "a dtype stays in the dataset": (
        dataset("return torch.ones(3).to(device, torch.int64)"),
        ["torch.ones(3).to(torch.int64)", "batch = batch.to(device)"],
    ),
    "a loop that moves the batch already": (
        dataset("return torch.ones(3).cuda()", "for batch in loader:\n    print(batch.cuda())"),
        ["torch.ones(3)\n", "loader:\n        print(batch.cuda())"],
    ),
    "a tensor that is converted after it is set": (
        module("self.mean = torch.zeros(3)\nself.mean = self.mean.view(1, 3)", "return x - self.mean"),
        ['self.register_buffer("mean", torch.zeros(3), persistent=False)\n        self.mean = self.mean'],
    ),
    "a tensor that another method replaces": (
        module("self.mean = torch.zeros(3)", "return x - self.mean")
        + "\n    def place(self, device):\n        self.mean = self.mean.to(device)\n",
        ['register_buffer("mean", torch.zeros(3)', "self.mean = self.mean.to(device)"],
    ),
    "an annotated tensor": (
        module("self.mean: torch.Tensor = torch.zeros(3)", "return x - self.mean"),
        ['self.mean: torch.Tensor\n        self.register_buffer("mean"'],
    ),
    "a scaled parameter": (
        module("self.gain = nn.Parameter(torch.ones(3) + 1) * 0.1", "return x * self.gain"),
        ["nn.Parameter((torch.ones(3) + 1) * 0.1)"],
    ),
    "a list of parameters": (
        module("self.gains = [nn.Parameter(torch.ones(3)) for _ in range(2)]", "return x * self.gains[0]"),
        ["nn.ParameterList([nn.Parameter("],
    ),
    "a list of tensors": (
        module("self.grids = [torch.ones(3), torch.zeros(3)]", "return x + self.grids[1]"),
        ["x + self.grids[1].to(x.device)"],
    ),
    "layers that are appended": (
        module("self.layers = []\nfor _ in range(2):\n    self.layers.append(nn.Linear(3, 3))", CALL_LAYERS),
        ["self.layers = nn.ModuleList()\n"],
    ),
    "layers in pairs": (
        module(
            "self.pairs = [(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2)]",
            "for first, second in self.pairs:\n    x = second(first(x))\nreturn x",
        ),
        ["nn.ModuleList([nn.ModuleList((nn.Linear(3, 3), nn.Linear(3, 3))) for"],
    ),
    "a sampler that only distributed runs have": (
        sampled(
            "sampler = DistributedSampler(data) if distributed else None\n"
            "loader = DataLoader(data, sampler=sampler)\n"
            "for _ in range(3):\n    bar = tqdm(enumerate(loader))\n    for step, batch in bar:\n        pass"
        ),
        [
            'for epoch in range(3):\n        if hasattr(loader.sampler, "set_epoch"):\n'
            "            loader.sampler.set_epoch(epoch)\n        bar ="
        ],
    ),
    "epochs that nothing counts": (
        sampled(
            "loader = DataLoader(data, sampler=DistributedSampler(data))\n"
            "while True:\n    for batch in loader:\n        pass"
        ),
        ["loader.sampler.set_epoch(loader.sampler.epoch + 1)"],
    ),
    "a lambda that calls a global function": (
        "from torch.utils.data import DataLoader\n\n\ndef pad(rows):\n    return rows\n\n\n"
        "loader = DataLoader([1], num_workers=2, collate_fn=lambda rows: pad(rows))\n",
        ["collate_fn=pad)"],
    ),
    "a missing comma": (spawned("rank, size", "args=(size), nprocs=2"), ["args=(size,)"]),
    "a missing comma and no rank": (spawned("size", "args=size"), ["work(rank, size)", "args=(size,)"]),
    "a spawned function that is also called": (
        spawned("size", "args=(size,)", "    work(size)\n"),
        ["def work(size)", "def work_in_process(rank, *args):\n    work(*args)", "spawn(work_in_process,"],
    ),
    "a process with its queue": (
        forked("results = mp.Queue()\nmp.Process(target=work, args=(results,)).start()"),
        ['context = mp.get_context("spawn")\n    results = context.Queue()\n    context.Process('],
    ),
    "an executor": (
        forked("with ProcessPoolExecutor(2) as executor:\n    executor.submit(work)"),
        ['ProcessPoolExecutor(2, mp_context=mp.get_context("spawn"))'],
    ),
    "a pool that is imported by name": (
        forked("Pool(2).apply(work)", "from multiprocessing import Pool\n"),
        ["from multiprocessing import get_context\n", '    get_context("spawn").Pool(2)'],
    ),
    "a subclass of Process": (
        forked("Worker().start()", "\n\nclass Worker(mp.Process):\n    def run(self):\n        work()\n"),
        ['class Worker(mp.get_context("spawn").Process):'],
    ),
    "a pinned fork in a script without a guard": (
        dedent("""\
            import multiprocessing as mp

            import torch


            def work():
                torch.ones(1).cuda()


            torch.cuda.init()
            mp.get_context("fork").Process(target=work).start()
            """),
        ['if __name__ == "__main__":\n    torch.cuda.init()\n    mp.get_context("spawn").Process('],
    ),
    "a loss that the sender still needs": (
        dedent("""\
            import torch
            import torch.multiprocessing as mp


            def work(results, done):
                loss = torch.ones(3, requires_grad=True).sum()
                results.put({"loss": loss, "step": 1})
                loss.backward()
                done.wait()


            if __name__ == "__main__":
                mp.Process(target=work, args=(mp.Queue(), mp.Event())).start()
            """),
        [".sum()\n", '{"loss": loss.detach(), "step": 1}'],
    ),
}

LEFT_ALONE = {
    "the loader is handed on": dataset("return torch.ones(3).cuda()", "import engine\nengine.fit(loader)"),
    "the dataset computes on the device": dataset("return (torch.ones(3).cuda() * 2).cpu()"),
    "the item meets something else on the device": dataset("return torch.ones(3).cuda() - self.mean"),
    "a collate function reshapes the batch": dataset(
        "return torch.ones(3).cuda()", options=", collate_fn=list"
    ),
    "the attribute is an array first": module(
        "self.mean = [0.5] * 3\nself.mean = torch.tensor(self.mean)", "return x - self.mean"
    ),
    "a function is among the layers": module("self.layers = [nn.Linear(3, 3), torch.relu]", CALL_LAYERS),
    "layers are kept by number": module("self.layers = {1: nn.Linear(3, 3)}", "return self.layers[1](x)"),
    "a key is taken by Module": module(
        'self.layers = {"train": nn.Linear(3, 3)}', 'return self.layers["train"](x)'
    ),
    "the optimizer is given the layers by hand": module("self.layers = [nn.Linear(3, 3)]", CALL_LAYERS)
    + "\nnet = Net()\nparams = [*net.parameters(), *(p for m in net.layers for p in m.parameters())]\n",
    "the rank is passed twice": spawned("rank, size", "args=(0, size)"),
    "what the process is sent cannot be pickled": forked(
        'mp.get_context("fork").Process(target=lambda: work()).start()'
    ),
    "the child inherits a global queue": forked(
        "mp.Process(target=report).start()",
        "\nRESULTS = mp.Queue()\n\n\ndef report():\n    RESULTS.put(work().item())\n",
    ),
}


@pytest.mark.parametrize("case", FIXED)
def test_the_form_of_the_repair(case, project, fix_here):
    text, expected = FIXED[case]
    path = project({"main.py": text}) / "main.py"
    result = fix_here(unsafe=True)
    assert result.fixed and not result.remaining.findings
    for part in expected:
        assert part in path.read_text()


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_the_finding_stays(case, project, fix_here):
    project({"main.py": LEFT_ALONE[case]})
    result = fix_here(unsafe=True)
    assert result.remaining.findings
    assert (result.fixed, result.changes) == ((), ())
