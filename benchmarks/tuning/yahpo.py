"""Tuning tasks that the models of YAHPO Gym answer in under a millisecond.

The models are by Pfisterer, Schneider, Moosbauer, Binder and Bischl (2022), under Apache 2.0. They were fitted to
LCBench (Zimmer, Lindauer and Hutter 2021) and to XGBoost runs on OpenML. The environment variable YAHPO names a
clone of github.com/slds-lmu/yahpo_data, of which only lcbench/ and rbv2_xgboost/ are read.
"""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.tuning.fits import log, whole
from hone_ray import ChoiceParameter, RangeParameter, SearchSpace

EPOCHS = 52
_NETWORKS = {
    "tune": [126025, 126029, 146212, 167083, 167149, 167152, 167168, 167184, 167185, 167190, 167201, 168329],
    "report": [168331, 168335, 168868, 168910, 189354, 189865, 189866, 189905],
}
_XGBOOST = {
    "tune": [12, 16, 31, 37, 54, 1050, 1067, 1461, 1475, 1489, 1501, 40981],
    "report": [3, 23, 44, 188, 1479, 1494, 40982, 41142],
}
_NETWORK = [
    whole("batch_size", 16, 512, log=True),
    log("learning_rate", 1e-4, 0.1),
    RangeParameter("momentum", 0.1, 0.99),
    RangeParameter("weight_decay", 1e-5, 0.1),
    whole("num_layers", 1, 5),
    whole("max_units", 64, 1024, log=True),
    RangeParameter("max_dropout", 0, 1),
]


def _xgboost_space():
    """The ranges come in the order of the model's inputs."""
    booster = ChoiceParameter("booster", ["gblinear", "gbtree", "dart"])
    impute = ChoiceParameter("impute", ["impute.mean", "impute.median", "impute.hist"])
    powers = {"eta": (-7, 0), "gamma": (-10, 2), "reg_lambda": (-7, 7), "reg_alpha": (-7, 7)}
    ranges = [
        whole("nrounds", 7, 2981, log=True),
        *(log(name, *np.exp(ends).tolist()) for name, ends in powers.items()),
        RangeParameter("subsample", 0.1, 1),
        whole("max_depth", 1, 15),
        log("min_child_weight", np.e, np.e**5),
        *(RangeParameter(name, 0.01, 1) for name in ("colsample_bytree", "colsample_bylevel")),
        *(RangeParameter(name, 0, 1) for name in ("rate_drop", "skip_drop")),
    ]
    trees = [*ranges[1:3], *ranges[6:10]]
    conditions = [booster["gbtree", "dart"] >> trees, booster["dart"] >> ranges[10:]]
    return SearchSpace([booster, impute, *ranges], conditions=conditions)


@cache
def _model(folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    codes = json.loads((folder / "encoding.json").read_text())
    return onnxruntime.InferenceSession(folder / "model.onnx", options), codes


@dataclass
class Task:
    """Call it with parameters by name for the validation error."""

    folder: Path
    instance: int
    space: SearchSpace

    def __call__(self, **params):
        return self.with_seconds(**params)[0] if "booster" in params else self.curve(params, [EPOCHS])[0]

    def with_seconds(self, **params):
        """Of XGBoost: the error, and the time of the training."""
        labels = {"task_id": self.instance, "booster": params["booster"], "num.impute.selected.cpo": params["impute"]}
        numbers = [*(params.get(name, 0) for name in self.space.names[2:]), 1, 10]  # all the rows, and ten folds
        outputs = self._outputs(labels, [numbers])
        return 1 - outputs.item(0, 0), outputs.item(0, 6)

    def curve(self, params, epochs=range(1, EPOCHS + 1)):
        """Of a network: the errors after some epochs."""
        rows = [[epoch, *map(params.get, self.space.names)] for epoch in epochs]
        return [
            1 - accuracy / 100 for accuracy in self._outputs({"OpenML_task_id": self.instance}, rows)[:, 1].tolist()
        ]

    def _outputs(self, labels, rows):
        session, codes = _model(self.folder)
        inputs = np.int32([[codes[key][str(label)] for key, label in labels.items()]] * len(rows)), np.float32(rows)
        return session.run(None, {each.name: part for each, part in zip(session.get_inputs(), inputs, strict=True)})[0]


def _folder():
    if "YAHPO" not in os.environ:
        raise SystemExit("Set YAHPO to the path of a clone of github.com/slds-lmu/yahpo_data.")
    return Path(os.environ["YAHPO"])


def networks(part="report"):
    """By name. `part` is "tune" or "report"."""
    space = SearchSpace(_NETWORK)
    return {f"lcbench-{each}": Task(_folder() / "lcbench", each, space) for each in _NETWORKS[part]}


def xgboost(part="report"):
    space = _xgboost_space()
    return {f"xgboost-{each}": Task(_folder() / "rbv2_xgboost", each, space) for each in _XGBOOST[part]}


def tasks(part="report"):
    return networks(part) | xgboost(part)
