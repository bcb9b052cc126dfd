"""Policy files of every format version open, and act as recorded.

`python -m tests.compatibility.test_policy_formats` writes the files that the current version lacks.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import policygraph as pg
from policygraph.storage.checkpoint import FORMAT_VERSION, read_checkpoint
from tests.support.deployment import make_path_learner, record_inputs, replay_inputs
from tests.support.environments import ChainEnv
from tests.support.learners import make_case_env, train_learner

POLICIES_DIRECTORY = Path(__file__).with_name("policies")


def train_front(case_name, step_count=300):
    return train_learner(pg.NonStationaryLearner, case_name, step_count).front()


def train_network_policy(class_name, settings_class_name):
    deep = pytest.importorskip("policygraph.learners.deep")
    settings = getattr(deep, settings_class_name)(hidden=8)
    return getattr(pg, class_name)(ChainEnv(), settings=settings, seed=0).learn(1500).front()[-1]


def select_between_policies(case_name, **arguments):
    front = train_front(case_name)
    floor = front.values[:2, 1] @ [0.4, 0.6]
    return front.select(at_least={front.objectives[1]: floor}, **arguments)


def train_chaining_policy():
    return train_learner(pg.NonStationaryLearner, "continuing", 300).trajectory_front()[-1]


def train_random_policy():
    settings = pg.Settings(follow_colors=False)
    return pg.NonStationaryLearner(ChainEnv(), settings=settings, seed=0).learn(200).front()[-1]


# Each file's name maps to its task in `TASK_CASES` (None for `ChainEnv`) and its training function.
CASES = {
    "entries": ("truncated", lambda: train_front("truncated")[-1]),
    "table": ("stochastic_continuing", lambda: train_front("stochastic_continuing")[0]),
    "swirl": ("continuing", lambda: select_between_policies("continuing")),
    "mixture": ("truncated", lambda: select_between_policies("truncated", allow_mixture=True)),
    "chaining": ("continuing", train_chaining_policy),
    "aggregated": ("aggregated", lambda: train_front("aggregated", 800)[0]),
    "random": (None, train_random_policy),
    "path": ("path", lambda: make_path_learner().front()[0]),
    "pcn": (None, lambda: train_network_policy("PCN", "DeepSettings")),
    "wae-pcn": (None, lambda: train_network_policy("WAEPCN", "DeepSettings")),
    "color-actor-critic": (None, lambda: train_network_policy("ColorActorCritic", "TDSettings")),
    "return-actor-critic": (None, lambda: train_network_policy("ReturnActorCritic", "TDSettings")),
}
FILES = sorted(POLICIES_DIRECTORY.glob("*/*.pg"))


def test_every_case_has_a_file_of_the_current_version():
    assert {path.stem for path in FILES if path.parent.name == str(FORMAT_VERSION)} == set(CASES)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_policy_acts_as_recorded(path):
    record = json.loads(path.with_suffix(".json").read_text())
    policy = pg.load_policy(path)
    assert list(policy.objectives) == record["objectives"]
    assert policy.value.tolist() == record["value"]
    assert np.array(policy.interval).tolist() == record["interval"]
    assert list(map(list, replay_inputs(policy, record["inputs"]))) == record["results"]


def write_missing_files():
    directory = POLICIES_DIRECTORY / str(FORMAT_VERSION)
    directory.mkdir(parents=True, exist_ok=True)
    for name, (case_name, train_policy) in CASES.items():
        path = directory / f"{name}.pg"
        if path.exists():
            continue
        policy = train_policy()
        if case_name == "path":
            inputs = [[(state, None, None)] for state in range(8)]
        else:
            env = ChainEnv() if case_name is None else make_case_env(case_name)
            inputs = record_inputs(policy, env, seed=0, episode_count=3, step_count=15, noise=0.1)
        policy.save(path)
        # The random policy has used its generator by now, so its record is of a loaded copy.
        source = pg.load_policy(path) if name == "random" else policy
        record = {
            "objectives": policy.objectives,
            "value": policy.value,
            "interval": policy.interval,
            "inputs": inputs,
            "results": replay_inputs(source, inputs),
        }
        text = json.dumps(record, default=lambda array: array.tolist())
        path.with_suffix(".json").write_text(text + "\n")
        print(path.name, read_checkpoint(path).documents["behavior"], path.stat().st_size)


if __name__ == "__main__":
    write_missing_files()
