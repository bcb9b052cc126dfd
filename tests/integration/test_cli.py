"""The command line."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import policygraph as pg
from tests.support.whirlpool import WHIRLPOOL_FRONT

USER_ENV_SOURCE = """\
import gymnasium as gym

class Coin(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def __init__(self, prize=1):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, [self.prize * action, 1 - action], True, False, {}

gym.register("Coin-v0", Coin)
"""


@pytest.fixture
def run_line(run_cli):
    return lambda line, **kwargs: run_cli(*shlex.split(line), **kwargs)


@pytest.fixture
def saved_whirlpool(run_line):
    """Write whirlpool.pg to the working directory."""
    run_line("learn policygraph/Whirlpool-v0 --env-arg odds=0 --steps 1020 --save whirlpool.pg")


def test_learn_prints_promised_and_realized_returns_and_draws(run_line):
    lines = run_line(
        "learn deep-sea-treasure-v0 --steps 500 --objectives gold time --draw front.svg"
    ).splitlines()
    assert lines[1].split() == ["promised", "promised", "realized", "realized"]
    assert lines[2].split()[:4] == ["gold", "time", "gold", "time"]
    assert lines[-1].split() == ["9", "23.7", "-19", "23.7", "-19", "19", "kept"]
    assert "<svg" in Path("front.svg").read_text()


def test_learn_accepts_environment_arguments_and_prints_json(run_line):
    output = run_line("learn fruit-tree-v0 --env-arg depth=5 --steps 2e2 --json")
    policies = json.loads(output)["policies"]
    assert len(policies) == 32
    assert all(policy["realized"] == pytest.approx(policy["value"]) for policy in policies)


@pytest.mark.parametrize("front_option", ["", "--trajectories"])
def test_learn_supports_stationary_continuing_task(run_line, front_option):
    output = run_line(
        "learn deep-sea-treasure-v0 --stationary --continuing --max-length 5 "
        f"--steps 500 --run-length 900 --json {front_option}"
    )
    best_rate = max(policy["realized"] for policy in json.loads(output)["policies"])
    assert best_rate == pytest.approx([8.2 / 3, -1])


@pytest.mark.parametrize("env_name", ["user_module:Coin-v0", "user_module:Coin"])
def test_installed_command_imports_user_environment_only_on_request(tmp_path, env_name):
    (tmp_path / "user_module.py").write_text(USER_ENV_SOURCE)

    def run_script(line):
        command = [Path(sys.executable).with_name("policygraph"), *shlex.split(line)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    result = run_script(f"learn {env_name} --env-arg prize=7 --steps 9 --save coin.pg")
    assert result.returncode == 0, result.stderr
    assert "--env" in run_script("evaluate coin.pg").stderr
    document = json.loads(run_script(f"evaluate coin.pg --json --env {env_name}").stdout)
    assert [policy["realized"] for policy in document["policies"]] == [[0, 1], [7, 0]]


def test_resume_adds_steps_to_saved_file(run_line):
    run_line("learn policygraph/Whirlpool-v0 --env-arg odds=0 --steps 20 --save whirlpool.pg")
    assert "untried" in run_line("front whirlpool.pg")
    run_line("resume whirlpool.pg --steps 1,000")
    assert pg.load("whirlpool.pg").steps == 1020
    policies = json.loads(run_line("front whirlpool.pg --json"))["policies"]
    assert [policy["value"] for policy in policies] == WHIRLPOOL_FRONT


@pytest.mark.usefixtures("saved_whirlpool")
def test_evaluate_prints_selected_policy(run_line):
    last_line = run_line("evaluate whirlpool.pg --policy 0").splitlines()[-1]
    assert last_line.split() == ["0", "-5", "3", "-5", "3", "5", "kept"]


@pytest.mark.usefixtures("saved_whirlpool")
def test_query_accepts_parameters(run_cli):
    cypher = "MATCH (s)-[e:STEP]->() WHERE s.name = $state RETURN count(*) AS n"
    output = run_cli("query", "whirlpool.pg", cypher, "--param", 'state="(0, 0)"', "--json")
    assert json.loads(output) == [{"n": 3}]


@pytest.mark.usefixtures("saved_whirlpool")
@pytest.mark.parametrize(
    ("command", "file_name", "options", "expected_content"),
    [
        ("draw", "front.svg", "", b"<svg"),
        ("draw", "policy.dot", "--policy 1", b"digraph"),
        ("draw", "graph.pdf", "--graph", b"%PDF"),
        ("explore", "page.html", "", b"<script"),
        ("export", "front.csv", "", b"fuel,treasure"),
        ("export", "front.json", "", b'"policies"'),
        ("export", "graph.graphml", "", b"<graphml"),
        ("export", "model.drn", "", b"@type: MDP"),
        ("export", "policy.drn", "--policy 0", b"@type: DTMC"),
    ],
)
def test_output_format_follows_suffix(run_line, command, file_name, options, expected_content):
    run_line(f"{command} whirlpool.pg {file_name} {options}")
    assert expected_content in Path(file_name).read_bytes()


@pytest.mark.usefixtures("saved_whirlpool")
@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("learn deep-sea-tresure-v0", "deep-sea-treasure"),
        ("learn missing_module:Env-v0", "No module named 'missing_module'"),
        ("learn fruit-tree-v0 --env-arg width=3", "width"),
        ("learn fruit-tree-v0 --objectives a,b", r"(?=.*\b2\b)(?=.*objective)"),
        ("learn fruit-tree-v0 --setting speed=3", "speed"),
        ("learn fruit-tree-v0 --trajectories", "continuing"),
        ("front missing.pg", r"missing\.pg"),
        ("draw whirlpool.pg policy.svg --policy 9", "policy.*9"),
        ("query whirlpool.pg 'SELECT 1'", "SELECT 1"),
        ("resume whirlpool.pg --env-arg odds=1", "odds"),
    ],
)
def test_error_prints_message_without_traceback(run_line, line, pattern):
    message = run_line(line, expected_status=1)
    assert re.search(pattern, message), message
    assert "Traceback" not in message


def test_select_saves_the_best_policy_above_a_floor(run_cli):
    run_cli(
        "learn",
        "deep-sea-treasure-concave-v0",
        "--steps",
        600,
        "--seed",
        0,
        "--objectives",
        "treasure",
        "time",
        "--save",
        "run.pg",
    )
    output = run_cli("select", "run.pg", "--at-least", "time=-8", "--save", "chosen.pg")
    assert output.split()[-4:] == ["treasure", "8", "time", "-8"]
    assert pg.load_policy("chosen.pg").value.tolist() == [8, -8]
    record = json.loads(run_cli("select", "run.pg", "--weights", "treasure=1", "time=0", "--json"))
    assert record["value"] == [124, -19]
    assert "--target" in run_cli("select", "run.pg", expected_status=1)
    arguments = ["select", "run.pg", "--at-least", "time=-8", "--save", "run.pg"]
    assert "own file" in run_cli(*arguments, expected_status=1)
