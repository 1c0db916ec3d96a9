"""What REPS, C-REPS and C-CMA-ES share: a policy that is linear in features of the context."""
