"""Tune a network that trains epoch by epoch, and stop the trainings that fall behind."""

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from hone_ray import ASHA, RangeParameter, optimize

EPOCHS = 27
X, y = load_digits(return_X_y=True)
X_train, X_valid, y_train, y_valid = train_test_split(X / 16, y, train_size=600, test_size=400, random_state=0)


def train(trial, rate, alpha, units):
    network = MLPClassifier([units], alpha=alpha, learning_rate_init=rate, random_state=trial.seed)
    for epoch in range(1, EPOCHS + 1):
        network.partial_fit(X_train, y_train, classes=range(10))
        loss = log_loss(y_valid, network.predict_proba(X_valid))
        trial.report(epoch, loss)  # if the pruner stops this training, the call does not return
    return loss


space = [
    RangeParameter("rate", 1e-4, 1, log=True),
    RangeParameter("alpha", 1e-6, 1, log=True),
    RangeParameter("units", 8, 64, integer=True, log=True),
]
result = optimize(train, space, max_evaluations=40, pruner=ASHA(max_step=EPOCHS), seed=0)
print(result)
print(f"Trained {result.df.curve.map(len).sum()} epochs, of {EPOCHS * result.evaluations} without a pruner.")
