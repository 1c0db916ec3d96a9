"""A user's script with the public names. `make lint` checks its types, and nothing runs it."""

from pathlib import Path
from typing import Any

import hone_ray as hr

width, height = hr.RangeParameter("width", 1, 10), hr.RangeParameter("height", 1, 10, integer=True)
metal, load = hr.ChoiceParameter("metal", ["steel", "tin"]), hr.FixedParameter("load", 3)
space = hr.SearchSpace(
    [width, height, metal, load],
    constraints=[
        abs(width - 2 * height) ** 2 / load <= 40,
        metal["tin"] >> (hr.Output("stress") <= width),
        hr.Constraint.function(lambda width: width - 9),
    ],
    conditions=[(width >= 3) >> [metal, load]],
)


def train(trial: hr.RunningTrial, width: float, **others: Any) -> float:
    trial.report(1, width)
    return width


class Scatter(hr.Optimizer):
    def run_step(self, batch_size: int) -> list[dict[str, Any]]:
        return self.search_space.sample(batch_size, self.rng)


result = hr.optimize(train, space, method=Scatter, executor=hr.RayExecutor(gpus=0.5), pruner=hr.ASHA(max_step=9))
print(train(**result.best_params) - result.best_value, result.best_params["width"])
hr.optimize(train, space, method="cmaes", max_evaluations=9, restarts="ipop", workers=2, depends_on=[Path("data")])
# Each of these must be an error: `make lint` fails at an ignore that is not needed.
hr.optimize(train, space, max_evals=9)  # type: ignore[call-overload]
hr.optimize(train, space, workers="2")  # type: ignore[call-overload]
hr.CMAES(space).optimize(train, worker=2)  # type: ignore[call-arg]
hr.CMAESConfig(restart="ipop")  # type: ignore[call-arg]
result.plot.history().set_title("History")
hr.Result.load(Path("runs")).rebuild_optimizer().optimize(train).save("result.jsonl")

optimizer = hr.CMAES([width, height], hr.CMAESConfig(max_evaluations=300, restarts="ipop"), history=result)
with optimizer.checkpoint("runs"):
    for trial in optimizer.pending or optimizer.ask(4):
        optimizer.tell(trial, trial.params["width"])
