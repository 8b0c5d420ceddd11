"""The values that the analysis infers. Each `reveal(value)` is followed by a comment that describes it."""

import textwrap

import pytest

from torchmp_lint import Settings, check
from torchmp_lint.analysis.core import containers, hooks
from torchmp_lint.analysis.core.values import (
    Class,
    Const,
    Dictionary,
    Function,
    Instance,
    PerRank,
    Sequence,
    Tensor,
    Union,
    Unknown,
)
from torchmp_lint.analysis.models import load_models

HEAD = """\
import contextlib, enum, functools, json, multiprocessing, os, sys, torch
multiprocessing.freeze_support(), multiprocessing.Process
"""


def describe(value):
    match value:
        case Const():
            return repr(value.value)
        case Union():
            return " | ".join(sorted(map(describe, value.options)))
        case PerRank():
            return f"{describe(value.first)} on rank 0, else {describe(value.other)}"
        case Dictionary():
            pairs = (f"{describe(key)}: {describe(each)}" for key, each in containers.entries(value))
            return f"{{{', '.join(pairs)}}}"
        case Sequence():
            items = containers.stored(value)
            return f"{value.kind}[{', '.join(map(describe, items.values))}{'' if items.exact else ', ...'}]"
        case Function() | Class():
            return value.qualname
        case Instance():
            return f"{value.cls.qualname if value.cls else value.kind} object"
        case Tensor():
            return f"tensor on {value.device.kind}"
    return "unknown" if isinstance(value, Unknown) else type(value).__name__


@pytest.fixture
def reveal(project, monkeypatch):
    """Check a script, and return the descriptions that its comments expect and those that were revealed."""
    load_models()
    call_unknown, revealed = hooks.call_unknown.run, {}

    def watch(m, callee, call):
        if isinstance(callee, Unknown) and callee.hint == "reveal":
            revealed.setdefault(call.site, describe(call.first))
        return call_unknown(m, callee, call)

    def run(script):
        text = HEAD + textwrap.dedent(script)
        assert check([project({"main.py": text})], Settings(cache=False)).problems == ()
        expected = [line.partition("  # ")[2] for line in text.splitlines() if "reveal(" in line]
        return expected, list(revealed.values())

    monkeypatch.setattr(hooks.call_unknown, "run", watch)
    return run


SCRIPTS = {
    "constants": """
        size = 2 * 3 + 1
        reveal(size)  # 7
        reveal(f"cuda:{size}")  # 'cuda:7'
        reveal(int("12"))  # 12
        reveal(input())  # unknown
    """,
    "branches": """
        mode = "fit" if sys.argv[1] else None
        reveal(mode)  # 'fit' | None
        if mode is not None:
            reveal(mode)  # 'fit'
    """,
    "containers": """
        first, *rest = 1, 2, 3
        reveal(first)  # 1
        reveal([each * 2 for each in (1, 2)])  # list[2, 4]
        reveal({**{"a": 1}, "b": (2,)})  # {'a': 1, 'b': tuple[2]}
    """,
    "a loop's else": """
        found = None
        for name in ("a", "b"):
            if name == "c":
                break
        else:
            found = "nothing"
        reveal(found)  # 'nothing'
    """,
    "finally": """
        def replaced():
            try:
                return 1
            finally:
                return 2
        def early(quick):
            state = "slow"
            try:
                if quick:
                    state = "quick"
                    return
            finally:
                reveal(state)  # 'quick' | 'slow'
            reveal(state)  # 'slow'
        early(sys.argv[1])
        reveal(replaced())  # 2
    """,
    "context managers": """
        steps = []
        @contextlib.contextmanager
        def around(name):
            steps.append(name)
            yield 5
            steps.append("left")
        with around("a") as given, contextlib.ExitStack() as stack:
            stack.callback(steps.append, "called back")
            reveal(given)  # 5
            reveal(steps)  # list['a']
        reveal(steps)  # list['a', 'called back', 'left']
    """,
    "match": """
        match {"size": (3, 4)}:
            case {"size": (1, _)}:
                width = None
            case {"size": (_, width)}:
                pass
        reveal(width)  # 4
    """,
    "enums": """
        class Mode(enum.Enum):
            FAST = enum.auto()
            SLOW = enum.auto()
        class Use(enum.Flag):
            CACHE = enum.auto()
            LOG = enum.auto()
            POOL = enum.auto()
        reveal(Mode(2))  # Mode.SLOW
        reveal(Mode[sys.argv[1]])  # Mode.FAST | Mode.SLOW
        reveal(Use.POOL.value)  # 4
        reveal(Use.LOG in Use.CACHE | Use.POOL)  # False
    """,
    "classes": """
        class Base:
            known = {}
            def __init_subclass__(cls, name):
                Base.known[name] = cls
            def __init__(self):
                self.__size = 1
        class Part(Base, name="part"):
            pass
        reveal(Base.known)  # {'part': Part}
        reveal(vars(Part()))  # {'_Base__size': 1}
        reveal(Part.__new__(Part))  # Part object
    """,
    "functions": """
        def logged(function):
            @functools.wraps(function)
            def wrapper():
                return function()
            return wrapper
        @logged
        def fit():
            return lambda: 1
        reveal(fit.__name__)  # 'fit'
        reveal(fit())  # fit.<locals>.<lambda>
    """,
    "ranks": """
        reveal(os.environ["RANK"])  # '0' on rank 0, else '1'
        reveal(int(os.getenv("LOCAL_RANK", 0)) == 0)  # True on rank 0, else False
    """,
    "loaded records": """
        rows = json.loads(sys.argv[1])
        for row in rows:
            row["ids"] = torch.tensor(row["ids"])
        reveal(rows[0].get("ids"))  # tensor on cpu
        reveal(rows[0]["text"])  # unknown
    """,
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_values_are_inferred_as_the_comments_say(reveal, script):
    expected, revealed = reveal(script)
    assert revealed == expected
