"""Keeps a run within `max_total_steps` and `max_total_cost`."""

import sys

from hone_ray.core.settings import OptimizerConfig
from hone_ray.core.spending import Spending
from hone_ray.core.study import Study
from hone_ray.core.table import Table

FREE_ROWS = 200  # in a row, after which a budget in cost alone is taken never to run out
_CAUTION = 2  # a row under way is taken to use so many times the most of any so far, unless its steps are known


class Allowance:
    """A row starts if the usual one fits in what is left. So timing hardly changes which rows run."""

    def __init__(self, study: Study, table: Table, config: OptimizerConfig) -> None:
        self._config, self._spending = config, Spending(study, table)

    @property
    def spent(self) -> Spending:
        return self._spending.update()

    @property
    def share(self) -> float:
        """That is spent, of the tighter budget."""
        config, spent = self._config, self.spent
        pairs = (spent.steps, config.max_total_steps), (spent.cost, config.max_total_cost)
        return max((used / total for used, total in pairs if total), default=0.0)

    def room(self, out: int, priced: bool = False) -> int:
        """How many more rows can start while `out` are under way. If they are `priced`, their cost is checked there."""
        config, spent, full = self._config, self.spent, self._config.steps_per_trial
        room = sys.maxsize
        if total := config.max_total_steps:
            usual = full or spent.steps / (spent.rows or 1)
            room = _fitting(total - spent.steps, usual, full or _CAUTION * spent.most_steps, out)
        if config.max_total_cost and spent.free_rows >= FREE_ROWS and sum(map(bool, config.budgets.values())) == 1:
            return 0
        if (cost := config.max_total_cost) and not priced:
            room = min(room, _fitting(cost - spent.cost, spent.price * (full or 1), _CAUTION * spent.most_cost, out))
        return room


def _fitting(left: float, usual: float, most: float, out: int) -> int:
    if left <= 0 or left < usual:
        return 0
    return max(int(min((left - usual) / most, 1e15)) + 1 - out, 0) if most else sys.maxsize
