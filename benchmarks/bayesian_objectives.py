"""The Bayesian method with several objectives and 100 evaluations, beside Optuna and pymoo."""

import itertools

import numpy as np

from benchmarks.bbob import remember
from benchmarks.multi_objective_problems import PROBLEMS
from benchmarks.report import publish, table
from hone_ray import optimize

BUDGET, SEEDS = 100, range(3)
SETTINGS = {"6 parameters": {"dimension": 6}, "6, shifted": {"dimension": 6, "shift": 1}, "usual size": {}}


def ours(name, setting, seed):
    problem = PROBLEMS[name](**setting)
    options = {"objectives": problem.objectives, "max_evaluations": BUDGET, "seed": seed, "progress": False}
    result = optimize(problem.objective, problem.space, method="bayesian", **options)
    return problem.gap(result.front[list(problem.objectives)])


def optuna_default(name, setting, seed):
    import optuna

    from benchmarks.peers import optuna_study

    problem = PROBLEMS[name](**setting)
    directions = list(problem.objectives.values())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna_study(type(optuna.create_study(directions=directions).sampler).__name__, seed, directions=directions)
    study.optimize(lambda t: problem.costs([t.suggest_float(f"x{i}", 0, 1) for i in range(problem.dimension)]), BUDGET)
    return problem.gap([trial.values for trial in study.trials])


def pymoo_nsga2(name, setting, seed):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.optimize import minimize

    problem, seen = PROBLEMS[name](**setting), []

    class Wrapped(ElementwiseProblem):
        def _evaluate(self, x, out):
            seen.append(problem.costs(x))
            out["F"] = seen[-1]

    wrapped = Wrapped(n_var=problem.dimension, n_obj=problem.size, xl=0, xu=1)
    minimize(wrapped, NSGA2(pop_size=20), ("n_eval", BUDGET), seed=seed)
    return problem.gap(seen[:BUDGET])


def main():
    rows = []
    for (label, setting), name in itertools.product(SETTINGS.items(), PROBLEMS):
        solvers = ours, remember(optuna_default), remember(pymoo_nsga2)
        gaps = [float(np.mean([solve(name, setting, seed) for seed in SEEDS])) for solve in solvers]
        rows.append([name, label, *gaps, gaps[0] / gaps[1]])
    publish(
        "bayesian_objectives",
        "Bayesian optimization with several objectives",
        f"The true front's hypervolume minus that found in {BUDGET} evaluations, with the reference at 1.1: the mean "
        f"of {len(SEEDS)} seeds. The usual size is 30 parameters for ZDT and 12 for DTLZ2. Shifted problems have "
        "their front at a random place inside the box. pymoo's population is 20, since its default of 100 would be a "
        "random search. Target: at most half the gap of Optuna's default sampler, and no more than pymoo's.",
        table(["Problem", "Size", "bayesian", "Optuna's default", "pymoo NSGA-II", "Ratio to Optuna"], rows),
        packages=("optuna", "pymoo"),
    )


if __name__ == "__main__":
    from benchmarks import bayesian_objectives  # the peers' runs are kept under the module's name

    bayesian_objectives.main()
