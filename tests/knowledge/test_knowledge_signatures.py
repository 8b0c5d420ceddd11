"""Every name in the facts exists in its library, with the positional parameters that the facts give it.

Run with `pytest -m libraries -rs tests/knowledge`, which lists the libraries that could not be imported.
"""

import pytest

from torchmp_lint.knowledge import builtin_knowledge

pytestmark = pytest.mark.libraries

KNOWLEDGE = builtin_knowledge()
NAMES = KNOWLEDGE.names_by_library()
NOT_IN_EVERY_VERSION = {
    "enum.StrEnum",
    "typing.override",
    "torch.npu",
    "torch_geometric.data.LightningDataset",
    "webdataset.Dataset",
    # torchmetrics offers these two shorter names only where torchvision is installed.
    "torchmetrics.detection.MeanAveragePrecision",
    "torchmetrics.image.FrechetInceptionDistance",
    "lightning.pytorch.Trainer.from_argparse_args",
}

PLACEHOLDERS = {"first", "second", "third", "storage"}
"""In a fact that serves several functions, these only hold a place."""


def spellings(name):
    """The name, and those that the aliases turn into it. Some names exist only under another spelling."""
    found = [name]
    for _ in range(2):
        found += [
            alias + each[len(target) :]
            for each in found
            for alias, target in KNOWLEDGE.aliases.items()
            if f"{each}.".startswith(f"{target}.")
        ]
    return list(dict.fromkeys(found))


def checked(library):
    """Of a pattern, the module that holds its names."""
    names = (name.rpartition(".")[0] if name.endswith(("*", "<import>")) else name for name in NAMES[library])
    return [name for name in dict.fromkeys(names) if name not in NOT_IN_EVERY_VERSION]


@pytest.fixture(scope="module")
def real(ask_libraries):
    names = {each for library in NAMES for name in checked(library) for each in spellings(name)}
    libraries = {name.partition(".")[0] for name in names}
    return ask_libraries("signatures.py", {"libraries": sorted(libraries), "names": sorted(names)})


def agrees(fact, parameters):
    if parameters is None or fact is None:
        return True
    renamed = [fact.options.get("spellings", {}).get(name, name) for name in parameters]
    ours = list(fact.parameters)
    if "*" in renamed:
        ours, renamed = ours[: renamed.index("*")], renamed[: renamed.index("*")]
    pairs = zip(ours, renamed, strict=False)
    return len(ours) <= len(renamed) and all(name == real or name in PLACEHOLDERS for name, real in pairs)


@pytest.mark.parametrize("library", NAMES)
def test_names_and_parameters_are_the_real_ones(real, library):
    if why := real["libraries"][library]:
        pytest.skip(f"{library} cannot be imported: {why}")
    wrong, broken = [], []
    for name in checked(library):
        answers = [real["names"][each] for each in spellings(name) if each in real["names"]]
        signatures = [answer["parameters"] for answer in answers if "parameters" in answer]
        fact = KNOWLEDGE.facts.get(name)
        if not signatures and "broken" in answers[0]:
            broken.append(f"{name} ({answers[0]['broken']})")
        elif not signatures:
            wrong.append(f"{name} does not exist")
        elif not any(agrees(fact, parameters) for parameters in signatures):
            wrong.append(f"{name} takes {signatures[0]}, not {list(fact.parameters)}")
    assert not wrong, "\n".join(wrong)
    if broken:
        pytest.skip(f"{len(broken)} names cannot be imported, such as {broken[0]}; the others agree")
