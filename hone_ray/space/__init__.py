"""What can be searched: parameters, constraints and conditions."""

from hone_ray.space.expressions import Output
from hone_ray.space.parameters import ChoiceParameter, FixedParameter, Parameter, RangeParameter
from hone_ray.space.rules import Constraint
from hone_ray.space.search_space import SearchSpace

__all__ = ["ChoiceParameter", "Constraint", "FixedParameter", "Output", "Parameter", "RangeParameter", "SearchSpace"]
