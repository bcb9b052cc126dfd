"""Access to a deep learner's parameters. Importing this module imports torch."""

import torch


def get_flat_parameters(learner):
    """Return a copy of all parameters of the learner's network as one vector."""
    return torch.cat([parameter.flatten() for parameter in learner.network.parameters()])
