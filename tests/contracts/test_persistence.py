"""Saved files and the command line behave alike for every learner."""

import json
from pathlib import Path

import pytest

import policygraph as pg
from tests.support.environments import CHAIN_FRONT, ChainEnv
from tests.support.processes import run_python


def test_file_loads_in_new_process_without_unpickling(shared_learner, learner_class, saved_path):
    script = """
        import json, sys
        import policygraph as pg
        from tests.support.environments import ChainEnv
        from tests.support.rollouts import run_each_policy

        path, class_name = sys.argv[1:]
        learner_class = getattr(pg, class_name)

        def forbid_unpickling(event, arguments):
            assert event != "pickle.find_class"

        sys.addaudithook(forbid_unpickling)
        learner = pg.load(path)
        assert type(learner) is learner_class
        print(json.dumps([learner.steps, run_each_policy(learner.front(), ChainEnv())]))
    """
    output = run_python(script, saved_path, learner_class.__name__)
    assert json.loads(output) == [shared_learner.steps, CHAIN_FRONT]


def test_resume_requires_environment(saved_path):
    with pytest.raises(pg.InputError, match="env"):
        pg.load(saved_path).learn(5)


def test_load_rejects_different_observation_space(saved_path):
    with pytest.raises(pg.InputError, match=r"observation.space"):
        pg.load(saved_path, ChainEnv("multi_discrete"))


def test_command_line_learns_resumes_and_exports(learner_name, run_cli):
    env_arguments = ["policygraph/Whirlpool-v0", "--env-arg", 'layout=["1S.2"]']
    run_cli("learn", *env_arguments, "--learner", learner_name, "--steps", 50, "--save", "saved.pg")
    run_cli("resume", "saved.pg", "--steps", 400)
    policies = json.loads(run_cli("evaluate", "saved.pg", "--json"))["policies"]
    assert [policy["value"] for policy in policies] == [[-2, 2], [-1, 1]]
    assert [policy["realized"] for policy in policies] == [[-2, 2], [-1, 1]]
    output = run_cli("query", "saved.pg", "MATCH ()-[e:STEP]->() RETURN count(e) AS n", "--json")
    assert json.loads(output) == [{"n": pg.load("saved.pg").graph.number_of_edges()}]
    for command, file_name, expected_content in [
        ("draw", "front.dot", "digraph"),
        ("explore", "page.html", "<script"),
        ("export", "front.csv", "fuel,treasure"),
        ("export", "graph.graphml", "<graphml"),
    ]:
        run_cli(command, "saved.pg", file_name)
        assert expected_content in Path(file_name).read_text()
