"""Graph operations on the examples in the TD paper's figures."""

import pytest

import policygraph as pg
from tests.support.environments import TableEnv
from tests.support.mdps import make_deterministic_mdp
from tests.support.rollouts import run_continuing

# Two trajectories share their first step, branch, and merge again.
DIAMOND_MDP = make_deterministic_mdp(
    {
        "start": [("fork", (0, 0))] * 2,
        "fork": [("high", (3, 0)), ("low", (0, 3))],
        "high": [("join", (0, 0))] * 2,
        "low": [("join", (0, 0))] * 2,
        "join": [("end", (1, 1), True)] * 2,
    }
)
SHARED_PREFIX = [(0, 0, (1, 0), 1, False), (1, 0, (1, 0), 2, False), (2, 0, (0, 0), 3, False)]
DOMINATED_EPISODE = [*SHARED_PREFIX, (3, 0, (0, 1), 4, True)]
DOMINATING_EPISODE = [*SHARED_PREFIX, (3, 1, (0, 5), 4, True)]


def validate_after_each_operation(learner):
    learner.graph.listeners.append(lambda graph, _: graph.validate())
    return learner


def make_paper_learner(
    learner_class=pg.StationaryLearner, max_length=None, continuing=False, **setting_overrides
):
    settings = pg.Settings.paper(**setting_overrides)
    learner = learner_class(None, continuing=continuing, max_length=max_length, settings=settings)
    return validate_after_each_operation(learner)


def test_figure_2_colors_distinguish_trajectories_with_same_action():
    graph = pg.NonStationaryLearner.from_table(DIAMOND_MDP, "start").graph
    q_table = graph.q_table()
    transition_table = graph.transition_table()
    entry_by_value = {value: entry for entry, value in q_table.items() if entry[0] == "start"}
    assert entry_by_value.keys() == {(4, 1), (1, 4)}
    assert len({action for _, action, _ in entry_by_value.values()}) == 1
    for value, expected_action in ((4, 1), 0), ((1, 4), 1):
        state, action, color = entry_by_value[value]
        assert transition_table[state, action, color, "fork"][0] == expected_action
    assert len({color for *_, color in q_table}) == len(q_table)


def test_figure_3_only_non_stationary_policy_alternates_actions():
    mdp = make_deterministic_mdp(
        {0: [(1, (1, 0)), (2, (0, 1))], 1: [(0, (0, 0))] * 2, 2: [(0, (0, 0))] * 2}
    )
    non_stationary_front = pg.NonStationaryLearner.from_table(mdp, 0, max_length=4).front()
    stationary_front = pg.StationaryLearner.from_table(mdp, 0, max_length=4).front()
    assert non_stationary_front.values.tolist() == [[0, 2], [1, 1], [2, 0]]
    assert non_stationary_front[1].actions()[0] == {0, 1}
    assert stationary_front.values.tolist() == [[0, 2], [2, 0]]


@pytest.mark.parametrize(("length_criterion", "expected_rate"), [(True, 3), (False, 1)])
def test_figure_4a_length_criterion_keeps_short_trajectory(length_criterion, expected_rate):
    mdp = make_deterministic_mdp(
        {0: [(1, (3, 3)), (2, (1, 1))], 1: [(1, (0, 0))] * 2, 2: [(2, (1, 1))] * 2}
    )
    settings = pg.Settings(length_criterion=length_criterion)
    learner = pg.NonStationaryLearner.from_table(
        mdp, 0, continuing=True, max_length=5, settings=settings
    )
    assert max(policy.rate[0] for policy in learner.trajectory_front()) == expected_rate


def test_figure_4a_min_shift_keeps_long_trajectories_under_negative_rewards():
    mdp = make_deterministic_mdp({0: [(0, (-1, -2)), (0, (-2, -1))]})
    learner = pg.NonStationaryLearner.from_table(mdp, 0, continuing=True, max_length=3)
    assert {policy.length for policy in learner.trajectory_front()} == {1, 2, 3}


@pytest.mark.parametrize(
    ("average_rewards", "expected_action"), [(True, "rare"), (False, "frequent")]
)
def test_figure_4b_reward_averaging_keeps_rare_better_action(average_rewards, expected_action):
    learner = make_paper_learner(pg.NonStationaryLearner, average_rewards=average_rewards)
    learner.observe_all([(0, "frequent", (2, 2), 1, True)] * 30 + [(0, "rare", (3, 3), 1, True)])
    assert [policy.act(0) for policy in learner.front()] == [expected_action]


