"""The policies of every learner can be saved alone, and run in batches."""

import json

from tests.support.deployment import assert_deployed_policy_matches, record_inputs, replay_inputs
from tests.support.environments import ChainEnv
from tests.support.processes import run_python

REPLAY_SCRIPT = """
    import json, sys
    import policygraph as pg
    from tests.support.deployment import record_inputs, replay_inputs
    from tests.support.environments import ChainEnv

    policy = pg.load_policy(sys.argv[1])
    results = replay_inputs(policy, record_inputs(policy, ChainEnv(), seed=0, noise=0.2))
    print(json.dumps([policy.objectives, results, "torch" in sys.modules]))
"""


def test_loaded_policies_and_batches_act_as_the_originals(shared_learner, tmp_path):
    front = shared_learner.front()
    assert len(front) > 1
    for policy in (front[0], front[-1]):
        assert_deployed_policy_matches(policy, ChainEnv(), tmp_path)


def test_policy_acts_the_same_in_a_fresh_process(shared_learner, learner_name, tmp_path):
    policy = shared_learner.front()[-1]
    policy.save(tmp_path / "policy.pg")
    results = replay_inputs(policy, record_inputs(policy, ChainEnv(), seed=0, noise=0.2))
    expected = [["zeta", "alpha"], results, "stationary" not in learner_name]
    output = run_python(REPLAY_SCRIPT, str(tmp_path / "policy.pg"))
    assert json.loads(output) == json.loads(json.dumps(expected))


def test_policy_file_is_smaller_than_the_learner_file(shared_learner, saved_path, tmp_path):
    shared_learner.front()[-1].save(tmp_path / "policy.pg")
    assert (tmp_path / "policy.pg").stat().st_size <= saved_path.stat().st_size
