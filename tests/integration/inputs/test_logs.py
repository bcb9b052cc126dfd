"""Continuity, named fields and the vectorized counting of logs."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import policygraph as pg

EPISODES = [
    [(state, action, (action, 1 - action), state + 1, state == 2) for state in range(3)]
    for action in (0, 1)
]
FIELD_NAMES = ["observation", "action", "reward", "next_observation", "terminated"]
FRONT = [[0, 3], [1, 2], [2, 1], [3, 0]]
FRAME = pd.DataFrame(EPISODES[0] + EPISODES[1], columns=FIELD_NAMES)[FIELD_NAMES[::-1]]


def make_structured_array():
    dtype = [(name, float, (2,)) if name == "reward" else (name, int) for name in FRAME]
    return np.array(list(FRAME.itertuples(index=False, name=None)), dtype)


@pytest.mark.parametrize(
    "make_rows",
    [
        FRAME.itertuples,
        make_structured_array,
        lambda: [series for _, series in FRAME.iterrows()],
        lambda: FRAME.to_dict("records"),
    ],
    ids=["namedtuples", "structured", "series", "dicts"],
)
def test_named_fields_are_read_by_name(make_rows):
    assert pg.NonStationaryLearner(None).observe_all(make_rows()).front().values.tolist() == FRONT


def test_unknown_field_names_are_not_read_by_position():
    row = namedtuple("Row", "state next_state reward action done")(0, 1, (1, 0), 0, True)
    with pytest.raises(pg.InputError, match=r"Row 0.*lacks.*observation.*next_state"):
        pg.NonStationaryLearner(None).observe_all([row])


def test_discontinuous_row_is_named_and_nothing_is_recorded():
    learner = pg.NonStationaryLearner(None).observe_all(EPISODES[0])
    interleaved = [row for rows in zip(*EPISODES, strict=True) for row in rows]
    with pytest.raises(pg.InputError, match=r"Row 1 .*0 does not continue.*is 1"):
        learner.observe_all(interleaved)
    assert (learner.steps, learner.front().values.tolist()) == (3, [[0, 3]])
    assert learner.observe_all(EPISODES[1]).front().values.tolist() == FRONT


def test_unfinished_episode_needs_end_episode_or_the_horizon():
    learner = pg.NonStationaryLearner(None).observe(*EPISODES[0][0])
    with pytest.raises(pg.InputError, match="end_episode"):
        learner.observe(*EPISODES[1][0])
    assert learner.end_episode().observe_all(EPISODES[1]).steps == 4
    learner = pg.NonStationaryLearner(None, max_length=2)
    front = learner.observe_all(EPISODES[0][:2] + EPISODES[1][:2]).front()
    assert front.values.tolist() == [[0, 2], [1, 1], [2, 0]]


def test_reused_buffers_are_read_when_they_are_yielded():
    def generate_rows():
        action = np.zeros(1, int)
        reward = [0.0, 0.0]
        for index in (0, 1):
            action[0] = index
            reward[:] = index, 1.0 - index
            yield 0, action, reward, 1, True

    front = pg.NonStationaryLearner(None).observe_all(generate_rows()).front()
    assert front.values.tolist() == [[0, 1], [1, 0]]


def make_random_frame(episode_count):
    rng = np.random.default_rng(0)
    rows = []
    for episode in range(episode_count):
        state = int(rng.integers(2))
        for step in range(8):
            action = int(rng.integers(2))
            next_state = int(rng.integers(4))
            terminated = rng.random() < 0.1
            truncated = not terminated and (step == 7 or rng.random() < 0.05)
            reward = rng.normal(state), float(-action)
            rows.append((state, action, reward, next_state, terminated, truncated, episode))
            state = next_state
            if terminated or truncated:
                break
    return pd.DataFrame(rows, columns=[*FIELD_NAMES, "truncated", "episode"])


def list_model_edges(learner):
    return sorted(
        (source, data["action"], target, data["terminated"], data["probability"], *data["reward"])
        for source, target, data in learner.model.edges(data=True)
    )


@pytest.mark.parametrize("settings", [pg.Settings(), pg.Settings.paper()], ids=["default", "paper"])
def test_batch_has_the_counts_of_single_rows(settings):
    frame = make_random_frame(300)
    log = pg.read_log(frame, **{name: name for name in frame})
    batch = pg.NonStationaryLearner(None, settings=settings).observe_all(log).observe_all(log)
    single = pg.NonStationaryLearner(None).observe_all(2 * frame.to_dict("records"))
    assert batch.steps == single.steps == 2 * len(frame)
    np.testing.assert_allclose(list_model_edges(batch), list_model_edges(single), atol=1e-12)
    assert dict(batch.model.nodes(data="start")) == dict(single.model.nodes(data="start"))
    for name in ("model/count", "model/squares"):
        np.testing.assert_allclose(
            np.sort(batch.state_dict().arrays[name]), np.sort(single.state_dict().arrays[name])
        )


def read_weeks(rows):
    frame = pd.DataFrame(rows, columns=["store", "state", "action", "profit"])
    return pg.read_log(
        frame, observation="state", action="action", reward="profit", episode="store"
    )


def test_last_row_gives_its_reward_and_the_default_horizon():
    log = read_weeks([(store, week, "sell", 10**week) for store in "AB" for week in range(3)])
    learner = pg.NonStationaryLearner(None).observe_all(log)
    assert (learner.objectives, learner.max_length) == (("profit",), 3)
    assert learner.front().values.tolist() == [[111]]


def test_longer_log_extends_only_a_default_horizon():
    short, long = (read_weeks([("A", 0, "sell", 1)] * length) for length in (3, 5))
    learner = pg.NonStationaryLearner(None).observe_all(short).observe_all(long)
    assert learner.front().values.tolist() == [[5]]
    learner = pg.NonStationaryLearner(None, max_length=9).observe_all(short).observe_all(long)
    assert learner.front().values.tolist() == [[9]]
