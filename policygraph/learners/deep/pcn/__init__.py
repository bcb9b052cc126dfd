"""Pareto Conditioned Networks."""
