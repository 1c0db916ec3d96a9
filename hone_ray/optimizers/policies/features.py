"""Features of contexts."""

import itertools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from hone_ray.codec import Array, label

Features = Literal["constant", "linear", "affine", "quadratic", "cubic"] | Callable[..., Any]

_DEGREES = {"constant": [0], "linear": [1], "affine": [0, 1], "quadratic": [0, 1, 2], "cubic": [0, 1, 2, 3]}


def features(kind: Features, contexts: Array, centre: Array | float = 0.0, spread: Array | float = 1.0) -> Array:
    """(m, features) of contexts (m, context_size). `centre` and `spread` keep a polynomial's terms of one size."""
    if callable(kind):
        return _call(kind, contexts)
    scaled = (contexts if kind == "linear" else contexts - centre) / spread
    terms = (itertools.combinations_with_replacement(range(contexts.shape[1]), degree) for degree in _DEGREES[kind])
    return np.column_stack([scaled[:, term].prod(axis=1) for term in itertools.chain(*terms)])


def _call(function: Callable[..., Any], contexts: Array) -> Array:
    returned = [function(context) for context in contexts.copy()]
    try:
        rows = np.array(returned, float).reshape(len(contexts), -1)
        if rows.size and np.isfinite(rows).all():
            return rows
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"context_features={label(function)} must return equally many finite numbers for every context. "
        f"For {contexts.tolist()!r:.200} it returned {returned!r:.200}."
    )


def basis(columns: Array) -> Array:
    """(m, rank) uncorrelated columns of mean 0 and variance 1 that span these, but for a constant."""
    scaled = columns / (np.abs(columns).max(axis=0) + 1e-300)
    u, sizes, _ = np.linalg.svd(scaled - scaled.mean(axis=0), full_matrices=False)
    return u[:, sizes > 1e-9][:, : len(columns) // 2] * np.sqrt(len(columns))
