"""Tune a network whose trainings save their state. Press Ctrl+C and run it again: they go on where they stopped."""

import joblib
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from hone_ray import ASHA, RangeParameter, optimize

EPOCHS = 27
X, y = load_digits(return_X_y=True)
X_rest, X_test, y_rest, y_test = train_test_split(X / 16, y, test_size=400, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X_rest, y_rest, test_size=400, random_state=0)


def train(trial, rate, alpha, units):
    def save(folder):
        joblib.dump(network, folder / "network")

    network = MLPClassifier([units], alpha=alpha, learning_rate_init=rate, random_state=trial.seed)
    if trial.restored:
        network = joblib.load(trial.restored / "network")
    for epoch in range(trial.step + 1, EPOCHS + 1):
        network.partial_fit(X_train, y_train, classes=range(10))
        loss = log_loss(y_valid, network.predict_proba(X_valid))
        # If the training is pruned, or has saved for a stop, this call does not return.
        trial.report(epoch, loss, save=save, accuracy=network.score(X_valid, y_valid))
    save(trial.dir)
    return loss


space = [
    RangeParameter("rate", 1e-4, 1, log=True),
    RangeParameter("alpha", 1e-6, 1, log=True),
    RangeParameter("units", 8, 64, integer=True, log=True),
]
pruner = ASHA(max_step=EPOCHS)
result = optimize(train, space, max_evaluations=30, pruner=pruner, seed=0, checkpoint="runs/network", keep_files=3)
print(result)
print(f"Trained {len(result.curves)} epochs, of {EPOCHS * result.evaluations} without a pruner.")
if result.best_dir:
    best = joblib.load(result.best_dir / "network")
    print(f"The best network's accuracy on the test split: {best.score(X_test, y_test):.3f}")
