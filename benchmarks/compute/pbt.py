"""Population-based training beside the best fixed learning rate and Ray Tune's, on a real network."""

import os
import pickle
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.pages import headline, publish, table, tables
from benchmarks.harness.statistics import geometric_mean
from benchmarks.harness.timing import timed
from hone_ray import RangeParameter, optimize

EPOCHS, INTERVAL, POPULATION, SEEDS, LOW, HIGH = 40, 4, 8, 8, 1e-3, 1


def training(seed):
    """A small network learns a noisy teacher, in batches of 4. Noise makes the best rate fall as it converges."""

    def epoch(weights, rate, number):
        rng = np.random.default_rng([seed, number])
        first, second = weights or (0.3 * rng.normal(size=(8, 16)), 0.3 * rng.normal(size=16))
        with np.errstate(all="ignore"):
            for x in rng.normal(size=(150, 4, 8)):
                hidden = np.tanh(x @ first)
                error = np.clip(hidden @ second - teacher(x) - 0.5 * rng.normal(size=4), -5, 5) / 4
                first = first - rate * x.T @ (np.outer(error, second) * (1 - hidden**2))
                second = second - rate * error @ hidden
            loss = np.mean((np.tanh(valid @ first) @ second - teacher(valid)) ** 2)
        return (first, second), float(np.fmin(loss, 100))

    def teacher(x):
        return np.tanh(x @ inner) @ outer

    rng = np.random.default_rng(seed)
    inner, outer, valid = 0.5 * rng.normal(size=(8, 4)), rng.normal(size=4), rng.normal(size=(1000, 8))
    return epoch


def best_fixed(seed):
    def final(rate):
        epoch, weights = training(seed), None
        for number in range(1, EPOCHS + 1):
            weights, loss = epoch(weights, rate, number)
        return loss

    return min(map(final, np.geomspace(LOW, HIGH, 25)))


def ours(seed, folder):
    def train(trial, rate):
        def save(folder):
            (folder / "weights").write_bytes(pickle.dumps(weights))

        weights = pickle.loads((trial.restored / "weights").read_bytes()) if trial.restored else None
        for number in range(trial.step + 1, EPOCHS + 1):
            weights, loss = epoch(weights, rate, number)
            trial.report(number, loss, save)
        return loss

    epoch, options = training(seed), {"steps_per_trial": EPOCHS, "population": POPULATION, "interval": INTERVAL}
    options |= {"max_total_steps": POPULATION * EPOCHS, "executor": "ray", "checkpoint": folder, "progress": False}
    return optimize(train, [RangeParameter("rate", LOW, HIGH, log=True)], method="pbt", seed=seed, **options).best_value


def ray_tune(seed, folder):
    """With `reuse_actors`, and a checkpoint only where it perturbs, which is its quickest."""
    from ray import tune

    def train(config):
        weights, done = None, 0
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as state:
                weights, done = pickle.loads(Path(state, "weights").read_bytes())
        for number in range(done + 1, EPOCHS + 1):
            weights, loss = epoch(weights, config["rate"], number)
            with tempfile.TemporaryDirectory() as state:
                Path(state, "weights").write_bytes(pickle.dumps((weights, number)))
                checkpoint = None if number % INTERVAL else tune.Checkpoint.from_directory(state)
                tune.report({"loss": loss, "epoch": number}, checkpoint=checkpoint)

    epoch, space = training(seed), {"rate": tune.loguniform(LOW, HIGH)}
    scheduler = tune.schedulers.PopulationBasedTraining(
        "epoch", perturbation_interval=INTERVAL, hyperparam_mutations=space
    )
    config = tune.TuneConfig(metric="loss", mode="min", scheduler=scheduler, num_samples=POPULATION, reuse_actors=True)
    run = tune.RunConfig(storage_path=folder, verbose=0)
    results = tune.Tuner(train, param_space=space, tune_config=config, run_config=run).fit()
    return min(each.metrics["loss"] for each in results if each.metrics.get("epoch") == EPOCHS)


def in_a_folder(search, seed):
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: search(seed, folder))


def measure():
    from hone_ray.executors.ray.embedded import embedded

    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
    rows = [["The best of 25 fixed rates", geometric_mean([best_fixed(seed) for seed in range(SEEDS)]), ""]]
    with embedded(num_cpus=2):
        for name, search in ("hone_ray", ours), ("Ray Tune", ray_tune):
            losses, seconds = zip(*(in_a_folder(search, seed) for seed in range(SEEDS)), strict=True)
            rows.append([name, geometric_mean(losses), float(np.median(seconds))])
    return table(["Search", "Loss", "Seconds"], rows)


def write(found):
    (fixed, _), (loss, seconds), (their_loss, their_seconds) = (
        tables(found)[0].replace("", "nan").astype(float).to_numpy()
    )
    publish(
        "compute.pbt",
        "Population-based training",
        f"A small network learns a noisy teacher for {EPOCHS} epochs, so its best learning rate falls over time. "
        f"Both populations have {POPULATION} trainings, compare them every {INTERVAL} epochs, and run on two Ray "
        f"workers. The loss is the geometric mean over {SEEDS} teachers, and the time is the median.",
        found,
        headlines=[
            headline("Loss over the best fixed rate's", f"{loss / fixed:.2f}", 1),
            headline("Loss over Ray Tune's", f"{loss / their_loss:.2f}", 1),
            headline("Time over Ray Tune's", f"{seconds / their_seconds:.2f}", 0.5),
        ],
        packages=["ray"],
    )


if __name__ == "__main__":
    write(measure())
