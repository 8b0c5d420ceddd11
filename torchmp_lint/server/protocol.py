"""The messages that the server answers. They are handled at once; all that takes time goes to the worker."""

from __future__ import annotations

import asyncio
import contextlib
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, BinaryIO, TypeVar

from lsprotocol import types
from pygls.capabilities import get_capability  # type: ignore[attr-defined]
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from torchmp_lint.report.text import printable
from torchmp_lint.server.actions import KINDS, Actions
from torchmp_lint.server.buffers import Snapshot, snapshot
from torchmp_lint.server.diagnostics import SOURCE
from torchmp_lint.server.hover import hover
from torchmp_lint.server.session import Session
from torchmp_lint.server.text import split_lines
from torchmp_lint.server.worker import Worker
from torchmp_lint.settings import Settings
from torchmp_lint.source.config_file import CONFIG_SUFFIXES
from torchmp_lint.source.walk import SUFFIXES
from torchmp_lint.version import __version__

Answer = TypeVar("Answer")
_WATCHED = [f"**/*{suffix}" for suffix in (*SUFFIXES, *CONFIG_SUFFIXES, ".cfg")] + ["**/.gitignore"]
_QUIET_SECONDS = 1.0
"""A check that takes longer shows in the editor's status line."""


def serve(settings: Settings, reader: BinaryIO, writer: BinaryIO) -> int:
    """Returns the exit status, which the protocol wants to be 1 unless a shutdown was asked for."""
    # pygls would also count form feeds as line ends, and so apply an edit to the wrong line.
    TextDocument.lines = property(lambda document: split_lines(document.source))  # type: ignore[assignment, method-assign]
    server = _Server(settings)
    server.start_io(reader, writer)
    return 0 if server.is_shut_down else 1


