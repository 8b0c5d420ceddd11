"""A finding's related lines name the process in which each step happens."""

import pytest

from torchmp_lint import check

CUDA_AT_MODULE_LEVEL = """\
import multiprocessing

import torch

HAS_GPU = torch.cuda.is_available()


def work():
    torch.ones(1).cuda()


if __name__ == "__main__":
    multiprocessing.get_context("{method}").Process(target=work).start()
"""


@pytest.mark.parametrize(("method", "process"), [("fork", "the parent"), ("forkserver", "the fork server")])
def test_cuda_is_said_to_start_in_the_process_that_forks(write, method, process):
    write({"train.py": CUDA_AT_MODULE_LEVEL.format(method=method)})
    (finding,) = check(["."]).findings
    (cause,) = (place for place in finding.related if place.role == "cause")
    assert f"starts CUDA in {process}" in cause.message


def test_a_collective_in_a_callee_shows_the_call_that_only_one_rank_makes(write):
    helpers = "import torch.distributed as dist\ndef wait():\n    dist.barrier()\ndef save():\n    wait()\n"
    main = (
        "def main():\n    dist.init_process_group()\n    if dist.get_rank() == 0:\n        save()\nmain()\n"
    )
    write({"train.py": helpers + main})
    (finding,) = check(["."]).findings
    notes = [(each.location.line, each.message) for each in finding.related]
    assert (finding.location.line, notes) == (3, [(9, "this call is made on rank 0 only")])


def test_each_of_two_classes_of_one_name_gets_the_config_that_names_it(write):
    dataset = "class Rows:\n    def __init__(self):\n        self.step = lambda x: x\n"
    dataset += "    def __getitem__(self, index):\n        return index\n"
    script = (
        "import hydra\nfrom torch.utils.data import DataLoader\n"
        "@hydra.main(config_path='conf', config_name='train')\n"
        "def main(cfg):\n    list(DataLoader(hydra.utils.instantiate(cfg.data), num_workers=2))\n"
        "if __name__ == '__main__':\n    main()\n"
    )
    files = {"policy/train.py": script, "policy/conf/train.yaml": "defaults:\n  - data: policy\n"}
    for name in ("policy", "other"):
        files[f"policy/readers/{name}.py"] = dataset
        files[f"policy/conf/data/{name}.yaml"] = f"_target_: readers.{name}.Rows\n"
    write(files)
    pairs = [(each.location.path.stem, each.related[0].location.path.stem) for each in check(["."]).findings]
    assert pairs == [("other", "other"), ("policy", "policy")]
