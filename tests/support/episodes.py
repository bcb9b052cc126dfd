"""Hand-written episodes for the deep learners' components."""

import numpy as np

from policygraph.learners.deep.common.episodes import Episode


def make_episode(observations, actions, rewards, *, terminated=True, truncated=False):
    """Build an episode. A flat list of observations or rewards gives one component for each."""
    return Episode(
        observations=np.array(observations, float).reshape(len(observations), -1),
        actions=np.array(actions),
        rewards=np.array(rewards, float).reshape(len(rewards), -1),
        terminated=terminated,
        truncated=truncated,
    )
