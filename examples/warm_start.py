"""Go on from a table of earlier results, in a space that has changed since."""

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVR

from hone_ray import ChoiceParameter, RangeParameter, optimize

X, y = load_diabetes(return_X_y=True)


def score(C, gamma, kernel="rbf"):
    return cross_val_score(SVR(C=C, gamma=gamma, kernel=kernel), X, y, cv=3).mean()


gamma = RangeParameter("gamma", 0.01, 100, log=True)
first = optimize(score, [RangeParameter("C", 0.1, 10, log=True), gamma], max_evaluations=20, maximize=True, seed=0)
first.df.to_csv("first.csv")

# C gets more room, and the kernel becomes a parameter. The old rows do not name their kernel, so we say which it was.
wider = [RangeParameter("C", 0.1, 1000, log=True), gamma, ChoiceParameter("kernel", ["rbf", "sigmoid"])]
history = pd.read_csv("first.csv").assign(kernel="rbf")
second = optimize(score, wider, history=history, max_evaluations=20, maximize=True, seed=0)
print(f"R² was {first.best_value:.3f}, and is {second.best_value:.3f} at {second.best_params}.")
