"""The policy that a contextual run has learned."""

from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.core.study import Study
from hone_ray.optimizers.cma.region import Region
from hone_ray.optimizers.policies.features import features


def apply_policy(study: Study, info: dict[str, Any], functions: dict[str, Any], context: Any) -> dict[str, Any]:
    """The policy's mean for a context, moved inside the bounds and constraints."""
    space, size = study.problem.space, study.problem.context_size
    if "context_features" not in study.settings:
        raise ValueError(f"method={study.method!r} learns no policy. Use method='ccmaes' or method='creps'.")
    if "policy" not in info:
        raise ValueError("This run has not stored a policy yet. It does so with each snapshot, and when it stops.")
    kind = codec.decode(study.settings["context_features"], functions)
    if isinstance(kind, codec.Label):
        raise ValueError(f"Only the name of context_features was stored. Load it with functions={{{kind!r}: ...}}.")
    try:
        row = np.atleast_1d(np.array(context, float))
    except (TypeError, ValueError):
        row = np.full(size, np.nan)
    if row.shape != (size,) or not np.isfinite(row).all():
        raise ValueError(f"A context of this run is a row of {size} finite numbers, not {context!r:.200}.")
    policy = info["policy"]
    mean = policy["mean"][None]
    if policy["slopes"] is not None:
        mean = mean + features(kind, row[None], policy["centre"], policy["spread"]) @ policy["slopes"]
    return space.decode(space.from_unit(Region(space).pull(mean, policy["refuge"])))[0]
