import shutil
import sys

import pandas as pd
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    FixedParameter,
    Output,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.optimizers.cma.cmaes import CMA
from tests.support import assert_same_rows, box, run_script

x, size = RangeParameter("x", 0, 1), ChoiceParameter("size", [64, 128])
calls = []


def counted(**params):
    calls.append(params)
    return sum(params.values())


def search(folder, objective=counted, space=(x, size), **settings):
    calls.clear()
    return optimize(objective, space, checkpoint=folder, **{"method": "random", "max_evaluations": 10, **settings})


@pytest.mark.parametrize("method", ["random", "cmaes", "genetic", "tempering", "bayesian", "auto"])
def test_r2_the_budget_is_a_total(method, tmp_path, caplog):
    first = search(tmp_path, space=box(2), method=method)
    second = search(tmp_path, space=box(2), method=method, max_evaluations=25)
    assert len(calls) == 1 + 15 and second.df.head(10).equals(first.df) and "10 evaluations found" in caplog.text
    files = sorted(tmp_path.iterdir())
    third = search(tmp_path, space=box(2), method=method, max_evaluations=25)
    assert not calls and third.df.equals(second.df) and sorted(tmp_path.iterdir()) == files


def test_r3_a_new_process_goes_on_in_mid_generation(tmp_path):
    source = """
        import sys
        from hone_ray import RangeParameter, optimize

        space = [RangeParameter(name, -5, 5) for name in "abc"]
        optimize(lambda a, b, c: a * a + b * b + c, space, method="cmaes", seed=0, max_evaluations=int(sys.argv[1]),
                 checkpoint=sys.argv[2])
    """
    for arguments in (17, "parts"), (80, "parts"), (80, "whole"):
        run_script(tmp_path, source, *arguments)
    assert_same_rows(Result.load(tmp_path / "parts"), Result.load(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"space": [x, ChoiceParameter("size", [64, 256])]},
            r"'size', choices was \[64, 128\] and is now \[64, 256\]",
        ),
        ({"space": [RangeParameter("x", 0, 0.5), size]}, "'x', maximum was 1.0"),
        ({"space": [x]}, "'size' is gone"),
        ({"space": [size, x]}, "order"),
        ({"space": SearchSpace([x, size], [x <= 0.5])}, "constraints differ"),
        ({"space": SearchSpace([x, size], conditions=[size[64] >> x])}, "conditions differ"),
        ({"method": "genetic"}, "method was 'random'"),
        ({"maximize": True}, "maximize was False"),
        ({"seed": 1}, "seed was None"),
        ({"initial_points": {"x": 0, "size": 64}}, "initial_points"),
    ],
)
def test_r6_a_changed_run_is_refused_with_the_way_out(change, cause, tmp_path):
    before = search(tmp_path)
    way_out = r"related=\[" if "is gone" in cause else r"history=Result\.load"
    with pytest.raises(CheckpointError, match=f"{cause}.*{way_out}"):
        search(tmp_path, **change)
    assert not calls and Result.load(tmp_path).df.equals(before.df)


def test_a_changed_objective_is_refused_unless_its_results_are_kept(tmp_path):
    search(tmp_path)
    with pytest.raises(CheckpointError, match="its point now gives.*keep_results=True"):
        search(tmp_path, lambda x, size: x, max_evaluations=12)
    assert search(tmp_path, lambda x, size: x, max_evaluations=12, keep_results=True).evaluations == 12
    assert search(tmp_path, lambda x, size: x, max_evaluations=14).evaluations == 14


def test_a_mended_objective_gets_the_failed_points_again(tmp_path):
    with pytest.raises(RuntimeError, match="None of the 10"):
        search(tmp_path, lambda x, size: float("nan"))
    assert list(search(tmp_path).df.status) == ["ok"] * 10 == list(Result.load(tmp_path).df.status)


def test_a_checkpoint_can_move_and_its_workers_change(tmp_path):
    search(tmp_path / "here", space=box(2), method="cmaes")
    shutil.move(tmp_path / "here", tmp_path / "there")
    result = search(tmp_path / "there", space=box(2), method="cmaes", max_evaluations=40, workers=8, executor="inline")
    assert (len(calls), result.evaluations) == (1 + 30, 40)


def test_a_revised_method_starts_again_from_the_results(tmp_path, monkeypatch, caplog):
    first = search(tmp_path, space=box(2), method="cmaes", max_evaluations=33, seed=0)
    monkeypatch.setattr(CMA, "revision", CMA.revision + 1)
    for budget in (50, 70):
        result = search(tmp_path, space=box(2), method="cmaes", max_evaluations=budget, seed=0)
    assert caplog.text.count("starts again from the results") == 1
    assert result.evaluations == 70 and result.df.head(33).equals(first.df)


