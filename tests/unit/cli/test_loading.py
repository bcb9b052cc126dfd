"""`resume` and `evaluate` never use another environment than the one that was learned."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from mo_gymnasium.envs.deep_sea_treasure.deep_sea_treasure import CONCAVE_MAP
from mo_gymnasium.wrappers import MOClipReward

import policygraph as pg
from policygraph.storage.checkpoint import read_checkpoint, write_checkpoint
from tests.support.environments import CONCAVE_TREASURE_FRONT
from tests.support.processes import REPOSITORY_ROOT


def make_clipped_env():
    return MOClipReward(pg.envs.make("deep-sea-treasure-v0"), 0, 0, 5)


def save_learner(env):
    pg.NonStationaryLearner(env, seed=0).learn(500).save("saved.pg")


def edit_fingerprint(edit):
    checkpoint = read_checkpoint("saved.pg")
    edit(checkpoint.documents["learner"]["environment"])
    write_checkpoint(checkpoint, "saved.pg")


def reduce_to_format_1(fingerprint):
    fingerprint["arguments"] = {}
    for key in ("class", "parameters", "wrappers"):
        del fingerprint[key]


def test_resume_rebuilds_array_argument(run_cli):
    save_learner(pg.envs.make("deep-sea-treasure-v0", dst_map=CONCAVE_MAP))
    output = run_cli("resume", "saved.pg", "--steps", 500, "--json")
    realized = [policy["realized"] for policy in json.loads(output)["policies"]]
    assert realized == pg.load("saved.pg").front().values.tolist()
    assert realized == CONCAVE_TREASURE_FRONT.tolist()


@pytest.mark.parametrize("command", ["resume", "evaluate"])
def test_wrapped_environment_must_be_named(command, run_cli, monkeypatch):
    save_learner(make_clipped_env())
    original_bytes = Path("saved.pg").read_bytes()
    message = run_cli(command, "saved.pg", expected_status=1)
    assert "MOClipReward" in message
    assert "--env module:function" in message
    assert Path("saved.pg").read_bytes() == original_bytes
    monkeypatch.setitem(sys.modules, "my_envs", sys.modules[__name__])
    output = run_cli(command, "saved.pg", "--env", "my_envs:make_clipped_env", "--json")
    assert json.loads(output)["policies"][-1]["realized"] == [5, -3]


def test_format_1_fingerprint_is_verified_by_running_policies(run_cli):
    save_learner(pg.envs.make("deep-sea-treasure-v0", dst_map=CONCAVE_MAP))
    edit_fingerprint(reduce_to_format_1)
    original_bytes = Path("saved.pg").read_bytes()
    assert "may not match" in run_cli("resume", "saved.pg", expected_status=1)
    assert Path("saved.pg").read_bytes() == original_bytes
    assert pg.load("saved.pg", pg.envs.make("deep-sea-treasure-v0", dst_map=CONCAVE_MAP)).steps


def test_resume_completes_format_1_fingerprint(run_cli):
    save_learner(pg.envs.make("deep-sea-treasure-v0"))
    edit_fingerprint(reduce_to_format_1)
    run_cli("resume", "saved.pg", "--steps", 10)
    with pytest.raises(pg.InputError, match="wrappers"):
        pg.load("saved.pg", make_clipped_env())


@pytest.mark.parametrize("name", ["episodic", "stochastic", "observation-grid", "wae-pcn-paper"])
def test_released_file_resumes_on_its_own_environment(name, run_cli):
    shutil.copy(REPOSITORY_ROOT / "tests/compatibility/formats/1" / f"{name}.pg", "saved.pg")
    initial_steps = pg.load("saved.pg").steps
    run_cli("resume", "saved.pg", "--steps", 10, "--episodes", 0)
    assert pg.load("saved.pg").steps == initial_steps + 10


def test_saved_id_never_causes_an_import(run_cli):
    Path("side_effect.py").write_text("open('imported', 'w').close()")
    save_learner(pg.envs.make("deep-sea-treasure-v0"))
    edit_fingerprint(lambda fingerprint: fingerprint.update(id="side_effect:Env-v0"))
    assert "--env module:EnvId" in run_cli("resume", "saved.pg", expected_status=1)
    assert not Path("imported").exists()
