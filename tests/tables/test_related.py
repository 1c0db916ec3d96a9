import shutil

import numpy as np
import pandas as pd
import pytest

from hone_ray import (
    CCMAES,
    ChoiceParameter,
    EvaluationFailed,
    FixedParameter,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.catalog import METHODS
from hone_ray.cli.study import read_study
from hone_ray.core.related import MAX_ROWS, MAX_RUNS
from hone_ray.core.settings import OptimizerConfig
from hone_ray.tables.related import read_related
from tests.support import assert_same_rows, box

SPACE = SearchSpace(box(2))


def bowl(x0, x1):
    return (x0 - 3) ** 2 + (x1 + 2) ** 2


def sampled(objective=bowl, space=SPACE, **settings):
    return optimize(objective, space, method="random", max_evaluations=30, seed=1, **settings)


def read(source, space=SPACE, **settings):
    return read_related([source], SearchSpace.of(space), OptimizerConfig(**settings))[0]


EARLIER = sampled()


def test_any_form_direction_and_scale_gives_the_same_ranks(tmp_path):
    EARLIER.save(tmp_path / "saved")
    EARLIER.df.to_csv(tmp_path / "rows.csv")
    sources = [
        tmp_path / "saved",
        str(tmp_path / "rows.csv"),
        EARLIER.df[["x0", "x1", "value"]].rename(columns={"x0": "X0"}).to_dict("records"),
        EARLIER.df.rename(columns={"x0": "params_x0", "x1": "params_x1", "status": "state"}).assign(state="COMPLETE"),
        sampled(lambda **x: {"score": -np.exp(bowl(**x))}, objectives={"score": "maximize"}),
    ]
    expected = read(EARLIER)
    assert expected.unit[0] == pytest.approx([(EARLIER.best_params[name] + 5) / 10 for name in SPACE.names])
    for run in (
        *map(read, sources),
        read(EARLIER, maximize=True),
        read(EARLIER.df.eval("value = -value"), maximize=True),
    ):
        np.testing.assert_allclose(np.hstack([run.unit, run.ranks]), np.hstack([expected.unit, expected.ranks]))


def test_another_space_is_placed_in_this_one():
    rows = {
        "rate": [0, 1e-3, 10],
        "batch": [8, 48, 128],
        "kind": ["b", "gone", "a"],
        "constant": 1,
        "theirs": [1, 2, 3],
        "value": [1, 2, 3],
    }
    space = [
        RangeParameter("ours", 0, 1),
        RangeParameter("rate", 1e-4, 1, log=True),
        ChoiceParameter("batch", [64, 16, 32, 128]),
        ChoiceParameter("kind", ["a", "b"]),
        RangeParameter("constant", 0, 2),
        FixedParameter("theirs", 2),
    ]
    run = read(pd.DataFrame(rows), SearchSpace(space, [Output("stress") <= 1]))
    assert run.columns.tolist() == [1, 2, 3]
    np.testing.assert_allclose(run.unit, [[-1, 0, 0.75], [0.25, 0.5, np.nan], [1.2, 0.875, 0.25]], atol=1e-5)


def test_rows_without_a_full_score_rank_last():
    status = ["failed", "pruned", "ok", "ok", "pending", "ok"]
    run = read(pd.DataFrame({"x0": range(6), "value": [0, 1, 9, None, 0, 8], "status": status}))
    assert run.rows == 5 and (run.unit[:, 0] * 10 - 5).round().tolist() == [5, 2, 1, 0, 3]
    assert run.ranks[:, 0].tolist() == [0.1, 0.3, 0.5, 0.8, 0.8]

    def limited(x0, x1):
        if x1 > 3:
            raise EvaluationFailed
        return {"value": x0, "load": -x0}

    result = sampled(limited, SearchSpace(box(2), [Output("load") <= 0]))
    for run in read(result), read(result.df):
        assert run.unit[0, 0] * 10 - 5 == pytest.approx(result.best_value) and run.unit[-1, 1] > 0.8


def test_several_objectives_are_matched_by_name():
    result = sampled(lambda x0, x1: {"a": x0, "b": x1}, objectives={"a": "minimize", "b": "maximize"})
    run = read(result, objectives={"b": "minimize", "c": "minimize"})
    assert (np.diff(run.unit[:, 1]) < 0).all() and np.isnan(run.ranks[:, 1]).all()
    with pytest.raises(ValueError, match=r"objectives are \['a', 'b'\], and this run's are \['value'\]"):
        read(result)


def test_a_long_run_keeps_its_best_row_and_covers_the_space():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.uniform(-5, 5, (2000, 2)), rng.normal((3, -2), 0.01, (48_000, 2))])
    run = read(pd.DataFrame({"x0": x[:, 0], "x1": x[:, 1], "value": bowl(*x.T)}))
    assert (run.rows, len(run.unit)) == (50_000, MAX_ROWS) and run.unit[0] == pytest.approx([0.8, 0.3], abs=1e-4)
    assert len(np.unique((run.unit * 4).astype(int), axis=0)) == 16


