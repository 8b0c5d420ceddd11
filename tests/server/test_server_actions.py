"""Quick fixes, "fix all" and `noqa`, in scripts and in notebooks."""

import pytest

pytestmark = pytest.mark.asyncio
LAMBDA = "lambda batch: batch"
IMPORT = "from torch.utils.data import DataLoader\n"


def fixture_files(repository, case):
    folder = repository / "fixtures" / case / "bad"
    return {file.relative_to(folder).as_posix(): file.read_text("utf-8") for file in folder.rglob("*.py")}


def changed_by(cli, editor, files, *options):
    cli("--fix", *options)
    after = {name: (editor.folder / name).read_bytes().decode() for name in files}
    return {editor.uri(name): text for name, text in after.items() if text != files[name]}


async def test_a_quick_fix_makes_the_edits_of_the_command(start, project, cli, lambda_script):
    second = "    print(list(DataLoader([3], num_workers=2, collate_fn=lambda items: items[0])))"
    files = {"train.py": (lambda_script + second).replace("\n", "\r\n")}
    project({"train.py": ""})  # only the editor has the text
    editor = await start(workspace={})
    editor.open("train.py", files["train.py"])
    assert await editor.actions("train.py", 1) == []
    fix, _ = await editor.actions("train.py", 4)
    assert fix.title.startswith("Fix TMP202: ") and fix.is_preferred
    assert editor.applied(fix)[editor.uri("train.py")].count("lambda") == 1
    [everything] = await editor.actions("train.py", 1, only=["source.fixAll"])
    assert [each.kind for each in await editor.actions("train.py", 1, triggerKind=1)] == [everything.kind]
    assert (editor.folder / "train.py").read_text() == ""
    project(files)
    assert editor.applied(everything) == changed_by(cli, editor, files)


async def test_an_unsafe_fix_is_labelled_and_may_edit_a_closed_file(start, project, cli, repository):
    files = fixture_files(repository, "sampler-epoch-not-set/loader-factory-across-files")
    project(files)
    editor = await start()
    editor.open("loaders.py")
    [(_, line, _)] = await editor.marks("loaders.py")
    fix, _ = await editor.actions("loaders.py", line)
    assert fix.title.startswith("Unsafe fix for ") and not fix.is_preferred
    assert await editor.actions("loaders.py", line, only=["source.fixAll"]) == []
    edited = editor.applied(fix)
    assert edited.keys() - {editor.uri("loaders.py")}
    assert edited == changed_by(cli, editor, files, "--unsafe-fixes")


async def test_noqa_goes_where_it_works(start, project):
    editor = await start("--select", "TMP202")
    call = "list(DataLoader([1], num_workers=2, collate_fn=lambda b: "
    endings = {
        "b))\n": "b))  # noqa: TMP202\n",
        "b))  # type: ignore": "b))  # type: ignore  # noqa: TMP202",
        "b))  # noqa: E501 too long\n": "b))  # noqa: TMP202, E501 too long\n",
        "\\\n b))\n": "\\\n b))  # noqa: TMP202\n",
        "'''# noqa: E1\n'''))\n": "'''# noqa: E1\n'''))  # noqa: TMP202\n",
        "\n b))\n": "  # noqa: TMP202\n b))\n",
    }
    for number, (before, after) in enumerate(endings.items()):
        editor.open(name := f"a{number}.py", IMPORT + call + before)
        noqa = (await editor.actions(name, 2))[-1]
        assert editor.applied(noqa) == {editor.uri(name): IMPORT + call + after}
        editor.replace(name, call + before, call + after)
        assert await editor.codes(name) == []
        editor.close(name)


async def test_notebooks(start, project, split_program):
    project({"data/collate.py": split_program["data/collate.py"]})
    editor = await start("--select", "TMP202,TMP206,TMP401")
    model = "class Net(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
    model += "        self.mask = torch.ones(3)\n\n    def forward(self, x):\n        return x * self.mask"
    editor.open_notebook(
        "lab.ipynb",
        imports=f"%matplotlib inline\nimport torch\n{IMPORT}",
        md="# Notes (",
        loader=f"!ls\nlist(DataLoader(['🔥'], num_workers=2, collate_fn={LAMBDA}))",
        model=model,
        twice="import multiprocessing as mp\nmp.set_start_method('spawn')\nmp.set_start_method('spawn')",
        use="Net().cuda()(torch.ones(3).cuda())",
    )
    loader, net = "lab.ipynb#loader", "lab.ipynb#model"
    assert await editor.marks(loader) == [("TMP202", 2, LAMBDA)]
    assert await editor.codes(net) == ["TMP401"]

    noqa = (await editor.actions(loader, 2))[-1]
    assert editor.applied(noqa) == {editor.uri(loader): editor.texts[editor.uri(loader)] + "  # noqa: TMP202"}
    fix, _ = await editor.actions(net, 4)
    [(uri, text)] = editor.applied(fix).items()
    assert uri == editor.uri(net) and "self.register_buffer('mask'" in text
    [everything] = await editor.actions("lab.ipynb#imports", 1, only=["notebook.source.fixAll"])
    [(uri, text)] = editor.applied(everything).items()
    assert uri == editor.uri("lab.ipynb#twice") and "force=True" in text

    editor.replace(loader, "!ls\n", "!ls\nfor x in\n")
    assert await editor.marks(loader) == [("TMP001", 2, "for x in"), ("TMP202", 3, LAMBDA)]
    assert len(await editor.actions(net, 4)) == 2

    code = "from data.collate import build_collate\n"
    code += "list(DataLoader([1], 1, num_workers=2, collate_fn=build_collate()))"
    cell = editor.item("lab.ipynb#new", code)
    swap = {"start": 2, "deleteCount": 1, "cells": [{"kind": 2, "document": cell["uri"]}]}
    editor.change_cells(
        "lab.ipynb", structure={"array": swap, "didOpen": [cell], "didClose": [{"uri": editor.uri(loader)}]}
    )
    assert await editor.codes(loader) == []
    [shown] = await editor.diagnostics("data/collate.py")
    assert cell["uri"] in [each.location.uri for each in shown.related_information]


async def test_an_editor_that_resolves_actions_gets_each_edit_once_it_is_picked(
    start, project, cli, lambda_script
):
    files = {"train.py": lambda_script}
    project(files)
    editor = await start(
        textDocument={"codeAction": {"dataSupport": True, "resolveSupport": {"properties": ["edit"]}}}
    )
    assert editor.server.capabilities.code_action_provider.resolve_provider  # or it is never asked
    editor.open("train.py")
    fix, noqa, everything = await editor.actions("train.py", 4, triggerKind=1)
    assert (fix.edit, everything.edit, fix.is_preferred, bool(noqa.edit)) == (None, None, True, True)
    edits = [
        editor.applied(await editor.client.code_action_resolve_async(each)) for each in (fix, everything)
    ]
    editor.replace("train.py", LAMBDA, "None")
    assert (await editor.client.code_action_resolve_async(fix)).edit is None
    assert edits == [changed_by(cli, editor, files)] * 2
