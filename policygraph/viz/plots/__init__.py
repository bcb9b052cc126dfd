"""Matplotlib plots. Each takes axes, or creates them, and returns them."""
