"""Policies, and the controllers that run one episode of them."""
