"""A trial whose params are edited before `tell` is stored where it was measured."""

import pytest

from hone_ray import ChoiceParameter, RandomSearch, RangeParameter, Result, SearchSpace
from hone_ray.catalog import METHODS
from tests.support import assert_same_rows, box

x = RangeParameter("x", 0, 5)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("method", ["auto", "random", "cmaes", "acmes", "genetic", "tempering", "bayesian", "reps"])
def test_rounded_by_the_lab(method, noise, tmp_path):
    def work(folder, until):
        optimizer = METHODS[method](box(2), max_evaluations=24, seed=0, noise=noise)
        with optimizer.checkpoint(folder):
            while not optimizer.done and optimizer.result().evaluations < until:
                for trial in optimizer.ask(3):
                    trial.params["x0"] = round(trial.params["x0"])
                    optimizer.tell(trial, trial.params["x0"] ** 2 + trial.params["x1"])
        return optimizer.result()

    result = work(tmp_path / "whole", 24)
    assert len(result.df) == 24 and result.df.value.equals(result.df.x0**2 + result.df.x1)
    work(tmp_path / "parts", 12)
    (tmp_path / "parts/snapshot.json").unlink()
    assert_same_rows(work(tmp_path / "parts", 24), result)
    result.save(tmp_path / "saved")
    assert_same_rows(Result.load(tmp_path / "saved"), result)


def test_an_edit_beyond_the_space_is_refused_and_the_trial_stays_out():
    optimizer = RandomSearch(SearchSpace([x], [x <= 4]))
    (trial,) = optimizer.ask()
    for value, cause in (9, "outside its range"), (4.5, "breaks a constraint"):
        trial.params["x"] = value
        with pytest.raises(ValueError, match=f"trial 0 were edited.*{cause}"):
            optimizer.tell(trial, 1)
    trial.params["x"] = 4.0
    optimizer.tell(trial, 16)
    assert optimizer.result().best_params == {"x": 4}
    with pytest.raises(ValueError, match="already been told"):
        optimizer.tell(trial, 16)


def test_keys_that_are_taken_out_or_added_are_no_edit():
    optimizer = RandomSearch([x, ChoiceParameter("model", ["a", "b"])])
    (trial,) = optimizer.ask()
    asked = dict(trial.params)
    trial.params["n_jobs"] = trial.params.pop("model")
    optimizer.tell(trial, 1)
    assert optimizer.result().best_params == asked


def test_a_list_edited_in_place_and_a_choice_that_switches_a_parameter_off():
    kind, subset = ChoiceParameter("kind", ["a", "b"]), ChoiceParameter("subset", list("pqrs"), choose_n=2)
    start = {"kind": "a", "x": 1, "subset": ["r", "s"]}
    optimizer = RandomSearch(SearchSpace([kind, subset, x], conditions=[kind["a"] >> x]), initial_points=start)
    (trial,) = optimizer.ask()
    trial.params["subset"][0], trial.params["kind"] = "p", "b"
    del trial.params["x"]
    optimizer.tell(trial, 1)
    assert optimizer.result().best_params == {"kind": "b", "subset": ["p", "s"]}
