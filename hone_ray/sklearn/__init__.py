"""A scikit-learn estimator that tunes another."""

from hone_ray.sklearn.search import HoneSearchCV

__all__ = ["HoneSearchCV"]
