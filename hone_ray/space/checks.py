"""Whether parameters, constraints and conditions fit together, with errors that name the way out."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hone_ray.codec import Array
from hone_ray.errors import suggest
from hone_ray.space.parameters import ChoiceParameter, FixedParameter, Parameter
from hone_ray.space.rules import NO_EQUALITY, ChoiceTest, Comparison, Condition, ConditionalConstraint, Equality, Test

MAX_CHAIN = 1000  # conditions, each of which tests what the one before switches on
MAX_FIXED = 100  # conditions of fixed parameters behind one test. These have no column, so each use runs them again.


def listed(items: Any, kind: type, where: str) -> list[Any]:
    """The argument `where` of a search space as a list. One item stands for a list of it."""
    if items is None:
        return []
    found = list(items) if isinstance(items, Iterable) and not isinstance(items, str | Mapping) else [items]
    for item in found:
        if not isinstance(item, kind):
            raise TypeError(f"{item!r:.300} does not belong in {where}. {_advice(item, where)}")
    return found


def _advice(item: Any, where: str) -> str:
    if where == "parameters":
        return "Give a list of RangeParameter, ChoiceParameter and FixedParameter."
    if isinstance(item, bool | np.bool_):
        return NO_EQUALITY
    if isinstance(item, Condition):
        return "It switches parameters on: pass it in conditions."
    if where == "conditions":
        return "A condition is test >> parameters; test >> constraint goes in constraints."
    return "Compare an expression with <, <=, ==, > or >=, or wrap a function in Constraint.function."


def check_rules(rules: Iterable[Any], parameters: Mapping[str, Parameter]) -> dict[ChoiceTest, Array]:
    """Check what each rule uses. Returns, for each test of a choice, the positions of its values."""
    positions = {}
    for rule in rules:
        for name in [*rule.test.names, *rule.targets] if isinstance(rule, Condition) else rule.names:
            if name not in parameters:
                raise ValueError(
                    f"{rule!r} uses {name!r}, which is not in the search space. {suggest(name, parameters)}"
                )
        for part, is_test in _parts(rule):
            if isinstance(part, Equality):
                _check_equality(part)
            if isinstance(part, Comparison):
                if is_test and part.outputs:
                    raise ValueError(f"{rule!r} tests an output, which is known only after the evaluation.")
                for name in part.names:
                    parameters[name].program  # noqa: B018 (raises unless the parameter of that name is a number)
            elif isinstance(part, ChoiceTest):
                choice = parameters[part.name]
                found = list(map(choice.find, part.values)) if isinstance(choice, ChoiceParameter) else [None]
                if None in found:
                    raise ValueError(f"{rule!r} tests for a choice that the space's {part.name!r} does not have.")
                positions[part] = np.array(found)
    return positions


def _check_equality(rule: Equality) -> None:
    if rule.cut_short:
        raise TypeError(
            f"Python has dropped what follows {rule!r}, as it does in a == b == c and after `and`. "
            "Write each equality as a constraint of its own."
        )
    if rule.outputs:
        raise ValueError(
            f"{rule!r} asks for an exact output, which a search would never meet. Allow a band, as in "
            f"abs(Output({rule.outputs[0]!r}) - target) <= 0.01."
        )


def _parts(rule: Any) -> Iterator[tuple[Any, bool]]:
    """A rule's tests and its constraint, and for each whether it stands as a test."""
    while isinstance(rule, ConditionalConstraint):
        yield rule.test, True
        rule = rule.constraint
    yield (rule.test, True) if isinstance(rule, Condition) else (rule, False)


def tests_by_target(conditions: Iterable[Condition]) -> dict[str, Test]:
    tests: dict[str, Test] = {}
    for condition in conditions:
        for name in condition.targets:
            if name in tests:
                raise ValueError(
                    f"{name!r} has two conditions, {tests[name]!r} and {condition.test!r}, and can have one. "
                    "To allow several choices, list them: model['svm', 'logistic']."
                )
            tests[name] = condition.test
    return tests


def parents_first(names: list[str], tests: Mapping[str, Test]) -> list[str]:
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter(dict.fromkeys(names, ()))
    for name, test in tests.items():
        sorter.add(name, *test.names)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"The conditions form a cycle: {' >> '.join(error.args[1]):.300}.") from None


def check_chains(order: list[str], tests: Mapping[str, Test], parameters: Mapping[str, Parameter]) -> None:
    """`order` has parents first."""
    depths: Counter[str] = Counter()
    fixed: Counter[str] = Counter()
    for name in filter(tests.__contains__, order):
        test = tests[name]
        depths[name] = 1 + max(depths[parent] for parent in test.names)
        if isinstance(test, Comparison) and isinstance(parameters[name], FixedParameter):
            uses = (item for kind, item in (*test.smaller, *test.larger) if kind == "parameter")
            fixed[name] = 1 + sum(fixed[parent] for parent in uses)
        if depths[name] > MAX_CHAIN or fixed[name] > MAX_FIXED:
            raise ValueError(
                f"The conditions that lead to {name!r} are nested too deep: a chain holds at most {MAX_CHAIN:,} "
                f"conditions, or {MAX_FIXED} of fixed parameters. Test one parameter in all of them, as in "
                "(layers >= 3) >> third, (layers >= 4) >> fourth."
            )
