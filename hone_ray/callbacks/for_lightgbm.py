"""LightGBM takes any callable as a callback, so this needs no import of it."""

from typing import Any

from hone_ray.callbacks.reporter import Reporter


class LightGBMCallback:
    order = 25  # before early stopping (30), which ends the last round with an exception

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def __call__(self, env: Any) -> None:
        if env.iteration == env.begin_iteration:
            self._reporter.begin()
        results = [tuple(each)[:4] for each in env.evaluation_result_list]  # those of `cv` also have a deviation
        sets = list(dict.fromkeys(data for data, *_ in results))
        training = vars(env.model).get("_train_data_name", "train")  # the booster of `cv` has none
        main = ([data for data in sets if data != training] or sets)[-1:]
        self._reporter.report(
            env.iteration - env.begin_iteration + 1,
            {f"{data}_{name}": float(value) for data, name, value, _ in results},
            {f"{data}_{name}": "maximize" if rises else "minimize" for data, name, _, rises in results if data in main},
        )
