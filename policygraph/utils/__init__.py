"""Array, key, file and validation helpers that know nothing of MDPs."""
