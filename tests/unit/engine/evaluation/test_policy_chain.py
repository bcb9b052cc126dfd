"""The chain of a deterministic path is the same with and without the search."""

import dataclasses

import mo_gymnasium as mo_gym
import numpy as np
import pytest

import policygraph as pg
from policygraph.engine.evaluation.policy_chain import StateActionLookup, build_policy_chain


@pytest.mark.parametrize("step_limit", [1, 4, 6, 9])
@pytest.mark.parametrize("env_id", ["fishwood-v0", "deep-sea-treasure-v0"])
def test_path_chain_equals_the_searched_chain(env_id, step_limit):
    front = pg.NonStationaryLearner(mo_gym.make(env_id), max_length=6, seed=0).learn(300).front()
    assert len(front) > 2
    for policy in front:
        snapshot = policy.automaton.snapshot
        arguments = (
            StateActionLookup(snapshot.mdp, snapshot.fallback_actions),
            snapshot.start.states,
        )
        chain = build_policy_chain([policy.automaton], *arguments, step_limit)
        # Two equal automata share all nodes, and are always searched.
        expected = build_policy_chain([policy.automaton] * 2, *arguments, step_limit)
        expected = dataclasses.replace(expected, initial_nodes=expected.initial_nodes[:1])
        for name in ("state", "state_action", "source", "outcome", "successor", "initial_nodes"):
            np.testing.assert_array_equal(getattr(chain, name), getattr(expected, name))
