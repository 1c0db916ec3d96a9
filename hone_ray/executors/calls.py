"""Calls a quick objective without making a dict for each row, which would take a quarter of such a run."""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

from hone_ray.codec import Array
from hone_ray.space import SearchSpace

_FEWEST_ROWS = 64  # so many in a chunk mean that the objective is quick
_MOST_NAMES = 15  # with more keywords, Python makes the dict itself

Row = tuple[Any, ...]  # a value for each parameter


def suits(space: SearchSpace, rows: int) -> bool:
    names = space.names  # of which Python compiles any but one
    return rows >= _FEWEST_ROWS and len(names) <= _MOST_NAMES and not space.tests and "__debug__" not in names


def rows_of(space: SearchSpace, points: Array) -> Iterator[Row]:
    return zip(*(each.to_values(points[:, space.columns[each.name]]) for each in space), strict=True)


@functools.lru_cache(16)
def by_keywords(*names: str) -> Callable[[Callable[..., Any]], Callable[[Row], Any]]:
    """`lambda f: lambda row: f(a=row[0], b=row[1])`. The names go into the syntax tree, so they are never parsed."""
    values = ", ".join(f"_{i}=row[{i}]" for i in range(len(names)))
    tree: Any = ast.parse(f"lambda f: lambda row: f({values})", mode="eval")
    for keyword, name in zip(tree.body.body.body.keywords, names, strict=True):
        keyword.arg = str(name)
    return eval(compile(tree, "<hone_ray>", "eval"))
