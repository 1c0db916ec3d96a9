"""HoneSearchCV in place of RandomizedSearchCV: a pipeline, two kinds of model and two metrics."""

from scipy.stats import loguniform, randint
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hone_ray.sklearn import HoneSearchCV

X_train, X_test, y_train, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
pipeline = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("model", SVC())])
shared = {"pca__n_components": randint(2, 30)}
distributions = [
    {"model": [SVC()], "model__C": loguniform(1e-2, 1e2), "model__gamma": loguniform(1e-4, 1), **shared},
    {"model": [RidgeClassifier()], "model__alpha": loguniform(1e-2, 1e2), **shared},
]
search = HoneSearchCV(
    pipeline, distributions, n_iter=30, cv=3, scoring=["roc_auc", "accuracy"], refit="roc_auc", random_state=0
)
search.fit(X_train, y_train)
print(search.best_params_)
print(f"Area under the ROC curve: {search.best_score_:.4f} in the folds, {search.score(X_test, y_test):.4f} held out.")
