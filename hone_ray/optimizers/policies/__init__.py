"""REPS, C-REPS and C-CMA-ES, which learn a policy that is linear in features of the context."""
