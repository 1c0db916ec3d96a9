"""The Bayesian method on real tuning tasks, beside Optuna."""

from benchmarks.report import publish, table
from benchmarks.tuning_tasks import regrets


def main():
    found = regrets(["bayesian", "optuna-tpe", "optuna-gp", "uniform"], seeds=range(10), budget=50)
    found.loc["mean"] = found.mean()
    publish(
        "bayesian_tuning",
        "Bayesian optimization on real tuning tasks",
        "scikit-learn models on its bundled data (`benchmarks/tuning_tasks.py`): the mean regret of 10 seeds after 50 "
        "evaluations. 0 is the best loss known, and 1 is the lower quartile of random points. Target: a lower mean "
        "than both of Optuna's samplers.",
        table(["Task", *found.columns], found.reset_index().to_numpy().tolist()),
        packages=("optuna", "scikit-learn"),
    )


if __name__ == "__main__":
    main()
