"""Keep the editor's diagnostics in step with what it has open."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from lsprotocol import types
from pygls.workspace import PositionCodec

from torchmp_lint.engine.garbage import collecting_by_hand
from torchmp_lint.server.buffers import Snapshot
from torchmp_lint.server.projects import Home, OpenProject, by_home
from torchmp_lint.settings import Settings


class Session:
    def __init__(
        self,
        settings: Settings,
        codec: PositionCodec,
        checkpoint: Callable[[], None],
        publish: Callable[[types.PublishDiagnosticsParams], None],
    ) -> None:
        self._new_project = partial(OpenProject, settings=settings, codec=codec, checkpoint=checkpoint)
        self._publish = publish
        self._projects: dict[Home, OpenProject] = {}
        self._published: dict[str, types.PublishDiagnosticsParams] = {}

    def project_of(self, uri: str) -> OpenProject | None:
        return next(
            (each for each in self._projects.values() if any(s.part.uri == uri for _, s in each.sheets())),
            None,
        )

    @collecting_by_hand()
    def check(self, snapshot: Snapshot) -> None:
        homes = by_home(snapshot)
        self._projects = {home: self._projects.get(home) or self._new_project(home) for home in homes}
        versions = {p.uri: p.version for buffer in snapshot.buffers for p in buffer.parts if p.is_python}
        for home, buffers in homes.items():
            for buffer in self._projects[home].check(buffers, snapshot.disk):
                self._update((part.uri for part in buffer.parts if part.is_python), versions)
        shown = {each.uri for project in self._projects.values() for each in project.shown}
        self._update(sorted({*versions, *shown, *self._published}), versions)

    def _update(self, uris: Iterable[str], versions: dict[str, int | None]) -> None:
        for uri in uris:
            shown = (each for project in self._projects.values() for each in project.shown)
            found = sorted((each.diagnostic for each in shown if each.uri == uri), key=_order)
            message = types.PublishDiagnosticsParams(uri, found, versions.get(uri))
            if message != self._published.get(uri):
                self._publish(message)
            self._published[uri] = message
            if not found and uri not in versions:
                del self._published[uri]


def _order(diagnostic: types.Diagnostic) -> tuple[types.Position, str]:
    return diagnostic.range.start, str(diagnostic.code)
