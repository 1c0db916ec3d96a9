"""ACM-ES: CMA-ES that runs generations on a surrogate model, while the model ranks new rows well.

While the model is trusted, a generation evaluates only its few most promising rows, and the Gaussian learns from rows
that the model ranks. Otherwise it is plain CMA-ES, and the model is only tested.
"""

import dataclasses
import math
from typing import Literal

import numpy as np

from hone_ray.codec import Array
from hone_ray.optimizers.base import Proposal, Request
from hone_ray.optimizers.cma.cmaes import CMA, CMAESConfig
from hone_ray.optimizers.cma.gaussian import Gaussian
from hone_ray.optimizers.cma.generation import ROW, dense_ranks, scaled_costs, stamped
from hone_ray.optimizers.cma.models import NOISE, PRIOR, QuadraticProcess, Surrogate, fit_ranking_svm
from hone_ray.optimizers.cma.strategy import Descent, Strategy
from hone_ray.space import SearchSpace

_TRUSTED, _USELESS = 0.2, 0.3  # shares of pairs ranked wrongly
_FEWEST, _SHARE = 2, 0.2  # evaluations in a generation: at least so many, and this share of the population
_MOST_ROWS = 300  # of a fit, whose cost is cubic in them
_NEWTON = 3.0  # the longest step to a guess, in standard deviations
_REACH = 3.0  # the Gaussian does not shrink while the typical fitted row is this many times as far as its own rows


