import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.simulation import spaces_problems as problems
from benchmarks.simulation.objectives_problems import PROBLEMS
from hone_ray import ChoiceParameter, Constraint, GeneticOptimizerConfig, RangeParameter, SearchSpace, optimize
from hone_ray.optimizers import pareto
from hone_ray.optimizers.populations.genetic import Genetic
from hone_ray.optimizers.populations.repair import repaired
from hone_ray.optimizers.populations.survival import Members, compete, fittest
from tests.support import ROOT, box


def breed(objective, space, budget, seed=0, **settings):
    return optimize(objective, space, method="genetic", max_evaluations=budget, seed=seed, **settings)


def bowl(**params):
    return sum((value - 1) ** 2 for value in params.values())


def test_it_solves_the_pressure_vessel():
    case = problems.pressure_vessel()
    assert sum(breed(case.objective, case.space, 4000, s).best_value < 1.0001 * case.optimum for s in range(1, 4)) >= 2
    assert runpy.run_path(f"{ROOT}/examples/pressure_vessel.py")["result"].best_value < 1.0001 * case.optimum


def test_it_follows_a_narrow_slanted_valley():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0] * np.logspace(0, 3, 5)

    def valley(**params):
        return np.square((np.array(list(params.values())) - 1) @ turn).sum()

    assert sum(breed(valley, box(5), 4000, seed).best_value < 1e-6 for seed in range(4)) >= 3


@pytest.mark.parametrize("name", problems.CONDITIONAL)
def test_it_finds_the_best_branch(name):
    cases = map(problems.CONDITIONAL[name], range(2))
    assert all(breed(c.objective, c.space, 250 * len(c.space), s).best_value < c.runner_up for s, c in enumerate(cases))


def test_niches_keep_a_poor_branch_in_play():
    case = problems.branches(5, 0)
    least = [
        breed(case.objective, case.space, 1000, niche_share=share).df.branch[200:].value_counts(normalize=True).min()
        for share in (0, 1)
    ]
    assert least[0] < 0.1 and least[1] > 0.25


def test_it_restarts_once_it_has_converged():
    result = breed(lambda **params: 1 + bowl(**params), box(2), 4000)
    assert result.info["restarts"] >= 1 and result.best_value < 1 + 1e-10
    assert result.df.value[1000:].max() > 20


def test_with_noise_lucky_values_do_not_rule():
    def noisy(trial, **params):
        return bowl(**params) + np.random.default_rng(trial.seed).normal()

    late = [breed(noisy, box(10), 15_000, seed, noise=True).df.iloc[11_000:13_000, :10] for seed in range(3)]
    assert np.median([bowl(**rows).median() for rows in late]) < 0.7


def test_migrants_carry_a_starting_point_to_the_other_islands(monkeypatch):
    best, absorb = {}, Genetic.absorb

    def watched(self, message):
        absorb(self, message)
        best[self.problem.shard] = min(best.get(self.problem.shard, np.inf), self.state.record)

    monkeypatch.setattr(Genetic, "absorb", watched)
    breed(bowl, box(6), 300, islands=4, initial_points={f"x{i}": 1.0 for i in range(6)})
    assert best == dict.fromkeys(range(4), 0.0)


def test_the_operators_that_pay_are_used_most(monkeypatch):
    counts, tell = np.zeros(6), Genetic.tell

    def watched(self, told, rng):
        np.add.at(counts, told.memo[:, 1].astype(int), 1)
        tell(self, told, rng)

    monkeypatch.setattr(Genetic, "tell", watched)
    shares = []
    for objective in bowl, lambda **params: problems.rastrigin(params.values()):
        counts[:] = 0
        breed(objective, box(10), 3000)
        shares.append(counts[2:5].sum() / counts[:5].sum())
    assert shares[1] > 1.3 * shares[0]  # changing a few genes suits a separable, rugged function


