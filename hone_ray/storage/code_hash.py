"""A function's code as text that comments, docstrings and layout do not change."""

import ast
import contextlib
import dis
import functools
import json
import linecache
import warnings
from types import CodeType
from typing import Any

from hone_ray import codec

_FUNCTIONS = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef


def instructions(code: CodeType, strings: bool = True) -> str:
    """It stands in where there is no source, as with `python -c`, and differs between versions of Python."""

    def argument(value: Any) -> str:
        if isinstance(value, CodeType):
            return instructions(value, strings)
        return json.dumps(codec.encode(value, labels=True)) if strings or isinstance(value, int | float) else ""

    listed = (each for each in dis.get_instructions(code) if each.opname != "NOP")
    return " ".join(each.opname + ("" if each.opcode in dis.hasjrel else argument(each.argval)) for each in listed)


def source(code: CodeType | None, strings: bool = True) -> str | None:
    """Without `strings`, all string literals read alike."""
    node = code and _tree(code)
    return node and " ".join(_words(node, strings))


def file_code(text: bytes) -> bytes:
    """A whole file's code, or the file as it is if it is not Python."""
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return " ".join(_words(ast.parse(text))).encode()
    return text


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


@functools.lru_cache(64)
def _functions(text: str) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it compiled the file
            return [node for node in ast.walk(ast.parse(text)) if isinstance(node, _FUNCTIONS)]
    except SyntaxError:
        return []


def _words(function: ast.AST, strings: bool = True) -> list[str]:
    """The tree in prefix order. ast.unparse and ast.dump would differ between versions of Python."""
    words: list[str] = []
    left: list[Any] = [function]
    while left:
        match node := left.pop():
            case ast.Expr(ast.Constant(str())) | ast.Constant(""):  # a docstring; a filler of some parsers' f-strings
                pass
            case ast.Constant(value):
                words.append(ascii(value) if strings or not isinstance(value, str | bytes) else "text")
            case ast.AST():
                words.append(f"{type(node).__name__}(")
                fields = sorted((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
                left += [")", *(part for name, value in reversed(fields) for part in (value, name))]
            case list():
                left += reversed(node)
            case _:
                words.append(str(node))
    return words
