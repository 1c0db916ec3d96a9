"""Any program as an objective."""

from hone_ray.command.objective import CommandObjective

__all__ = ["CommandObjective"]
