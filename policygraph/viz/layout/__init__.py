"""Coordinates of the boxes, arrows and labels of a scene, in points (1/72 inch)."""
