"""Wasserstein auto-encoded MDPs, and WAE-PCN."""