@pytest.mark.parametrize(("name", "islands"), [("zdt1", 1), ("zdt3", 3), ("dtlz2", 2)])
def test_it_approaches_a_known_front(name, islands):
    problem = PROBLEMS[name](dimension=8, shift=0)
    result = breed(problem.objective, problem.space, 3000, objectives=problem.objectives, islands=islands)
    assert problem.gap(result.front[list(problem.objectives)]) < 0.05


def test_a_front_can_span_branches():
    side, left, right = ChoiceParameter("side", ["left", "right"]), *box(2, 0, 1)

    def objective(side, x0=None, x1=None):
        place = x0 if side == "left" else 1 + x1
        return {"cost": place, "worth": place**0.5}

    space = SearchSpace([side, left, right], conditions=[side["left"] >> left, side["right"] >> right])
    front = breed(objective, space, 400, objectives={"cost": "minimize", "worth": "maximize"}).front
    assert np.diff([0, *front.cost, 2]).max() < 0.1


def members(ids, costs):
    return Members(np.array(ids), np.zeros((len(ids), 1)), np.array(costs, float)[:, None], np.zeros(len(ids)))


def test_a_child_competes_with_its_parent_and_a_repeat_counts_once():
    new = members([4, 5, 6, 6, 1], [1.5, 9, 7, 7, 1])
    old, new, gains = compete(members([1, 2, 3], [1, 2, 3]), new, np.array([2, 3, -1, -1, -1]))
    assert (old.ids.tolist(), new.ids.tolist(), gains.tolist()) == ([1, 3], [4, 6], [0.5, 0, 0, 0, 0])


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 40))
def test_no_row_that_is_dropped_beats_a_survivor(seed, objectives, size):
    rng = np.random.default_rng(seed)
    costs, penalty = rng.integers(5, size=(30, objectives)).astype(float), rng.choice([0, 0, 0.5, 2], 30)
    kept = fittest(costs, penalty, size)
    assert len(set(kept)) == min(size, 30)
    for row in set(range(30)) - set(kept):
        dominates = (costs[row] <= costs[kept]).all(axis=1) & (costs[row] < costs[kept]).any(axis=1)
        assert (penalty[row] >= penalty[kept]).all() and not (dominates & (penalty[row] == penalty[kept])).any()


def test_crowding_measures_the_gap_between_neighbours():
    costs = np.array([[1.0, 6, 5], [0, 10, 5], [4, 0, 5], [2, 5, 5]])
    assert pareto.crowding(costs).tolist() == [2 / 4 + 5 / 10, np.inf, np.inf, 3 / 4 + 6 / 10]


@pytest.mark.parametrize("smooth", [True, False])
def test_an_infeasible_child_ends_near_the_edge(smooth):
    x, y, rng = *box(2, 0, 1), np.random.default_rng(0)
    rule = x**2 + y**2 <= 0.25 if smooth else Constraint.function(lambda x0, x1: float(x0**2 + x1**2 > 0.25))
    children = repaired(SearchSpace([x, y], [rule]), rng.uniform(0.4, 1, (50, 2)), np.full((50, 2), 0.1), rng)
    radii = np.linalg.norm(children, axis=1)
    assert radii.max() <= 0.5 and np.median(radii) > (0.499 if smooth else 0.48)


def test_a_repair_keeps_a_changed_integer():
    n, x = RangeParameter("n", 0, 9, integer=True), RangeParameter("x", 0, 10)
    space = SearchSpace([n, x], [x >= n])
    child, parent = space.to_unit(np.array([[[7.0, 3.0]], [[2.0, 3.0]]]))
    assert space.from_unit(repaired(space, child, parent, np.random.default_rng(0)))[0] == pytest.approx([7, 7], 0.01)


@pytest.mark.parametrize("setting", [{"islands": 0}, {"population_size": 1}, {"niche_share": 1.5}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        GeneticOptimizerConfig(**setting)
