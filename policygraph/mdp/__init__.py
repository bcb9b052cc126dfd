"""Tabular Markov decision processes: counts, arrays, chains and reachability."""
