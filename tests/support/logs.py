"""Comparing logs."""

import itertools


def list_episodes(log):
    """Return each episode of a `TransitionLog` as a list of plain rows."""
    observations = [*log.observations, None]
    rows = [
        (
            observations[log.observation_indices[index]],
            log.actions[log.action_indices[index]],
            log.rewards[index].tolist(),
            observations[log.next_observation_indices[index]],
            bool(log.terminated[index]),
        )
        for index in range(len(log))
    ]
    offsets = log.episode_offsets.tolist()
    return [rows[start:stop] for start, stop in itertools.pairwise(offsets)]
