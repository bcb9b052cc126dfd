"""PCN and WAE-PCN optimize and report discounted returns."""

import numpy as np
import pytest

import policygraph as pg
from policygraph.learners.deep.pcn.commands import update_commands
from tests.support.assertions import assert_same_points
from tests.support.deployment import assert_deployed_policy_matches
from tests.support.environments import TableEnv
from tests.support.rollouts import run_episode

# Undiscounted, the front is (3, 0) and (1, 9). At gamma 0.5, the immediate (2, 0) replaces the
# delayed (3, 0), whose return is (1.5, 0).
DELAYED_REWARD_MDP = {
    0: {0: [(1, 3, (2, 0), True)], 1: [(1, 1, (0, 0), False)]},
    1: {0: [(1, 3, (3, 0), True)], 1: [(1, 2, (1, 1), False)]},
    2: {0: [(1, 3, (0, 8), True)], 1: [(1, 3, (0, 0), True)]},
}
DISCOUNTED_FRONT = [[2, 0], [0.5, 2.5]]


@pytest.mark.parametrize("class_name", ["PCN", "WAEPCN"])
def test_discounted_front_equals_rollout_returns(class_name, tmp_path):
    env = TableEnv(DELAYED_REWARD_MDP)
    learner = getattr(pg, class_name)(env, gamma=0.5, seed=0).learn(600)
    learner.save(tmp_path / "learner.pg")
    loaded = pg.load(tmp_path / "learner.pg", env).learn(100)
    for current in (learner, loaded):
        assert current.gamma == 0.5
        assert_same_points(current.front().values, DISCOUNTED_FRONT)
        current.graph.validate()

    for policy in loaded.front():
        expected = pytest.approx(run_episode(policy, env, gamma=0.5))
        assert policy.value == expected
        assert policy.target == expected
        assert policy.length == policy.target_length
        entries, entry_ids = policy.get_initial_entries()
        assert entries.value[entry_ids[0]] == expected
        assert pg.evaluate(policy, env, episodes=2).realized == expected
        policy.save(tmp_path / "policy.pg")
        deployed = pg.load_policy(tmp_path / "policy.pg")
        assert deployed.gamma == policy.gamma == 0.5
        assert run_episode(deployed, env, gamma=0.5) == expected
        assert_deployed_policy_matches(policy, env, tmp_path, noise=0.0)
        if class_name == "WAEPCN":
            certificate = loaded.certify(policy, env, episodes=5)
            assert certificate.latent_value == expected
            assert certificate.measured_value == expected
            assert certificate.latent_reach == certificate.measured_reach == 1

    controller = loaded.front().select(at_least=[None, 2]).start_episode()
    for observation, reward in [(0, None), (1, (0, 0)), (2, (1, 1))]:
        controller.act(observation, reward)
    assert controller.command.tolist() == [0, 8, 1]


def test_missed_command_stays_finite():
    command = np.array([1.0, -1.0, 5.0])
    for _ in range(400):
        command = update_commands(command, [0, 0], 0.1)
    assert command == pytest.approx([1e30, -1e30, -395])


@pytest.mark.parametrize("gamma", [0, 1.5, None])
def test_invalid_gamma_raises_input_error(gamma):
    with pytest.raises(pg.InputError, match="gamma"):
        pg.PCN(TableEnv(DELAYED_REWARD_MDP), gamma=gamma)