class _Server(LanguageServer):
    def __init__(self, settings: Settings) -> None:
        notebooks = types.NotebookDocumentFilterWithNotebook("*", [types.NotebookCellLanguage("python")])
        super().__init__(
            SOURCE, __version__, notebook_document_sync=types.NotebookDocumentSyncOptions([notebooks], True)
        )
        self.is_shut_down = False
        self._settings = settings
        self._worker = Worker()
        self._disk = 0
        self._check: asyncio.Future[None] | None = None
        self._snapshot = Snapshot((), (), 0)
        self._watcher: asyncio.Task[None] | None = None

        self._on(types.INITIALIZED, self._watch_files)
        self._on(types.SHUTDOWN, self._shut_down)
        for method in (types.TEXT_DOCUMENT_DID_CHANGE, types.NOTEBOOK_DOCUMENT_DID_CHANGE):
            self._on(method, self._edited)
        for method in (
            types.TEXT_DOCUMENT_DID_OPEN,
            types.TEXT_DOCUMENT_DID_CLOSE,
            types.NOTEBOOK_DOCUMENT_DID_OPEN,
            types.NOTEBOOK_DOCUMENT_DID_CLOSE,
        ):
            self._on(method, self._opened_or_closed)
        for method in (
            types.TEXT_DOCUMENT_DID_SAVE,
            types.NOTEBOOK_DOCUMENT_DID_SAVE,
            types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
            types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS,
            types.WORKSPACE_DID_CHANGE_CONFIGURATION,
        ):
            self._on(method, self._disk_changed)
        self._on(types.TEXT_DOCUMENT_HOVER, self._hover)
        offered = types.CodeActionOptions(KINDS, resolve_provider=True)
        self._on(types.TEXT_DOCUMENT_CODE_ACTION, self._code_actions, offered)
        self._on(types.CODE_ACTION_RESOLVE, self._resolve)

    def _on(self, method: str, handler: Callable[[Any], object], options: object = None) -> None:
        # pygls sets attributes on a handler, which a bound method does not allow.
        self.feature(method, options)(partial(handler))

    def _can(self, capability: str) -> bool:
        return bool(get_capability(self.client_capabilities, capability))

    @cached_property
    def _session(self) -> Session:
        codec, publish = self.workspace.position_codec, self.text_document_publish_diagnostics
        return Session(self._settings, codec, self._worker.checkpoint, publish)

    def _watch_files(self, _: object) -> None:
        if self._can("workspace.did_change_watched_files.dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions(
                [*map(types.FileSystemWatcher, _WATCHED)]
            )
            watching = types.Registration(SOURCE, types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.client_register_capability(types.RegistrationParams([watching]))

    def _shut_down(self, _: object) -> None:
        self.is_shut_down = True
        self._worker.cancel_all()

    def _edited(self, params: Any) -> None:
        self._worker.cancel_all()
        self._start_check((getattr(params, "text_document", None) or params.notebook_document).uri)

    def _opened_or_closed(self, params: object) -> None:
        self._disk += 1
        self._edited(params)

    def _disk_changed(self, _: object) -> None:
        """This cancels nothing, or a program that keeps writing its logs would keep any check from ending."""
        self._disk += 1
        self._start_check()

    def _start_check(self, edited: str = "") -> None:
        # Each check takes the newest state, so those that queue up behind one find nothing left to do.
        self._snapshot = snapshot(self.workspace, edited, self._disk)
        session = self._session
        self._check = asyncio.ensure_future(self._worker.run(lambda: session.check(self._snapshot)))
        self._check.add_done_callback(self._checked)
        if self._can("window.work_done_progress") and (self._watcher is None or self._watcher.done()):
            self._watcher = asyncio.ensure_future(self._show_progress())

    def _checked(self, check: asyncio.Future[None]) -> None:
        # pygls keeps a future for each notification that it has handled, so one for each keystroke.
        futures = self.protocol._request_futures
        for key in [key for key, future in futures.items() if future.done()]:
            del futures[key]
        if not check.cancelled() and (error := check.exception()):
            self._show_error(f"internal error, please report it: {type(error).__name__}: {error}")

    async def _settled(self) -> None:
        while self._check and not self._check.done():
            await asyncio.wait([self._check])

    async def _settles_soon(self) -> bool:
        try:
            await asyncio.wait_for(self._settled(), _QUIET_SECONDS)
        except asyncio.TimeoutError:
            return False
        return True

    async def _show_progress(self) -> None:
        if await self._settles_soon():
            return
        with contextlib.suppress(JsonRpcException):  # the editor may decline
            token = str(uuid.uuid4())
            await self.window_work_done_progress_create_async(types.WorkDoneProgressCreateParams(token))
            self.progress(types.ProgressParams(token, types.WorkDoneProgressBegin("Checking")))
            await self._settled()
            self.progress(types.ProgressParams(token, types.WorkDoneProgressEnd()))

    def _show_error(self, message: str) -> None:
        self.window_show_message(
            types.ShowMessageParams(types.MessageType.Error, printable(f"{SOURCE}: {message}"))
        )

    async def _hover(self, params: types.HoverParams) -> types.Hover | None:
        # Editors wait for every server's answer, so a long check must not hold this one up.
        await self._settles_soon()
        project = self._session.project_of(params.text_document.uri)
        return hover(project, params.text_document.uri, params.position) if project else None

    async def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        return await self._ask(params.text_document.uri, lambda actions: list(actions.at(params))) or []

    async def _resolve(self, action: types.CodeAction) -> types.CodeAction:
        uri = action.data.get("uri") if isinstance(action.data, dict) else None
        if action.edit is None and isinstance(uri, str):
            action.edit = await self._ask(uri, lambda actions: actions.resolve(action, uri))
            if action.edit is None:
                self._show_error("nothing was changed: the fix does not hold for the code as it is now")
        return action

    async def _ask(self, uri: str, question: Callable[[Actions], Answer]) -> Answer | None:
        def answer() -> Answer | None:
            project = self._session.project_of(uri)
            if project is None:
                return None
            lazy = get_capability(
                self.client_capabilities, "text_document.code_action.resolve_support.properties"
            )
            actions = Actions(
                project,
                takes_versions=self._can("workspace.workspace_edit.document_changes"),
                resolves="edit" in (lazy or ()) and self._can("text_document.code_action.data_support"),
            )
            found = question(actions)
            for fault in actions.faults:
                self._show_error(fault)
            return found

        return await self._worker.run(answer)
