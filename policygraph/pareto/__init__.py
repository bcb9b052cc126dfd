"""Pareto dominance, epsilon-pruning and optimistic linear support."""
