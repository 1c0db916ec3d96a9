"""What the Bayesian method finds."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from benchmarks.harness.virtual_clock import VirtualExecutor
from benchmarks.simulation import spaces_problems as problems
from benchmarks.simulation.objectives_problems import PROBLEMS
from hone_ray import BayesianOptimizer, ChoiceParameter, Output, RangeParameter, SearchSpace, optimize
from hone_ray.optimizers.base import Told
from hone_ray.optimizers.bayesian.archive import Archive
from hone_ray.optimizers.bayesian.candidates import Candidates
from hone_ray.optimizers.bayesian.local import LocalSearch
from hone_ray.optimizers.encoding import Encoding
from tests.support import assert_same_rows, box

pytestmark = pytest.mark.slow


def search(objective, space, budget, seed=0, **settings):
    return optimize(objective, space, method="bayesian", max_evaluations=budget, seed=seed, **settings)


def bowl(**params):
    return problems.sphere(value - 1 for value in params.values())


def valley(x0, x1, x2):
    return 1e4 * (x0 + x1 - x2 - 1) ** 2 + 1e2 * (x0 - x1) ** 2 + (x0 + x1 + 2 * x2 + 2) ** 2


@pytest.mark.parametrize("workers", [1, 8])
def test_an_ill_conditioned_valley_is_solved(workers):
    runs = [search(valley, box(3), 70, seed, executor=VirtualExecutor(workers)) for seed in range(3)]
    assert sum(run.best_value < 1e-3 for run in runs) >= 2


def test_a_slope_is_followed_to_its_corner():
    def slope(**params):
        return float(np.dot(list(params.values()), [1, -1.8, 3.2, -5.6, 10]))

    runs = [search(slope, box(5), 30, seed) for seed in range(6)]
    assert all(run.best_value == pytest.approx(-108) for run in runs)


def test_a_slope_and_a_bowl_are_solved_in_twenty_dimensions():
    weights = np.geomspace(1, 10, 20) * np.resize([1, -1], 20)

    def slope(**params):
        return float(np.dot(list(params.values()), weights) + 5 * np.abs(weights).sum())

    for objective in slope, bowl:
        assert sum(search(objective, box(20), 100, seed).best_value < 0.1 for seed in range(3)) >= 2


def test_a_batch_is_spread_out():
    optimizer = BayesianOptimizer(box(2), max_evaluations=100, seed=0)
    for trial in optimizer.ask(12):
        optimizer.tell(trial, bowl(**trial.params))
    batch = np.array([list(trial.params.values()) for trial in optimizer.ask(8)])
    assert np.median(pdist(batch)) > 0.05 and np.linalg.norm(batch - 1, axis=1).min() < 0.3


def test_the_narrow_branch_is_found():
    cases = [problems.branches(2, seed) for seed in range(4)]
    assert sum(search(case.objective, case.space, 70, seed).best_value < 1e-4 for seed, case in enumerate(cases)) >= 3


@pytest.mark.parametrize("name", ["branches-3x2d", "nested-9"])
def test_a_branch_that_looks_bad_at_first_is_searched_once_the_leader_has_little_to_gain(name):
    cases = {seed: problems.CONDITIONAL[name](seed) for seed in range(10, 15)}
    runs = [search(case.objective, case.space, 10 * len(case.space), s, threshold=0.1) for s, case in cases.items()]
    assert sum(run.stop_reason == "threshold" for run in runs) >= 4


def test_a_run_that_explores_branches_resumes_exactly(tmp_path):
    case = problems.nested(0)
    for budget in 25, 33, 41, 55:
        resumed = search(case.objective, case.space, budget, 0, checkpoint=tmp_path)
    assert_same_rows(resumed, search(case.objective, case.space, 55, 0))


def test_a_parameter_that_is_off_looks_the_same_whatever_it_held():
    space = problems.nested(0).space
    unit = np.random.default_rng(0).random((2, space.dimension))
    unit[:, 0] = 0.1
    unit[1, 2:5] = unit[0, 2:5]
    one, other = Encoding(space)(space.to_unit(space.from_unit(unit)))
    assert (one == other).all()


def test_an_optimum_on_the_constraints_is_reached():
    case = problems.spring()
    assert sum(search(case.objective, case.space, 50, s).best_value - case.optimum < 3e-5 for s in range(3)) >= 2


def test_a_measured_limit_is_followed_to_its_boundary():
    def objective(x0, x1):
        return {"value": x0 + x1, "radius": math.hypot(x0 - 1, x1 - 1)}

    runs = [search(objective, SearchSpace(box(2), [Output("radius") <= 0.5]), 40, seed) for seed in range(3)]
    assert sum(run.best_value < 2 - math.sqrt(0.5) + 0.01 for run in runs) >= 2


def test_the_best_subset_is_found():
    space = [ChoiceParameter("picks", list(range(12)), choose_n=3), ChoiceParameter("extra", list(range(4)))]
    runs = [search(lambda picks, extra: sum(picks) + extra, space, 40, seed) for seed in range(3)]
    assert sum(run.best_value == 3 for run in runs) >= 2


def test_a_thousand_choices_are_searched():
    space = [ChoiceParameter("which", list(range(1000))), RangeParameter("x", -5, 5)]
    assert abs(search(lambda which, x: which % 2 + (x - 1) ** 2, space, 30).best_params["x"] - 1) < 0.3


def test_noise_is_averaged_out():
    def noisy(trial, **params):
        return bowl(**params) + np.random.default_rng(trial.seed).normal(0, 2)

    assert sum(bowl(**search(noisy, box(2), 60, seed, noise=True).best_params) < 0.6 for seed in range(3)) >= 2


def test_a_told_variance_discounts_its_value():
    def proposals(variance):
        starts = [{"x0": x} for x in np.linspace(-5, 5, 11).tolist()]
        optimizer = BayesianOptimizer(box(1), initial_points=starts, max_evaluations=100, seed=0)
        for trial in optimizer.ask(11):
            lucky = trial.params["x0"] == -3
            optimizer.tell(trial, -20 if lucky else bowl(**trial.params), variance if lucky else 0.01)
        return np.median([trial.params["x0"] for trial in optimizer.ask(3)])

    assert abs(proposals(1e4) - 1) < 0.1 and proposals(0.01) < 0.5


def test_wide_spaces_beat_random_search():
    random = optimize(bowl, box(50), method="random", max_evaluations=80, seed=0)
    assert search(bowl, box(50), 80).best_value < random.best_value / 5


def test_a_long_history_is_used():
    history = optimize(bowl, box(5), method="random", max_evaluations=3000, seed=0)
    assert search(bowl, box(5), 10, history=history).best_value < history.best_value / 100


def test_several_objectives_cover_the_front():
    problem = PROBLEMS["zdt1"](dimension=4)
    runs = [search(problem.objective, problem.space, 40, seed, objectives=problem.objectives) for seed in range(3)]
    assert sum(problem.gap(run.front[list(problem.objectives)]) < 0.05 for run in runs) >= 2


def test_three_objectives_cover_the_front():
    problem = PROBLEMS["dtlz2"]()
    runs = [search(problem.objective, problem.space, 60, seed, objectives=problem.objectives) for seed in range(3)]
    assert sum(problem.gap(run.front[list(problem.objectives)]) < 0.4 for run in runs) >= 2


def test_several_objectives_with_choices_limits_and_failures():
    def objective(x0, x1, kind):
        return {"a": math.nan if x1 > 3 else x0 + (kind == "bad"), "b": (x1 - x0) ** 2 - x0, "load": x0}

    space = SearchSpace([*box(2), ChoiceParameter("kind", ["bad", "good"])], [Output("load") <= 0])
    df = search(objective, space, 40, objectives={"a": "minimize", "b": "minimize"}).df.tail(20)
    assert df.feasible.sum() >= 14 and (df.kind == "good").sum() >= 14


def told(ids, points, values, penalty=None, **more):
    penalty = np.zeros(len(ids)) if penalty is None else np.array(penalty, float)
    return Told(np.array(ids), points, np.array(values, float)[:, None], penalty, np.zeros((len(ids), 0)), **more)


def test_a_row_that_is_told_again_keeps_its_place():
    space, points = SearchSpace(box(1)), np.array([[0.0], [1.0], [2.0]])
    archive = Archive.empty(space)
    archive.add(space, told([4, 7], points[:2], [np.inf, 1], [np.inf, 0]))
    assert archive.add(space, told([9, 4, 9], points[[2, 0, 2]], [2, 5, 2])).tolist() == [2, 0, 2]
    assert archive.values.tolist() == [5, 1, 2] and not archive.penalty.any()


def test_a_pruned_row_never_looks_better_than_a_finished_one():
    space = SearchSpace(box(1))
    archive, pruned = Archive.empty(space), np.array([False, True, True])
    archive.add(space, told([0, 1, 2], np.array([[0.0], [1.0], [2.0]]), [3, 1, 2], [0, 9, 8], pruned=pruned))
    assert archive.outputs(np.arange(3))[:, 0].tolist() == [1, 3, 2]


def test_the_local_search_can_be_embedded():
    space, rng = SearchSpace(box(3, -4, 6)), np.random.default_rng(0)
    archive, local = Archive.empty(space), LocalSearch(space)

    def evaluate(unit):
        points = space.from_unit(unit[None])
        return archive.add(space, told([len(archive)], points, [100 + problems.sphere(points[0])]))

    region = local.start(archive, evaluate(np.full(3, 0.7))[0])
    while not region.converged and len(archive) < 150:
        unit = local.propose(region, archive, Candidates(space, archive.keys), np.zeros((0, 3)), rng)
        local.tell(region, archive, evaluate(unit))
    assert region.converged and archive.values[region.centre] < 100 + 1e-8


def test_a_plateau_is_left_for_the_rest_of_the_space():
    def terraces(x0, x1):
        return -1.0 if math.hypot(x0 + 3, x1 - 3) < 1.3 else round(abs(x0 - 3) / 4 + abs(x1 + 1) / 6)

    runs = [search(terraces, box(2), 60, seed, threshold=-1) for seed in range(12)]
    assert sum(run.best_value == -1 for run in runs) >= 6


def test_the_answer_under_noise_rests_on_the_model():
    def error(seed):
        rng = np.random.default_rng(seed)
        return bowl(**search(lambda **x: bowl(**x) + rng.normal(0, 2), box(2), 60, seed, noise=True).best_params)

    assert np.median([error(seed) for seed in range(5)]) < 0.15