@pytest.mark.parametrize(
    ("related", "cause"),
    [
        ([EARLIER, 7], r"related\[1\] must be a Result"),
        ({"x0": 1}, r"related\[0\] must be a Result"),
        ("no/such/run", r"related\[0\]: .*no/such/run"),
        (pd.DataFrame({"z": [1, 2], "value": [1, 2]}), "none of this run's parameters.*'z'"),
        (pd.DataFrame({"x0": [1, 2], "loss": [1, 2]}), "no column 'value'"),
        (pd.DataFrame({"x0": [1, 2], "value": ["good", "bad"]}), "'good', which is not a number"),
        (pd.DataFrame({"x0": [1, 2], "value": np.nan}), "no row with a score"),
        (pd.DataFrame(), "no rows"),
        ([EARLIER] * (MAX_RUNS + 1), "can hold 200"),
    ],
)
def test_bad_input_is_refused_before_any_evaluation(related, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        optimize(lambda **_: pytest.fail("evaluated"), SPACE, related=related, max_evaluations=3)


def test_a_contextual_method_refuses_them():
    with pytest.raises(ValueError, match="takes no related runs"):
        CCMAES(SPACE, related=EARLIER)


def test_a_run_that_says_nothing_is_not_used(caplog):
    result = optimize(bowl, SPACE, related=EARLIER.df.assign(value=1), max_evaluations=4, seed=0)
    assert "all scored the same" in caplog.text and result.info["related"][0]["trust"] == 0
    assert_same_rows(result, optimize(bowl, SPACE, max_evaluations=4, seed=0))


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"creps", "ccmaes"}))
def test_every_method_starts_at_their_best_and_has_none_of_their_rows(method):
    space = [RangeParameter(name, -5, 5, step=0.5) for name in SPACE.names]
    result = optimize(lambda **x: 100 + bowl(**x), space, method=method, related=EARLIER, max_evaluations=3, seed=0)
    assert len(result.df) == 3 and 100 <= result.best_value <= result.df.value[0] < 101


def test_the_result_says_how_far_each_was_trusted(tmp_path):
    sampled(related=[EARLIER.df.eval("value = -value"), EARLIER], checkpoint=tmp_path)
    wrong, right = (result := Result.load(tmp_path)).info["related"]
    assert right == {"name": "related[1]", "rows": 30, "parameters": ["x0", "x1"], "trust": pytest.approx(1, abs=0.1)}
    assert wrong["trust"] < 0.1 and "related[1] 100%" in repr(result)
    assert result.rebuild_optimizer().ask()[0].params == result.df.loc[0, SPACE.names].to_dict()


def test_a_resume_is_exact_when_the_sources_have_changed_or_gone(tmp_path, caplog):
    def run(budget, folder, related):
        return optimize(bowl, SPACE, related=related, max_evaluations=budget, seed=0, checkpoint=tmp_path / folder)

    sampled(checkpoint=tmp_path / "other")
    sources = [tmp_path / "other", EARLIER.df]
    run(9, "whole", sources)
    optimize(
        bowl,
        SPACE,
        related=sources,
        max_evaluations=9,
        seed=0,
        checkpoint=tmp_path / "parts",
        callback=lambda r: r.evaluations >= 3,
    )
    shutil.rmtree(tmp_path / "other")
    resumed, whole = run(9, "parts", [sources[0], EARLIER.df[:0]]), run(9, "whole", None)
    assert_same_rows(resumed, whole)
    assert resumed.info == whole.info and "began with" not in caplog.text
    run(9, "parts", EARLIER)
    assert "keeps the 2 related runs that it began with" in caplog.text


def test_a_study_file_and_ask_take_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EARLIER.save("old.jsonl")
    ranges = "".join(f"{name} = {{ minimum = -4, maximum = 9 }}\n" for name in SPACE.names)
    (tmp_path / "study.toml").write_text(f'command = ["echo"]\nrelated = ["old.jsonl"]\n[parameters]\n{ranges}')
    study = read_study(tmp_path / "study.toml")
    assert bowl(**RandomSearch(study["search_space"], related=study["related"], seed=0).ask()[0].params) < 1
