"""Choose a classifier and its settings, in a space with conditions and a constraint."""

import warnings

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hone_ray import ChoiceParameter, RangeParameter, SearchSpace, optimize

X, y = load_breast_cancer(return_X_y=True)

model = ChoiceParameter("model", ["svm", "forest", "logistic"])
kernel = ChoiceParameter("kernel", ["linear", "rbf", "poly"])
C = RangeParameter("C", 1e-3, 1e3, log=True)
gamma = RangeParameter("gamma", 1e-5, 1, log=True)
degree = RangeParameter("degree", 2, 5, integer=True)
trees = RangeParameter("trees", 10, 200, integer=True, log=True)
depth = RangeParameter("depth", 2, 20, integer=True)

space = SearchSpace(
    [model, kernel, C, gamma, degree, trees, depth],
    conditions=[
        model["svm", "logistic"] >> C,
        model["svm"] >> kernel,
        kernel["rbf", "poly"] >> gamma,
        kernel["poly"] >> degree,
        model["forest"] >> [trees, depth],
    ],
    constraints=[model["forest"] >> (trees * depth <= 1000)],  # keeps a forest small enough to ship
)


def accuracy(model, kernel=None, C=None, gamma="scale", degree=3, trees=None, depth=None):
    if model == "svm":
        classifier = SVC(kernel=kernel, C=C, gamma=gamma, degree=degree, max_iter=100_000)
    elif model == "forest":
        classifier = RandomForestClassifier(trees, max_depth=depth, random_state=0)
    else:  # logistic regression
        classifier = SGDClassifier(loss="log_loss", alpha=1 / (C * len(X)), random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return cross_val_score(make_pipeline(StandardScaler(), classifier), X, y, cv=5).mean()


result = optimize(accuracy, space, maximize=True, max_evaluations=30)
print(f"Best model: {result.best_params}")
print(f"Cross-validated accuracy: {result.best_value:.4f}\n")
print(result.df.nlargest(8, "value")[[*space.names, "value"]].to_string())
