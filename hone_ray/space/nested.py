"""Dotted parameter names as a nested dict."""

from collections.abc import Mapping
from typing import Any


def nested(params: Mapping[str, Any]) -> dict[str, Any]:
    """Turn parameters with dotted names into a nested dict, for code that reads a configuration.

    `{"optimizer.lr": 0.1, "width": 8}` becomes `{"optimizer": {"lr": 0.1}, "width": 8}`.
    """
    top: dict[str, Any] = {}
    for name, value in params.items():
        *path, leaf = name.split(".")
        branch, prefix = top, ""
        for part in path:
            if (prefix := prefix + part) in params:
                raise ValueError(f"{prefix!r} has a value, so it cannot also hold {name!r}. Rename one of them.")
            branch = branch.setdefault(part, {})
            prefix += "."
        branch[leaf] = value
    return top
