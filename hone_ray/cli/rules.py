"""Constraints and conditions from text. It is parsed and never run."""

import ast
import itertools
import operator
import sys
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from hone_ray.errors import suggest
from hone_ray.space import ChoiceParameter, Output, Parameter
from hone_ray.space.expressions import Expression, Formula
from hone_ray.space.rules import ChoiceTest, Comparison, Test

MAX_CHARACTERS, MAX_DEPTH = 10_000, 200
MAX_GUARDED = 20  # comparisons after one `test >>`; each gets its own copy of the test
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_ARITHMETIC[ast.Pow] = operator.pow
_ORDER = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ORDER[ast.Eq] = operator.eq
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep, where each operation in a row counts as a level"


class Parser:
    """Builds the objects that the same expression builds in Python. Each method raises ValueError for wrong text."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._spellings = {_normalized(name): name for name in self._parameters}

    def constraints(self, text: Any) -> list[Any]:
        """`a + b <= 5`, `a + b == 1`, `0 <= a - b <= 5` or `test >> (a <= 5)`."""
        return self._constraints(_tree(text))

    def condition(self, text: Any) -> Any:
        """`test >> name` or `test >> [names]`."""
        match _tree(text):
            case ast.BinOp(test, ast.RShift(), ast.List(targets) | ast.Tuple(targets)) if targets:
                return self._test(test) >> [self._parameter(target) for target in targets]
            case ast.BinOp(test, ast.RShift(), target):
                return self._test(test) >> self._parameter(target)
        raise ValueError("a condition reads (test) >> parameters, as in (model == 'svm') >> [C, gamma]")

    def test(self, text: Any) -> Test:
        """`model == 'svm'`, also with `!=`, `in` and `not in`; `model['svm']`; or `layers >= 3`."""
        return self._test(_tree(text))

    def _constraints(self, node: ast.expr) -> list[Any]:
        match node:
            case ast.BoolOp(ast.And(), parts):
                return [rule for part in parts for rule in self._constraints(part)]
            case ast.BinOp(test, ast.RShift(), guarded):
                holds, rules = self._test(test), self._constraints(guarded)
                if len(rules) > MAX_GUARDED:
                    raise ValueError(f"a test guards at most {MAX_GUARDED} comparisons: split them over several items")
                return [holds >> rule for rule in rules]
            case ast.Compare():
                return self._comparisons(node)
        raise ValueError(f"{_quoted(node)} is not a comparison with <, <=, ==, > or >=")

    def _comparisons(self, node: ast.Compare) -> list[Comparison]:
        if not all(type(op) in _ORDER for op in node.ops):
            raise ValueError("numbers are compared with <, <=, ==, > or >=")
        if len(node.ops) > 1 and node.lineno != node.end_lineno:  # "x <= 1" above "-y <= 2" reads x <= 1 - y <= 2
            raise ValueError("give each constraint as an item of the list, and keep a chain of comparisons on one line")
        sides = list(itertools.pairwise(map(self._number, [node.left, *node.comparators])))
        if not all(isinstance(left, Expression) or isinstance(right, Expression) for left, right in sides):
            raise ValueError(f"{_quoted(node)} compares two plain numbers")
        return [_ORDER[type(op)](*pair) for op, pair in zip(node.ops, sides, strict=True)]

    def _test(self, node: ast.expr) -> Test:
        match node:
            case ast.Subscript(name, values):
                choice, listed = self._choice(name), _literal(values)
                several = isinstance(listed, list | tuple) and choice.find(listed) is None
                return _choice_test(node, choice, listed if several else [listed])
            case ast.Compare(ast.Constant() as value, [ast.In()], [name]) if self._choice(name).choose_n:
                return _choice_test(node, self._choice(name), [_literal(value)])
            case ast.Compare(name, [ast.Eq() | ast.NotEq() as op], [value]):
                return _choice_test(node, self._choice(name), [_literal(value)], isinstance(op, ast.NotEq))
            case ast.Compare(name, [ast.In() | ast.NotIn() as op], [values]):
                if not isinstance(listed := _literal(values), list | tuple):
                    raise ValueError(f"`in` needs a list, not {_quoted(values)}")
                return _choice_test(node, self._choice(name), listed, isinstance(op, ast.NotIn))
            case ast.Compare(ops=[_]):
                return self._comparisons(node)[0]
        raise ValueError(f"{_quoted(node)} is not one test, such as model == 'svm' or layers >= 3")

    def _number(self, node: ast.expr) -> Any:
        """An Expression or a finite float. Python would take for ever over the integer 9 ** 9 ** 9."""
        with np.errstate(all="ignore"):
            value = self._term(node)
        if not isinstance(value, Expression) and not np.isfinite(value):
            raise ValueError(f"{_quoted(node)} is too large for a float, or has no value")
        return value

    def _term(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                return np.float64(value if value <= sys.float_info.max else np.inf)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(left), self._number(right))
            case ast.BinOp(op=ast.RShift()):
                raise ValueError("a comparison next to >> needs brackets, as in (layers >= 3) >> (units <= 64)")
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return -self._number(operand) if isinstance(sign, ast.USub) else self._number(operand)
            case ast.Call(ast.Name("abs"), [operand], []):
                return abs(self._number(operand))
            case ast.Call(ast.Name("Output"), [ast.Constant(str(name))], []) if name:
                return Output(name)
            case ast.Name() | ast.Call(ast.Name("Parameter")):
                try:
                    return Formula(self._parameter(node).program)
                except TypeError:
                    raise ValueError(f"{_quoted(node)} is not a range, a fixed number or a choice of numbers") from None
        raise ValueError(
            f"{_quoted(node)} is not allowed: use numbers, parameters, Output('name'), + - * / ** and abs()"
        )

    def _parameter(self, node: ast.expr) -> Parameter:
        match node:
            case ast.Name(name) | ast.Call(ast.Name("Parameter"), [ast.Constant(str(name))], []):
                known = name if name in self._parameters else self._spellings.get(name)
                if known is None:
                    raise ValueError(
                        f"{name!r} is not a parameter. {suggest(name, self._parameters)} Write an output as "
                        "Output('name'), and a name that Python cannot read as Parameter('learning-rate')"
                    )
                return self._parameters[known]
        raise ValueError(f"{_quoted(node)} is not a parameter's name")

    def _choice(self, node: ast.expr) -> ChoiceParameter:
        if not isinstance(parameter := self._parameter(node), ChoiceParameter):
            raise ValueError(f"{parameter.name!r} has no choices to test; compare a range with <, <=, > or >=")
        return parameter


def _choice_test(node: ast.expr, parameter: ChoiceParameter, values: Iterable[Any], negated: bool = False) -> Test:
    choices, wanted = parameter.choices, set()
    for value in values:
        position = parameter.find(value)
        if position is None:  # it may only look the same, as when an accent is stored apart
            text = _normalized(value) if isinstance(value, str) else None
            alike = [i for i, each in enumerate(choices) if isinstance(each, str) and _normalized(each) == text]
            if len(alike) != 1:
                raise ValueError(f"{value!r:.80} is not one of the choices of {parameter.name!r}, {choices!r:.300}")
            position = alike[0]
        wanted.add(position)
    if negated and parameter.choose_n:
        raise ValueError(f"with choose_n, a test can only ask whether {parameter.name!r} includes a choice")
    if not (kept := tuple(each for i, each in enumerate(choices) if (i in wanted) != negated)):
        raise ValueError(f"{_quoted(node)} is never true")
    return ChoiceTest(parameter.name, kept)


def _normalized(text: str) -> str:
    """Python reads the micro sign in a name as the Greek letter, and so on."""
    return unicodedata.normalize("NFKC", text)


def _tree(text: Any) -> ast.expr:
    if not isinstance(text, str):
        raise ValueError(f"it must be text in quotes, not {text!r:.80}")
    if not text.strip():
        raise ValueError("it is empty")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than {MAX_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(f"({text}\n)", mode="eval").body  # in brackets it may span lines
    except (RecursionError, MemoryError):
        raise ValueError(_TOO_DEEP) from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise ValueError(_TOO_DEEP) from None
        hint = ". Write a name that Python reserves as Parameter('lambda')" * ("lambda" in text)
        raise ValueError(f"{text!r:.80} cannot be read: {error.msg}{hint}") from None
    if (tree.lineno, tree.col_offset) == (1, 0) and not isinstance(tree, ast.Tuple | ast.GeneratorExp):
        raise ValueError(f"{text!r:.80} cannot be read: a ')' comes before its '('")  # it closed our own '('
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):  # ast gives each name a child, which adds a level
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(_TOO_DEEP)
    return tree


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.Name("true" | "false" as word):  # as the rest of the file spells them
            return word == "true"
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return -value
        case ast.List(items):
            return list(map(_literal, items))
        case ast.Tuple(items):
            return tuple(map(_literal, items))
    raise ValueError(f"{_quoted(node)} is not a choice: put text in quotes")


def _quoted(node: ast.expr) -> str:
    try:
        return f"`{ast.unparse(node):.60}`"
    except RecursionError:
        return "a deeply nested part"
