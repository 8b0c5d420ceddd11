"""The page that lists what is known of each library, so that users know what silence covers."""

from __future__ import annotations

import sys

from torchmp_lint.knowledge import Fact, Knowledge
from torchmp_lint.knowledge.effects import Effect

_INTRODUCTION = """\
# Libraries that are understood

The analysis reads your code, and never a library's. It knows what the names below do. Any other call is
taken to start no process and to return something that can be pickled, so silence says nothing about it.
[Settings](settings.md) can add your own launchers, loaders and unpicklable types.

A `*` stands for any ending. Other import paths of the same object are understood too. To compare these
facts with the real libraries, which it installs in a temporary environment, run this in a clone:

```console
$ pytest -m libraries -rs tests/knowledge
```

Set `TORCHMP_LINT_LIBRARIES_VENV` to use a virtual environment of your own instead.
"""
_ROLES = {
    Effect.LOADS: "Loaders",
    Effect.STARTS: "Start, set up or talk to processes",
    Effect.COLLECTIVE: "Collectives",
    Effect.RANK: "Give the rank",
    Effect.MAKES_DATASET: "Datasets and samplers",
    Effect.CUDA: "May use CUDA",
    Effect.MAKES_UNPICKLABLE: "Cannot be sent to, or shared with, every child",
    Effect.SETS_UP: "Change what a child inherits",
    Effect.MAKES_MODULE: "Modules",
    Effect.MAKES_TENSOR: "Make tensors",
}
_ON_IMPORT = "Importing it changes the process"
_OTHERS = "Followed, or known to be harmless"


def libraries_page(knowledge: Knowledge) -> str:
    by_library = knowledge.names_by_library()
    standard = [name for library in by_library if _is_standard(library) for name in by_library[library]]
    sections = {"The standard library": standard}
    sections |= {library: names for library, names in by_library.items() if not _is_standard(library)}
    lines = [_INTRODUCTION.rstrip()]
    for title, names in sections.items():
        lines += ["", f"## {title}", "", "| What is known | Names |", "|---|---|"]
        for role in (*_ROLES.values(), _ON_IMPORT, _OTHERS):
            if found := [name for name in names if _role(knowledge.facts[name]) == role]:
                lines.append(f"| {role} | {_listed(found)} |")
    return "\n".join(lines) + "\n"


def _is_standard(library: str) -> bool:
    # Not every Python has these two, and each must write the same page.
    return library in sys.stdlib_module_names or library in ("tomllib", "imp")


def _role(fact: Fact) -> str:
    if fact.kind in ("on_import", "nvml_import"):
        return _ON_IMPORT
    return next((role for effect, role in _ROLES.items() if fact.effects & effect), _OTHERS)


def _listed(names: list[str]) -> str:
    """Those of one module stand together, as in `os.{fork, getpid}`."""
    modules: dict[str, list[str]] = {}
    for name in dict.fromkeys(name.removesuffix(".<import>") for name in names):
        module, dot, last = name.rpartition(".")
        modules.setdefault(module + dot, []).append(last)
    return ", ".join(
        f"`{module}{members[0]}`" if len(members) == 1 else f"`{module}{{{', '.join(members)}}}`"
        for module, members in modules.items()
    )
