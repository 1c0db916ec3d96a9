"""The tables of Optuna and Ray Tune as `history`, made by the libraries themselves."""

import numpy as np
import pytest

from hone_ray import Output, RandomSearch, RangeParameter, SearchSpace

X = RangeParameter("x", 0, 1)
XS = [0.6, 0.1, 0.8, 0.05, 0.02]
SAVED = {
    "frame": None,
    "file": {},
    "semicolons": {"sep": ";", "decimal": ","},
    "no index": {"index": False},
}


@pytest.fixture(params=SAVED.values(), ids=SAVED)
def imported(request, tmp_path):
    def result(table, space=(X,), **settings):
        if request.param is not None:
            table.to_csv(tmp_path / "trials.csv", **request.param)
        history = table if request.param is None else tmp_path / "trials.csv"
        return RandomSearch(space, history=history, **settings).result()

    return result


@pytest.fixture
def optuna():
    return pytest.importorskip("optuna")


def finished(study, objective):
    for x in XS:
        study.enqueue_trial({"x": x})
    study.optimize(lambda trial: objective(trial, trial.suggest_float("x", 0, 1)), len(XS), catch=ZeroDivisionError)
    return study


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*experimental")
@pytest.mark.parametrize("way", ["constraints_func", "set_constraint"])
def test_only_a_complete_optuna_trial_that_met_its_constraints_can_be_the_best(optuna, imported, way):
    def objective(trial, x):
        trial.report(x, 0)
        if x == 0.05:
            raise optuna.TrialPruned
        if way == "set_constraint" and x != 0.02:
            trial.set_constraint("floor", 0.5 - x)
        return x / (x != 0.02)

    limits = {"constraints_func": lambda trial: (-1, np.float64(0.5 - trial.params["x"]))}
    sampler = optuna.samplers.TPESampler(**limits if way == "constraints_func" else {})
    study = finished(optuna.create_study(sampler=sampler), objective)
    study.ask()
    result = imported(study.trials_dataframe())
    assert (result.best_params, result.best_value) == (study.best_params, study.best_value) == ({"x": 0.6}, 0.6)
    rows = result.df.set_index("x")
    assert rows.status[[0.6, 0.1, 0.8, 0.02]].tolist() == ["ok", "failed", "ok", "failed"]
    assert "broke a constraint" in rows.error[0.1]


def test_optunas_table_may_have_other_names(optuna, tmp_path):
    def objective(trial, x):
        trial.set_constraint("floor", 0.5 - x)
        return x

    study = finished(optuna.create_study(), objective)
    study.trials_dataframe().rename(columns=str.upper).to_csv(tmp_path / "trials.csv")
    chosen = study.trials_dataframe(attrs=("value", "params", "constraints", "state"))
    for history in (study.trials_dataframe(multi_index=True), chosen, tmp_path / "trials.csv"):
        assert RandomSearch([X], history=history).result().best_value == 0.6


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_optunas_objectives_and_attributes_need_no_renaming(optuna, imported):
    def objective(trial, x):
        trial.set_user_attr("size", 10 * x)
        return x

    study = finished(optuna.create_study(), objective)
    assert imported(study.trials_dataframe(), objectives={"loss": "minimize"}).best_value == 0.02
    assert imported(study.trials_dataframe(), SearchSpace([X], [Output("size") >= 7])).best_value == 0.8
    study.set_metric_names(["loss"])
    assert imported(study.trials_dataframe()).best_value == 0.02
    with pytest.raises(ValueError, match=r"no (scores called|column) 'accuracy'"):
        imported(study.trials_dataframe(), objectives={"accuracy": "maximize"})
    with pytest.raises(ValueError, match="depend on 'params_y'"):
        imported(study.trials_dataframe().assign(params_y=XS))
    with pytest.raises(ValueError, match="depend on 'params_y'"):
        imported(study.trials_dataframe().assign(params_y=XS, new=0.5), [X, RangeParameter("new", 0, 1)])

    study = finished(optuna.create_study(directions=["minimize"] * 2), lambda trial, x: (x, -x))
    both = {"a": "minimize", "b": "minimize"}
    assert imported(study.trials_dataframe(), objectives=both).df.b.tolist() == [-x for x in XS]
    study.set_metric_names(["b", "a"])
    assert imported(study.trials_dataframe(), objectives=both).df.b.tolist() == XS


@pytest.fixture(scope="module")
def tuned(shared_ray, tmp_path_factory):
    """One trial finishes, one raises after its first report, one after its last, and one returns early."""
    tune = pytest.importorskip("ray.tune")

    def train(config):
        for epoch in range(3):
            tune.report({"loss": config["net"]["x"], "epoch": epoch})
            if (config["net"]["x"], epoch) in [(0.1, 0), (0.2, 2)]:
                raise RuntimeError("out of memory")
            if config["net"]["x"] == 0.3:
                return

    settings = tune.RunConfig(storage_path=str(tmp_path_factory.mktemp("tune")), verbose=0)
    space = {"net": {"x": tune.grid_search([0.6, 0.1, 0.2, 0.3])}, "data": "iris"}
    return tune.Tuner(train, param_space=space, run_config=settings).fit()


NESTED = [RangeParameter("net.x", 0, 1)]


@pytest.mark.slow
def test_a_tune_trial_that_raised_early_is_left_out(tuned, imported, caplog):
    table = tuned.get_dataframe()
    assert imported(table, NESTED).df.value.tolist() == [0.6, 0.2]
    assert "2 have not finished" in caplog.text
    assert imported(table, NESTED, objectives={"loss": "maximize"}).best_value == 0.6
    assert imported(table.assign(status="ok"), NESTED).best_value == 0.1


@pytest.mark.slow
def test_tunes_results_say_which_trials_raised(tuned):
    result = RandomSearch(NESTED, history=tuned).result()
    assert result.df.status.tolist() == ["ok", "failed", "failed", "ok"] and result.best_params == {"net.x": 0.3}


@pytest.mark.slow
def test_a_tune_table_in_doubt_is_refused(tuned, imported):
    table = tuned.get_dataframe()
    with pytest.raises(ValueError, match="only some of the longest trials are 'done'"):
        imported(table.assign(done=[True, False, False, False]), NESTED)
    with pytest.raises(ValueError, match=r"no (scores called|column) 'value'.*'accuracy'"):
        imported(table.assign(accuracy=0.5), NESTED)
