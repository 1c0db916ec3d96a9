"""Counts a solver's evaluations from inside its function, so that every solver is judged in the same way."""

import math


class Over(BaseException):
    """Ends a solver, whatever it catches."""


class Counter:
    """Run the solver in a `with` block of this, which ends once the budget is spent or a value has reached the goal."""

    def __init__(self, budget, goal=-math.inf):
        self.budget, self.goal, self.values, self.lowest = budget, goal, [], math.inf

    def count(self, value):
        """Returns the value, or raises Over if the run had ended before it."""
        if len(self.values) >= self.budget or self.lowest <= self.goal:
            raise Over
        self.values.append(value)
        self.lowest = min(self.lowest, value)
        return value

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        return kind is Over
