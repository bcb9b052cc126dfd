"""Heat maps of the actions of a policy over its states."""
