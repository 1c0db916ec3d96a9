"""Whatever is built or read gives the right result or a clear error."""

import copy
import json
import math
import operator
import os
import random

import numpy as np
import pytest

from hone_ray import CheckpointError, ChoiceParameter, Constraint, FixedParameter, Output, RangeParameter, SearchSpace
from hone_ray.space.stored import dump_space, load_space

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1000"))
x, y = RangeParameter("x", -4, 4), RangeParameter("y", -4, 4)
n, model = RangeParameter("n", 1, 9, integer=True), ChoiceParameter("model", ["svm", "forest", None])
size, extras = FixedParameter("size", 2), ChoiceParameter("extras", [1, 2, 3], choose_n=2)
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
UNIT = np.random.default_rng(0).random((12, 7))


def in_floats(function, *terms):
    """Python's own arithmetic, with NaN for what it cannot compute."""
    try:
        value = function(*terms)
    except ArithmeticError:
        return math.nan
    return value if type(value) is float and all(map(math.isfinite, (value, *terms))) else math.nan


def test_expressions_agree_with_python_and_with_their_text_and_stored_form():
    rng, rows = random.Random(0), SearchSpace([x, y]).sample(6, 0)
    built = leaves = [(x, [row["x"] for row in rows]), (y, [row["y"] for row in rows])]
    for _ in range(ROUNDS // 5):
        built = built if len(built) < 9 else leaves  # formulae are used again, so some share their tokens
        number = rng.choice([-2.0, 0.0, 0.5, 2.0, 3.0])
        operands = [rng.choice(built), rng.choice([*built, (number, [number] * len(rows))])]
        function = rng.choice([*ARITHMETIC, abs, operator.neg])
        terms, columns = zip(*(rng.sample(operands, 2) if function in ARITHMETIC else operands[:1]), strict=True)
        built = [*built, (function(*terms), [in_floats(function, *each) for each in zip(*columns, strict=True)])]
        formula, values = rng.choice(built[2:])
        space = load_space(json.loads(json.dumps(dump_space(SearchSpace([x, y], [formula <= 0])))))
        excess = space.excess(np.array([space.encode(row) for row in rows]))[:, 0]
        assert np.allclose(excess, np.nan_to_num(values, nan=np.inf), rtol=1e-6, atol=1e-9), formula
        for row, value in zip(rows, values, strict=True):
            assert math.isnan(value) or "…" in repr(formula) or eval(repr(formula), {}, row) == pytest.approx(value)


def test_any_use_of_operators_gives_a_space_that_works_or_a_refusal():
    rng = random.Random(0)
    things = [x, y, n, model, size, Output("a"), model["svm"], extras[1], [x, y], [], 0, -1.5, 10**400, math.nan, True]
    things += [np.float32(2), np.ones(2), "x", None, x <= 1, Constraint.function(lambda x: x)]
    functions = [*ARITHMETIC, *[operator.le, operator.gt, operator.rshift] * 3, operator.eq, operator.and_, np.add]
    rules = 0
    for _ in range(3 * ROUNDS):
        terms = rng.choices(things, k=2)
        if not any(type(term).__module__.startswith("hone_ray") for term in terms):
            continue
        try:
            made = rng.choice(functions)(*terms)
            if type(made).__module__.startswith("hone_ray"):
                things.append(made)
            space = SearchSpace([x, y, n, model, size, extras], **{rng.choice(["constraints", "conditions"]): [made]})
        except (TypeError, ValueError):
            continue
        rules += 1
        loaded = load_space(dump_space(space), {"<lambda>": lambda x: x})
        assert dump_space(loaded) == dump_space(space)
        assert np.array_equal(loaded.excess(loaded.from_unit(UNIT)), space.excess(space.from_unit(UNIT)))
    assert rules > ROUNDS / 20


def places(data):
    for key, item in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield data, key
        yield from places(item)


def test_a_damaged_stored_space_works_or_is_refused():
    constraints = [abs(x) * size <= -y / n, model["svm"] >> (extras[1] >> (x <= 1)), Output("a") <= x**2]
    space = SearchSpace([x, y, n, model, size, extras], constraints, [model["svm", None] >> n, (x >= 0) >> [y, size]])
    rng, stored, opened = random.Random(0), dump_space(space), 0
    parts = [holder[key] for holder, key in places(stored)] + [None, -1, 10**400, math.inf, "", "?", [], {}, {"$": "?"}]
    for _ in range(ROUNDS):
        data = copy.deepcopy(stored)
        holder, key = rng.choice(list(places(data)))
        if rng.random() < 0.2:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(parts))
        try:
            loaded = load_space(data)
        except CheckpointError:
            continue
        opened += 1
        points = loaded.from_unit(np.resize(UNIT, (12, loaded.dimension)))
        assert len(loaded.decode(points)) == len(loaded.feasible(points)) == 12 and repr(loaded)
    assert 0 < opened < ROUNDS / 2


def test_a_stored_rule_that_is_nested_without_end_is_refused():
    data = dump_space(SearchSpace([x, model], [model["svm"] >> (x <= 1)]))
    for _ in range(5000):
        data["constraints"] = [{**data["constraints"][0], "constraint": data["constraints"][0]}]
    with pytest.raises(CheckpointError, match="stored search space"):
        load_space(data)
