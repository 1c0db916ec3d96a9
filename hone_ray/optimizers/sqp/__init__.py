"""The default's search for limits and residuals: a trust region on a local model of each output."""
