"""Find the ground state of a spin glass: 48 spins whose couplings pull in all directions, with many local minima."""

import numpy as np

from hone_ray import ChoiceParameter, optimize

SPINS = 48
couplings = np.triu(np.random.default_rng(0).normal(size=(SPINS, SPINS)), 1) / np.sqrt(SPINS)
space = [ChoiceParameter(f"spin{i}", [-1, 1]) for i in range(SPINS)]


def energy(**spins):
    state = np.array(list(spins.values()))
    return state @ couplings @ state


chance = optimize(energy, space, method="random", max_evaluations=10_000, seed=0)
result = optimize(energy, space, method="tempering", max_evaluations=10_000, seed=0)

print(f"Lowest energy: {result.best_value:.3f} (random search: {chance.best_value:.3f})")
print("Temperatures:", np.round(result.info["temperatures"], 3))
print("Swap rates:  ", np.round(result.info["swap_rates"], 2))
