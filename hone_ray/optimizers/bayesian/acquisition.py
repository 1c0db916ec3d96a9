"""A model for each output, and the score that they give a candidate."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from hone_ray.codec import Array
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.custom import CustomModel
from hone_ray.optimizers.bayesian.fronts import expected_volume
from hone_ray.optimizers.bayesian.gp import Fit, Posterior, Prior, Sample, refit
from hone_ray.optimizers.outliers import worse_half_ranked
from hone_ray.optimizers.pareto import non_dominated

Score = Callable[[Array], Array]  # from rows of the unit cube; higher is better
Model = Posterior | CustomModel

MAX_PENDING = 64  # only this many pending points, the latest, are modelled
_END = 1e4  # how much more a gain at an end of a front counts, in the proposals that look for one


@dataclass
class TrainingSet:
    """Some rows of the archive, as features and one sample for each modelled output."""

    archive: Archive
    rows: Array
    features: Callable[[Array], Array]  # from rows of the unit cube
    knee_rank: int  # see `Sample`
    ranked: bool = False  # whether the worse half of the first objective's values count only by their rank
    nearby: bool = False  # whether the rows are those round a region's centre

    def __post_init__(self) -> None:
        self.x = self.features(self.archive.unit[self.rows])
        self.outputs = self.archive.outputs(self.rows, self.nearby)
        self.objectives = self.archive.costs.shape[1]
        if self.ranked:
            self.outputs[:, 0] = worse_half_ranked(self.outputs[:, 0])
        self.succeeded = self.outputs[:, -1] < 0
        self.samples: dict[int, Sample] = {}  # by column of `outputs`
        variances, failures = self.archive.variances[self.rows], self.outputs.shape[1] - 1
        for column, y in enumerate(self.outputs.T):
            known = ~np.isnan(y)
            if known.any() and (column < failures or y.max() > 0):  # failure is modelled only once a row has failed
                noise = variances[known] if self.objectives == 1 and not column and variances.any() else None
                warped = column < failures and not (self.ranked and column == 0)
                self.samples[column] = Sample(self.x[known], y[known], self.knee_rank, noise, warped)

    def pending_features(self, pending: Array) -> Array:
        return self.features(pending[-MAX_PENDING:])

    def refit(self, fits: list[Fit], prior: Prior, steps: int, first: Prior | None = None) -> None:
        """`first` is the prior for the first objective, if it has its own."""
        for column, sample in self.samples.items():
            fits[column] = refit(sample, fits[column], first if first and not column else prior, steps)

    def posteriors(self, fits: list[Fit], pending: Array) -> dict[int, Model]:
        """A model for each output. Pending points and rows that lack the output lower its spread, not its mean."""
        waiting = self.pending_features(pending)
        return {
            column: Posterior(sample, fits[column], np.vstack([self.x[np.isnan(self.outputs[:, column])], waiting]))
            for column, sample in self.samples.items()
        }


def first_fits(archive: Archive, prior: Prior, metric: Array) -> list[Fit]:
    """One for each column of `Archive.outputs`."""
    return [prior.first(metric) for _ in range(archive.costs.shape[1] + archive.excess.shape[1] + 1)]


def log_improvement(gain: Array, sd: Array) -> Array:
    """log E max(0, N(gain, sd²)), by erfcx so that it does not underflow (Ament et al. 2023, eq. 9)."""
    z = gain / sd
    low = np.minimum(np.maximum(z, -1e4), 5)
    ratio = 1 + low * np.sqrt(np.pi / 2) * scipy.special.erfcx(low * -np.sqrt(0.5))
    return np.log(sd * ratio * np.maximum(z / 5, 1)) - 0.5 * (np.minimum(z, 5) ** 2 + np.log(2 * np.pi))


def log_feasible(models: dict[int, Model], objectives: int) -> Callable[[Array], Array | float]:
    """From features to the log probability of meeting every limit without failing."""
    limits = [(model, model.warp(0.0)) for column, model in models.items() if column >= objectives]

    def chance(x: Array) -> Array | float:
        total: Array | float = 0.0
        for model, bar in limits:
            mean, sd = model.predict(x)
            total = total + scipy.special.log_ndtr((bar - mean) / np.sqrt(sd**2 + model.noise_variance))
        return total

    return chance


def acquisition(
    data: TrainingSet,
    models: dict[int, Model],
    pending: Array,
    noisy: bool = False,
    boldness: float = 1,
    end: int | None = None,
) -> Score:
    """log(expected improvement × probability of feasibility). A pending point counts at its predicted mean.

    `boldness` multiplies the spread of the objectives' models. With several objectives, `end` names one whose own
    optimum comes first, for as long as its model expects to improve on it.
    """
    chance, feasible = log_feasible(models, data.objectives), data.succeeded & (data.archive.penalty[data.rows] == 0)
    if not feasible.any():
        feasible = data.succeeded & data.archive.pruned[data.rows]
    if not feasible.any() or 0 not in models:
        return lambda unit: np.zeros(len(unit)) + chance(data.features(unit))
    objectives = [models[column] for column in range(data.objectives)]
    if noisy:
        reached = np.column_stack([model.predict(data.x[feasible])[0] for model in objectives])
    else:
        reached = np.column_stack([model.warp(data.outputs[feasible, i]) for i, model in enumerate(objectives)])
    if len(pending):
        waiting = data.pending_features(pending)
        likely = np.zeros(len(waiting)) + chance(waiting) > np.log(0.5)
        reached = np.vstack([reached, np.column_stack([model.predict(waiting)[0] for model in objectives])[likely]])
    if len(objectives) == 1:
        gain = _one_objective(objectives[0], reached.min(), boldness, noisy)
    else:
        gain = _several_objectives(objectives, reached, data.x[feasible], boldness)
        if end is not None:
            gain = _end_first(gain, objectives[end], reached[:, end])

    def score(unit: Array) -> Array:
        x = data.features(unit)
        return gain(x) + chance(x)

    return score


def spaced(score: Score, data: TrainingSet, pending: Array, gap: float | None) -> Score:
    """The score, lowered near other rows. Distances are between features.

    With a `gap`, it falls steeply within that distance of any modelled or pending row. Without one, each pending row
    lowers it as far out as that row's nearest modelled neighbour. That is for a model that ignores them.
    """
    squared_distances = functools.partial(scipy.spatial.distance.cdist, metric="sqeuclidean")
    if gap is None:
        others = data.features(pending)
        reach = np.maximum(squared_distances(others, data.x).min(axis=1), 1e-3)
    else:
        others = np.vstack([data.x, data.pending_features(pending)])

    def lowered(unit: Array) -> Array:
        squared = squared_distances(data.features(unit), others)
        if gap is None:
            return score(unit) + np.log(1e-12 - np.expm1(-squared / reach)).sum(axis=1)
        return score(unit) + 20 * np.log(np.minimum(np.sqrt(squared.min(axis=1)) / gap, 1) + 1e-9)

    return lowered


def _one_objective(model: Model, best: float, boldness: float, noisy: bool) -> Score:
    # Without noise, the nugget is detail too fine to model, and a lucky value is a real gain.
    detail = 0.0 if noisy else model.noise_variance

    def gain(x: Array) -> Array:
        mean, sd = model.predict(x)
        return log_improvement(best - mean, np.sqrt((sd * boldness) ** 2 + detail))

    return gain


def _end_first(gain: Score, model: Model, reached: Array) -> Score:
    """The gain on the front, plus a large multiple of the improvement in one objective that its model predicts."""
    best, span = reached.min(), np.median(reached) - reached.min() or 1.0

    def both(x: Array) -> Array:
        mean, sd = model.predict(x)
        return np.logaddexp(gain(x), log_improvement(best - mean, 0.1 * sd) + np.log(_END / span))

    return both


def _several_objectives(models: list[Model], reached: Array, places: Array, boldness: float) -> Score:
    """`reached` holds the costs of the feasible rows, whose features are `places`, and then of pending points."""
    reached = np.column_stack([model.unwarp(column) for model, column in zip(models, reached.T, strict=True)])
    front = reached[non_dominated(reached)]
    span = np.maximum(np.ptp(front, axis=0), 0.5 * (np.median(reached, axis=0) - front.min(axis=0)))
    span[span == 0] = 1
    if len(models) == 2:
        return _maximin(models, front, span, boldness)
    # Bold proposals look for new parts of the front, and the others fill it in. Beyond three objectives, the
    # hypervolume takes too many boxes.
    gain = (_hypervolume if boldness < 1 and len(models) == 3 else _maximin)(models, front, span, boldness)
    # A front that is a surface has so many gaps that almost any far guess seems to fill one, so distance has a price.
    leaders, price = places[non_dominated(reached[: len(places)])], 5 if boldness < 1 else 1
    return lambda x: gain(x) - price * scipy.spatial.distance.cdist(x, leaders, "sqeuclidean").min(axis=1)


def _hypervolume(models: list[Model], front: Array, span: Array, boldness: float) -> Score:
    """The log of the expected hypervolume improvement."""
    origin = front.min(axis=0)
    front = (front - origin) / span
    volume = expected_volume(front)

    def gain(x: Array) -> Array:
        guesses = []
        for model, least, unit in zip(models, origin, span, strict=True):
            mean, sd = model.predict(x)
            guesses.append((model.unwarp(np.array([mean, mean - boldness * sd])) - least) / unit)
        means, optimistic = np.stack(guesses, axis=1)
        # Deep behind the front the volume underflows, and the distance to the front gives the slope.
        margin = (front.T[:, :, None] - optimistic[:, None]).max(axis=0).min(axis=0)
        return np.log(volume(means, np.maximum(means - optimistic, 1e-4)) + 1e-12) + np.minimum(margin, 0)

    return gain


def _maximin(models: list[Model], front: Array, span: Array, boldness: float) -> Score:
    """The maximin improvement (Svenson and Santner 2016): by how much a point escapes the row that covers it best."""

    def gain(x: Array) -> Array:
        margins = np.full((len(x), len(front)), -np.inf)
        for model, known, unit in zip(models, front.T, span, strict=True):
            mean, sd = model.predict(x)
            optimistic = model.unwarp(mean - boldness * sd)
            if boldness < 1:  # a model's error at the ends of the front would look like a way to extend it
                optimistic = np.maximum(optimistic, known.min() + 0.1 * (optimistic - known.min()))
            margins = np.maximum(margins, (known - optimistic[:, None]) / unit)
        return log_improvement(margins.min(axis=1), np.full(len(x), 0.01))

    return gain
