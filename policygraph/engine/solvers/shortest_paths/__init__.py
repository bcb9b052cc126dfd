"""Goal-directed multi-objective shortest-path search, for large deterministic models."""
