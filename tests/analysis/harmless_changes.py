"""Changes to a program that alter nothing it does. Each takes and returns `{path: text}`."""

import ast
import re

import libcst as cst

_FILLER = cst.parse_statement("logging.getLogger(__name__).debug('step %d of %s', 1, 'many')")


def renamed(files):
    """Give each top-level function and class a name that hints at something that it is not."""
    names = {
        node.name
        for text in files.values()
        for node in ast.parse(text).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    # A name that is also a module, an attribute, a keyword or a string's text may not be the project's own.
    stems = {part.removesuffix(".py") for path in files for part in path.split("/")}
    text = "\n".join(files.values())
    own = [
        name for name in names - stems if not re.search(rf"[.'\"]{name}\b|\b{name}=|    def {name}\b", text)
    ]
    pattern = re.compile(rf"\b(?:{'|'.join(own) or '(?!)'})\b")
    return {path: pattern.sub(r"is_\g<0>_version_available", text) for path, text in files.items()}


class _Padder(cst.CSTTransformer):
    def leave_FunctionDef(self, original, function):
        if not isinstance(function.body, cst.IndentedBlock):
            return function
        lines = [cst.parse_statement("import logging"), *[_FILLER] * 25, *function.body.body]
        return function.with_changes(body=function.body.with_changes(body=lines))


def padded(files):
    """Start each function with twenty-five lines of logging."""
    return {path: cst.parse_module(text).visit(_Padder()).code for path, text in files.items()}


def in_a_package(files):
    """Move the program into `app/`, among thirty more modules, to be run with `python -m app.main`."""
    modules = {path.split("/")[0].removesuffix(".py") for path in files}

    def moved(text):
        for module in modules:
            text = re.sub(rf"^(\s*)from {module}\b", rf"\1from app.{module}", text, flags=re.MULTILINE)
            text = re.sub(rf"^(\s*)import {module}\b(?!\.)", rf"\1from app import {module}", text, flags=re.M)
        return text

    extra = {f"app/part{number}.py": "SIZE = 1\n" for number in range(30)}
    init = "".join(f"from app import part{number}\n" for number in range(30))
    return {f"app/{path}": moved(text) for path, text in files.items()} | extra | {"app/__init__.py": init}
