"""What the user knew before the run, as guesses at the objective that the search trusts as far as they hold."""
