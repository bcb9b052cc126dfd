"""Honest values on stochastic tasks: sample splitting, model repair and validation."""
