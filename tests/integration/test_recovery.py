"""After an unseen outcome, a policy continues with the entry closest to its remaining return."""

import pytest

import policygraph as pg
from tests.support.assertions import assert_mean_return
from tests.support.environments import TableEnv
from tests.support.learners import TABULAR_LEARNERS
from tests.support.mdps import make_deterministic_mdp

TERMINAL_REWARDS = [(10, 0), (5, 5), (0, 10)]
DETOUR_REWARD = (-100, -100)

# Every policy on the front goes through "main". The tests move it to "detour" instead.
DETOUR_MDP = make_deterministic_mdp(
    {
        "start": [("main", (0, 0)), ("detour", DETOUR_REWARD)],
        "main": [("end", reward, True) for reward in TERMINAL_REWARDS],
        "detour": [("end", reward, True) for reward in TERMINAL_REWARDS],
    }
)

# (policy's value, reward of the step into "detour", index of the closest terminal reward)
RECOVERY_CASES = [
    ([10, 0], [0, 0], 0),
    ([5, 5], [0, 0], 1),
    ([0, 10], [0, 0], 2),
    ([5, 5], [5, -5], 2),
    ([5, 5], [-5, 5], 0),
    ([10, 0], [4, -4], 1),
    ([0, 10], None, 2),
]


def observe_terminal_actions(learner, first_action, first_reward, state):
    for action, reward in enumerate(TERMINAL_REWARDS):
        learner.observe("start", first_action, first_reward, state, False)
        learner.observe(state, action, reward, "end", True)


@pytest.mark.parametrize("reward", [[0, 0], [5, -5], [-5, 5]])
@pytest.mark.parametrize("expected_action", range(3))
def test_stationary_recovery_selects_entry_closest_to_value(reward, expected_action):
    front = pg.StationaryLearner.from_table(DETOUR_MDP, "start").front()
    policy = front.select(target=TERMINAL_REWARDS[expected_action])
    assert policy.act("start") == 0
    assert policy.act("detour", reward) == expected_action


@pytest.mark.parametrize(("value", "reward", "expected_action"), RECOVERY_CASES)
def test_recovery_selects_entry_closest_to_remaining_return(value, reward, expected_action):
    policy = pg.NonStationaryLearner.from_table(DETOUR_MDP, "start").front().select(target=value)
    assert policy.act("start") == 0
    assert policy.act("detour", reward) == expected_action


def test_recovery_divides_remaining_return_by_gamma():
    front = pg.NonStationaryLearner.from_table(DETOUR_MDP, "start", gamma=0.25).front()
    policy = front.select(target=[2.5, 0])
    assert policy.act("start") == 0
    # The remaining return is (10, 0). Without the division, (5, 5) would be closest to (2.5, 0).
    assert policy.act("detour", [0, 0]) == 0


def test_policy_ignores_state_learned_later():
    learner = pg.NonStationaryLearner(None)
    observe_terminal_actions(learner, 0, (0, 0), "main")
    policy = learner.front().select(target=[5, 5])
    observe_terminal_actions(learner, 1, DETOUR_REWARD, "detour")
    learner.front()
    assert policy.act("start") == 0
    with pytest.raises(pg.UnknownStateError, match="detour"):
        policy.act("detour")


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_recovery_in_known_state_ignores_later_learning(learner_class):
    learner = learner_class(None)
    observe_terminal_actions(learner, 0, (0, 0), "main")
    observe_terminal_actions(learner, 1, DETOUR_REWARD, "detour")
    policy = learner.front().select(target=[5, 5])
    learner.observe("start", 1, DETOUR_REWARD, "detour", False)
    learner.observe("detour", 3, (11, 11), "end", True)
    assert learner.front(state="detour").values.tolist() == [[11, 11]]
    assert policy.act("start") == 0
    assert policy.act("detour", [0, 0]) == 1


def test_policy_raises_in_state_without_observed_actions():
    policy = pg.NonStationaryLearner.from_table(DETOUR_MDP, "start").front()[0]
    with pytest.raises(pg.UnknownStateError, match=r"\(50, 50\)"):
        policy.act([50, 50])


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
def test_policy_reaches_goal_after_unseen_setback(learner_class):
    mdp = make_deterministic_mdp(
        {
            state: [(state + 1, (state == 3, -1), state == 3), (max(state - 1, 0), (0, -1))]
            for state in range(4)
        }
    )
    policy = learner_class.from_table(mdp, 0).front()[0]
    mdp[2][0] = [(0.5, 3, (0, -1), False), (0.5, 1, (0, -1), False)]
    # On average there is one setback per episode, and it adds two steps to the four planned.
    assert_mean_return(policy, TableEnv(mdp), [1, -6], episode_count=400)
    evaluation = pg.evaluate(policy, TableEnv(mdp), episodes=400)
    assert evaluation.unseen_outcomes == pytest.approx(400, rel=0.25)
    assert not evaluation.kept
