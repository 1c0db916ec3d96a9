"""Tune a neural network on Ray. Its trainings pause, and only the promising ones go on.

Press Ctrl+C at any time. Run the script again, and each training continues from its last saved epoch.
"""

import joblib
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from hone_ray import ChoiceParameter, NotPrivateError, RangeParameter, optimize

EPOCHS = 40
X, y = load_digits(return_X_y=True)
X_rest, X_test, y_rest, y_test = train_test_split(X / 16, y, test_size=360, random_state=0)
X_train, X_valid, y_train, y_valid = train_test_split(X_rest, y_rest, test_size=360, random_state=0)


def train(trial, rate, alpha, units, activation):
    def save(folder):
        joblib.dump(network, folder / "network.joblib")

    if trial.restored:
        network = joblib.load(trial.restored / "network.joblib")
        print(f"Training {trial.id} continues from epoch {trial.step}.")
    else:
        network = MLPClassifier([units], activation, alpha=alpha, learning_rate_init=rate, random_state=trial.seed)
    for epoch in range(trial.step + 1, EPOCHS + 1):
        network.partial_fit(X_train, y_train, classes=range(10))
        loss = log_loss(y_valid, network.predict_proba(X_valid))
        # To pause the training, this call runs save() and does not return.
        trial.report(epoch, loss, save=save, accuracy=network.score(X_valid, y_valid))
    save(trial.dir)
    return loss


space = [
    RangeParameter("rate", 1e-4, 1, log=True),
    RangeParameter("alpha", 1e-6, 1, log=True),
    RangeParameter("units", 8, 256, integer=True, log=True),
    ChoiceParameter("activation", ["relu", "tanh"]),
]
options = {"steps_per_trial": EPOCHS, "max_total_steps": 12 * EPOCHS, "checkpoint": "runs/network"}
try:
    result = optimize(train, space, executor="ray", **options)
except NotPrivateError as error:  # as on an Intel Mac, whose last Ray has no tokens
    print(f"{error}\nThis run uses local processes.")
    result = optimize(train, space, executor="processes", **options)

print(f"\n{result}\n")
epochs = result.curves.groupby("id").size()
print(f"{len(epochs)} networks shared {epochs.sum()} epochs, and {sum(epochs == EPOCHS)} were trained in full.")
if result.best_dir:  # None after a Ctrl+C that came before any training had finished
    best = joblib.load(result.best_dir / "network.joblib")
    print(f"The best network is in {result.best_dir}")
    print(f"Its accuracy on digits that the search never saw: {best.score(X_test, y_test):.3f}")
