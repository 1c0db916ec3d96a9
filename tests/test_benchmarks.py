"""The harness that makes the published figures."""

import itertools
import math

import numpy as np
import pytest

from benchmarks.harness import pages
from benchmarks.harness.counting import Counter
from benchmarks.harness.pages import headline, publish, table, tables
from benchmarks.harness.statistics import FLOOR, ratio, regrets
from tests.support import ROOT


def test_a_benchmark_replaces_its_own_section_and_headlines_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGES", tmp_path)
    (page := tmp_path / "topic.md").write_text("# Topic\n\nAn introduction.\n")
    publish("topic.first", "Old title", "Old text.", headlines=[headline("old", 1)])
    publish("topic.second", "Second", "### Part", table(["a", "b"], [[1, math.nan]]), headlines=[headline("kept", 2)])
    second = pages.section("topic.second")
    publish("topic.first", "New, title", "New text.", headlines=[headline("new", 3, at_most=2)])

    text = page.read_text()
    assert text.startswith("# Topic\n\nAn introduction.\n\n|") and text.endswith(f"\n\n{second}\n")
    assert "Old" not in text and "New text." in text and pages.modules() == ["topic.first", "topic.second"]
    top, inner = (each.reset_index().to_numpy().tolist() for each in tables(text))
    assert inner == [["1", ""]]
    assert top == [
        ["[New, title](#new-title)", "new", "3", "≤ 2", "**missed**"],
        ["[Second](#second)", "kept", "2", "", ""],
    ]


@pytest.mark.parametrize(
    ("figure", "target", "verdict"),
    [
        ("0.48 (0.36 to 0.93)", {"at_most": 0.7}, "met"),
        ("+0.010 (-0.1 to +0.1)", {"at_most": 0}, "**missed**"),
        (3e-9, {"at_most": 1e-8}, "met"),
        (1200.0, {"at_least": 1000}, "met"),
        ("89.5%", {"at_least": "90%"}, "**missed**"),
    ],
)
def test_a_headline_is_judged_by_its_first_number(figure, target, verdict):
    assert headline("figure", figure, **target)[-1] == verdict


def test_every_section_names_a_module():
    assert pages.modules()
    assert all((ROOT / "benchmarks" / f"{each.replace('.', '/')}.py").exists() for each in pages.modules())


@pytest.mark.parametrize(("goal", "values"), [(-math.inf, [9, 8, 7, 6]), (8, [9, 8])])
def test_a_counter_ends_a_solver_at_the_budget_or_the_goal(goal, values):
    with Counter(4, goal) as counter:
        for value in itertools.count(9, -1):
            counter.count(value)
    assert counter.values == values


def test_regrets_and_their_ratio():
    assert regrets(np.array([1.0, 2, 3]), [2, 3, 9]) == pytest.approx(np.array([0, 0.5, 1]) + FLOOR)
    # The log ratios are -1 and 1 times log 2, and t is 12.706 for one degree of freedom.
    assert ratio(np.array([[1.0], [4]]), np.array([[2.0], [2]])).startswith("1.00 (0.00 to 668")