class SurrogateStrategy(Strategy):
    """`model` is "quadratic" or "svm". `doubt` is added to the model's error, so that it is trusted less."""

    _noise_factor = 1  # the model averages over twice the rows instead

    def __init__(
        self,
        space: SearchSpace,
        noise: bool = False,
        diagonal: bool | None = None,
        model: str = "quadratic",
        doubt: float = 0,
    ) -> None:
        super().__init__(space, noise, diagonal)
        n, self._svm, self._doubt = space.dimension, model == "svm", doubt
        self._rows = min(_MOST_ROWS, (1 + noise) * int(40 + 4 * n**1.7 if self._svm else 10 + 0.8 * (n + 1) * (n + 2)))

    def start(
        self, mean: Array, step: float | Array, population: int | None = None, after: Descent | None = None
    ) -> Descent:
        descent, settings = super().start(mean, step, population, after), PRIOR.copy()
        if self.noise:
            settings[NOISE] = -3
        none = np.zeros(0)
        descent.surrogate = Surrogate(np.zeros((0, len(mean))), none, none, none.astype(bool), settings, _USELESS)
        return descent

    def propose(self, descent: Descent, request: Request, rng: np.random.Generator, grow: bool = True) -> Proposal:
        surrogate = descent.surrogate
        assert surrogate
        if (distrust := self._distrust(surrogate)) >= 1:
            return super().propose(descent, request, rng, grow)
        size = max(_FEWEST, int(max(_SHARE, distrust) * descent.population), request.workers)
        issued = self._issued(descent, request)
        count = max(request.n, size - issued)
        rows = self._ranked(surrogate, self._draw(descent, max(descent.population, 2 * count), rng))[:count]
        if surrogate.guess is not None and not issued:
            rows = np.vstack([surrogate.guess, rows[:-1]])
        return stamped(self.space, rows, descent.stamp, size)

    def _predict(self, surrogate: Surrogate, rows: Array) -> Array:
        assert surrogate.model and surrogate.frame
        return surrogate.model(surrogate.frame.whiten(rows - surrogate.frame.mean))

    def _ranked(self, surrogate: Surrogate, rows: Array) -> Array:
        return rows.take(self._predict(surrogate, self.region.as_evaluated(rows)).argsort(kind="stable"), axis=0)

    def _end_generation(
        self, descent: Descent, memo: Array, values: Array, penalty: Array, order: Array, rng: np.random.Generator
    ) -> None:
        surrogate, gaussian, count = descent.surrogate, descent.gaussian, len(memo)
        assert surrogate
        plain, kept = self._distrust(surrogate) >= 1 and count >= descent.population, -2 * self._rows
        surrogate.rows = np.concatenate((surrogate.rows, self.region.as_evaluated(memo[:, ROW])))[kept:]
        surrogate.values = np.concatenate((surrogate.values, values))[kept:]
        surrogate.penalty = np.concatenate((surrogate.penalty, penalty))[kept:]
        surrogate.outliers = np.concatenate((surrogate.outliers, np.zeros(count, bool)))[kept:]
        new = min(count, self._rows)
        predicted = self._predict(surrogate, surrogate.rows[-max(new, self.population) :]) if surrogate.model else None
        if plain:
            super()._end_generation(descent, memo, values, penalty, order, rng)
        reach = self._fit(descent, surrogate, rng)
        if surrogate.outliers[-new:].any():  # new outliers distorted that fit
            reach = self._fit(descent, surrogate, rng)
        if predicted is not None:
            self._update_error(surrogate, predicted, new)
        self._update_guess(surrogate, gaussian)
        if not surrogate.model or (plain and self._distrust(surrogate) >= 1):
            return
        before, guess = gaussian.scale, surrogate.guess
        generations = round(math.sqrt(count / _FEWEST)) if self._distrust(surrogate) <= 0 else 1
        for _ in range(generations - plain):  # a plain update counts as one
            rows = self._draw(descent, max(descent.population, 3 * self.population), rng)
            if guess is not None:
                rows[-1] = guess
            self._update_gaussian(gaussian, self._ranked(surrogate, rows), guess is not None, rng)
        # A model has a sharp minimum even where the objective has none, and would draw the Gaussian into it.
        shortfall = min(0, math.log(reach / _REACH)) - np.log(gaussian.scale / before).mean()
        if shortfall > 0:
            gaussian.scale = gaussian.scale * math.exp(shortfall)

    def _update_error(self, surrogate: Surrogate, predicted: Array, new: int) -> None:
        """Note how well the last model ranked the newest rows, which it had not seen, among the recent ones."""
        recent = slice(-len(predicted), None)
        true, usual = dense_ranks(surrogate.values[recent], surrogate.penalty[recent]), ~surrogate.outliers[recent]
        gaps = (true[-new:, None] - true) * (usual[-new:, None] & usual)
        right, pairs = np.count_nonzero(gaps * (predicted[-new:, None] - predicted) > 0), np.count_nonzero(gaps)
        wrong = float(1 - right / pairs) if pairs else 0.5
        surrogate.error += (1 - math.exp(-0.5 * new / self.population)) * (wrong - surrogate.error)

    def _fit(self, descent: Descent, surrogate: Surrogate, rng: np.random.Generator) -> float:
        """Fit the rows nearest to the mean. Return their median distance, over that of the Gaussian's own rows."""
        gaussian = descent.gaussian
        z = gaussian.whiten(surrogate.rows - gaussian.mean)
        squared = np.add.reduce(z * z, 1) + 1e-20
        near = squared.argsort()[: self._rows]
        reach, radius = math.sqrt(squared[near[len(near) // 2]] / z.shape[1]), math.sqrt(squared[near].mean())
        costs, outliers = scaled_costs(surrogate.values[near], surrogate.penalty[near]), surrogate.outliers[near]
        order, count = np.lexsort((costs, outliers)), len(near) - int(np.count_nonzero(outliers))
        near, costs = near[order], costs[order]
        surrogate.frame = dataclasses.replace(gaussian, scale=gaussian.scale * radius, change=None)
        surrogate.model = None
        if count and costs[0] < costs[count - 1]:
            # Outliers and infeasible rows may have set the scale, so the fitted rows are brought to [0, 1] again.
            z, costs = z[near] / radius, (costs - costs[0]) / (costs[count - 1] - costs[0])
            if self._svm:
                surrogate.model = fit_ranking_svm(z, costs)
            else:
                process = QuadraticProcess(z, costs, count)
                surrogate.model = process.fit(surrogate.settings, rng)
                if self.noise and surrogate.model:
                    surrogate.outliers[near] = process.outliers(surrogate.settings)
        return reach

    def _update_guess(self, surrogate: Surrogate, gaussian: Gaussian) -> None:
        """Take Newton's step on a trusted model, from its best row."""
        model, frame, surrogate.guess = surrogate.model, surrogate.frame, None
        if model and frame and self._distrust(surrogate) < 1 and self.region.full:
            longest = _NEWTON * gaussian.scale[0] / frame.scale[0]  # in the model's coordinates
            end = model.newton(model.support[0], longest)
            if end is not None:
                guess = (frame.mean + frame.unwhiten(end)).clip(0, 1)
                if not self.space.constraints or self.space.allows(guess[None])[0]:
                    surrogate.guess = guess

    def _distrust(self, surrogate: Surrogate) -> float:
        """At most 0 for full trust, and at least 1 for none."""
        return (surrogate.error + self._doubt - _TRUSTED) / (_USELESS - _TRUSTED) if surrogate.model else 1.0


class ACMESConfig(CMAESConfig):
    """The settings of OptimizerConfig, those of CMAESConfig (initial_step, population_size, restarts, diagonal), and:

    Attributes:
        surrogate: "quadratic", a linear-quadratic model with a local correction; or "svm", a ranking SVM, which sees
            only the order of the values.
    """

    surrogate: Literal["quadratic", "svm"] = "quadratic"


class SurrogateCMA(CMA):
    slow = True
    config: ACMESConfig

    def _strategy(self) -> Strategy:
        return SurrogateStrategy(self.space, self.config.noise, self.config.diagonal, self.config.surrogate)
