"""Takes an objective to a worker, with the code, variables and settings that it has in the driver."""
