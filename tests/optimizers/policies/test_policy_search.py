"""REPS, C-REPS, C-CMA-ES and the policies that they learn."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.functions.policy_search import policy_cost, rosenbrock, search, sphere
from benchmarks.harness.virtual_clock import VirtualExecutor, lognormal
from hone_ray import CCMAES, CREPS, RangeParameter, Result, SearchSpace, optimize
from hone_ray.optimizers.policies.features import basis, features
from hone_ray.optimizers.policies.reps import ContextualRelativeEntropy, reps_weights
from tests.support import box

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("method", ["creps", "ccmaes"])


def learn(method, target, budget=600, space=None, contexts=(-1, 1), **settings):
    """Learn x0 = target(context)."""

    def objective(x0, context, **others):
        return (x0 - target(context[0])) ** 2

    settings = {"contexts": lambda rng: [rng.uniform(*contexts)], "seed": 0, **settings}
    return optimize(objective, space or box(1), method=method, max_evaluations=budget, **settings)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(epsilon=st.floats(0.05, 1.5), size=st.integers(0, 2), scale=st.floats(-9, 9), seed=st.integers(0, 99))
def test_the_weights_meet_the_kl_bound_and_favour_no_context(epsilon, size, scale, seed):
    rng = np.random.default_rng(seed)
    contexts = rng.standard_normal((80, size))
    baseline = basis(features("affine", contexts))
    weights = reps_weights(10**scale * (rng.standard_normal(80) + contexts.sum(axis=1)), baseline, epsilon)
    assert weights.sum() == pytest.approx(1) and weights @ np.log(80 * weights + 1e-300) == pytest.approx(epsilon)
    np.testing.assert_allclose(weights @ contexts, contexts.mean(axis=0), atol=1e-3)


def test_rewards_that_tie_share_the_weight():
    np.testing.assert_allclose(reps_weights(np.array([1.0, 1, 1, -3]), np.zeros((4, 0)), 1), [1 / 3] * 3 + [0])


@pytest.mark.parametrize("epsilon", [0.1, 1.0])
@pytest.mark.parametrize("method", ["reps", "creps"])
def test_successive_distributions_are_within_the_kl_bound(method, epsilon, monkeypatch):
    update, divergences = ContextualRelativeEntropy._update, []

    def watched(self, memo, values, penalty, contexts):
        before, old = self._means(self._features(contexts)), self.state.gaussian.covariance
        update(self, memo, values, penalty, contexts)
        moves, ratio = (
            self._means(self._features(contexts)) - before,
            np.linalg.solve(old, self.state.gaussian.covariance),
        )
        distance = (moves * np.linalg.solve(old, moves.T).T).sum(axis=1).mean()
        divergences.append((np.trace(ratio) - 5 - np.linalg.slogdet(ratio)[1] + distance) / 2)

    monkeypatch.setattr(ContextualRelativeEntropy, "_update", watched)
    options = {"contexts": lambda rng: rng.uniform(-1, 1, 2)} if method == "creps" else {}
    search(sphere, np.ones(5), method, 500, 0, epsilon=epsilon, **options)
    assert len(divergences) >= 10 and epsilon / 2 < max(divergences) <= epsilon + 1e-9


def test_reps_does_not_collapse():
    runs = [search(sphere, np.ones(10), "reps", 10_000, seed, threshold=1e-8) for seed in range(3)]
    assert all(run.stop_reason == "threshold" for run in runs)


def test_reps_restarts():
    def two_basins(x):
        return min(1 + sphere(x), sphere(x - 3))

    assert search(two_basins, np.zeros(1), "reps", 2000, 0, initial_step=0.05, threshold=1e-8).best_value <= 1e-8


@both
def test_the_contextual_sphere_is_solved(method):
    assert policy_cost(sphere, np.ones(5), method, 4000, 0) < 1e-8


def test_ccmaes_solves_the_contextual_rosenbrock():
    assert policy_cost(rosenbrock, np.zeros(5), "ccmaes", 7000, 0) < 1e-8


@both
@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("constant", lambda s: 2),
        ("linear", lambda s: 3 * s),
        ("quadratic", lambda s: s * s - 1),
        ("cubic", lambda s: s**3),
    ],
)
def test_each_kind_of_features_learns_its_own_shape(method, kind, target):
    result = learn(method, target, context_features=kind)
    assert [result.policy(s)["x0"] for s in (-0.9, 0.1, 0.7)] == pytest.approx(
        list(map(target, (-0.9, 0.1, 0.7))), abs=1e-2
    )


@both
def test_the_units_of_a_context_do_not_matter(method):
    result = learn(method, lambda s: ((s - 1e6) / 10) ** 2, contexts=(1e6 - 10, 1e6 + 10), context_features="cubic")
    assert result.policy(1e6 + 5)["x0"] == pytest.approx(0.25, abs=1e-2)


@both
def test_late_rows_are_used(method):
    result = learn(method, lambda s: 2 * s + 1, 1000, executor=VirtualExecutor(16, lognormal(1, 1)), repeatable=False)
    assert result.policy(0.5)["x0"] == pytest.approx(2, abs=1e-3)


@both
def test_history_teaches_the_policy(method):
    known = learn(method, lambda s: 2 * s + 1, 300)
    assert learn(method, lambda s: 2 * s + 1, 1, history=known).policy(0.5)["x0"] == pytest.approx(2, abs=0.05)


def waves(context):
    return [1, np.sin(3 * context[0])]


@both
def test_a_policy_survives_saving_and_a_function_comes_back_by_name(method, tmp_path):
    result = learn(method, lambda s: 2 * np.sin(3 * s), context_features=waves, checkpoint=tmp_path / "run")
    assert result.policy(0.4)["x0"] == pytest.approx(2 * np.sin(1.2), abs=1e-2)
    assert result.df.context_0.between(-1, 1).all()
    result.save(tmp_path / "saved")
    for path in tmp_path / "run", tmp_path / "saved":
        assert Result.load(path, functions={"waves": waves}).policy([0.4]) == result.policy(0.4)
        with pytest.raises(ValueError, match=r"functions=\{'waves'"):
            Result.load(path).policy(0.4)


@both
def test_a_policy_gives_valid_parameters_for_any_context(method):
    x, n, extra = *box(1), RangeParameter("n", 1, 9, integer=True), RangeParameter("extra", 1e-3, 1, log=True)
    space = SearchSpace([x, n, extra], [x + n <= 4], [(n >= 3) >> extra])
    for budget, context in itertools.product((2, 150), (-1e9, -1, 0.3, 1, 50)):
        if context == -1e9:
            result = learn(method, lambda s: 4 * s, budget, space)
        params = result.policy(context)
        assert space.feasible(space.encode(params)[None])[0] and type(params["n"]) is int


@pytest.mark.parametrize("cls", [CREPS, CCMAES])
def test_by_hand_the_world_supplies_the_contexts(cls):
    optimizer, rng = cls(box(1), max_evaluations=500, seed=0), np.random.default_rng(0)
    optimizer.result()
    while not optimizer.done:
        contexts = rng.uniform(-1, 1, (5, 2))
        for trial, context in zip(optimizer.ask(5, contexts=contexts), contexts, strict=True):
            np.testing.assert_array_equal(trial.context, context)
            optimizer.tell(trial, (trial.params["x0"] - context @ [1, 2]) ** 2)
    assert optimizer.result().policy([0.5, 0.5])["x0"] == pytest.approx(1.5, abs=1e-2)


def test_mistakes_are_named():
    result = learn("ccmaes", abs, 5)
    for context in [1, 2], "far", float("nan"), None:
        with pytest.raises(ValueError, match="a row of 1 finite numbers"):
            result.policy(context)
    with pytest.raises(ValueError, match="learns no policy"):
        search(sphere, np.ones(1), "reps", 5, 0).policy(1)
    with pytest.raises(ValueError, match="context_features='quartic'"):
        learn("creps", abs, context_features="quartic")
    with pytest.raises(ValueError, match="must return equally many finite numbers"):
        learn("creps", pytest.fail, context_features=lambda context: None)


def test_too_many_ranges_are_refused():
    with pytest.raises(ValueError, match="at most 500 ranges"):
        optimize(sphere, box(501), method="reps", max_evaluations=10)
