"""An editor to test with: pytest-lsp's client, talking to a real `torchmp-lint server`."""

import asyncio
import re
import sys
from pathlib import Path

import pytest_asyncio
from lsprotocol import types
from pygls.protocol import default_converter
from pygls.uris import from_fs_path, to_fs_path
from pytest_lsp import ClientServerConfig, make_test_lsp_client

SERVER = (sys.executable, "-m", "torchmp_lint", "server")
UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
PATIENCE = 180
structure = default_converter().structure


class Editor:
    """Names are paths in the working folder, or else URIs. A cell is named `notebook.ipynb#id`."""

    def __init__(self, client, folder, encoding):
        self.client, self.folder, self.encoding = client, folder, encoding
        self.texts, self.versions, self.published, self.registered = {}, {}, [], []

    def uri(self, name):
        if "#" in name and ":" not in name:
            return f"vscode-notebook-cell:{self.folder}/{name}"
        return name if ":" in name else from_fs_path(str(self.folder / name))

    def send(self, method, **params):
        kind = types.METHOD_TO_TYPES[method][2]
        self.client.protocol.notify(method, structure(params, kind))

    async def ask(self, method, **params):
        kind = types.METHOD_TO_TYPES[method][2]
        answer = self.client.protocol.send_request_async(method, structure(params, kind))
        return await asyncio.wait_for(answer, PATIENCE)

    def item(self, name, text, language="python"):
        uri = self.uri(name)
        self.texts[uri], self.versions[uri] = text, 1
        return {"uri": uri, "languageId": language, "version": 1, "text": text}

    def open(self, name, text=None):
        text = (self.folder / name).read_bytes().decode() if text is None else text
        self.send("textDocument/didOpen", textDocument=self.item(name, text))

    def close(self, name):
        self.send("textDocument/didClose", textDocument={"uri": self.uri(name)})

    def open_notebook(self, name, **cells):
        """A cell whose id starts with "md" is Markdown."""
        items = [
            self.item(f"{name}#{id}", text, "markdown" if id.startswith("md") else "python")
            for id, text in cells.items()
        ]
        listed = [{"kind": 2 if i["languageId"] == "python" else 1, "document": i["uri"]} for i in items]
        notebook = {"uri": self.uri(name), "notebookType": "jupyter-notebook", "version": 1, "cells": listed}
        self.send("notebookDocument/didOpen", notebookDocument=notebook, cellTextDocuments=items)

    def change_cells(self, notebook, **cells):
        document = {"uri": self.uri(notebook), "version": 2}
        self.send("notebookDocument/didChange", notebookDocument=document, change={"cells": cells})

    def replace(self, name, old, new):
        """Sends only the range that changes, as editors do."""
        uri = self.uri(name)
        text, start = self.texts[uri], self.texts[uri].index(old)
        span = {"start": self._position(text[:start]), "end": self._position(text[:start] + old)}
        self.texts[uri] = text.replace(old, new, 1)
        self.versions[uri] += 1
        document, changes = {"uri": uri, "version": self.versions[uri]}, [{"range": span, "text": new}]
        if "#" in name:
            self.change_cells(
                name.partition("#")[0], textContent=[{"document": document, "changes": changes}]
            )
        else:
            self.send("textDocument/didChange", textDocument=document, contentChanges=changes)

    async def settle(self):
        """Code actions are answered only after the checks that came before them."""
        await self.actions("untitled:none", 0, only=["quickfix"])

    async def diagnostics(self, name):
        await self.settle()
        return next((list(p.diagnostics) for p in self.published[::-1] if p.uri == self.uri(name)), [])

    async def marks(self, name):
        """Each diagnostic's code, line from 1, and the text that it underlines."""
        found = await self.diagnostics(name)
        text = self._text(self.uri(name))
        return [(d.code, d.range.start.line + 1, text[slice(*self._offsets(text, d.range))]) for d in found]

    async def codes(self, name):
        return [each.code for each in await self.diagnostics(name)]

    async def actions(self, name, line, **context):
        at = {"line": max(line - 1, 0), "character": 0}
        offered = await self.ask(
            "textDocument/codeAction",
            textDocument={"uri": self.uri(name)},
            range={"start": at, "end": at},
            context={"diagnostics": [], "triggerKind": 2, **context},
        )
        return list(offered)

    def applied(self, action):
        """The new text of each document that an action edits, by its URI."""
        changes = dict(action.edit.changes or {})
        for change in action.edit.document_changes or ():
            assert change.text_document.version == self.versions.get(change.text_document.uri)
            changes[change.text_document.uri] = change.edits
        texts = {uri: self._text(uri) for uri in changes}
        for uri, edits in changes.items():
            for edit in reversed(edits):
                start, end = self._offsets(texts[uri], edit.range)
                texts[uri] = texts[uri][:start] + edit.new_text + texts[uri][end:]
        return texts

    def _text(self, uri):
        if uri in self.texts:
            return self.texts[uri]
        return Path(to_fs_path(uri)).read_bytes().decode("utf-8-sig")

    def _position(self, before):
        lines, (codec, size) = re.split("\r\n|\n", before), UNITS[self.encoding]
        return {"line": len(lines) - 1, "character": len(lines[-1].encode(codec)) // size}

    def _offsets(self, text, span):
        starts, (codec, size) = [0, *(end.end() for end in re.finditer("\n", text))], UNITS[self.encoding]
        for at in (span.start, span.end):
            before = text[starts[at.line] :].encode(codec)[: at.character * size].decode(codec)
            assert "\n" not in before
            yield starts[at.line] + len(before)


@pytest_asyncio.fixture
async def start(tmp_path):
    """Start a server on the working folder. `prelude` is Python that runs in the server's process first."""
    clients = []

    async def started(*options, encoding="utf-16", folders=("",), prelude="", **capabilities):
        def client_factory():
            client = make_test_lsp_client()
            handlers = client.protocol.fm.features
            handlers[types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS] = lambda params: editor.published.append(params)
            handlers[types.CLIENT_REGISTER_CAPABILITY] = lambda params: editor.registered.append(params)
            return client

        main = f"{prelude}\nimport sys, torchmp_lint.cli\nsys.exit(torchmp_lint.cli.main())"
        command = (sys.executable, "-c", main, "server") if prelude else SERVER
        client = await ClientServerConfig([*command, *options], client_factory).start()
        clients.append(client)
        editor = Editor(client, tmp_path, encoding)
        able = {
            "general": {"positionEncodings": [encoding]},
            "notebookDocument": {"synchronization": {}},
            "workspace": {"workspaceEdit": {"documentChanges": True}},
            "textDocument": {"hover": {"contentFormat": ["markdown"]}},
        }
        params = {
            "capabilities": able | capabilities,
            "workspaceFolders": [{"uri": editor.uri(folder), "name": folder} for folder in folders],
        }
        editor.server = await client.initialize_session(structure(params, types.InitializeParams))
        return editor

    yield started
    for client in clients:
        if client._server.returncode is None:
            await asyncio.wait_for(client.shutdown_session(), PATIENCE)
            assert client._server.returncode == 0
        await client.stop()
