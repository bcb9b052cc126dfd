"""Dominance, backups, exploration, fronts, policies and their evaluation."""
