"""What can be searched: parameters, constraints and conditions."""

from hone_ray.space.expressions import Expression, Output
from hone_ray.space.parameters import ChoiceParameter, FixedParameter, Parameter, RangeParameter
from hone_ray.space.rules import Condition, Constraint
from hone_ray.space.search_space import SearchSpace

__all__ = [
    "ChoiceParameter",
    "Condition",
    "Constraint",
    "Expression",
    "FixedParameter",
    "Output",
    "Parameter",
    "RangeParameter",
    "SearchSpace",
]
