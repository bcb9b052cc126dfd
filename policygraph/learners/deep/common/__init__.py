"""Parts that every deep learner can use: encoders, rollouts, networks and serialization."""
