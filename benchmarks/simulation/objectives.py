"""The default method with several objectives, beside Optuna and pymoo."""

from benchmarks.harness.cache import SOURCE, remember
from benchmarks.harness.counting import Counter
from benchmarks.harness.pages import headline, publish, table
from benchmarks.harness.statistics import geometric_mean
from benchmarks.harness.studies import optuna_study
from benchmarks.simulation.objectives_problems import PROBLEMS, REFERENCE
from hone_ray import optimize

SHORT, LONG = 100, 3000
SEEDS = {SHORT: range(3), LONG: range(1)}
SIZES = {SHORT: {"dimension": 6}, LONG: {}}


def ours(problem, costs, budget, seed):
    def objective(**params):
        return dict(zip(problem.objectives, costs(list(params.values())), strict=True))

    optimize(objective, problem.space, objectives=problem.objectives, max_evaluations=budget, seed=seed, progress=False)


def by_optuna(problem, costs, budget, seed):
    sampler = "TPESampler" if budget == SHORT else "NSGAIISampler"
    study = optuna_study(sampler, seed, directions=list(problem.objectives.values()))
    study.optimize(lambda trial: costs([trial.suggest_float(each.name, 0, 1) for each in problem.space]), budget)


def by_pymoo(problem, costs, budget, seed):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.optimize import minimize

    class Wrapped(ElementwiseProblem):
        def _evaluate(self, x, out):
            out["F"] = costs(x)

    wrapped = Wrapped(n_var=problem.dimension, n_obj=problem.size, xl=0, xu=1)
    minimize(wrapped, NSGA2(pop_size=min(budget // 5, 100)), ("n_eval", budget), seed=seed)


SOLVERS = {"auto": ours, "Optuna": by_optuna, "pymoo": by_pymoo}


@remember()
def gap(solver, name, budget, seed, source):
    def costs(x):
        counter.count(0)
        seen.append(problem.costs(x))
        return seen[-1]

    problem, seen = PROBLEMS[name](shift=1, **SIZES[budget]), []
    with Counter(budget) as counter:
        SOLVERS[solver](problem, costs, budget, seed)
    return problem.gap(seen)


def main():
    rows, headlines = [], []
    for budget, seeds in SEEDS.items():
        for name in PROBLEMS:
            gaps = [geometric_mean([gap(s, name, budget, n, s == "auto" and SOURCE) for n in seeds]) for s in SOLVERS]
            rows.append([name, budget, *gaps, gaps[0] / min(gaps[1:])])
        worst = max(row[-1] for row in rows if row[1] == budget)
        headlines.append(headline(f"Hypervolume gap over the best peer's at {budget:,}, worst problem", worst, 0.5))
    publish(
        "simulation.objectives",
        "Several objectives",
        f"The true front's hypervolume up to {REFERENCE}, less that of all the points evaluated. Each front is moved "
        f"to a random place inside the box. At {SHORT} evaluations there are 6 parameters and {len(SEEDS[SHORT])} "
        f"seeds; Optuna runs TPE, and pymoo NSGA-II with a population of 20. At {LONG:,} there are 30 parameters (12 "
        "for DTLZ2) and one seed, and both peers run NSGA-II.",
        table(["Problem", "Evaluations", *SOLVERS, "auto over the best peer"], rows),
        headlines=headlines,
        packages=["optuna", "pymoo"],
    )


if __name__ == "__main__":
    main()
