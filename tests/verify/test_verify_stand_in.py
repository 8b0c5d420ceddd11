"""The stand-in behaves as CUDA does, on programs that have nothing to do with the fixtures."""

import json
import re
from pathlib import Path

import pytest

from torchmp_lint.verify.computer import is_installed, this_computer
from torchmp_lint.verify.runner import Conditions, run_program

pytestmark = pytest.mark.skipif(not is_installed("torch"), reason="needs torch")

PROGRAMS = Path(__file__).parent / "programs"
SCENARIOS = re.findall(r"^def (scenario_\w+)", (PROGRAMS / "device_scenarios.py").read_text(), re.MULTILINE)
POISONING = [
    "torch.ones(1).cuda()",
    "torch.ones(1).to('cuda')",
    "torch.ones(1).to(0)",
    "torch.ones(1, device='cuda')",
    "torch.nn.Linear(1, 1).cuda()",
    "torch.set_default_device('cuda'); torch.ones(1)",
    "cuda.FloatTensor([1])",
    "cuda.is_available()",
    "cuda.init()",
    "cuda.set_device(0)",
    "cuda.current_device()",
    "cuda.synchronize()",
    "cuda.get_device_name(0)",
    "cuda.get_device_capability(0)",
    "cuda.mem_get_info()",
    "cuda.current_stream()",
    "cuda.initial_seed()",
    "cuda.get_rng_state()",
    "cuda.Event().record()",
    "cuda.device(0).__enter__()",
    "cuda.is_bf16_supported()",
    "cuda.get_arch_list()",
    "cuda.reset_peak_memory_stats()",
    "cuda.memory_summary()",
    "torch.backends.cudnn.version()",
    "torch.autocast('cuda')",
    "torch.amp.GradScaler('cuda')",
    "torch.nn.DataParallel(torch.nn.ReLU())",
]
HARMLESS = [
    "torch.ones(1) + 1",
    "torch.device('cuda:0')",
    "torch.manual_seed(0)",
    "cuda.manual_seed_all(0)",
    "cuda.empty_cache()",
    "cuda.is_initialized()",
    "cuda.memory_allocated()",
    "cuda.Event()",
    "torch.set_default_device('cuda')",
    "torch.backends.cudnn.benchmark = True",
    "torch.nn.ReLU().cuda()",
    "list(torch.utils.data.DataLoader([1, 2]))",
]
# These are harmless only where NVML answers, as it does on a host with a GPU.
HARMLESS_WITH_NVML = [
    "cuda.device_count()",
    "import os; os.environ['PYTORCH_NVML_BASED_CUDA_CHECK'] = '1'; cuda.is_available()",
]


def printed_by(program, *arguments, simulated_gpus):
    conditions = Conditions("fork", simulated_gpus=simulated_gpus)
    run = run_program(PROGRAMS / program, conditions, arguments=arguments, timeout=900)
    assert run.clean, run.output
    return json.loads(next(line for line in run.output.splitlines() if line.startswith("{")))


def assert_poisoning(harmless, simulated_gpus):
    seen = printed_by("fork_poison.py", *POISONING, *harmless, simulated_gpus=simulated_gpus)
    assert seen == {**dict.fromkeys(POISONING, True), **dict.fromkeys(harmless, False)}


@pytest.fixture(scope="module")
def simulated():
    return printed_by("device_scenarios.py", simulated_gpus=2)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_holds_on_the_stand_in(simulated, scenario):
    assert simulated[scenario] is None, simulated[scenario]


def test_which_calls_poison_a_fork_on_the_stand_in():
    assert_poisoning(HARMLESS + HARMLESS_WITH_NVML, simulated_gpus=1)


def test_the_same_calls_poison_a_fork_in_a_cuda_build_of_torch():
    if not this_computer().cuda_build:
        pytest.skip("needs a CUDA build of torch, with or without a GPU")
    assert_poisoning(HARMLESS, simulated_gpus=0)


@pytest.mark.gpu
def test_the_scenarios_hold_on_real_gpus():
    if len(this_computer().gpus) < 2:
        pytest.skip("needs two GPUs")
    assert printed_by("device_scenarios.py", simulated_gpus=0) == dict.fromkeys(SCENARIOS)
