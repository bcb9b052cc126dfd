"""Single-objective solvers for weighted sums of the objectives, several weights at a time."""
