"""Say which of some libraries can be imported, and give the positional parameters of dotted names."""

import importlib
import inspect
import json
from pathlib import Path


def why_not_importable(library):
    try:
        importlib.import_module(library)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


def resolve(dotted):
    path, *rest = dotted.split(".")
    found = importlib.import_module(path)
    for part in rest:
        path += f".{part}"
        found = getattr(found, part) if hasattr(found, part) else importlib.import_module(path)
    return found


def describe(dotted):
    """`parameters` is null where Python cannot tell, and ends in "*" if any further ones are taken."""
    try:
        found = resolve(dotted)
    except Exception as error:
        absent = getattr(error, "name", None) or ""
        is_missing = isinstance(error, AttributeError) or (absent and f"{dotted}.".startswith(f"{absent}."))
        return {"missing" if is_missing else "broken": f"{type(error).__name__}: {error}"}
    try:
        is_class = inspect.isclass(found) and inspect.isfunction(found.__init__)
        parameters = list(inspect.signature(found.__init__ if is_class else found).parameters.values())
    except (TypeError, ValueError):
        return {"parameters": None}
    positional = (each for each in parameters[is_class:] if each.kind <= each.VAR_POSITIONAL)
    return {"parameters": ["*" if each.kind == each.VAR_POSITIONAL else each.name for each in positional]}


if __name__ == "__main__":
    question = json.loads(Path("question.json").read_text())
    libraries = {library: why_not_importable(library) for library in question["libraries"]}
    names = {name: describe(name) for name in question["names"] if not libraries.get(name.partition(".")[0])}
    Path("answer.json").write_text(json.dumps({"libraries": libraries, "names": names}))
