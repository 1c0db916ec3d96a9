"""The objective or output that an analysis or a plot is about."""

import numpy as np

from hone_ray.codec import Array
from hone_ray.core.residuals import RESIDUALS
from hone_ray.core.table import OK, OUTPUT, PRUNED, Table
from hone_ray.errors import suggest
from hone_ray.results.limits import Limit
from hone_ray.results.projection import final_costs
from hone_ray.space.programs import run


def outputs_of(table: Table) -> dict[str, Array]:
    """Each output's column, by its name."""
    extras = table.extras.copy()  # a live run may add one meanwhile
    return {key.removeprefix(OUTPUT): column for key, column in extras.items() if key.startswith(OUTPUT)}


class Column:
    """Without a name, or with "value" where nothing has that name, it is the first objective.

    Attributes:
        objective: its position among the objectives; None for another output.
        sign: -1 where higher is better: for an objective that is maximized, or an output with only lower limits.
        bounds: the numbers in the limits on this output alone.
    """

    def __init__(self, table: Table, name: str | None) -> None:
        names = list(dict.fromkeys([*table.objectives, *outputs_of(table), *table.space.limited_outputs]))
        if name is None or (name == "value" and name not in names):
            name = names[0]
        if name not in names:
            raise ValueError(f"There is no objective or output {name!r}. {suggest(name, names)}")
        cells = () if name in (*table.objectives, *table.space.limited_outputs) else outputs_of(table).get(name, ())
        if {type(cell) for cell in cells if cell is not None} in ({np.ndarray}, {list}):
            way = "Their sum of squares is the value" if name == RESIDUALS else "Return an item as an output of its own"
            raise ValueError(f"The output {name!r} is an array in each row, and this needs one number. {way}.")
        self.table, self.name = table, name
        self.objective = table.objectives.index(name) if name in table.objectives else None
        self.bounds: list[float] = []
        relations, alone = set(), ("output", name)
        for limit in map(Limit.of, table.space.limits):
            if not limit.formula and limit.measured in ((alone,), (alone, ("unary", "abs"))):
                bound = float(run(limit.bound, lambda _, number: number))
                self.bounds += [bound, -bound][: len(limit.measured)]
                relations.add(limit.relation[0] * len(limit.measured))
        self.sign = (-1 if relations == {">"} else 1) if self.objective is None else table.signs[self.objective]

    def known(self, ids: Array) -> Array:
        """(n,) which rows have a number for it. A pruned row has one only for an objective."""
        counted = np.isin(self.table.status[ids], (OK,) if self.objective is None else (OK, PRUNED))
        return counted & np.isfinite(self.table.measured(self.name, ids))

    def costs(self, ids: Array) -> Array:
        """(n,) of known rows, in the sign that makes lower better, with an estimate for each pruned row."""
        if self.objective is None:
            return self.table.measured(self.name, ids) * self.sign
        return final_costs(self.table, ids, self.objective)
