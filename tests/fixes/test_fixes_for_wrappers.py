"""The forms that the repairs for wrapped models take, and when they are safe. The fixtures run them."""

from pathlib import Path
from textwrap import indent

import pytest

HEAD = """\
import sys

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.width = 3
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        return self.layer(x).mean()


if __name__ == "__main__":
"""
ALWAYS = "model = nn.DataParallel(Net())\n"
SOMETIMES = "model = Net()\nif sys.argv[1]:\n    model = nn.DataParallel(model)\n"
DDP = "model = nn.parallel.DistributedDataParallel(Net())\n"
LOSS = ALWAYS + "loss = model(torch.ones(4, 3))\n"
EITHER = 'getattr(model, "module", model)'


@pytest.mark.parametrize(
    ("set_up", "before", "after", "applicability"),
    [
        (ALWAYS + "model = model.eval()\n", "model.width += 1", "model.module.width += 1", "safe"),
        (SOMETIMES, "print(model.width)", f"print({EITHER}.width)", "safe"),
        (SOMETIMES, "print(model.module.width)", f"print({EITHER}.width)", "safe"),
        (
            SOMETIMES + "class Mean:\n    def keep(self):\n        self.module = 1\n",
            "model.width",
            f"{EITHER}.width",
            "unsafe",
        ),
        (DDP, "print(model.width)", "print(model.module.width)", "safe"),
        (DDP, "print(model.layer)", "print(model.module.layer)", "unsafe"),
        (SOMETIMES, 'print(f"{model.width}")', 'print(f"{model.width}")', None),
        (SOMETIMES, "print(model.eval().width)", "print(model.eval().width)", None),
        (LOSS, "(loss / 2).backward()", "(loss / 2).mean().backward()", "safe"),
        (LOSS, "if sys.argv[1]: loss.backward()", "if sys.argv[1]: loss.mean().backward()", "safe"),
        (
            LOSS + "scaler = torch.amp.GradScaler()\n",
            "scaler.scale(loss).backward()",
            "loss = loss.mean()\nscaler.scale(loss).backward()",
            "safe",
        ),
    ],
)
def test_the_repair_suits_every_path(set_up, before, after, applicability, project, fix_here):
    project({"main.py": HEAD + indent(f"{set_up}{before}\n", "    ")})
    result = fix_here(unsafe=True)
    assert [finding.fix for finding in (*result.fixed, *result.remaining.findings)] == [applicability]
    assert Path("main.py").read_text() == HEAD + indent(f"{set_up}{after}\n", "    ")


def test_a_helper_that_two_scripts_give_their_wrappers(project, fix_here):
    script = HEAD.replace("import sys", "from sizes import width") + indent(f"{ALWAYS}width(model)\n", "    ")
    project({"a.py": script, "b.py": script, "sizes.py": "def width(model):\n    return model.width\n"})
    assert [finding.code for finding in fix_here().fixed] == ["TMP407"]
    assert f"return {EITHER}.width" in Path("sizes.py").read_text()


def test_a_noqa_where_the_model_is_wrapped_silences_what_is_asked_of_it(project, fix_here):
    body = ALWAYS.replace("\n", "  # noqa: TMP407\n") + "print(model.width, model.layer)\n"
    project({"main.py": HEAD + indent(body, "    ")})
    result = fix_here()
    assert not result.fixed and not result.remaining.findings
