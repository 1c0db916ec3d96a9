"""The scripts behind the checkpoints in format_1/, which release 0.1.0 stored with a budget of STORED.

It imported every trial of these tables that has a score as a success. Neither they nor the checkpoints may change.
"""

from pathlib import Path

import pandas as pd

from hone_ray import RangeParameter, optimize

FOLDER = Path(__file__).parent / "format_1"
STORED = 4
TABLES = {
    "optuna": {
        "params_x": [0.6, 0.1, 0.8, 0.05],
        "value": [0.6, -9.0, 0.8, -8.0],
        "system_attrs_constraints": [(-0.1,), (0.4,), (-0.3,), (0.45,)],
        "state": ["COMPLETE", "COMPLETE", "COMPLETE", "PRUNED"],
    },
    "tune": {"config/x": [0.6, 0.1, 0.8, 0.6], "value": [0.6, -9.0, 0.8, -8.0], "training_iteration": [3, 1, 3, 1]},
}


def search(table, folder, budget):
    history = None if table is None else pd.DataFrame(table)
    settings = {"method": "cmaes", "seed": 0, "max_evaluations": budget, "checkpoint": folder, "progress": False}
    return optimize(lambda x: 1 + x, [RangeParameter("x", 0, 1)], history=history, **settings)
