"""Brings children that break a constraint back to its edge, where constrained optima usually lie."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.space import SearchSpace

_GENES = 16  # that one repair moves; each costs a check of the constraints
_STEPS = 4
_PROBE = 1e-7


def repaired(space: SearchSpace, children: Array, parents: Array, rng: np.random.Generator) -> Array:
    """Feasible rows of the unit cube: each child itself, a place near it, or one on the way back to its parent.

    From a parent on the edge the way back ends at the parent, so the near place is tried first. It also keeps a changed
    integer or choice, and fits the continuous genes to it.
    """
    children = space.linear.project(children)
    if not space.rejects:
        return children
    broken = np.flatnonzero(~space.allows(children))
    free = rng.permutation(np.flatnonzero(np.isinf(space.levels)))[:_GENES]
    if len(broken) and len(free):
        near = _projected(space, children[broken], free)
        met = space.allows(near)
        children[broken[met]] = near[met]
    return space.linear.project(space.pull(children, parents, halvings=6))


@np.errstate(all="ignore")  # an excess may be infinite
def _projected(space: SearchSpace, unit: Array, free: Array) -> Array:
    """Newton's method on the constraints that each row has broken so far, by the shortest steps in the free genes."""
    held = np.zeros((len(unit), len(space.constraints)), bool)
    rows, loose = np.arange(len(unit)), ~np.isin(np.arange(len(space.constraints)), list(space.linear.kept))
    for _ in range(_STEPS):
        excess = space.excess(space.from_unit(unit[rows]))
        left = (excess > 0).any(axis=1)
        rows, excess = rows[left], excess[left]
        if not len(rows):
            break
        held[rows] |= (excess > 0) & loose
        genes = unit[rows][:, free]
        probe = np.where(genes < 0.5, _PROBE, -_PROBE)
        probes = np.repeat(unit[rows, None], len(free), axis=1)
        probes[:, np.arange(len(free)), free] += probe
        probed = space.excess(space.from_unit(probes.reshape(-1, space.dimension))).reshape(*probe.shape, -1)
        slopes = (probed - excess[:, None]) / probe[:, :, None]  # (rows, free, constraints)
        lengths = np.linalg.norm(slopes, axis=1)
        usable = held[rows] & (lengths > 0) & np.isfinite(lengths)
        normals = np.where(usable[:, None], slopes / lengths[:, None], 0)
        distances = np.where(usable, excess / lengths, 0)
        distances += usable * (1e-3 * distances.max(axis=1, keepdims=True) + 1e-14)  # just past the edge
        used = usable.any(axis=0)  # of many constraints, few are broken and depend on these genes
        normals, distances = normals[:, :, used], distances[:, used]
        gram = np.einsum("rgi,rgj->rij", normals, normals) + 1e-9 * np.eye(used.sum())
        step = np.einsum("rgi,ri->rg", normals, np.linalg.solve(gram, distances[..., None])[..., 0])
        unit[rows[:, None], free] = np.clip(genes - np.nan_to_num(step), 0, 1)
    return unit
