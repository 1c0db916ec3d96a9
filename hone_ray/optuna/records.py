"""What is read from one of Optuna's trials."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from hone_ray.core.table import FAILED, OK, PRUNED
from hone_ray.optuna.domain import Domain

# The system attribute in which a trial claims its numbers, before the objective has asked for them all.
CLAIM = "hone_ray:claim"


@dataclass(frozen=True, slots=True)
class Record:
    """The dicts are by parameter, in the order of the objective's calls."""

    number: int
    domains: dict[str, Domain]
    numbers: dict[str, float]
    claimed: dict[str, float]
    enqueued: frozenset[str]
    pinned: dict[str, float]  # those that another sampler set, such as a PartialFixedSampler around ours
    state: TrialState
    status: int  # as a row of the table
    values: list[float] | None
    last_step: int | None
    constraints: dict[str, float]

    @classmethod
    def of(cls, trial: FrozenTrial) -> Record:
        attrs, params = trial.system_attrs, dict(trial.params)  # its thread may be adding one
        domains = {name: Domain.of(trial.distributions[name]) for name in params}
        numbers = {name: domain.number(params[name]) for name, domain in domains.items()}
        claimed, enqueued = attrs.get(CLAIM, {}).get("numbers", {}), frozenset(attrs.get("fixed_params", ()))
        pinned = {
            name: number
            for name, number in numbers.items()
            if claimed and number != claimed.get(name) and name not in enqueued and domains[name].count > 1
        }
        complete, values = trial.state == TrialState.COMPLETE, trial.values
        scored = values and all(map(math.isfinite, values)) and (complete or trial.intermediate_values)
        status = FAILED if not scored or trial.state == TrialState.FAIL else OK if complete else PRUNED
        outcome = status, None if status == FAILED else values, trial.last_step, _constraints(attrs) if complete else {}
        return cls(trial.number, domains, numbers, claimed, enqueued, pinned, trial.state, *outcome)


def _constraints(attrs: dict[str, Any]) -> dict[str, float]:
    """Those of `constraints_func`, and those of `set_constraint`. Optuna 4 has no `trial.constraints`."""
    listed = {f"constraints:{place}": value for place, value in enumerate(attrs.get("constraints") or ())}
    return listed | {key: value for key, value in attrs.items() if key.startswith("constraints:")}
