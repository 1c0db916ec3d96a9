"""A search space as JSON values, and back."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from hone_ray import codec
from hone_ray.codec import Array
from hone_ray.errors import CheckpointError
from hone_ray.space.objects import key_of, shared_labels
from hone_ray.space.parameters import ChoiceParameter, FixedParameter, RangeParameter
from hone_ray.space.programs import read_program
from hone_ray.space.rules import (
    ChoiceTest,
    Comparison,
    Condition,
    ConditionalConstraint,
    Constraint,
    Equality,
    FunctionConstraint,
    Test,
)
from hone_ray.space.search_space import SearchSpace

_KINDS: dict[str, Any] = {"range": RangeParameter, "choice": ChoiceParameter, "fixed": FixedParameter}


class _StoredSpace(SearchSpace):
    _limits_chains = False  # a run from before the limits must still open


def dump_space(space: SearchSpace, format_1: bool = False) -> dict[str, Any]:
    """`format_1` gives what that format held of it, to compare with a stored run. That must never be written."""
    parameters, form = {}, "revealing" if format_1 else "stored"
    for parameter in space:
        kind = next(name for name, cls in _KINDS.items() if isinstance(parameter, cls))
        fields = {field.name: getattr(parameter, field.name) for field in dataclasses.fields(_KINDS[kind])[1:]}
        if isinstance(parameter, ChoiceParameter):
            fields["ordered"] = parameter.order is not None
        parameters[parameter.name] = {"kind": kind} | {
            key: getattr(parameter, form) if key in ("choices", "value") else codec.encode(value)
            for key, value in fields.items()
        }
    return {
        "parameters": parameters,
        "constraints": [_dump_rule(rule, space, format_1) for rule in space.constraints + space.limits],
        "conditions": [_dump_rule(rule, space, format_1) for rule in space.conditions],
    }


def point_key(space: SearchSpace, point: Array) -> str:
    """A digest of a point that stays the same when its space grows wider."""
    forms = {}
    for each in (each for each in space if space.is_on(each.name, point[None])[0]):
        columns = point[space.columns[each.name]]
        if isinstance(each, ChoiceParameter):
            held = [each.stored[at] for at in (np.flatnonzero(columns) if each.choose_n else columns.astype(int))]
        else:
            held = [each.stored] if isinstance(each, FixedParameter) else columns.tolist()
        forms[each.name] = sorted(key_of(int(form) if type(form) is float and not form % 1 else form) for form in held)
    return hashlib.sha256(key_of(forms).encode()).hexdigest()[:32]


def load_space(data: dict[str, Any], functions: dict[str, Any] | None = None) -> SearchSpace:
    """`functions` holds what was stored by name: constraint functions, objects by label, or a parameter's choices."""
    try:
        return _load_space(data, functions or {})
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        given = ", with the given functions," * bool(functions)
        raise CheckpointError(f"The stored search space{given} is not valid: {error!r:.600}") from error


def _load_space(data: dict[str, Any], functions: dict[str, Any]) -> SearchSpace:
    parameters, shared = {}, shared_labels(data["parameters"]) if functions else set()
    objects = {label: each for label, each in functions.items() if label not in shared}
    for name, stored in data["parameters"].items():
        fields = codec.decode(stored, objects)
        if "choices" in fields:
            fields.setdefault("ordered", False)  # as in format 1
        if name in functions and codec.labels_in(stored):
            fields["choices" if "choices" in fields else "value"] = functions[name]
        parameters[name] = _KINDS[fields.pop("kind")](name, **fields)
        if "choices" in stored and len(parameters[name].choices) != len(stored["choices"]):
            raise ValueError(f"{name!r} needs all its {len(stored['choices'])} choices, in their order")
    constraints, conditions = (
        [_load_rule(rule, parameters, functions) for rule in data[key]] for key in ("constraints", "conditions")
    )
    return _StoredSpace(parameters.values(), constraints, conditions)


def _dump_rule(rule: Any, space: SearchSpace, format_1: bool) -> dict[str, Any]:
    match rule:
        case Equality():
            return {"left": list(map(list, rule.smaller)), "right": list(map(list, rule.larger))}
        case Comparison():
            sides = {"smaller": list(map(list, rule.smaller)), "larger": list(map(list, rule.larger))}
            return {**sides, "strict": True} if rule.strict and not format_1 else sides
        case ChoiceTest():
            return {"choice": rule.name, "positions": sorted(space.positions[rule].tolist())}
        case FunctionConstraint():
            return {"function": space.functions[rule]}
        case Condition():
            return {"test": _dump_rule(rule.test, space, format_1), "targets": list(rule.targets)}
    return {key: _dump_rule(getattr(rule, key), space, format_1) for key in ("test", "constraint")}


def _load_rule(data: Any, parameters: dict[str, Any], functions: dict[str, Any], kind: type = object) -> Any:
    rule: Any = None
    match data:
        case {"smaller": smaller, "larger": larger} if type(strict := data.get("strict", False)) is bool:
            rule = Comparison(read_program(smaller), read_program(larger), strict)
            rule = rule if rule.names or rule.outputs else None
        case {"left": left, "right": right} if kind is not Test:
            rule = Equality(read_program(left), read_program(right))
        case {"choice": name, "positions": [*positions]} if min(positions) >= 0:
            rule = ChoiceTest(name, tuple(parameters[name].choices[position] for position in positions))
        case {"function": str(name)}:
            rule = FunctionConstraint(name, functions.get(name))
        case {"test": test, "targets": [*targets]}:
            rule = Condition(_load_rule(test, parameters, functions, Test), tuple(targets))
        case {"test": test, "constraint": constraint}:
            test = _load_rule(test, parameters, functions, Test)
            rule = ConditionalConstraint(test, _load_rule(constraint, parameters, functions, Constraint))
    if rule is None or not isinstance(rule, kind):
        raise ValueError(f"the rule {data!r:.200} does not belong where it is")
    return rule
