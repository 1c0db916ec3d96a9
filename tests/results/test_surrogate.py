import math

import numpy as np
import pandas as pd
import pytest

from hone_ray import (
    ASHA,
    ChoiceParameter,
    Constraint,
    FixedParameter,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from tests.support import box

ISHIGAMI = np.array([[0.3139, 0.5576], [0.4424, 0.4424], [0, 0.2437]])


def ishigami(x0, x1, x2, **_):
    return np.sin(x0) * (1 + 0.1 * x2**4) + 7 * np.sin(x1) ** 2


def sampled(objective, space, n, seed=0, **settings):
    return optimize(objective, space, method="random", max_evaluations=n, seed=seed, **settings)


def test_ishigamis_indices_from_200_evaluations(caplog):
    for seed, sampling in enumerate(["uniform", "sobol", "latin"]):
        found = sampled(ishigami, box(3, -math.pi, math.pi), 200, seed, sampling=sampling).sensitivity()
        assert found[["first", "total"]].to_numpy() == pytest.approx(ISHIGAMI, abs=0.05) and found.attrs["r2"] > 0.9
    assert not caplog.text


def test_many_rows_with_idle_parameters():
    found = sampled(ishigami, box(6, -math.pi, math.pi), 50_000, vectorized=True).sensitivity()
    assert found.to_numpy() == pytest.approx(np.vstack([ISHIGAMI, np.zeros((3, 2))]), abs=0.02)


def test_pure_noise_gets_no_ranking(caplog):
    rng = np.random.default_rng(0)
    results = [sampled(lambda **_: rng.normal(), box(d), n) for d, n in [(2, 15), (5, 40), (8, 25), (3, 90)]]
    assert sum(result.sensitivity().isna().all(axis=None) for result in results) == 4
    assert sum(not result.importance().any() for result in results) >= 3 and "not ranked" in caplog.text
    caplog.clear()
    guess = results[-1].predict(results[-1].search_space.sample(50, 1))
    assert guess.attrs["r2"] < 0.1 and "fits badly" in caplog.text and 0.7 < guess["sd"].median() < 1.5


def test_rows_round_an_optimum_do_not_pass_for_the_whole_space(caplog):
    near = np.random.default_rng(0).normal(1, 0.15, (60, 3))
    history = pd.DataFrame(near, columns=["x0", "x1", "x2"]).assign(value=ishigami(*near.T))
    found = RandomSearch(box(3, -math.pi, math.pi), history=history).result().sensitivity()
    assert found.attrs["r2"] > 0.9 and "cover too little" in caplog.text
    assert "fits badly" in caplog.text and "sampling='latin'" in caplog.text


KIND, RATE = ChoiceParameter("kind", ["a", None, 3]), RangeParameter("rate", 1e-6, 1, log=True)
OTHERS = [RangeParameter("status", 1, 9, integer=True), ChoiceParameter("pair", list("xyz"), 2), FixedParameter("k", 1)]


def loss(kind, status, rate=1e-3, **_):
    return math.log10(rate) + 4 * (kind is None) + 0.1 * status


@pytest.fixture(scope="module")
def mixed():
    def objective(pair, **params):
        failed = params["status"] == 5
        return {"value": math.nan if failed else loss(**params), "size": 1e-200 * ("x" in pair), "same": 7, "note": "a"}

    rules = [Output("size") <= 0, Constraint.function(lambda status: status - 8)]
    return sampled(objective, SearchSpace([KIND, RATE, *OTHERS], rules, [KIND["a"] >> RATE]), 70, maximize=True)


def test_choices_conditions_and_failures_also_in_a_stored_run(mixed, tmp_path):
    mixed.save(tmp_path / "run")
    loaded, points = Result.load(tmp_path / "run"), mixed.search_space.sample(40, 1)
    guess = loaded.predict(points)
    assert guess["mean"].tolist() == pytest.approx([loss(**point) for point in points], abs=0.05)
    pd.testing.assert_frame_equal(loaded.predict(points[0]), mixed.predict(points[:1]))
    pd.testing.assert_frame_equal(found := loaded.sensitivity(), mixed.sensitivity())
    assert list(found.index) == ["kind", "rate", "status", "pair"]
    assert found.loc["rate"].tolist() == pytest.approx([1 / 3 / 4.62, 1 / 4.62], abs=0.02)
    assert loaded.sensitivity("size")["first"].tolist() == pytest.approx([0, 0, 0, 1], abs=0.02)


def test_a_frame_keeps_its_index_and_a_constant_has_no_effects(mixed):
    rows = mixed.df.dropna(subset="value")[::-1]
    assert (mixed.predict(rows)["mean"] - rows["value"]).abs().max(skipna=False) < 0.01
    assert mixed.predict(rows.iloc[0], "same").to_numpy().tolist() == [[7, 0]] and mixed.predict([]).empty
    assert not mixed.sensitivity("same").any(axis=None)


@pytest.mark.parametrize(
    ("change", "output", "words"),
    [
        ({"kind": "a"}, "value", "Point 0: a value for 'rate' is missing"),
        ({"status": 10}, "value", "outside its range"),
        ({"k": 2}, "value", "fixed at 1"),
        ({"rat": 1}, "value", "Did you mean 'rate'"),
        ({}, "sise", "Did you mean 'size'"),
        ({}, "note", "at least 5 rows with a number for 'note'"),
    ],
)
def test_wrong_requests(mixed, change, output, words):
    with pytest.raises(ValueError, match=words):
        mixed.predict({"kind": 3, "status": 1, "pair": ["x", "y"], **change}, output)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_the_sd_covers_new_values(noise):
    def objective(x0, x1, x2):
        return -math.exp(math.sin(x0) + abs(x1) / 3 + noise * rng.normal())

    rng, covered = np.random.default_rng(0), []
    for seed in range(3):
        guess = sampled(objective, box(3), 60, seed).predict(points := SearchSpace(box(3)).sample(200, 9))
        covered.append(np.mean(abs(guess["mean"] - [objective(**point) for point in points]) < 2 * guess["sd"]))
    assert 0.85 < np.mean(covered) < 0.999


def test_pruned_rows_count_at_their_final_values_for_each_objective():
    def train(trial, x0, x1):
        for step in range(1, 10):
            trial.report(step, values := {"a": x0**2 + 30 / step, "b": -(x0**2) - 9 / step})
        return values

    result = sampled(train, box(2), 50, pruner=ASHA(max_step=9), objectives={"a": "minimize", "b": "maximize"})
    assert (result.df["status"] == "pruned").sum() > 15 and result.sensitivity()["first"]["x0"] > 0.97
    assert result.predict({"x0": 4, "x1": 0}, "b")["mean"][0] == pytest.approx(-17, abs=0.5)


def test_the_indices_keep_to_constraints():
    x0, x1, x2, _ = space = box(4, 0, 1)
    found = sampled(lambda x0, x1, **_: x0 + x1, SearchSpace(space, [x0 <= 0.1]), 30).sensitivity()
    assert found["total"].tolist() == pytest.approx([0.01, 0.99, 0, 0], abs=0.06)
    found = sampled(lambda x0, **_: x0, SearchSpace(space, [x0 + x1 + x2 == 1]), 30).sensitivity()
    assert found["first"].tolist() == pytest.approx([1, 0.25, 0.25, 0], abs=0.1)


def test_contexts_are_inputs_and_a_live_model_follows_the_run():
    def objective(x0, context):
        return x0 + context[0] / 100

    guesses = []

    def watch(result):
        if result.evaluations >= 10 and len(guesses) < 2:
            guesses.append(result.predict({"x0": 1, "context_0": 250}))

    result = optimize(
        objective, box(1), method="creps", contexts=[100, 200, 300], max_evaluations=30, seed=0, callback=watch
    )
    assert guesses[0]["mean"][0] == pytest.approx(3.5, abs=0.05) and guesses[0]["sd"][0] != guesses[1]["sd"][0]
    with pytest.raises(ValueError, match="context_0"):
        result.predict({"x0": 1})


def test_a_cliff_is_no_noise():
    found = sampled(lambda x0, x1: 1e300 if x0 > 3 else x1, box(2), 60).sensitivity()
    assert found["first"].tolist() == pytest.approx([1, 0], abs=0.05)
