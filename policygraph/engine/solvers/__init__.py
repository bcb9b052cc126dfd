"""The algorithms that compute a front from a tabular MDP."""
