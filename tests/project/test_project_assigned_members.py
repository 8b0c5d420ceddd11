"""A class may assign any of its methods, as OpenFold does with `partialmethod`."""

import pytest

from torchmp_lint import Settings, check

BASES = ("torch.nn.Module", "torch.utils.data.Dataset", "threading.Thread", "mmengine.hooks.Hook", "object")
NAMES = (
    "__init__ __post_init__ __init_subclass__ __new__ __call__ __getitem__ __iter__ forward run before_run"
)


@pytest.mark.parametrize("base", BASES)
def test_the_rest_of_the_project_is_checked(project, base):
    classes = "".join(
        f"class Part{number}({base}):\n    {name} = functools.partialmethod(helper, 1)\n"
        f"class Child{number}(Part{number}):\n    def load(self):\n        return torch.ones(1).cuda()\n"
        for number, name in enumerate(NAMES.split())
    )
    head = "import functools, mmengine, threading, torch\ndef helper(self, n):\n    pass\n"
    project(
        {"parts.py": head + classes, "main.py": "from multiprocessing import Pool\nPool().map(len, [])\n"}
    )
    result = check(["."], Settings(cache=False))
    assert (result.problems, [each.code for each in result.findings]) == ((), ["TMP201"])
