"""Faults, out-of-date checks and long sessions."""

import asyncio
import gc
import subprocess
import sys

import pytest
from pygls.exceptions import JsonRpcException
from pygls.workspace import PositionCodec

from torchmp_lint.server.buffers import Buffer, Part, Snapshot
from torchmp_lint.server.session import Session
from torchmp_lint.settings import Settings

FAULTY = """
import os
from torchmp_lint.engine import editing, running
analyse, walk = running._analyse_entry, editing.EditingChecker.walk
def noisy(database, runner, entry, *more):
    print("noise", flush=True), os.write(1, b"noise")
    1 / ("crash" not in database.tree.source(entry.file).text)
    return analyse(database, runner, entry, *more)
running._analyse_entry = noisy
editing.EditingChecker.walk = lambda *given: [][0] if os.path.exists("broken") else walk(*given)
"""
ENDLESS = """
import pathlib, time
from torchmp_lint.engine import running
analyse = running._analyse_entry
def endless(database, runner, entry, *more):
    while "endless" in database.tree.source(entry.file).text:
        pathlib.Path("running").touch()
        analyse(database, running._new_runner(database), entry, *more)
    return analyse(database, runner, entry, *more)
running._analyse_entry = endless
"""


@pytest.mark.asyncio
async def test_no_fault_ends_the_server_or_looks_like_a_pass(start, project, lambda_script, monkeypatch):
    monkeypatch.delenv("TORCHMP_LINT_DEBUG", raising=False)
    project({"train.py": lambda_script})
    editor = await start(prelude=FAULTY)
    editor.open("train.py", lambda_script + "crash = 1\n")
    [shown] = await editor.diagnostics("train.py")
    assert shown.code == "TMP003" and "ZeroDivisionError" in shown.message
    editor.replace("train.py", "crash", "calm")
    assert await editor.codes("train.py") == ["TMP202"]

    project({"broken": ""})
    editor.send("textDocument/didSave", textDocument={"uri": editor.uri("train.py")})
    assert await editor.codes("train.py") == ["TMP003"]
    (editor.folder / "broken").unlink()

    for body in (b"{not json", b"[]", b'{"jsonrpc": "2.0", "method": "textDocument/didOpen", "params": {}}'):
        editor.client.protocol.writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    with pytest.raises(JsonRpcException):
        await editor.client.protocol.send_request_async("no/such", {})
    unopened = {"uri": editor.uri("unopened.py"), "version": 2}
    editor.send("textDocument/didChange", textDocument=unopened, contentChanges=[{"text": ""}])
    assert await editor.actions("train.py", 999) == []
    editor.open("binary.py", "import torch\0\ud800")
    editor.open("file:///no%00where.py", "")
    assert await editor.codes("binary.py") == ["TMP001"]
    assert await editor.codes("train.py") == ["TMP202"]


@pytest.mark.asyncio
async def test_a_newer_edit_stops_the_older_check(start, project, lambda_script):
    project({"train.py": lambda_script})
    editor = await start(prelude=ENDLESS, window={"workDoneProgress": True})

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.02)

    editor.open("train.py", lambda_script + "endless = 1\n")
    await asyncio.wait_for(until((editor.folder / "running").exists), 180)
    await asyncio.wait_for(until(lambda: any(editor.client.progress_reports.values())), 180)
    editor.replace("train.py", "endless", "ending")
    assert await editor.codes("train.py") == ["TMP202"]
    assert [each.version for each in editor.published] == [2]

    # Nor does a check outlive the editor.
    (editor.folder / "running").unlink()
    editor.replace("train.py", "ending", "endless")
    await asyncio.wait_for(until((editor.folder / "running").exists), 180)
    editor.client._server.stdin.close()
    assert await asyncio.wait_for(editor.client._server.wait(), 180) == 1


def test_edits_leave_nothing_behind(project, lambda_script):
    """`benchmarks/editing.py --memory` measures the whole process over 1,000 edits."""
    path = project({"train.py": lambda_script}) / "train.py"
    counts = set()
    session = Session(
        Settings(), PositionCodec(), lambda: None, lambda sent: counts.add(len(sent.diagnostics))
    )

    def objects_after(versions):
        for version in versions:
            part = Part(path.as_uri(), version, f"{lambda_script}    name_{version} = {version}\n")
            session.check(Snapshot([Buffer(part.uri, path, (part,))], [], 0))
        gc.collect()
        return len(gc.get_objects())

    early = objects_after(range(50))
    assert objects_after(range(50, 150)) < early + 100
    assert counts == {1}


def test_other_commands_do_not_import_pygls(project, lambda_script):
    project({"train.py": lambda_script})
    code = "import sys, torchmp_lint.cli; torchmp_lint.cli.main([]); print('pygls' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith(
        "False\n"
    )
