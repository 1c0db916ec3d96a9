"""A small network that really trains, on scikit-learn's digits."""

import numpy as np

from benchmarks.tuning.fits import digits, log, whole
from hone_ray import RangeParameter, SearchSpace

EPOCHS = 27
SHARED = [
    log("friction", 0.01, 1),
    log("decay", 1e-6, 0.1),
    log("spread", 1e-3, 1),
    RangeParameter("dropout", 0, 0.7),
    whole("units", 8, 96, log=True),
    whole("batch", 48, 256, log=True),
]
SPACES = {"Adam": SearchSpace([log("rate", 1e-5, 1), *SHARED]), "SGD": SearchSpace([log("rate", 1e-4, 3), *SHARED])}
X, y = digits(900)
X, LABELS = (X - X.mean(axis=0)).astype(np.float32), np.eye(10, dtype=np.float32)[y]
TRAIN = 450


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def losses(task, rate, friction, decay, spread, dropout, units, batch):
    """The validation log loss after each epoch of a network with one hidden layer, trained by Adam or SGD.

    It is written out because scikit-learn's checks take longer than an epoch.
    """
    rng = np.random.default_rng(0)
    weights = [spread * rng.standard_normal((96, n), np.float32)[:units] for n in (64, 10)]
    speeds, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
    (first, second), updates = weights, 0
    for _ in range(EPOCHS):
        with np.errstate(all="ignore"):
            for rows in np.array_split(rng.permutation(TRAIN), round(TRAIN / batch)):
                kept = (rng.random((len(rows), units), np.float32) >= dropout) / np.float32(1 - dropout)
                hidden = np.maximum(X[rows] @ first.T, 0) * kept
                error = (softmax(hidden @ second) - LABELS[rows]) / len(rows)
                gradients = ((error @ second.T) * kept * (hidden > 0)).T @ X[rows], hidden.T @ error
                updates += 1
                for weight, speed, square, gradient in zip(weights, speeds, squares, gradients, strict=True):
                    gradient += decay * weight
                    speed += gradient - friction * speed
                    if task == "SGD":
                        weight -= rate * speed
                    else:
                        square += (gradient**2 - square) / 1000
                        unbiased = friction * (1 - 0.999**updates) ** 0.5 / (1 - (1 - friction) ** updates)
                        weight -= rate * unbiased * speed / (np.sqrt(square) + 1e-8)
            right = (softmax(np.maximum(X[TRAIN:] @ first.T, 0) @ second) * LABELS[TRAIN:]).sum(axis=1)
        yield float(-np.log(np.fmax(right, 1e-4)).mean())
