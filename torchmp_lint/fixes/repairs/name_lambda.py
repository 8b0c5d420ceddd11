"""Turn a lambda into a module-level `def`, and bind what it captured with `functools.partial`."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from torchmp_lint.finding import Finding
from torchmp_lint.fixes.draft import Draft
from torchmp_lint.fixes.edits import Declined, Edit, Repair
from torchmp_lint.fixes.syntax import layout
from torchmp_lint.fixes.syntax.captures import (
    Captures,
    are_settled,
    bind,
    binds_by_position,
    captures,
    drop_spent_imports,
    import_line,
    require_movable,
    require_no_name_asked,
)
from torchmp_lint.fixes.syntax.linking import new_global
from torchmp_lint.fixes.syntax.module import ParsedModule, snake_case
from torchmp_lint.fixes.syntax.passing import Passing, ways_to_pass
from torchmp_lint.fixes.syntax.tree import (
    children,
    dotted,
    find,
    is_constant,
    last_name,
    only_statement,
    parameters,
    string_value,
)

_NAME_FOR_KEYWORD = {
    "collate_fn": "collate",
    "worker_init_fn": "init_worker",
    "initializer": "init_worker",
    "target": "run_worker",
    "lr_lambda": "lr_factor",
}
_NAME_FOR_CALL = {
    "spawn": "run_worker",
    "start_processes": "run_worker",
    "Process": "run_worker",
    "LambdaLR": "lr_factor",
}
_TASK = re.compile(r"(star|i)?map(_async|_unordered)?|apply(_async)?|submit|put|send")


def repairs(finding: Finding, draft: Draft) -> Iterator[Repair]:
    module, function = draft.at(finding.location, cst.Lambda)
    require_movable(module, function)
    if find(function.body, cst.Yield):
        raise Declined("it is a generator")
    found = captures(module, function, [function.body])
    for passing in ways_to_pass(draft, module, function, found):
        rewrite = _Rewrite(draft, module, function, found, passing)
        repair = rewrite.repair()
        if rewrite.bound:
            require_no_name_asked(draft, finding)
        yield repair


class _Rewrite:
    def __init__(
        self, draft: Draft, module: ParsedModule, function: cst.Lambda, found: Captures, passing: Passing
    ) -> None:
        self.draft, self.module, self.function, self.found = draft, module, function, found
        self.safe = are_settled(module, found, function) and passing.safe
        self.bound = dict(passing.parameters)
        self.body_edits = passing.edits

    def repair(self) -> Repair:
        module, function = self.module, self.function
        written = self._own_parameters()
        if (
            self.bound
            and isinstance(module.scope(function), cst.ClassDef)
            and not isinstance(module.parents[function], cst.Param | cst.Arg)
        ):
            raise Declined("a `partial` in a class body would not bind as a method")
        by_position = binds_by_position(module, function, self.bound.values(), [function])
        if by_position:
            written = [*self.bound, *written]
        elif self.bound:
            has_star = any(text.startswith("*") for text in written)
            written += ["*"] * (not has_star and any("=" in text for text in written)) + list(self.bound)
        arguments = [value if by_position else f"{name}={value}" for name, value in self.bound.items()]

        indent = module.tree.default_indent
        body = layout.code_at_indent(module, function.body, indent, self.body_edits)
        if "\n" in body and not _is_bracketed(module, function.body):
            body = f"({body})"
        lines = [import_line(module, uses[0]) for uses in self.found.imports.values()]
        lines += [""] * bool(lines) + [f"return {body}"]
        block = "\n".join(line and indent + line for line in lines)

        line = module.top_statement(function)
        statement = only_statement(line)
        if isinstance(statement, cst.Assign) and statement.value is function and not self.bound:
            target, *others = (target.target for target in statement.targets)
            if isinstance(target, cst.Name) and not others and len(module.bindings(target)) == 1:
                return Repair(
                    self._in_place(line, f"def {target.value}({', '.join(written)}):\n{block}"),
                    "" if self.safe else "what it captures may change afterwards",
                )

        name = new_global(self.draft, module, list(_wishes(module, function)))
        value, edits = bind(module, function, name, arguments)
        edits.append(
            layout.insert_definition(module, function, f"def {name}({', '.join(written)}):\n{block}\n")
        )
        start, end = module.span(function)
        edits.append(
            module.replace(function, value)
            if "\n" in module.text[start:end]
            else module.splice(start, end, value)
        )
        edits += drop_spent_imports(module, self.found, [function])
        return Repair(
            edits,
            "" if self.safe else "what it captures may change afterwards",
            follow_ups=("TMP202", "TMP203"),
        )

    def _in_place(self, line: cst.CSTNode, definition: str) -> list[Edit]:
        module = self.module
        top, bottom = layout.top_of(module, line), layout.bottom_of(module, line)
        return [
            module.insert(top, layout.blank_lines_missing_above(module, top)),
            module.splice(*module.span(line), definition),
            module.insert(bottom - 1, layout.blank_lines_missing_below(module, bottom)),
        ]

    def _own_parameters(self) -> list[str]:
        """A default is computed where the lambda stands, so any but a literal is bound like a capture."""
        module, written = self.module, []
        for item in children(self.function.params):
            if not isinstance(item, cst.Param):
                written.append("*" if isinstance(item, cst.ParamStar) else "/")
            elif item.default is None:
                written.append(f"{item.star if isinstance(item.star, str) else ''}{item.name.value}")
            elif is_constant(item.default):
                written.append(f"{item.name.value}={module.code(item.default)}")
            else:
                later = parameters(self.function)[parameters(self.function).index(item) :]
                if item in self.function.params.posonly_params or any(
                    p.default is None or is_constant(p.default) for p in later
                ):
                    raise Declined("binding the default would shift the other parameters")
                self.bound[item.name.value] = module.code(item.default)
                # `k=k` is the idiom for capturing; any other default may be meant for callers to override.
                self.safe &= dotted(item.default) == item.name.value
        return written[:-1] if written[-1:] == ["*"] else written


def _is_bracketed(module: ParsedModule, body: cst.BaseExpression) -> bool:
    """Whether every line break in the expression is inside its own brackets."""
    try:
        cst.parse_statement(f"return {module.code(body)}")
    except cst.ParserSyntaxError:
        return False
    return True


def _wishes(module: ParsedModule, function: cst.Lambda) -> Iterator[str]:
    """Names for the function, taken from what it is used as."""
    role = snake_case(_role(module, function)) or "apply"
    outer = module.enclosing(function, cst.ClassDef) or module.enclosing(function, cst.FunctionDef)
    yield role
    if not role.endswith(("_fn", "step")):
        yield f"{role}_fn"
    if outer is not None:
        yield f"{re.sub('^(make|build|get|create)_', '', snake_case(outer.name.value))}_{role}"


def _role(module: ParsedModule, function: cst.Lambda) -> str:
    form = "{}"
    for node in module.ancestors(function):
        if isinstance(node, cst.Arg) and node.keyword:
            return form.format(_NAME_FOR_KEYWORD.get(node.keyword.value, node.keyword.value))
        if isinstance(node, cst.Call) and form == "{}":
            if last_name(node) in _NAME_FOR_CALL:
                return _NAME_FOR_CALL[last_name(node)]
            if last_name(node) == "defaultdict":
                form = "default_{}"
            elif _TASK.fullmatch(last_name(node)):
                form = "compute_{}"
            elif last_name(node) in ("append", "Lambda", "Compose"):
                form = "{}_step"
            else:
                return f"{snake_case(last_name(node))}_fn"
        elif isinstance(node, cst.List | cst.Tuple) and form == "{}":
            form = "{}_step"
        elif isinstance(node, cst.DictElement) and (key := string_value(node.key)):
            return form.format(_NAME_FOR_KEYWORD.get(key, key))
        elif isinstance(node, cst.Param):
            return f"default_{node.name.value}"
        elif isinstance(node, cst.Assign | cst.AnnAssign):
            target = node.targets[0].target if isinstance(node, cst.Assign) else node.target
            keys = (string_value(text) for text in find(target, cst.SimpleString))
            word = next(keys, None) or last_name(
                target.value if isinstance(target, cst.Subscript) else target
            )
            return form.format(_NAME_FOR_KEYWORD.get(word, word.strip("_")) or "value")
        elif isinstance(node, cst.Return) and (outer := module.enclosing(node, cst.FunctionDef)):
            return form.format(re.sub("^_*(make|build|get|create)_", "", outer.name.value))
        elif isinstance(node, cst.BaseStatement):
            break
    return {"{}": "apply", "compute_{}": "run_task", "{}_step": "transform_step"}.get(form) or form.format(
        "value"
    )
