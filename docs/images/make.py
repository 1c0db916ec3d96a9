"""Draws the pictures in this folder from real runs: python docs/images/make.py"""

from pathlib import Path

from matplotlib import pyplot
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVC

from hone_ray import ChoiceParameter, RangeParameter, SearchSpace, optimize

X, y = load_digits(return_X_y=True)
kernel, degree = ChoiceParameter("kernel", ["rbf", "poly"]), RangeParameter("degree", 2, 5, integer=True)
ranges = [RangeParameter("C", 1e-3, 1e3, log=True), RangeParameter("gamma", 1e-6, 1, log=True)]


def error(**params):
    return {
        "error rate": 1
        - cross_val_score(SVC(**params), X[:600], y[:600], cv=KFold(3, shuffle=True, random_state=0)).mean()
    }


def himmelblau(x, y):
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def save(figure, name):
    path = Path(__file__).with_name(name)
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


space = SearchSpace([kernel, degree, *ranges], conditions=[kernel["poly"] >> degree])
result = optimize(error, space, objectives={"error rate": "minimize"}, method="genetic", max_evaluations=150, seed=0)
save(result.plot.slices()[0].figure, "slices.png")
save(result.plot.parallel().figure, "parallel.png")

space = [RangeParameter("x", -5, 5), RangeParameter("y", -5, 5)]
result = optimize(himmelblau, space, method="genetic", max_evaluations=700, seed=0)
figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
result.plot.history(ax=left)
result.plot.contour("x", "y", ax=right)
save(figure, "history-contour.png")
