import math

import pytest

from hone_ray import (
    ChoiceParameter,
    EvaluationFailed,
    Output,
    RandomSearch,
    RangeParameter,
    Result,
    SearchSpace,
    optimize,
)
from hone_ray.results import summary
from hone_ray.results.report import best_rows
from tests.support import box, wait_until

X = RangeParameter("x", 0, 9)


def test_it_gives_counts_the_best_and_the_top_error_as_plain_text():
    def objective(x):
        if x == 1:
            raise EvaluationFailed("\x1b[2J<b>\nbad")
        return len(x)

    result = optimize(objective, [ChoiceParameter("x", ["<i>\x1b", "longest", 1])], method="grid")
    assert summary.text(result).splitlines()[1:] == [
        "rows        2 ok, 1 failed",
        "best value  4 (minimize), id 0",
        r"  x         '<i>\x1b'",
        r"top error   EvaluationFailed: \x1b[2J<b> bad (1×)",
    ]
    assert "&lt;i&gt;" in summary.html(result) and "<b>" not in summary.html(result)


def test_it_says_why_there_is_no_best():
    optimizer = RandomSearch(SearchSpace(box(1), [Output("size") <= 1]))
    assert "0 evaluations" in summary.text(optimizer.result())
    optimizer.tell(optimizer.ask()[0], failed=True)
    assert "no evaluation has succeeded" in summary.text(optimizer.result())
    optimizer.tell(optimizer.ask()[0], {"value": 0, "size": 2})
    assert "no row is feasible under (Output('size') <= 1)" in summary.text(optimizer.result())


def test_it_stays_short_and_gives_each_objective_its_best():
    result = optimize(lambda **params: 0, box(100), method="random", max_evaluations=2)
    assert len(summary.text(result).splitlines()) < 30 and "80 more" in summary.text(result)
    objectives = {"a": "minimize", "b": "maximize"}
    result = optimize(lambda x: {"a": x, "b": x}, [ChoiceParameter("x", [1, 2])], method="grid", objectives=objectives)
    assert "1 (minimize)" in summary.text(result) and "2 (maximize)" in summary.text(result)


@pytest.mark.parametrize(("seconds", "text"), [(0.254, "0.25 s"), (59.7, "1 min 00 s"), (7500, "2 h 05 min")])
def test_spans(seconds, text):
    assert summary.span(seconds) == text


def limited(limits, *rows, **settings):
    optimizer = RandomSearch(SearchSpace([X], limits), initial_points=[{"x": x} for x in range(len(rows))], **settings)
    for row in rows:
        optimizer.tell(optimizer.ask()[0], row)
    return optimizer.result()


def lines(result):
    return [" ".join(line.split()) for line in summary.text(result).splitlines()[2:]]


def test_the_best_design_stands_beside_its_limits():
    limits = [Output("gain") >= 60, abs(Output("sag")) < X / 2, (X >= 5) >> (Output("heat") <= 1)]
    rows = [{"value": value, "gain": gain, "sag": -0.25, "trace": [1, 2]} for value, gain in ((0, 9), (2, 61.5))]
    result = limited(limits, *rows)
    assert lines(result) == [
        *(
            "best value 2 (minimize), id 1",
            "x 1",
            "limits 3 of 3 met",
            "gain 61.5 >= 60",
            "abs(sag) 0.25 < 0.5 (x / 2)",
        ),
        *("heat does not apply", "outputs sag -0.25"),
    ]
    assert "<th>gain &gt;= 60</th>" in best_rows(result) and "<mark>" not in best_rows(result)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_the_closest_design_does_not_depend_on_units(unit):
    rows = [(9, 0), (0, 9), (1.5, 1.0000001), (5, 5), (math.nan, 0)]
    rows = [{"value": at, "a": a * unit, "b": b} for at, (a, b) in enumerate(rows)]
    result = limited([Output("a") <= unit, Output("b") <= 1], *rows)
    assert lines(result)[1:] == [
        *("closest row 2, with value 2", "x 2", "limits 0 of 2 met"),
        f"a {1.5 * unit:g}, needs <= {unit:g}; met in 1 of 5 rows (20%)",
        "b 1.0000001, needs <= 1; met in 2 of 5 rows (40%)",
    ]
    assert "<tr><td>2</td><td>2</td><td><mark>" in best_rows(result).splitlines()[2]


def test_with_noise_the_outputs_are_means():
    def objective(trial, x):
        return {"value": x, "size": 3 + (-1) ** trial.id}

    for bound, words in (30, "limits 1 of 1 met"), (2.5, "closest"):
        space = SearchSpace([ChoiceParameter("x", [1])], [Output("size") <= bound])
        found = lines(optimize(objective, space, method="random", noise=True, max_evaluations=40, seed=0))
        assert words in "\n".join(found) and float(found[-1].split()[1].rstrip(",")) == pytest.approx(3, abs=0.1)


def test_one_reason_with_different_output_is_one_error():
    def objective(x):
        if x:
            raise EvaluationFailed(f"no gain:\nat {x}")
        return 0

    result = optimize(objective, [ChoiceParameter("x", range(4))], method="grid")
    assert lines(result)[-1] == "top error EvaluationFailed: no gain (3×)"


def test_it_counts_the_steps_of_a_running_training_and_names_the_paused_ones(tmp_path):
    trained, seen = [], []

    def train(x0, trial):
        for step in range(trial.step + 1, 10):
            trained.append(step)
            trial.report(step, x0, save=lambda folder: None)
            if step == 5 and not seen:
                wait_until(lambda: 5 in Result.load(tmp_path).running.get("step", {}).values)
                seen.extend([len(trained), Result.load(tmp_path)])
        return x0

    optimize(train, box(1), steps_per_trial=9, max_total_steps=60, seed=0, checkpoint=tmp_path)
    steps, result = seen
    printed, paused = summary.text(result), sorted(result.trainings.keys() - result.busy.keys())
    assert f" {steps}/60 steps" in printed and " ago, on " in printed
    assert f"to go on with: id {paused[0]}" in printed
