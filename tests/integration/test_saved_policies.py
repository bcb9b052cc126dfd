"""Every kind of tabular policy acts the same after `save` and `load_policy`, and in a batch."""

import gymnasium as gym
import numpy as np
import pytest

import policygraph as pg
from policygraph.storage.checkpoint import read_checkpoint, write_checkpoint
from policygraph.testing.environments import MaskedTreasureEnv, TreasureEnv
from tests.support.deployment import (
    assert_batch_equals_controllers,
    assert_deployed_policy_matches,
    make_path_learner,
    record_inputs,
    replay_inputs,
    save_and_load,
)
from tests.support.learners import (
    TABULAR_LEARNERS,
    TASK_CASES,
    get_fronts,
    make_case_env,
    train_learner,
)


def get_sample_policies(front):
    return [front[index] for index in sorted({0, len(front) // 2, len(front) - 1})]


@pytest.fixture
def treasure_learner():
    return pg.NonStationaryLearner(TreasureEnv(), seed=0).learn(100)


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize("case_name", TASK_CASES)
def test_loaded_policy_and_batch_match_the_original(learner_class, case_name, tmp_path):
    for front in get_fronts(train_learner(learner_class, case_name, 800)):
        for policy in get_sample_policies(front):
            assert_deployed_policy_matches(policy, make_case_env(case_name), tmp_path)


@pytest.mark.parametrize("case_name", ["continuing", "stochastic_continuing"])
def test_swirl(case_name, tmp_path):
    front = train_learner(pg.NonStationaryLearner, case_name).front()
    floor = front.values[:2, 1] @ [0.37, 0.63]
    swirl = front.select(at_least={front.objectives[1]: floor})
    assert isinstance(swirl, pg.Swirl)
    assert_deployed_policy_matches(swirl, make_case_env(case_name), tmp_path)
    loaded = save_and_load(swirl, tmp_path)
    assert loaded.count_transient_steps(900) == pytest.approx(swirl.count_transient_steps(900))


def test_mixture_draws_the_same_components_for_a_seed(treasure_learner, tmp_path):
    mixture = treasure_learner.front().select(at_least={"time": -1.5}, allow_mixture=True)
    loaded = save_and_load(mixture, tmp_path)
    assert loaded.value.tolist() == pytest.approx([4, -1.5])
    loaded.seed(3)
    mixture.seed(3)
    expected = [mixture.start_episode().act(0) for _ in range(40)]
    assert set(expected) == {0, 1}
    assert loaded.start_batch(40).act(np.zeros(40, int)).tolist() == expected


def test_policy_that_ignores_colors(tmp_path):
    settings = pg.Settings(follow_colors=False)
    env = make_case_env("episodic")
    front = pg.NonStationaryLearner(env, settings=settings, seed=0).learn(800).front()
    episodes = record_inputs(front[0], env, seed=0)
    loaded = save_and_load(front[-1], tmp_path)
    assert replay_inputs(loaded, episodes) == replay_inputs(front[-1], episodes)


@pytest.mark.parametrize("case_name", ["episodic", "stochastic", "stochastic_continuing"])
def test_evaluate_reports_the_same(case_name, tmp_path):
    policy = train_learner(pg.NonStationaryLearner, case_name).front()[-1]
    expected, actual = (
        pg.evaluate(item, make_case_env(case_name), 5, steps=50)
        for item in (policy, save_and_load(policy, tmp_path))
    )
    assert repr(actual) == repr(expected)
    np.testing.assert_allclose(actual.broken_tolerance, expected.broken_tolerance)


def test_further_learning_does_not_change_the_saved_policy(tmp_path):
    learner = train_learner(pg.NonStationaryLearner, "episodic", 40)
    policy = learner.front()[-1]
    learner.learn(500).front()
    assert_deployed_policy_matches(policy, make_case_env("episodic"), tmp_path, noise=0.3)


def test_policy_of_an_edited_graph(treasure_learner, tmp_path):
    policy = treasure_learner.graph.copy().front(0)[-1]
    assert_deployed_policy_matches(policy, TreasureEnv(), tmp_path)


def test_masks_that_distinguish_states(tmp_path):
    class RandomMaskEnv(MaskedTreasureEnv):
        def reset(self, **arguments):
            self.is_blocked = False
            super().reset(**arguments)
            self.is_blocked = self.np_random.random() < 0.5
            return self.get_observation(), self.get_info()

        def get_info(self):
            return {"action_mask": np.array([not self.is_blocked, True], np.int8)}

    for policy in pg.NonStationaryLearner(RandomMaskEnv(), seed=0).learn(600).front():
        assert_deployed_policy_matches(policy, TreasureEnv(), tmp_path, noise=0.4)


def test_abstraction_must_be_passed_again(tmp_path):
    def round_observation(observation):
        return tuple(np.round(observation).tolist())

    env = make_case_env("aggregated")
    policy = (
        pg.NonStationaryLearner(env, abstraction=round_observation, seed=0).learn(800).front()[0]
    )
    assert_deployed_policy_matches(policy, env, tmp_path, abstraction=round_observation)
    with pytest.raises(pg.InputError, match=r"load_policy\(path, abstraction="):
        pg.load_policy(tmp_path / "policy.pg")


@pytest.mark.parametrize("name", ["abstraction", "env"])
def test_argument_that_does_not_apply(treasure_learner, tmp_path, name):
    with pytest.raises(pg.InputError, match=name):
        save_and_load(treasure_learner.front()[0], tmp_path, **{name: str})


def test_each_loader_names_the_other(treasure_learner, tmp_path):
    treasure_learner.save(tmp_path / "learner.pg")
    treasure_learner.front()[0].save(tmp_path / "policy.pg")
    with pytest.raises(pg.InputError, match=r"pg\.load_policy\(path\)"):
        pg.load(tmp_path / "policy.pg")
    with pytest.raises(pg.InputError, match=r"pg\.load\(path\)"):
        pg.load_policy(tmp_path / "learner.pg")


def test_file_that_lacks_an_array(treasure_learner, tmp_path):
    treasure_learner.front()[0].save(tmp_path / "policy.pg")
    checkpoint = read_checkpoint(tmp_path / "policy.pg")
    del checkpoint.arrays["pairs/state"]
    write_checkpoint(checkpoint, tmp_path / "policy.pg")
    with pytest.raises(pg.StorageError, match="pairs/state"):
        pg.load_policy(tmp_path / "policy.pg")


def test_loaded_policy_saves_again_but_has_no_graph(treasure_learner, tmp_path):
    loaded = save_and_load(save_and_load(treasure_learner.front()[-1], tmp_path), tmp_path)
    assert pg.evaluate(loaded, TreasureEnv()).realized.tolist() == [8, -3]
    for method in (loaded.edges, loaded.to_frame, loaded.to_drn):
        with pytest.raises(pg.InputError, match="only what the policy needs to act"):
            method()


def test_custom_policy_runs_in_a_batch_but_cannot_be_saved(tmp_path):
    class EchoController(pg.Controller):
        def select_action(self, observation, reward, action_mask):
            return {"echo": observation["x"], "step": (self.step_count, "text")}

    class EchoPolicy(pg.Policy):
        def start_episode(self):
            return EchoController()

        def get_initial_entries(self):
            raise NotImplementedError

    policy = EchoPolicy(np.zeros(1), 1, pg.PolicyContext(("reward",)))
    actions = policy.start_batch(2).act({"x": np.array([5, 6])})
    np.testing.assert_equal(actions, {"echo": [5, 6], "step": ([0, 0], ["text", "text"])})
    with pytest.raises(pg.InputError, match=r"EchoPolicy .* learner\.save"):
        policy.save(tmp_path / "policy.pg")
    assert not list(tmp_path.iterdir())


def test_batch_refuses_an_ended_episode_without_advancing(treasure_learner):
    batch = treasure_learner.front()[-1].start_batch(2)
    batch.act([0, 0])
    batch.act([1, 1])
    batch.reset(np.array([True, False]))
    batch.act([0, 2])
    with pytest.raises(pg.EpisodeOverError, match="episode 1 of the batch"):
        batch.act([1, 4])
    batch.reset([False, True])
    assert batch.act([1, 0]).tolist() == [1, 1]
    assert batch.unseen_outcomes == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda batch: batch.act([0]), "each of 2 episodes, got 1"),
        (lambda batch: batch.act(0), "got a single value"),
        (lambda batch: batch.act([1, 1], [[np.nan, 0], [0, 0]]), "finite"),
        (lambda batch: batch.act([1, 1], np.zeros((2, 3))), "has length 3"),
        (lambda batch: batch.act([1, 1], None, np.zeros((2, 2), np.int8)), "allows none"),
        (lambda batch: batch.reset([0, 1]), "2 booleans"),
    ],
)
def test_batch_rejects_invalid_input(treasure_learner, call, message):
    batch = treasure_learner.front()[-1].start_batch(2)
    batch.act([0, 0])
    with pytest.raises(pg.InputError, match=message):
        call(batch)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_batch_drives_a_vector_environment(treasure_learner, mode):
    class ScalarRewardEnv(TreasureEnv):
        def step(self, action):
            observation, reward, *flags = super().step(action)
            return observation, reward[0], *flags

    envs = gym.vector.SyncVectorEnv([ScalarRewardEnv] * 3, autoreset_mode=mode)
    batch = treasure_learner.front()[-1].start_batch(3)
    observations, _ = envs.reset(seed=0)
    is_done = np.zeros(3, bool)
    treasures = []
    for _ in range(12):
        if mode == "NextStep":
            actions = batch.act(observations, skip=is_done)
            batch.reset(is_done)
        else:
            batch.reset(is_done)
            actions = batch.act(observations)
        observations, rewards, is_done, _, _ = envs.step(actions)
        treasures += rewards[is_done].tolist()
    assert treasures == [8] * (9 if mode == "NextStep" else 12)


