"""Real fits of scikit-learn and LightGBM, cut down until an evaluation takes some 5 to 30 ms."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import sklearn
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler, scale
from sklearn.svm import SVC, SVR, NuSVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from hone_ray import ChoiceParameter, RangeParameter, SearchSpace


def squared_error(model, X, y):
    return float(np.mean((model.predict(X) - y) ** 2))


def log_loss(model, X, y):
    return float(-np.mean(np.log(np.maximum(model.predict_proba(X)[np.arange(len(y)), y], 1e-3))))


def error_rate(model, X, y):
    return float(np.mean(model.predict(X) != y))


def hinge_loss(model, X, y):
    return float(np.mean(np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))))


@dataclass
class Task:
    """Call it with parameters by name for the validation loss, which is the same every time."""

    build: Callable  # parameters by name -> estimator
    space: SearchSpace
    load: Callable  # -> X, y
    rows: int  # how many of them the search may use. The others are the test split.
    loss: Callable
    folds: int = 2  # how many of the two halves are validated on
    draw: int = 0  # which rows fall into which split

    @cached_property
    def _shuffled(self):
        X, y = self.load()
        order = np.random.default_rng(self.draw).permutation(len(y))
        return X[order], y[order]

    @cached_property
    def data(self):
        return tuple(each[: self.rows] for each in self._shuffled)

    @cached_property
    def splits(self):
        return list(KFold(2, shuffle=True, random_state=0).split(self.data[0]))[: self.folds]

    def _mean_loss(self, params, splits):
        X, y = self._shuffled
        unchecked = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
        with unchecked, warnings.catch_warnings(action="ignore"):
            return float(np.mean([self.loss(self.build(**params).fit(X[a], y[a]), X[b], y[b]) for a, b in splits]))

    def __call__(self, **params):
        return self._mean_loss(params, self.splits)

    def test(self, **params):
        """The loss of the same models on the test split."""
        return self._mean_loss(params, [(trained, slice(self.rows, None)) for trained, _ in self.splits])


def redrawn(name, task):
    """The task on five other splits of its data, by name."""
    return {f"{name}, draw {draw}": replace(task, draw=draw) for draw in range(1, 6)}


def diabetes():
    return tuple(map(scale, datasets.load_diabetes(return_X_y=True)))


def digits(n=None, classes=10):
    X, y = datasets.load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))[:n]
    return X[rows] / 16, y[rows] % classes


def scaled_cancer():
    X, y = cancer()
    return scale(X), y


def friedman():
    return tuple(map(scale, datasets.make_friedman1(3000, noise=1, random_state=0)))


def clusters():
    return datasets.make_classification(4000, 20, n_informative=8, n_clusters_per_class=3, flip_y=0.03, random_state=0)


cancer = partial(datasets.load_breast_cancer, return_X_y=True)
log = partial(RangeParameter, log=True)
whole = partial(RangeParameter, integer=True)


def _svr():
    space = SearchSpace([log("C", 1e-2, 1e3), log("gamma", 1e-4, 10), log("epsilon", 1e-3, 2)])
    return Task(partial(SVR, max_iter=3000), space, diabetes, 300, squared_error)


def _svc():
    kernel, degree = ChoiceParameter("kernel", ["rbf", "poly", "sigmoid"]), whole("degree", 2, 5)
    coef0 = RangeParameter("coef0", -1, 2)
    space = SearchSpace(
        [kernel, log("C", 1e-2, 1e3), log("gamma", 1e-4, 10), degree, coef0],
        conditions=[kernel["poly"] >> degree, kernel["poly", "sigmoid"] >> coef0],
    )
    return Task(partial(SVC, max_iter=3000), space, partial(digits, classes=2), 400, hinge_loss)


def _kernel_ridge():
    parameters = [log("alpha", 1e-4, 1e2), log("gamma", 1e-4, 10), ChoiceParameter("kernel", ["rbf", "laplacian"])]
    return Task(KernelRidge, SearchSpace(parameters), diabetes, 300, squared_error)


def _forest():
    parameters = [
        whole("max_depth", 1, 16),
        RangeParameter("max_features", 0.02, 0.6),
        whole("min_samples_leaf", 1, 32, log=True),
        RangeParameter("max_samples", 0.1, 1),
        log("ccp_alpha", 1e-5, 0.1),
        ChoiceParameter("criterion", ["gini", "entropy"]),
    ]
    build = partial(RandomForestClassifier, 8, random_state=0)
    return Task(build, SearchSpace(parameters), digits, 600, log_loss, folds=1)


def _boosting():
    parameters = [
        whole("n_estimators", 5, 30),
        log("learning_rate", 1e-2, 1),
        whole("max_depth", 1, 6),
        whole("min_samples_leaf", 1, 64, log=True),
        RangeParameter("subsample", 0.2, 1),
        RangeParameter("max_features", 0.1, 1),
    ]
    build = partial(GradientBoostingRegressor, random_state=0)
    return Task(build, SearchSpace(parameters), diabetes, 300, squared_error, folds=1)


def _network():
    parameters = [
        whole("hidden_layer_sizes", 4, 64, log=True),
        log("learning_rate_init", 1e-4, 1),
        log("alpha", 1e-6, 10),
        whole("batch_size", 48, 250, log=True),
        RangeParameter("beta_1", 0.3, 0.99),
        ChoiceParameter("activation", ["relu", "tanh", "logistic"]),
    ]
    build = partial(MLPClassifier, max_iter=8, random_state=0)
    return Task(build, SearchSpace(parameters), digits, 500, log_loss, folds=1)


def _assemble(scaler, reduce, model, components=None, **params):
    steps = [{"standard": StandardScaler, "minmax": MinMaxScaler, "robust": RobustScaler}[scaler]()]
    if reduce == "pca":
        steps.append(PCA(components))
    models = {
        "logistic": partial(LogisticRegression, solver="liblinear", random_state=0),
        "neighbours": partial(KNeighborsClassifier, algorithm="kd_tree"),
        "tree": partial(DecisionTreeClassifier, random_state=0),
    }
    return make_pipeline(*steps, models[model](**params))


def _pipeline():
    reduce, components = ChoiceParameter("reduce", ["none", "pca"]), whole("components", 1, 25)
    branches = {
        "logistic": [log("C", 1e-3, 1e4), log("intercept_scaling", 1e-2, 1e2)],
        "neighbours": [whole("n_neighbors", 1, 60, log=True), ChoiceParameter("weights", ["uniform", "distance"])],
        "tree": [whole("max_depth", 1, 10), whole("min_samples_leaf", 1, 60, log=True)],
    }
    scaler, model = ChoiceParameter("scaler", ["standard", "minmax", "robust"]), ChoiceParameter("model", [*branches])
    space = SearchSpace(
        [scaler, reduce, components, model, *(parameter for group in branches.values() for parameter in group)],
        conditions=[reduce["pca"] >> components, *(model[name] >> group for name, group in branches.items())],
    )
    return Task(_assemble, space, cancer, 350, log_loss)


def _classifier(model, **params):
    models = {"svm": partial(SVC, max_iter=3000), "ridge": RidgeClassifier}
    return models.get(model, partial(DecisionTreeClassifier, random_state=0))(**params)


def _models(load, rows):
    model, kernel = (
        ChoiceParameter("model", ["svm", "tree", "ridge"]),
        ChoiceParameter("kernel", ["linear", "rbf", "poly"]),
    )
    C, gamma, degree, alpha = log("C", 1e-3, 1e3), log("gamma", 1e-5, 1), whole("degree", 2, 5), log("alpha", 1e-3, 1e3)
    tree = [whole("max_depth", 1, 12), RangeParameter("max_features", 0.1, 1)]
    conditions = [model["svm"] >> [kernel, C], kernel["rbf", "poly"] >> gamma, kernel["poly"] >> degree]
    conditions += [model["ridge"] >> alpha, model["tree"] >> tree]
    space = SearchSpace([model, kernel, C, gamma, degree, alpha, *tree], conditions=conditions)
    return Task(_classifier, space, load, rows, error_rate)


def _rbf(load, rows):
    return Task(
        partial(SVC, max_iter=3000), SearchSpace([log("C", 1e-3, 1e4), log("gamma", 1e-6, 10)]), load, rows, error_rate
    )


def _descent(load, rows, loss):
    parameters = [
        log("alpha", 1e-7, 1),
        RangeParameter("l1_ratio", 0, 1),
        log("eta0", 1e-4, 10),
        ChoiceParameter("learning_rate", ["constant", "invscaling", "optimal"]),
        ChoiceParameter("average", [False, True]),
    ]
    build = partial(SGDClassifier, "log_loss", penalty="elasticnet", max_iter=10, random_state=0)
    return Task(build, SearchSpace(parameters), load, rows, loss)


def _neighbours():
    parameters = [
        whole("pca__n_components", 2, 40),
        ChoiceParameter("pca__whiten", [False, True]),
        whole("kneighborsclassifier__n_neighbors", 1, 40, log=True),
        ChoiceParameter("kneighborsclassifier__weights", ["uniform", "distance"]),
        whole("kneighborsclassifier__p", 1, 2),
    ]

    def build(**params):
        return make_pipeline(PCA(svd_solver="full"), KNeighborsClassifier()).set_params(**params)

    return Task(build, SearchSpace(parameters), digits, 500, error_rate)


def _histograms():
    parameters = [
        log("learning_rate", 1e-2, 1),
        whole("max_leaf_nodes", 2, 16, log=True),
        whole("min_samples_leaf", 2, 80, log=True),
        log("l2_regularization", 1e-4, 100),
        RangeParameter("max_features", 0.1, 1),
    ]
    build = partial(HistGradientBoostingClassifier, max_iter=12, max_bins=32, random_state=0)
    return Task(build, SearchSpace(parameters), cancer, 350, log_loss, folds=1)


def _nu_svr():
    space = SearchSpace([log("C", 1e-2, 1e3), log("gamma", 1e-4, 10), RangeParameter("nu", 0.05, 1)])
    return Task(partial(NuSVR, max_iter=3000), space, friedman, 400, squared_error)


def _lightgbm(kind, load, loss):
    parameters = [
        whole("n_estimators", 5, 60, log=True),
        log("learning_rate", 5e-3, 1),
        whole("num_leaves", 2, 32, log=True),
        whole("min_child_samples", 2, 100, log=True),
        RangeParameter("subsample", 0.3, 1),
        RangeParameter("colsample_bytree", 0.2, 1),
        log("reg_alpha", 1e-4, 30),
        log("reg_lambda", 1e-4, 100),
    ]

    def build(**params):
        import lightgbm

        return getattr(lightgbm, kind)(subsample_freq=1, max_bin=31, n_jobs=1, random_state=0, verbose=-1, **params)

    return Task(build, SearchSpace(parameters), load, 1000, loss, folds=1)


def _tree(model, load, loss):
    parameters = [
        whole("max_depth", 1, 30),
        whole("min_samples_leaf", 1, 100),
        whole("min_samples_split", 2, 100),
        log("ccp_alpha", 1e-4, 1),
    ]
    return Task(partial(model, random_state=0), SearchSpace(parameters), load, 1000, loss)


def _table(model, load, loss):
    """Every parameter is a choice, as in a grid search."""
    choices = {
        "learning_rate_init": [3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1],
        "batch_size": [32, 64, 128, 256],
        "alpha": [1e-5, 1e-3, 0.1, 1],
        "first": [8, 16, 32, 64],
        "second": [8, 16, 32, 64],
        "activation": ["relu", "tanh", "logistic"],
        "solver": ["adam", "sgd"],
    }

    def build(first, second, **params):
        return model(hidden_layer_sizes=(first, second), max_iter=6, random_state=0, **params)

    space = SearchSpace([ChoiceParameter(*each) for each in choices.items()])
    return Task(build, space, load, 600, loss, folds=1)


TASKS = {
    "svr-diabetes": _svr(),
    "svc-digits": _svc(),
    "ridge-diabetes": _kernel_ridge(),
    "forest-digits": _forest(),
    "boosting-diabetes": _boosting(),
    "network-digits": _network(),
    "pipeline-cancer": _pipeline(),
    "models-cancer": _models(scaled_cancer, 350),
    "models-digits": _models(partial(digits, classes=3), 400),
    "rbf-digits": _rbf(digits, 300),
    "descent-cancer": _descent(scaled_cancer, 350, error_rate),
    "lightgbm-friedman": _lightgbm("LGBMRegressor", friedman, squared_error),
    "tree-clusters": _tree(DecisionTreeClassifier, clusters, error_rate),
    "table-digits": _table(MLPClassifier, digits, log_loss),
}
KEPT_ASIDE = {  # no default was tuned on these
    "neighbours-digits": _neighbours(),
    "histograms-cancer": _histograms(),
    "nu-svr-friedman": _nu_svr(),
    "descent-digits": _descent(partial(digits, classes=4), 500, log_loss),
    "rbf-cancer": _rbf(scaled_cancer, 350),
    "lightgbm-clusters": _lightgbm("LGBMClassifier", clusters, log_loss),
    "tree-friedman": _tree(DecisionTreeRegressor, friedman, squared_error),
    "table-clusters": _table(MLPClassifier, clusters, log_loss),
}