def test_figure_4c_cycle_is_not_dominated_by_path_with_higher_return():
    mdp = make_deterministic_mdp(
        {0: [(1, (1, 1)), (2, (9, 9))], 1: [(0, (1, 1))] * 2, 2: [(2, (0, 0))] * 2}
    )
    policy = pg.StationaryLearner.from_table(mdp, 0, continuing=True, max_length=4).front()[0]
    mean_reward, _ = run_continuing(policy, TableEnv(mdp), 100)
    assert mean_reward.tolist() == [1, 1]


def test_figure_4d_domination_splits_segment_and_leaves_prefix_outdated():
    learner = make_paper_learner(reconnect=False).observe_all(DOMINATED_EPISODE * 4)
    (original,) = learner.graph.segments()
    assert (original.states, original.length, original.value.tolist()) == ((0, 1, 2, 3), 4, [2, 1])
    learner.observe_all(DOMINATING_EPISODE * 2)
    assert learner.graph.counts["split"] == 1
    prefix = next(segment for segment in learner.graph.segments() if segment.states == (0, 1))
    assert prefix.color != original.color
    assert learner.front().values.tolist() == [[2, 1]]
    assert learner.observe_all(DOMINATING_EPISODE * 2).front().values.tolist() == [[2, 5]]
    assert learner.graph.counts["mismatch"] == 2


def test_figure_5b_prefix_is_reconnected_without_visit():
    learner = make_paper_learner().observe_all(DOMINATED_EPISODE * 4 + DOMINATING_EPISODE * 2)
    assert learner.front().values.tolist() == [[2, 5]]
    assert [learner.graph.counts[name] for name in ("split", "reconnect", "mismatch")] == [1, 2, 0]


@pytest.mark.parametrize(("segment_map", "expected_policy_count"), [(True, 2), (False, 1)])
def test_figure_5a_segment_map_allows_merging_trajectories(segment_map, expected_policy_count):
    mdp = {state: {0: outcomes_by_action[0]} for state, outcomes_by_action in DIAMOND_MDP.items()}
    mdp["fork"] = DIAMOND_MDP["fork"]
    settings = pg.Settings(segment_map=segment_map)
    front = pg.StationaryLearner.from_table(mdp, "start", settings=settings).front()
    assert len(front) == expected_policy_count


def test_figure_5a_segment_map_tracks_each_branch():
    graph = pg.StationaryLearner.from_table(DIAMOND_MDP, "start").graph
    short, long = sorted(graph.segments(), key=lambda segment: segment.length)
    assert (short.length, long.length) == (3, 4)
    assert short.value.sum() == 3
    color_by_length = graph.segment_map()["start", short.actions[0], short.color]
    assert color_by_length == {4: short.color, 1: long.color}


@pytest.mark.parametrize(
    ("cycle_detection", "expected_closures", "expected_length"), [(True, 1, 3), (False, 0, 9)]
)
def test_figure_6_step_onto_own_trajectory_closes_cycle_with_new_color(
    cycle_detection, expected_closures, expected_length
):
    cycle_steps = [(state, 0, (state + 1, 0), (state + 1) % 3, False) for state in range(3)]
    learner = make_paper_learner(continuing=True, max_length=9, cycle_detection=cycle_detection)
    operation_names = []
    learner.graph.listeners.append(lambda _, operation: operation_names.append(operation.name))
    learner.observe_all(cycle_steps * 9)
    assert operation_names.count("close_cycle") == expected_closures
    assert max(policy.length for policy in learner.trajectory_front()) == expected_length
    (cycle,) = learner.graph.cycles()
    assert (cycle.length, cycle.value.tolist(), cycle.rate.tolist()) == (3, [6, 0], [2, 0])
    assert cycle.color not in {segment.color for segment in learner.graph.segments()}
    assert {edge["value"] for *_, edge in cycle.edges} == {(6, 0)}


def test_figure_6_step_onto_other_trajectory_extends_path():
    final_step = (2, 0, (1, 0), 3, False, True)
    direct_episode = [(0, 0, (1, 0), 2, False), final_step]
    detour_episode = [(0, 1, (0, 1), 1, False), (1, 0, (1, 0), 2, False), final_step]
    learner = make_paper_learner(continuing=True, max_length=9)
    learner.observe_all((direct_episode + detour_episode) * 3)
    assert learner.graph.counts["close_cycle"] == 0
    assert [2, 1] in learner.trajectory_front().values.tolist()


def test_default_schedule_splits_dominated_segment():
    learner = validate_after_each_operation(pg.StationaryLearner(None))
    learner.observe_all(DOMINATED_EPISODE).front()
    assert learner.observe_all(DOMINATING_EPISODE).front().values.tolist() == [[2, 5]]
    assert learner.graph.counts["split"] > 0
    assert [segment.actions for segment in learner.graph.segments()] == [(0, 0, 0, 1)]
