"""The genetic optimizer with several objectives, beside Optuna's and pymoo's NSGA-II."""

from benchmarks.bbob import remember
from benchmarks.multi_objective_problems import PROBLEMS, REFERENCE
from benchmarks.peers import optuna_study
from benchmarks.report import geometric_mean, publish, table
from hone_ray import optimize

BUDGET, SEEDS = 10_000, (0, 1, 2)


def ours(name, shift, seed, budget, islands=None):
    problem = PROBLEMS[name](shift=shift)
    options = {"objectives": problem.objectives, "max_evaluations": budget, "seed": seed, "islands": islands}
    result = optimize(problem.objective, problem.space, method="genetic", progress=False, **options)
    return problem.volume - result.hypervolume([REFERENCE] * problem.size)


@remember
def optuna(name, shift, seed, budget):
    from optuna.distributions import FloatDistribution

    problem, costs = PROBLEMS[name](shift=shift), []
    study = optuna_study("NSGAIISampler", seed, directions=list(problem.objectives.values()))
    distributions = {parameter.name: FloatDistribution(0, 1) for parameter in problem.space}
    for _ in range(budget):
        trial = study.ask(distributions)
        costs.append(problem.costs([trial.params[key] for key in distributions]))
        study.tell(trial, costs[-1])
    return problem.gap(costs)


@remember
def pymoo(name, shift, seed, budget):
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.optimize import minimize

    problem, costs = PROBLEMS[name](shift=shift), []

    class Recorded(ElementwiseProblem):
        def _evaluate(self, x, out):
            costs.append(problem.costs(x))
            out["F"] = costs[-1]

    minimize(Recorded(n_var=problem.dimension, n_obj=problem.size, xl=0, xu=1), NSGA2(), ("n_eval", budget), seed=seed)
    return problem.gap(costs[:budget])


def gap(solver, name, shift=None, seeds=SEEDS, **settings):
    return geometric_mean([solver(name, shift, seed, BUDGET, **settings) for seed in seeds])


def main():
    usual, shifted = [], []
    for name in PROBLEMS:
        mine, peers = gap(ours, name), [gap(optuna, name, seeds=SEEDS[:1]), gap(pymoo, name)]
        usual.append([name, mine, gap(ours, name, islands=2), *peers, *(mine / peer for peer in peers)])
    for name in ("zdt1", "zdt2", "zdt3"):
        mine, peer = gap(ours, name, 1), gap(pymoo, name, 1)
        shifted.append([name, mine, peer, mine / peer])
    publish(
        "nsga2",
        "Several objectives at 10,000 evaluations",
        f"The hypervolume gap: the true front's volume up to {REFERENCE} in each objective, minus that of all the "
        "points a solver evaluated. ZDT has 30 parameters; DTLZ2 has 12, and three objectives. Settings are the "
        "defaults. Each figure is the geometric mean of three seeds, and Optuna's is one run.",
        "The targets are a share of at most 0.5 of Optuna's gap, and at most 1 of pymoo's.",
        table(
            ["Problem", "Genetic", "Two islands", "Optuna NSGA-II", "pymoo NSGA-II", "Of Optuna's", "Of pymoo's"], usual
        ),
        "ZDT's front lies on a bound, which the genetic optimizer can reach exactly. With the front moved inside:",
        table(["Problem", "Genetic", "pymoo NSGA-II", "Of pymoo's"], shifted),
        packages=["optuna", "pymoo"],
    )


if __name__ == "__main__":
    main()
