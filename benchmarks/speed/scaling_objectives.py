"""Objectives that cost next to nothing. Workers import this module, so it imports little."""

import random


def bowl(**params):
    return sum([(value - 0.3) ** 2 for value in params.values()])


def noisy(**params):
    return bowl(**params) + random.gauss(0, 0.1)


def trade_off(**params):
    """An objective for each parameter but three: the distance to its own corner."""
    base = bowl(**params)
    return {f"f{i}": base - params[f"x{i}"] for i in range(len(params) - 3)}


def training(trial, steps, **params):
    value = bowl(**params)
    for step in range(1, steps + 1):
        trial.report(step, value + 1 / step)
    return value


def pausing(trial, steps, **params):
    value = bowl(**params)
    trial.restored and (trial.restored / "state").read_bytes()
    for step in range(trial.step + 1, steps + 1):
        trial.report(step, value + 1 / step, save=lambda folder: (folder / "state").write_bytes(bytes(1000)))
    return value + 1 / steps


def writing(trial, files, **params):
    for file in range(files):
        (trial.dir / str(file)).write_bytes(bytes(1000))
    return bowl(**params)


def printing(lines, **params):
    for line in range(lines):
        print("step", line)
    return bowl(**params)


def misfit(count, **params):
    values = list(params.values())
    return {"residuals": [(values[i % len(values)] - 0.3) * (1 + i / count) for i in range(count)]}
