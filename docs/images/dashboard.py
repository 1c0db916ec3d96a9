"""Takes the picture of the dashboard during a real run: python -m docs.images.dashboard"""

import contextlib
import io
import tempfile
import threading
import time
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from benchmarks.harness.browser import chromium, resize
from hone_ray import ASHA, ChoiceParameter, RangeParameter, optimize
from hone_ray.dashboard import serve

X, y = load_digits(return_X_y=True)
X_train, X_valid, y_train, y_valid = train_test_split(X / 16, y, train_size=600, random_state=0)
SPACE = [
    RangeParameter("rate", 1e-3, 30, log=True),
    RangeParameter("alpha", 1e-6, 1, log=True),
    RangeParameter("units", 8, 128, integer=True, log=True),
    ChoiceParameter("activation", ["relu", "tanh"]),
]


def train(trial, rate, alpha, units, activation):
    network = MLPClassifier([units], activation, solver="sgd", alpha=alpha, learning_rate_init=rate, random_state=0)
    for epoch in range(1, 28):
        network.partial_fit(X_train, y_train, classes=range(10))
        if (loss := log_loss(y_valid, network.predict_proba(X_valid))) > 10:
            raise FloatingPointError("the training has diverged")
        print(f"epoch {epoch}: training loss {network.loss_:.4f}")
        trial.report(epoch, loss, accuracy=(accuracy := network.score(X_valid, y_valid)))
        time.sleep(0.6)  # as a larger network would take
    return {"loss": loss, "accuracy": accuracy}


def take_picture(browser):
    resize(browser, 1280, 1210)
    time.sleep(12)  # for the plots
    picture = Image.open(io.BytesIO(browser.get_screenshot_as_png())).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE).save(Path(__file__).with_name("dashboard.png"), optimize=True)


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), serve("digits") as page:
        under_way, done = threading.Event(), threading.Event()

        def visit():
            try:
                under_way.wait()
                with chromium() as browser:
                    browser.get(page.url)
                    take_picture(browser)
            finally:
                done.set()

        def callback(result):
            if result.evaluations >= 26:
                under_way.set()
            return done.is_set()

        threading.Thread(target=visit, daemon=True).start()
        options = {"workers": 4, "pruner": ASHA(max_step=27, min_step=3), "callback": callback, "checkpoint": "digits"}
        optimize(
            train, SPACE, objectives={"loss": "minimize"}, max_evaluations=120, seed=0, repeatable=False, **options
        )


if __name__ == "__main__":
    main()
