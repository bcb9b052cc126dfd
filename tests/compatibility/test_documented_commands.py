"""Every command and option that the manual of release 0.1 shows still works."""

import contextlib
import json
import shlex
import shutil
from pathlib import Path

import pytest

import policygraph as pg
from policygraph.cli import main

CORRIDOR = "tests.compatibility.environments:Corridor"


def run_command(command):
    assert main(shlex.split(command)) == 0


@pytest.fixture(scope="module")
def saved_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "whirlpool.pg"
    env = pg.envs.make("policygraph/Whirlpool-v0", odds=0)
    pg.NonStationaryLearner(env, seed=0).learn(500).save(path)
    return path


@pytest.fixture(autouse=True)
def working_directory(saved_file, tmp_path):
    shutil.copy(saved_file, tmp_path)
    with contextlib.chdir(tmp_path):
        yield


def test_learn_episodic_options(capsys):
    run_command(
        "learn policygraph/Whirlpool-v0 --env-arg odds=0 max_episode_steps=50 --steps 400 --seed 1 "
        "--objectives cost prize --learner stationary --max-length 3 --gamma 0.5 "
        "--setting max_front=99 --episodes 2 --save learned.pg --draw front.dot --json"
    )
    assert json.loads(capsys.readouterr().out)["objectives"] == ["cost", "prize"]
    learner = pg.load("learned.pg")
    assert isinstance(learner, pg.StationaryLearner)
    assert (learner.steps, learner.max_length, learner.gamma) == (400, 3, 0.5)
    assert learner.settings.max_front == 99
    assert "digraph" in Path("front.dot").read_text()


def test_learn_continuing_options(capsys):
    run_command(
        "learn policygraph/Machine-v0 --continuing --stationary --steps 300 --max-length 2 "
        "--trajectories --run-length 50 --json"
    )
    assert json.loads(capsys.readouterr().out)["meaning"] == "trajectory return"


@pytest.mark.parametrize(("option", "class_name"), [("pcn", "PCN"), ("wae-pcn", "WAEPCN")])
def test_learn_deep_learners(option, class_name):
    pytest.importorskip("torch")
    run_command(f"learn {CORRIDOR} --learner {option} --steps 100 --episodes 0 --save deep.pg")
    assert type(pg.load("deep.pg")) is getattr(pg, class_name)


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("front whirlpool.pg", "3 policies"),
        ("evaluate whirlpool.pg --episodes 5", "realized"),
        (
            "query whirlpool.pg 'MATCH (s:State) WHERE s.start > $least RETURN s.name' "
            "--param least=0",
            "(0, 0)",
        ),
    ],
)
def test_commands_that_print(command, expected_output, capsys):
    run_command(command)
    assert expected_output in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "expected_content"),
    [
        ("draw whirlpool.pg output.png --policy 0", b"PNG"),
        ("draw whirlpool.pg output.svg --graph", b"<svg"),
        ("draw whirlpool.pg output.pdf", b"%PDF"),
        ("explore whirlpool.pg output.html", b"<html"),
        ("export whirlpool.pg output.csv", b"fuel,treasure"),
        ("export whirlpool.pg output.json", b'"policies"'),
        ("export whirlpool.pg output.graphml", b"<graphml"),
        ("export whirlpool.pg output.drn", b"MDP"),
        ("export whirlpool.pg output.drn --policy 0", b"DTMC"),
    ],
)
def test_commands_that_write_a_file(command, expected_content):
    run_command(command)
    (path,) = Path().glob("output.*")
    assert expected_content in path.read_bytes()


def test_resume_options():
    run_command("resume whirlpool.pg --steps 100")
    assert pg.load("whirlpool.pg").steps == 600
    run_command(f"learn {CORRIDOR} --steps 50 --save first.pg")
    run_command(f"resume first.pg --env {CORRIDOR} --steps 50 --save second.pg")
    run_command(f"evaluate second.pg --env {CORRIDOR}")
    assert (pg.load("first.pg").steps, pg.load("second.pg").steps) == (50, 100)


def test_sweep_options():
    run_command(
        "sweep policygraph/Whirlpool-v0 --env-arg odds=0 --ref -6 0 --reference-front [[-1,1]] "
        "--learners non-stationary stationary --setting max_length=3,5 --seeds 2 --steps 200 "
        "--every 100 --evaluate last --episodes 1 --run-length 10 --most-evaluated 1 --out study "
        "--jobs 1 --quiet"
    )
    assert len(list(Path("study/runs").iterdir())) == 8
    assert Path("study/hypervolume.png").exists()


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("sweep", ["--cluster"]),
        ("reproduce", ["ablations", "whirlpool", "--seeds", "--steps", "--out", "--jobs"]),
        ("reproduce", ["--cluster"]),
    ],
)
def test_help_lists_options_that_need_long_runs(command, options, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    help_text = capsys.readouterr().out
    assert [option for option in options if option not in help_text] == []
