"""Code actions: the edits of `--fix` for one finding or for a whole file, and `noqa`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lsprotocol import types

from torchmp_lint import fixes
from torchmp_lint.finding import Finding
from torchmp_lint.report.text import printable
from torchmp_lint.server.projects import OpenProject, Shown
from torchmp_lint.server.sheets import cell_texts
from torchmp_lint.server.text import Text
from torchmp_lint.source.file import decode, source_from_text
from torchmp_lint.source.noqa import silencing

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.torchmp-lint"
FIX_NOTEBOOK = f"notebook.{FIX_ALL}"
KINDS = (QUICK_FIX, FIX_ALL, FIX_NOTEBOOK)
_FIX_ALL_TITLE = "Apply all of torchmp-lint's safe fixes"


class _Change(NamedTuple):
    uri: str
    version: int | None
    edits: list[types.TextEdit]


class Actions:
    """Answers one request. A fix is tried and checked before its edit is given, which costs an analysis.

    For an editor that `resolves` actions, that waits until the user has picked one.
    """

    def __init__(self, project: OpenProject, *, takes_versions: bool, resolves: bool) -> None:
        self._resolves = resolves
        self._project = project
        self._takes_versions = takes_versions
        self.faults: list[str] = []
        """The internal errors of repairs."""

    def at(self, request: types.CodeActionParams) -> Iterator[types.CodeAction]:
        uri, span, only = request.text_document.uri, request.range, request.context.only
        found = [(each, each.finding) for each in self._project.shown if each.finding]
        here = [pair for pair in found if pair[0].uri == uri]
        if not only or _asks_for(only, QUICK_FIX):
            touched = [pair for pair in here if _shares_a_line(pair[0].diagnostic.range, span)]
            for offer in (self._quick_fix, self._noqa):
                yield from filter(None, (offer(*pair) for pair in touched))
        # An editor that asks as the cursor moves only wants to know whether to show its light bulb.
        is_menu = not only and request.context.trigger_kind != types.CodeActionTriggerKind.Automatic
        if is_menu and self._resolves:
            if any(each.fix == "safe" for each in self._foretell([finding for _, finding in here])):
                yield types.CodeAction(_FIX_ALL_TITLE, FIX_ALL, data={"uri": uri})
        elif is_menu or _asks_for(only, FIX_ALL):
            yield from self._fix_all([finding for _, finding in here], FIX_ALL)
        if _asks_for(only, FIX_NOTEBOOK):
            paths = {file.buffer.path for file, sheet in self._project.sheets() if sheet.part.uri == uri}
            yield from self._fix_all([f for _, f in found if f.location.path in paths], FIX_NOTEBOOK)

    def resolve(self, action: types.CodeAction, uri: str) -> types.WorkspaceEdit | None:
        """The edit of an action that was offered without one, if its findings are still as they were."""
        here = (each for each in self._project.shown if each.uri == uri)
        wanted = [(each.code, each.range) for each in action.diagnostics or ()]
        chosen = (
            each for each in here if not wanted or (each.diagnostic.code, each.diagnostic.range) in wanted
        )
        findings = [each.finding for each in chosen if each.finding]
        is_unsafe = action.kind == QUICK_FIX and not action.is_preferred
        return self._edit(self._propose(findings, unsafe=is_unsafe).changes) if findings else None

    def _quick_fix(self, shown: Shown, finding: Finding) -> types.CodeAction | None:
        edit = None
        if self._resolves:
            fixed = [each for each in self._foretell([finding]) if each.fix]
        else:
            result = self._propose([finding], unsafe=True)
            edit = self._edit(result.changes)
            fixed = list(result.fixed) if edit else []
        if not fixed:
            return None
        is_safe, reason = fixed[0].fix == "safe", fixed[0].fix_reason
        title = f"Fix {finding.code}" if is_safe else f"Unsafe fix for {finding.code}"
        title += f": {finding.help}" + (f" ({reason})" if reason else "")
        data = None if edit else {"uri": shown.uri}
        return types.CodeAction(
            printable(title), QUICK_FIX, [shown.diagnostic], is_safe, edit=edit, data=data
        )

    def _foretell(self, findings: Sequence[Finding]) -> list[Finding]:
        project = self._project
        return fixes.foretell(
            findings, project.paths, project.settings, overlays=project.overlays, checker=project.checker
        )

    def _fix_all(self, findings: Sequence[Finding], kind: str) -> Iterator[types.CodeAction]:
        if findings and (edit := self._edit(self._propose(findings, unsafe=False).changes)):
            yield types.CodeAction(_FIX_ALL_TITLE, kind, edit=edit)

    def _noqa(self, shown: Shown, finding: Finding) -> types.CodeAction | None:
        location = finding.location
        file = self._project.places.files[location.path]
        sheet = file.sheet(location.cell)
        if sheet.fault:
            return None
        down, back, text = silencing(source_from_text(location.path, file.overlay), location, finding.code)
        line = location.line - 1 + down
        at = sheet.shown.position(line, -back or None)
        change = _Change(sheet.part.uri, sheet.part.version, [types.TextEdit(types.Range(at, at), text)])
        title = f"Silence {finding.code} here with `noqa`"
        return types.CodeAction(title, QUICK_FIX, [shown.diagnostic], edit=self._workspace_edit([change]))

    def _propose(self, findings: Sequence[Finding], *, unsafe: bool) -> fixes.FixResult:
        project = self._project
        result = fixes.propose(
            findings,
            project.paths,
            project.settings,
            unsafe=unsafe,
            overlays=project.overlays,
            checker=project.checker,
        )
        self.faults += (problem.message for problem in result.remaining.problems)
        return result

    def _edit(self, changed: Sequence[fixes.FileChange]) -> types.WorkspaceEdit | None:
        """`None` if it would touch half-typed code, for it was made for the text that stands in for that."""
        places, changes = self._project.places, []
        for each in changed:
            after, file = decode(each.path, each.after), places.files.get(each.path)
            if file is None:
                before = Text(decode(each.path, each.before), places.codec)
                changes.append(_Change(each.path.as_uri(), None, before.edits_to(after)))
                continue
            texts = cell_texts(after) if file.buffer.is_notebook else [after]
            for sheet, text in zip(file.sheets, texts, strict=True):
                if edits := sheet.analysed.edits_to(text):
                    if sheet.fault:
                        return None
                    changes.append(_Change(sheet.part.uri, sheet.part.version, edits))
        return self._workspace_edit(changes) if changes else None

    def _workspace_edit(self, changes: Sequence[_Change]) -> types.WorkspaceEdit:
        """With versions, the editor refuses an edit to text that has changed since."""
        if not self._takes_versions:
            return types.WorkspaceEdit({uri: edits for uri, _, edits in changes})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(uri, version), edits)
                for uri, version, edits in changes
            ]
        )


def _asks_for(only: Sequence[str] | None, kind: str) -> bool:
    return any(f"{kind}.".startswith(f"{getattr(asked, 'value', asked)}.") for asked in only or ())


def _shares_a_line(first: types.Range, second: types.Range) -> bool:
    return first.start.line <= second.end.line and second.start.line <= first.end.line