def test_a_checkpoint_that_would_vanish_with_a_ray_job_is_refused(tmp_path):
    with pytest.raises(CheckpointError, match="would vanish with the job"):
        search(tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1/run")
    assert not calls and not list(tmp_path.iterdir())


def test_a_resume_keeps_the_first_budget_and_workers_and_proposes_nothing_again(tmp_path, monkeypatch):
    search(tmp_path, space=box(2), method="cmaes", max_evaluations=30, seed=0)
    (tmp_path / "snapshot.json").unlink()
    asked, propose = [], CMA.propose

    def watched(self, request, rng):
        asked.append((self.problem.budget, self.problem.workers, request.proposed >= 30))
        return propose(self, request, rng)

    monkeypatch.setattr(CMA, "propose", watched)
    search(tmp_path, space=box(2), method="cmaes", max_evaluations=60, seed=0, workers=4, executor="inline")
    assert set(asked) == {(30, 1, True)}


@pytest.mark.parametrize("method", ["random", "cmaes", "genetic", "tempering"])
def test_a_run_begun_on_one_worker_fills_a_cluster(method, tmp_path):
    settings = {"space": box(3), "method": method, "seed": 0}
    search(tmp_path, **settings)
    executor = VirtualExecutor(64, lambda id: 1.0)
    search(tmp_path, max_evaluations=650, executor=executor, **settings)
    assert executor.busy / (64 * executor.clock()) > 0.8


def test_a_crash_cannot_part_a_run_from_its_history(tmp_path):
    history = [{"x": 0.5, "size": 64, "value": -1.0}]
    search(tmp_path, history=history)
    journal = tmp_path / "journal-000001.jsonl"
    journal.write_bytes(journal.read_bytes().splitlines(keepends=True)[0])
    assert Result.load(tmp_path).evaluations == 0
    assert (search(tmp_path, history=history).best_value, len(calls)) == (-1, 10)


def test_the_snapshot_of_another_run_is_not_used(tmp_path):
    for seed in 0, 1:
        search(tmp_path / str(seed), space=box(2), method="cmaes", seed=seed)
    shutil.copy(tmp_path / "1/snapshot.json", tmp_path / "0")
    resumed, whole = (
        search(at, space=box(2), method="cmaes", seed=0, max_evaluations=30) for at in (tmp_path / "0", None)
    )
    assert_same_rows(resumed, whole)


def test_other_scores_in_history_are_refused(tmp_path):
    search(tmp_path, history=[{"x": 0.5, "size": 64, "value": -10.0}])
    with pytest.raises(CheckpointError, match="history holds other scores"):
        search(tmp_path, history=[{"x": 0.5, "size": 64, "value": -1.0}])
    assert search(tmp_path).best_value == -10


def test_other_starting_points_are_refused_whatever_the_order_of_the_constraints(tmp_path):
    x = RangeParameter("x", 0, 1)
    rules = [x >= 0.1, x <= 0.9]
    search(tmp_path, space=SearchSpace([x], rules), initial_points={"x": 0.5})
    with pytest.raises(CheckpointError, match="initial_points differ"):
        search(tmp_path, space=SearchSpace([x], rules[::-1]), initial_points={"x": 0.6})


@pytest.mark.parametrize("rows", [10, 200])
def test_fixed_data_is_judged_by_its_content_alone(rows, tmp_path):
    def resume(columns, keys):
        space = [*box(1), FixedParameter("data", (data, data[0])), FixedParameter("on", dict.fromkeys(keys))]
        with pd.option_context("display.max_columns", columns):
            return search(tmp_path, lambda x0, data, on: x0, space=space)

    data = pd.DataFrame([[[0], *range(30)]] * rows)
    resume(4, "ab")
    assert resume(40, "ba").evaluations == 10
    data.iloc[rows // 2, 15] = -1
    with pytest.raises(CheckpointError, match="for the parameter 'data'"):
        resume(4, "ab")


SCORED = {"x0": [0.1, 0.2], "value": [1, None], "status": ["ok", "failed"], "worker": [1, 2], "duration": [1, 2]}


@pytest.mark.parametrize(
    ("output", "settings"),
    [
        (0, {"max_evaluations": sys.maxsize, "method": "auto", "history": pd.DataFrame(SCORED)}),
        (0, {"max_evaluations": 10**20, "noise": True}),
        (0, {"history": pd.DataFrame(SCORED | {"error": [0.5, 3], "duration": [1e13, float("inf")]})}),
        (0, {"history": pd.DataFrame(SCORED | {"curve": [[(1, 2), (-1, 3)], None]})}),
        ([10**5000], {}),
        (10**400, {"space": SearchSpace(box(1), [(box(1)[0] >= 0.5) >> (Output("n") <= 1)])}),
    ],
    ids=["maxsize", "huge budget", "odd notes", "odd curve", "huge output", "huge limited output"],
)
def test_what_a_run_accepts_its_checkpoint_can_hold(output, settings, tmp_path):
    settings = {"space": box(1), "callback": lambda result: result.evaluations > 2, **settings}
    result = search(tmp_path, lambda x0: {"value": x0, "n": output}, **settings)
    assert len(Result.load(tmp_path).df) == len(result.df) > 2
