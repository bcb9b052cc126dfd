"""A graph neural network over the segments of a policy graph."""
