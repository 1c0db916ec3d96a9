"""The ladder of parallel tempering: its settings, and the exchange that swaps and tunes the temperatures."""

import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.core.settings import OptimizerConfig
from hone_ray.optimizers.base import Exchange

# Step sizes are logarithms of a share of the ranges.
FIRST_STEP, _ROAMING, _FROZEN = math.log(0.15), math.log(0.25), math.log(1e-9)
_UPHILL = 0.25  # the share of the coldest chains' moves that should go uphill; in equilibrium half do
_SWAP_RATE = 0.4
_SWEEPS = 5  # along the ladder at each swap: they cost no evaluation
_PATIENCE = 10  # rounds in which the coldest chains do not move, before the ladder is reheated


class ParallelTemperingConfig(OptimizerConfig):
    """The settings of OptimizerConfig, and:

    Attributes:
        population: the number of chains.
        n_iter_swap: the steps of each chain, on average, between swaps.
        rand_rest_p: the probability that a step tries a random point.
        temperatures: by default they tune themselves. "random" draws them once; a list, in the objective's units,
            fixes one for each chain.
        swaps: which chains may swap: "neighbours" on the ladder, "all" pairs, or None.
    """

    population: int = Field(default=10, ge=1, le=1000)
    n_iter_swap: int = Field(default=10, ge=1)
    rand_rest_p: float = Field(default=0.0, ge=0, le=1)
    temperatures: Annotated[Sequence[PositiveFloat], AfterValidator(tuple)] | Literal["random"] | None = None
    swaps: Literal["neighbours", "all"] | None = "neighbours"

    @field_validator("temperatures", mode="before")
    @classmethod
    def _no_other_word(cls, value: Any) -> Any:
        if isinstance(value, str) and value != "random":
            raise ValueError("give 'random', or a temperature for each chain")
        return value.tolist() if isinstance(value, np.ndarray) else value

    @model_validator(mode="after")
    def _one_for_each_chain(self) -> Self:
        if isinstance(self.temperatures, tuple) and (n := len(self.temperatures)) != self.population:
            raise ValueError(f"there are {n} temperatures for {self.population} chains; set population={n}")
        return self


@codec.state
class Tuning:
    """How a shard's chains move. The ladder sends it, and the shard adapts the steps and their shape."""

    rungs: Array  # (chains,) 0 is the coldest
    temperatures: Array  # (chains,)
    steps: Array  # (chains,)
    shape: Array | None  # (ranges, ranges) a root of the covariance of a step, which all chains share


@codec.state
class Report:
    """What a shard tells the ladder."""

    tuning: Tuning
    energies: Array  # (chains, 2) penalty and cost
    moves: Array  # (chains, 3) since the last tuning: how many were tried, went downhill, and went uphill


@codec.state
class Rungs:
    chains: Array  # (population,) the chain on each rung
    levels: Array  # (population,) the logarithm of each temperature, in units of `spread`
    steps: Array  # (population,)
    swaps: Array  # (2, population - 1) for each pair of neighbours: tried and made
    spread: float  # of the first costs; 0 until they differ
    rounds: int = 0
    still: int = 0  # rounds since the coldest chains moved