def test_export_command(treasure_learner, run_cli):
    treasure_learner.save("learner.pg")
    run_cli("export", "learner.pg", "policy.pg", "--policy", 1)
    assert pg.evaluate(pg.load_policy("policy.pg"), TreasureEnv()).realized.tolist() == [7, -2]
    assert "--policy" in run_cli("export", "learner.pg", "other.pg", expected_status=1)
    message = run_cli("export", "learner.pg", "learner.pg", "--policy", 1, expected_status=1)
    assert "own file" in message
    assert len(pg.load("learner.pg").front()) == 3


def test_path_policy_acts_in_states_without_entries(tmp_path):
    policy = make_path_learner().front()[0]
    loaded = save_and_load(policy, tmp_path)
    assert read_checkpoint(tmp_path / "policy.pg").documents["behavior"]["type"] == "path"
    episodes = [[(0, None, None), (state, None, None)] for state in range(1, 840, 40)]
    assert replay_inputs(loaded, episodes) == replay_inputs(policy, episodes)
    assert_batch_equals_controllers(loaded, episodes, step_count=4)


def test_step_dependent_task(tmp_path):
    class DriftEnv(gym.Env):
        """The observation is a coin flip, and the better action changes after two steps."""

        observation_space = gym.spaces.Discrete(2)
        action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.step_count = 0
            return 0, {}

        def step(self, action):
            self.step_count += 1
            reward = np.array([float(action == (self.step_count > 2)), -action])
            return int(self.np_random.integers(2)), reward, False, self.step_count == 4, {}

    learner = pg.NonStationaryLearner(DriftEnv(), seed=0).learn(1500)
    for policy in get_sample_policies(learner.front()):
        assert policy.automaton.snapshot.state_action_index.max_step is not None
        assert_deployed_policy_matches(policy, DriftEnv(), tmp_path)


@pytest.mark.parametrize("is_vectorized", [True, False])
def test_repeating_a_failed_call_advances_each_episode_once(treasure_learner, is_vectorized):
    policy = treasure_learner.front()[-1]
    batch = policy.start_batch(3) if is_vectorized else pg.Policy.start_batch(policy, 3)
    controller = policy.start_episode()
    expected = [controller.act(0), controller.act(2, [0, -1])]
    batch.act([0, 0, 0])
    with pytest.raises(pg.InputError, match="finite"):
        batch.act([2, 1, 1], [[0, -1], [np.nan, -1], [0, -1]])
    assert batch.act([2, 1, 1], [[0, -1]] * 3).tolist() == [expected[1], 1, 1]
    assert batch.unseen_outcomes == controller.unseen_outcomes == 1
