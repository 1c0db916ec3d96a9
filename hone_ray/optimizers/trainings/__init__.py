"""Methods that also decide how far each training runs: the default with `steps_per_trial`, and PBT."""
