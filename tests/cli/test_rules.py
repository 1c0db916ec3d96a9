import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hone_ray import ChoiceParameter, RangeParameter, SearchSpace
from hone_ray.cli.rules import MAX_CHARACTERS, MAX_DEPTH, Parser

PARAMETERS = [
    *(RangeParameter(name, -3, 3) for name in ("x", "y", "lambda", "µ")),
    ChoiceParameter("model", ["svm", "tree", True, -1]),
]
PARSER = Parser(PARAMETERS)
POINTS = SearchSpace(PARAMETERS).from_unit(np.random.default_rng(0).random((50, 5)))
ROWS = SearchSpace(PARAMETERS).decode(POINTS)
TERMS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5", "1e1"]),
    lambda terms: st.one_of(
        st.builds("{} {} {}".format, terms, st.sampled_from("+-*"), terms),
        st.builds(str.format, st.sampled_from(["({})", "-{}", "abs({})", "({}) ** 2", "{} / 3"]), terms),
    ),
    max_leaves=8,
)
WORDS = [*"xy()[],-*/<>^.:'1\0\n#", "model", "'svm'", ">>", "<=", "==", "**", " in ", " not ", " and ", "Output", "abs"]


def met(text):
    return SearchSpace(PARAMETERS, PARSER.constraints(text)).feasible(POINTS).tolist()


@given(TERMS, st.sampled_from(["<", "<=", ">", ">="]), TERMS)
def test_a_constraint_means_what_it_means_in_python(left, order, right):
    text = f"0 * x + {left} {order} {right}"
    assert met(text) == [eval(text, {}, row) for row in ROWS]


@settings(max_examples=250)
@given(st.lists(st.sampled_from(WORDS) | TERMS, max_size=9).map("".join) | st.text(max_size=20))
def test_any_text_gives_rules_or_a_value_error(text):
    for read in PARSER.constraints, PARSER.condition, PARSER.test:
        with contextlib.suppress(ValueError):
            assert read(text) is not None


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("0 <= x - y <= 2", lambda p: 0 <= p["x"] - p["y"] <= 2),
        (" x >= 0 and\n  y <= 1  # both", lambda p: p["x"] >= 0 and p["y"] <= 1),
        ("Parameter('lambda') >= µ", lambda p: p["lambda"] >= p["µ"]),
        ("model['svm', -1] >> (x <= 0)", lambda p: p["model"] not in ("svm", -1) or p["x"] <= 0),
        ("(model == true) >> (x <= 0)", lambda p: p["model"] is not True or p["x"] <= 0),
        ("(model not in ['svm', 'tree']) >> (x <= 0)", lambda p: p["model"] in ("svm", "tree") or p["x"] <= 0),
        ("0 * x < 0 * y", lambda p: False),
        ("-1 < 0 * x > 0", lambda p: False),
        ("(0 * y > 0) >> (x <= 0)", lambda p: True),
        ("(y >= 1) >> (x <= 0)", lambda p: p["y"] < 1 or p["x"] <= 0),
        ("x <= 2 ** -1 * (3 - abs(-1))", lambda p: p["x"] <= 1),
        ("(model != 'ｓｖｍ') >> (x <= 0)", lambda p: p["model"] == "svm" or p["x"] <= 0),
        (" + ".join(["x"] * (MAX_DEPTH - 1)) + " <= 0", lambda p: p["x"] <= 0),
    ],
)
def test_forms(text, holds):
    assert met(text) == list(map(holds, ROWS))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("__import__('os').mkdir('made') <= 1", "is not allowed"),
        ("x.real <= 1", "is not allowed"),
        ("x ^ 2 <= 1", r"is not allowed.*\*\*"),
        ("x != 1", "compared with <, <=, =="),
        ("x <= 1 or y <= 1", "not a comparison"),
        ("x <= 1,5", "not a comparison"),
        ("xx <= 1", "Did you mean 'x'"),
        ("lambda <= 1", r"Parameter\('lambda'\)"),
        ("model <= 1", "not a range"),
        ("1 <= 2", "plain numbers"),
        ("x <= 1e999", "too large"),
        ("x <= 9 ** 9 ** 9 ** 9", "too large"),
        ("x <= 1 / 0", "no value"),
        ("x + y) * 2 <= (3", "comes before"),
        ("x <= 1\n-y <= 2", "each constraint as an item"),
        (" ", "empty"),
        ("(y <= 1) >> (x" + " <= y" * 1000 + ")", "at most 20 comparisons"),
        ("(model == ['svm', 'tree']) >> (x <= 0)", "not one of the choices"),
        ("y >= 1 >> x <= 0", "needs brackets"),
        ("(model == svm) >> (x <= 0)", "put text in quotes"),
        ("model['svn'] >> (x <= 0)", "not one of the choices"),
        ("x" + "+x" * MAX_DEPTH + " <= 0", "nested"),
        ("x" + "+x" * 4000 + " <= 0", "nested"),
        ("(" * 4000 + "x" + ")" * 4000, "nested"),
        ("-" * 9000 + "x <= 0", "nested"),
        ("x" * (MAX_CHARACTERS + 1), "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, words):
    with pytest.raises(ValueError, match=words):
        PARSER.constraints(text)


def test_a_subset_is_tested_for_what_it_includes():
    parser = Parser([ChoiceParameter("pair", ["a", "b", "c"], choose_n=2)])
    assert parser.test("'b' in pair").values == parser.test("pair['b']").values == ("b",)
    for text in "pair == ['a', 'b']", "pair != 'a'":
        with pytest.raises(ValueError, match="'pair'"):
            parser.test(text)
