"""Choose a maintenance schedule for a production line, scored by a noisy simulation of a year.

Three machines wear out. A service makes one as good as new, and costs less than a breakdown. An inspection may catch a
worn machine in time. Night work stops less production, but pays more and has a smaller crew.
"""

import itertools

import numpy as np

from hone_ray import ChoiceParameter, Constraint, RangeParameter, SearchSpace, optimize

#           life in days, Weibull shape, technician hours for a service, hours lost in a breakdown
MACHINES = {"press": (70, 3.5, 8, 30), "oven": (150, 2.5, 14, 40), "packer": (40, 3.0, 3, 10)}
#         wage an hour, share of a service that stops the line, the crew's hours a year
SHIFTS = {"day": (50, 0.8, 700), "night": (85, 0.25, 330), "weekend": (110, 0.1, 240)}
LOST_HOUR, INSPECTION_HOURS, WARNING_DAYS, DETECTION = 900, 3, 6, 0.8


def machine_cost(machine, interval, inspection, shift, years, rng):
    """(years,) one machine's cost in each simulated year."""
    life, shape, hours, outage = MACHINES[machine]
    wage, stopped, _ = SHIFTS[shift]
    cycles = (years, int(365 / min(interval, life / 3)) + 5)
    lives = life * rng.weibull(shape, cycles)
    caught = rng.random(cycles) < DETECTION * min(1, WARNING_DAYS / inspection)
    service = hours * (wage + stopped * LOST_HOUR)
    breakdown = outage * LOST_HOUR + 2 * service
    costs = np.where(lives >= interval, service, np.where(caught, 1.5 * service, breakdown))
    return (costs * (np.minimum(lives, interval).cumsum(axis=1) <= 365)).sum(axis=1)


def inspection_cost(inspection, shift):
    wage, stopped, _ = SHIFTS[shift]
    return 365 / inspection * INSPECTION_HOURS * (wage + 0.3 * stopped * LOST_HOUR)


def yearly_cost(inspection, shift, years, rng, **intervals):
    machines = sum(machine_cost(name, days, inspection, shift, years, rng) for name, days in intervals.items())
    return float(machines.mean() + inspection_cost(inspection, shift))


def one_year(press, oven, packer, inspection, shift, trial):
    return yearly_cost(inspection, shift, 1, np.random.default_rng(trial.seed), press=press, oven=oven, packer=packer)


def technician_hours(press, oven, packer, inspection):
    """It works on numbers, on arrays, and on the parameters themselves."""
    services = zip(MACHINES.values(), (press, oven, packer), strict=True)
    return sum(365 * machine[2] / days for machine, days in services) + 365 * INSPECTION_HOURS / inspection


def crew_overload(press, oven, packer, inspection, shift):
    return technician_hours(press, oven, packer, inspection) - SHIFTS[shift][2]


DAYS = [RangeParameter(name, 10, 180, integer=True, log=True) for name in MACHINES]
DAYS.append(RangeParameter("inspection", 3, 60, integer=True, log=True))
HOURS = 400  # that the technicians can give this line in a year
SPACE = SearchSpace(
    [*DAYS, ChoiceParameter("shift", list(SHIFTS))],
    constraints=[technician_hours(*DAYS) <= HOURS, Constraint.function(crew_overload)],
)
FIXED = {"press": 60, "oven": 90, "packer": 30, "inspection": 14, "shift": "day"}


def search(seed):
    return optimize(one_year, SPACE, method="bayesian", noise=True, max_evaluations=500, seed=seed).best_params


def expected_cost(schedule):
    """The mean over fresh simulated years."""
    return yearly_cost(**schedule, years=20_000, rng=np.random.default_rng(2024))


def exhaustive_search():
    """The best schedule of a grid. The machines wear independently, so each is simulated alone."""
    intervals = np.geomspace(10, 180, 25).round()
    grid, found = np.meshgrid(intervals, intervals, intervals, indexing="ij"), []
    for inspection, shift in itertools.product((3, 4, 5, 6, 7, 8, 10, 14, 21, 30, 60), SHIFTS):
        press, oven, packer = (
            np.array(
                [
                    machine_cost(name, days, inspection, shift, 400, np.random.default_rng(1)).mean()
                    for days in intervals
                ]
            )
            for name in MACHINES
        )
        costs = press[:, None, None] + oven[:, None] + packer + inspection_cost(inspection, shift)
        costs[technician_hours(*grid, inspection) > min(HOURS, SHIFTS[shift][2])] = np.inf
        days = {name: int(axis.flat[costs.argmin()]) for name, axis in zip(MACHINES, grid, strict=True)}
        found.append((costs.min(), {**days, "inspection": inspection, "shift": shift}))
    return min(found, key=lambda pair: pair[0])[1]


if __name__ == "__main__":
    schedules = {"fixed": FIXED, "found": search(seed=0), "exhaustive": exhaustive_search()}
    costs = {name: expected_cost(schedule) for name, schedule in schedules.items()}
    for name, schedule in schedules.items():
        print(f"{name:>10}: {costs[name]:9,.0f} a year with {schedule}")
    print(f"Saving over the fixed schedule: {1 - costs['found'] / costs['fixed']:.0%}")
    print(f"Above the exhaustive search's best: {costs['found'] / costs['exhaustive'] - 1:.1%}")
