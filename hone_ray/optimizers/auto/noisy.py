"""The default's cheap search under noise: ACM-ES, which goes on from where the rows of other searches have led."""

import numpy as np

from hone_ray.optimizers.base import Told, ranking
from hone_ray.optimizers.cma.acmes import SurrogateCMA
from hone_ray.optimizers.cma.generation import STAMP

_ELITE = 0.25  # the share of those rows that the first Gaussian is fitted to
_WIDER, _NARROWEST = 1.5, 0.05  # its step: as a multiple of their spread, and at least


class WarmACMES(SurrogateCMA):
    def _centre_on_best(self, told: Told) -> None:
        """The surrogate learns from every row. No single one moves the mean, since the best is probably lucky."""
        descent, others = self.state.descent, told.where(np.isnan(told.memo[:, STAMP]))
        known = descent.surrogate
        assert known
        known.rows = np.vstack([known.rows, self.space.locate(others.points)])
        known.values, known.penalty = np.append(known.values, others.values), np.append(known.penalty, others.penalty)
        known.outliers = np.append(known.outliers, np.zeros(len(others.ids), bool))
        count = int(_ELITE * np.isfinite(known.penalty).sum())
        if count > 2 and not descent.first and not descent.evaluations:
            elite = known.rows[ranking(known.values, known.penalty)[:count]]
            weights = descent.gaussian.rates(2 * count).weights[:count]
            mean = weights @ elite
            variances = weights @ (elite - mean) ** 2
            step = np.clip(_WIDER * np.sqrt((variances + variances.mean()) / 2), _NARROWEST, self.config.initial_step)
            descent.gaussian = self.strategy.region.gaussian(mean, step)
            descent.stamp += 1  # rows that are still out came from another Gaussian