class Ladder(Exchange):
    """Shard s has the chains s, s + shards, and so on.

    Tuning reads only counts and rounded chances, so the points stay the same when costs are shifted or scaled.
    """

    state: Rungs

    def __init__(self, shards: int, config: ParallelTemperingConfig, rng: np.random.Generator) -> None:
        n, given, self._config = config.population, config.temperatures, config
        self._rounds = math.ceil(config.n_iter_swap / 10)  # tunings for each swap, so that rare swaps do not delay them
        self.shards, self.period = shards, math.ceil(config.n_iter_swap / self._rounds * n / shards)
        self._first = np.sort(rng.uniform(-5, 0, n)) if given == "random" else np.linspace(-5, 0, n)
        levels, spread = (np.log(sorted(given)), 1.0) if isinstance(given, tuple) else (self._first, 0.0)
        self.state = Rungs(np.arange(n), levels, np.full(n, FIRST_STEP), np.zeros((2, n - 1)), spread)

    @property
    def _temperatures(self) -> Array:
        return self.state.spread * np.exp(self.state.levels)

    def __call__(self, exports: list[Report], rng: np.random.Generator) -> list[Tuning]:
        state, n = self.state, self._config.population
        energies, moves = np.zeros((n, 2)), np.zeros((n, 3))
        for s, report in enumerate(exports):
            energies[s :: self.shards] = report.energies
            moves[report.tuning.rungs], state.steps[report.tuning.rungs] = report.moves, report.tuning.steps
        state.rounds += 1
        if not state.spread:
            self._set_temperature_unit(energies)
        elif self._config.temperatures is None:
            self._tune(energies[state.chains].tolist(), moves)
        if state.spread and self._config.swaps and state.rounds % self._rounds == 0:
            self._swap(energies.tolist(), rng)
        rungs, shape = np.argsort(state.chains), _mean_shape([report.tuning.shape for report in exports])
        own = (rungs[s :: self.shards].copy() for s in range(self.shards))
        return [Tuning(each, self._temperatures[each], state.steps[each], shape) for each in own]

    def _set_temperature_unit(self, energies: Array) -> None:
        """Take the unit of temperature from the costs. The median gap ignores a few huge ones."""
        gaps = np.diff(np.unique(energies[energies[:, 0] < np.inf, 1]) / 2)
        if len(gaps):
            self.state.spread = min(float(np.median(gaps)), 1e280) * len(gaps)

    def _swap(self, energies: list[list[float]], rng: np.random.Generator) -> None:
        """Even and odd neighbours take turns, so that a chain keeps its direction on the ladder."""
        state, n = self.state, len(energies)
        if self._config.swaps == "all":
            pairs = list(itertools.combinations(range(n), 2))
        else:
            first = _SWEEPS * (state.rounds // self._rounds)
            pairs = [(rung, rung + 1) for turn in range(first, first + _SWEEPS) for rung in range(turn % 2, n - 1, 2)]
        chains, temperatures, (tried, made) = state.chains.tolist(), self._temperatures.tolist(), state.swaps.tolist()
        for (i, j), draw in zip(pairs, rng.random(len(pairs)).tolist(), strict=True):
            swaps = draw < swap_chance(energies[chains[i]], energies[chains[j]], temperatures[i], temperatures[j])
            if swaps:
                chains[i], chains[j] = chains[j], chains[i]
            if j == i + 1:
                tried[i], made[i] = tried[i] + 1, made[i] + swaps
        state.chains, state.swaps = np.array(chains), np.array([tried, made])

    def _tune(self, energies: list[list[float]], moves: Array) -> None:
        """Lower the cold end as its chains settle, and space the rungs for equal chances of a swap."""
        state, n = self.state, len(moves)
        tried, downhill, uphill = moves[: math.ceil(0.3 * n)].sum(axis=0).tolist()
        moved = downhill + uphill
        coldest = state.levels[0] - 2 * (uphill - _UPHILL * moved) / max(0.2 * tried, moved, 1)
        temperatures = self._temperatures.tolist()
        chances = np.array(list(map(swap_chance, energies, energies[1:], temperatures, temperatures[1:])))
        gaps = np.diff(state.levels) * np.exp(0.45 * (np.round(8 * chances) / 8 - _SWAP_RATE))
        levels = np.maximum(coldest, -300) + np.append(0, np.clip(gaps, 5.5 / n, 30 / n).cumsum())
        roaming = state.steps[-1] - _ROAMING  # a chain that takes such steps is a random search
        levels = np.minimum(levels, (state.levels[-1] - roaming if roaming > 0 else 2) - 0.1 * np.arange(n)[::-1])
        state.steps = np.minimum(state.steps + 0.15 * (levels - state.levels), 0)
        state.levels, state.still = levels, 0 if moved else state.still + 1
        if state.steps[0] < _FROZEN or state.still >= _PATIENCE:
            state.levels, state.steps, state.still = self._first, np.full(n, FIRST_STEP), 0

    def summary(self) -> dict[str, Any]:
        tried, made = self.state.swaps
        return {"temperatures": self._temperatures.tolist(), "swap_rates": (made / np.maximum(tried, 1)).tolist()}


def swap_chance(colder: list[float], hotter: list[float], low: float, high: float) -> float:
    """The replica exchange rule, min(1, exp(ΔE Δ(1/T))), for two chains' energies and temperatures."""
    if hotter <= colder or colder[0] != hotter[0]:
        return float(hotter <= colder)
    return math.exp((colder[1] - hotter[1]) / low * (1 - low / high)) if 0 < low < high else float(low == high)


def _mean_shape(shapes: list[Any]) -> Array | None:
    if shapes[0] is None:
        return None
    covariance = np.sum([shape @ shape.T for shape in shapes], axis=0)
    return np.linalg.cholesky(covariance / covariance.diagonal().mean() + 1e-12 * np.eye(len(covariance)))
