"""A function's code as text that comments, docstrings and layout do not change."""

import ast
import dis
import functools
import json
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from hone_ray import codec


def instructions(code: CodeType) -> str:
    """It stands in where there is no source, as with `python -c`, and differs between versions of Python."""

    def argument(value: Any) -> str:
        return instructions(value) if isinstance(value, CodeType) else json.dumps(codec.encode(value, labels=True))

    listed = (each for each in dis.get_instructions(code) if each.opname != "NOP")
    return " ".join(each.opname + ("" if each.opcode in dis.hasjrel else argument(each.argval)) for each in listed)


def source(code: CodeType) -> str | None:
    node = _tree(code)
    return node and " ".join(_words(node))


def script(text: bytes) -> str:
    """A whole file's code. Raises SyntaxError or ValueError if it is not Python."""
    with warnings.catch_warnings(action="ignore"):
        return " ".join(_words(ast.parse(text)))


def stored_names(code: CodeType) -> Iterator[tuple[str, str]]:
    """(attribute, name) for each `self.attribute = name` in a function that never assigns to the name."""
    nodes: list[Any] = list(ast.walk(_tree(code) or ast.Pass()))
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in (node for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign)):
        sides = node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value
        for target, value in zip(*(getattr(side, "elts", [side]) for side in sides), strict=False):
            if isinstance(target, ast.Attribute) and isinstance(value, ast.Name) and value.id not in assigned:
                yield target.attr, value.id


def _tree(code: CodeType) -> Any:
    """The function alone, even if it is a lambda on a line with other things; None if its source is not at hand."""
    linecache.checkcache(code.co_filename)
    spans = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]

    def is_it(node: Any) -> bool:
        if isinstance(node, ast.Lambda):
            body: Any = node.body
            inside = any((body.lineno, body.col_offset) <= at <= (body.end_lineno, body.end_col_offset) for at in spans)
            return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and inside
        lines = node.lineno, *(each.lineno for each in node.decorator_list)
        return node.name == code.co_name and code.co_firstlineno in lines

    return next(filter(is_it, _functions("".join(linecache.getlines(code.co_filename)))), None)


@functools.lru_cache(8)
def _functions(text: str) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it compiled the file
            return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Lambda | ast.FunctionDef)]
    except SyntaxError:
        return []


def _words(function: ast.AST) -> list[str]:
    """The tree in prefix order. ast.unparse and ast.dump would differ between versions of Python."""
    words: list[str] = []
    left: list[Any] = [function]
    while left:
        match node := left.pop():
            case ast.Expr(ast.Constant(str())) | ast.Constant(""):  # a docstring; a filler of some parsers' f-strings
                pass
            case ast.Constant(value):
                words.append(ascii(value))
            case ast.AST():
                words.append(f"{type(node).__name__}(")
                fields = sorted((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
                left += [")", *(part for name, value in reversed(fields) for part in (value, name))]
            case list():
                left += reversed(node)
            case _:
                words.append(str(node))
    return words
