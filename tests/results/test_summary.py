import pytest

from hone_ray import ChoiceParameter, EvaluationFailed, Output, RandomSearch, SearchSpace, optimize
from hone_ray.results import summary
from tests.support import box


def test_it_gives_counts_the_best_and_the_top_error_as_plain_text():
    def objective(x):
        if x == 1:
            raise EvaluationFailed("\x1b[2J<b>\nbad")
        return len(x)

    result = optimize(objective, [ChoiceParameter("x", ["<i>\x1b", "longest", 1])], method="grid")
    assert summary.text(result).splitlines()[1:] == [
        "rows        2 ok, 1 failed",
        "best value  4 (minimize)",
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
