"""The Python operators on parameters and outputs, which build programs and comparisons."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from hone_ray.space.programs import BINARY, Operand, Program, Token, check_length, is_finite, program_of, text_of
from hone_ray.space.rules import BRACKETS, NO_EQUALITY, Comparison, Equality

_FROM_NUMPY: dict[np.ufunc, Any] = {
    **dict(zip(BINARY.values(), (operator.add, operator.sub, operator.mul, operator.truediv, pow), strict=True)),
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.abs: abs,
    np.negative: operator.neg,
    np.equal: operator.eq,
    np.not_equal: operator.is_not,
    np.right_shift: operator.rshift,
}


def _operator(symbol: str, reflected: bool = False) -> Callable[[Expression, Any], Expression]:
    def apply(self: Expression, other: Any) -> Expression:
        left, right = (Formula(program_of(other)), self) if reflected else (self, other)
        return left._followed_by(*program_of(right), ("operator", symbol))

    return apply


class Expression(Operand):
    """Anything that combines with +, -, *, /, ** and abs(), and compares to make a constraint."""

    def _followed_by(self, *tokens: Token) -> Expression:
        return Formula(self.program + tokens)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)

    def __abs__(self) -> Expression:
        return self._followed_by(("unary", "abs"))

    def __neg__(self) -> Expression:
        return self._followed_by(("unary", "-"))

    def __pos__(self) -> Expression:
        return self

    def __eq__(self, other: Any) -> Any:
        """An equality of numbers. Its truth, like that of any other `==`, is identity."""
        if other is not self and (isinstance(other, Operand) or is_finite(other)):
            with contextlib.suppress(TypeError):  # a side is no number
                return Equality(self.program, program_of(other))
        return NotImplemented

    __hash__ = object.__hash__

    def __le__(self, other: Any) -> Comparison:
        return Comparison(self.program, program_of(other))

    def __ge__(self, other: Any) -> Comparison:
        return Comparison(program_of(other), self.program)

    def __lt__(self, other: Any) -> Comparison:
        return Comparison(self.program, program_of(other), strict=True)

    def __gt__(self, other: Any) -> Comparison:
        return Comparison(program_of(other), self.program, strict=True)

    def __rshift__(self, other: Any) -> NoReturn:
        raise TypeError(f"The left of >> must be a test, such as model['svm'], not {self!r}. {BRACKETS}")

    def __rrshift__(self, other: Any) -> NoReturn:
        raise TypeError(NO_EQUALITY if isinstance(other, bool) else BRACKETS)

    def __float__(self, *_: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value yet. Expressions have + - * / ** and abs(), so a square root is ** 0.5. "
            "For anything else, use Constraint.function."
        )

    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = __round__ = __int__ = __float__

    def __array_ufunc__(self, function: np.ufunc, method: str, *terms: Any, **options: Any) -> Any:
        """numpy calls this for `np.sqrt(width)`, and also for `np.float64(2) * width`."""
        if function not in _FROM_NUMPY or method != "__call__" or options:
            self.__float__()
        if any(np.ndim(term) for term in terms):
            raise TypeError(f"{self!r} combines with one number at a time, not with an array.")
        return _FROM_NUMPY[function](*(term.item() if hasattr(term, "dtype") else term for term in terms))


class Formula(Expression):
    """The result of combining expressions.

    Its program is the start of a list that it shares with the formulae built from it, so a long sum takes linear time.
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        check_length(tokens)
        self._tokens, self._length = tokens if isinstance(tokens, list) else list(tokens), len(tokens)

    @property
    def program(self) -> Program:
        return tuple(self._tokens[: self._length])

    def _followed_by(self, *tokens: Token) -> Expression:
        if len(self._tokens) > self._length:
            return super()._followed_by(*tokens)
        self._tokens.extend(tokens)
        return Formula(self._tokens)

    def __repr__(self) -> str:
        return text_of(self.program)


class Output(Formula):
    """A number that the objective returns beside its value, for a limit such as `Output("stress") <= 250`."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"An output's name must be a non-empty string, not {name!r}.")
        super().__init__((("output", name),))
