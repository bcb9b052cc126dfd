"""Every library name that the manual of release 0.1 shows for tabular learners still works.

Documented arguments are passed by keyword, so that a renamed parameter fails here.
"""

import json
import math

import gymnasium as gym
import networkx as nx
import numpy as np
import pytest
from matplotlib.figure import Figure

import policygraph as pg
from tests.compatibility.environments import COMMUTE_TABLE, Corridor, PowersOfTwo, Throttle

LEARNER_CLASSES = [pg.NonStationaryLearner, pg.StationaryLearner]
ACTION_NAMES = ["up", "down", "left", "right"]
EDGE_ATTRIBUTES = [
    "action",
    "color",
    "kind",
    "value",
    "length",
    "reward",
    "probability",
    "terminated",
    "next_action",
    "next_color",
]


def make_whirlpool(**env_kwargs):
    return pg.envs.make("policygraph/Whirlpool-v0", **env_kwargs)


@pytest.fixture(scope="module")
def episodic():
    """The front is (-5, 3), (-3, 2), (-1, 1)."""
    return pg.StationaryLearner(make_whirlpool(odds=0), seed=0).learn(500)


@pytest.fixture(scope="module")
def stochastic():
    return pg.NonStationaryLearner(make_whirlpool(odds=0.8), seed=0).learn(3000)


@pytest.fixture(scope="module")
def continuing():
    env = pg.envs.Machine()
    return pg.NonStationaryLearner(env, continuing=True, max_length=3, seed=0).learn(500)


@pytest.mark.parametrize(
    "name",
    [
        "InputError",
        "UnboundedReturnError",
        "SelectionError",
        "UnknownStateError",
        "EpisodeOverError",
        "SizeLimitError",
        "StorageError",
        "QueryError",
        "MissingExtraError",
        "InvalidGraphError",
    ],
)
def test_error_classes(name):
    assert issubclass(getattr(pg, name), pg.PolicyGraphError)


def test_environments():
    machine = gym.make("policygraph/Machine-v0").unwrapped
    assert isinstance(machine, pg.envs.Machine)
    assert machine.action_names == ("rest", "steady", "flat out", "overhaul")
    env = pg.envs.Continuing(make_whirlpool(odds=0.8, noise=0.05))
    assert isinstance(env.unwrapped, pg.envs.Whirlpool)
    env.reset(seed=0)
    _, reward, terminated, _, _ = env.step(1)
    assert (reward.tolist(), terminated) == ([-1, 1], False)


@pytest.mark.parametrize("learner_class", LEARNER_CLASSES)
def test_learner_arguments(learner_class):
    learner = learner_class(
        env=Throttle(),
        objectives=["x", "y"],
        seed=0,
        max_length=2,
        gamma=0.5,
        continuing=False,
        abstraction=None,
        actions=[0, 1],
        settings=pg.Settings(),
    ).learn(steps=200)
    assert learner.front().values.tolist() == [[0, 0], [0.5, -0.5], [1, -1], [1.5, -1.5]]
    learner.max_length = 1
    assert learner.front().values.tolist() == [[0, 0], [1, -1]]


def test_learn_arguments(tmp_path):
    path = tmp_path / "checkpoint.pg"
    learner = pg.NonStationaryLearner(Corridor(), seed=0).learn(
        1000,
        callback=lambda learner: learner.steps < 200,
        every=100,
        checkpoint=path,
        checkpoint_every=50,
    )
    assert pg.load(path=path, env=Corridor()).steps == learner.steps == 200


def test_settings_fields():
    settings = pg.Settings()
    assert (settings.schedule, settings.prune_against) == ("changes", "state")
    assert (settings.exploration, settings.tolerance) == ("least_tried", None)
    assert (settings.memory_limit, settings.max_front) == (4 * 2**30, 50_000)
    paper = pg.Settings.paper()
    assert (paper.schedule, paper.prune_against) == ("step", "action")
    assert (paper.exploration, paper.epsilon) == ("epsilon_greedy", 0.9)
    assert pg.Settings.paper(epsilon=0.5).epsilon == 0.5


@pytest.mark.parametrize(
    "name",
    [
        "follow_colors",
        "length_criterion",
        "average_rewards",
        "cycle_detection",
        "segment_map",
        "reconnect",
    ],
)
def test_ablation_switches(name):
    assert getattr(pg.Settings.paper(), name) is True
    assert getattr(pg.Settings.paper(**{name: False}), name) is False


def test_limit_settings(tmp_path):
    def train_learner(**fields):
        settings = pg.Settings(**fields)
        return pg.NonStationaryLearner(PowersOfTwo(), seed=0, settings=settings).learn(2000)

    assert train_learner(tolerance=0.2).front().tolerance == pytest.approx(0.2)
    with pytest.raises(pg.SizeLimitError):
        train_learner(max_front=10).front()
    with pytest.warns(pg.MemoryLimitWarning):
        train_learner(memory_limit=100).save(tmp_path / "stopped.pg")
    settings = pg.Settings(memory_limit=2**30)
    resumed = pg.load(tmp_path / "stopped.pg", PowersOfTwo(), settings=settings).learn(200)
    assert len(resumed.front()) == 256


def test_front_attributes_and_selection(episodic):
    front = episodic.front()
    assert isinstance(front, pg.Front)
    assert front.values.tolist() == [[-5, 3], [-3, 2], [-1, 1]]
    assert (front.untried, front.tolerance) == (0, 0)
    assert front.hypervolume([-6, 0]) == 9
    assert front.select(at_least=[None, 2]).value.tolist() == [-3, 2]
    assert front.select(weights={"fuel": 1, "treasure": 1}).value.tolist() == [-1, 1]
    assert front.select(target=[-5, 2.5]).value.tolist() == [-5, 3]
    with pytest.raises(pg.SelectionError):
        front.select(at_least=[0, 9])
    assert episodic.front(state=np.array([1, 1])).values.tolist() == [[-3, 3], [-1, 2]]


def test_policy_acts_after_reset(episodic):
    policy = episodic.front()[-1]
    policy.reset()
    assert policy.act(observation=np.array([0, 0]), reward=None) == 1
    assert policy.length == 1
    policy.reset()
    with pytest.raises(pg.UnknownStateError):
        policy.act(np.array([4, 0]))


def test_evaluate(episodic):
    front = episodic.front()
    result = pg.evaluate(front[0], make_whirlpool(), episodes=3, seed=0)
    assert result.promised.tolist() == result.realized.tolist() == [-5, 3]
    assert result.gap.tolist() == result.standard_error.tolist() == [0, 0]
    assert (result.unseen_outcomes, result.kept) == (0, True)
    assert pg.evaluate(front, make_whirlpool()).realized.tolist() == front.values.tolist()


def test_stochastic_policy_attributes(stochastic, tmp_path):
    policy = stochastic.front()[0]
    assert policy.interval.low[1] < 4 < policy.interval.high[1]
    assert 0 < policy.unseen_risk < 1
    policy.to_drn(tmp_path / "policy.drn")
    stochastic.model.to_drn(tmp_path / "model.drn")
    for name in ["policy.drn", "model.drn"]:
        assert {"r0_cost", "r1_gain", "end"} <= set((tmp_path / name).read_text().split())


def test_continuing_policy_attributes(continuing):
    front = continuing.front()
    assert not front[-1].mean_over_runs
    (cycle,) = front[-1].cycles()
    assert (tuple(cycle.value), cycle.length) == ((25, -18), 4)
    assert len(cycle.states) == len(cycle.actions) == 4
    assert cycle.rate.tolist() == [6.25, -4.5]
    assert len(continuing.graph.cycles()) >= len(front)

    swirl = front.select(target={"output": 4, "upkeep": -2.25})
    assert len(swirl.shares) == len(swirl.cycles())
    realized = pg.evaluate(swirl, pg.envs.Machine(), steps=2000).realized
    assert realized == pytest.approx([4, -2.25], abs=0.05)

    greedy = max(continuing.trajectory_front(), key=lambda policy: policy.rate[0])
    assert (greedy.rate[0], greedy.sustainable) == (9, False)


def test_abstraction(tmp_path):
    env = make_whirlpool(noise=0.05)
    pg.NonStationaryLearner(env, abstraction=np.rint, seed=0).learn(1500).save(tmp_path / "a.pg")
    policy = pg.load(tmp_path / "a.pg", abstraction=np.rint).front()[-1]
    assert policy.runs >= 10
    assert policy.interval.low.tolist() == policy.value.tolist() == [-1, 1]


def test_offline_learning():
    learner = pg.NonStationaryLearner.from_table(P=COMMUTE_TABLE, start={"station": 1})
    assert learner.front().values.tolist() == [[-12, 0], [-3, -6]]

    logged = pg.NonStationaryLearner(None, objectives=["minutes", "money"])
    logged.observe("home", "walk", (-30, 0), "work", terminated=True)
    row = {
        "observation": "home",
        "action": "bus",
        "reward": (-12, -2),
        "next_observation": "work",
        "terminated": True,
    }
    logged.observe_all([("home", "bus", (-8, -2), "work", True), row])
    assert logged.front().values.tolist() == [[-30, 0], [-10, -2]]


def test_graph_attributes(episodic):
    graph = episodic.graph
    assert isinstance(graph, nx.MultiDiGraph)
    assert nx.shortest_path(graph, (0, 0), (2, 1)) == [(0, 0), (0, 1), (1, 1), (2, 1)]
    assert graph.nodes[0, 0]["start"] == 1
    ((source, target, key, edge),) = episodic.front()[-1].edges()
    assert (source, target, edge["kind"]) == ((0, 0), (1, 0), "finished")
    for name in EDGE_ATTRIBUTES:
        assert graph.edges[source, target, key][name] == edge[name]

    (observed,) = episodic.model[0, 0][1, 0].values()
    assert (observed["action"], observed["terminated"], observed["probability"]) == (1, True, 1)
    assert (observed["reward"], observed["spread"]) == ((-1, 1), (0, 0))
    assert observed["count"] > 0


def test_graph_tables_and_segments(episodic):
    graph = episodic.graph
    policy = episodic.front()[1]
    (entry,) = policy.first_entries()
    state, action, color = entry
    assert (state, action) == ((0, 0), 3)
    assert graph.q_table()[entry] == (-3, 2)
    assert graph.transition_table()[state, action, color, (0, 1)][0] == 1
    assert graph.segment_map()[entry][3] == color
    segments = policy.segments()
    assert [action for segment in segments for action in segment.actions] == [3, 1, 1]
    assert (segments[0].states[0], segments[0].length) == ((0, 0), 3)
    assert tuple(segments[0].value) == (-3, 2)
    assert len(graph.segments()) >= 3
    graph.validate()
    assert graph.counts["extend"] > 0
    assert graph.entries is not None


@pytest.mark.parametrize(
    "name", ["extend", "prune", "split", "reconnect", "close_cycle", "suffix_at", "link"]
)
def test_graph_operations_exist(episodic, name):
    assert callable(getattr(episodic.graph, name))


def test_query_schema(episodic):
    state_properties = ["id", "name", "start", "observation"]
    columns = [f"s.{name} AS {name}" for name in state_properties]
    columns += [f"e.{name} AS {name}" for name in [*EDGE_ATTRIBUTES, "cycle", "segment"]]
    (row,) = episodic.graph.query(
        cypher="MATCH (s:State)-[e:STEP]->(t:State) WHERE s.start > 0 AND t.observation = $goal "
        f"RETURN {', '.join(columns)}",
        parameters={"goal": (1, 0)},
        timeout=60,
    )
    assert (row["name"], row["observation"], row["value"]) == ("(0, 0)", [0, 0], [-1, 1])
    assert (row["cycle"], row["segment"]) == (None, row["color"])
    (row,) = episodic.graph.query(
        "MATCH p = (a:State)-[:STEP* SHORTEST]->(b:State) "
        "WHERE a.start > 0 AND b.name = '(2, 1)' RETURN p"
    )
    assert (len(row["p"]["states"]), len(row["p"]["steps"])) == (4, 3)


def test_exports(stochastic, tmp_path):
    stochastic.front().to_csv(tmp_path / "front.csv")
    header = (tmp_path / "front.csv").read_text().splitlines()[0]
    assert header == "fuel,treasure,fuel low,treasure low,fuel high,treasure high,length"
    stochastic.front().to_json(tmp_path / "front.json")
    document = json.loads((tmp_path / "front.json").read_text())
    assert {"objectives", "meaning", "untried", "tolerance"} <= set(document)
    assert {"value", "low", "high", "length"} <= set(document["policies"][0])
    stochastic.graph.write_graphml(tmp_path / "graph.graphml")
    exported = nx.read_graphml(tmp_path / "graph.graphml")
    assert exported.number_of_edges() == stochastic.graph.number_of_edges()
    assert "(0, 0)" in dict(exported.nodes(data="label")).values()


def test_drawing_arguments(episodic, continuing, tmp_path):
    labels = {
        "state_names": lambda state: f"cell{state[0]}{state[1]}",
        "action_names": ACTION_NAMES,
        "positions": lambda state: (state[1], -state[0]),
    }
    pg.viz.draw(episodic.graph, tmp_path / "graph.svg", around=(0, 0), max_edges=40, **labels)
    pg.viz.explore(episodic, tmp_path / "page.html", max_edges=100, **labels)
    for text in [
        (tmp_path / "graph.svg").read_text(),
        (tmp_path / "page.html").read_text(),
        pg.viz.to_dot(episodic.graph, **labels),
    ]:
        assert "cell00" in text
        assert "right" in text
    pg.viz.explore(continuing, tmp_path / "other.html", front=continuing.trajectory_front())
    assert "upkeep" in (tmp_path / "other.html").read_text()


def test_drawable_objects(episodic, continuing, tmp_path):
    front = episodic.front()
    swirl = continuing.front().select(target=[4, -2.25])
    for drawable in [episodic.graph, front, front[0], front[0].segments()[0], swirl.cycles()[0]]:
        pg.viz.draw(drawable, tmp_path / "picture.svg")
        assert "<svg" in (tmp_path / "picture.svg").read_text()
    pg.viz.draw(swirl, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
    pg.viz.draw(list(front), tmp_path / "picture.pdf")
    assert (tmp_path / "picture.pdf").read_bytes().startswith(b"%PDF")


def test_plots(episodic):
    front_axes, evaluation_axes, curve_axes = Figure().subplots(3)
    front = episodic.front()
    assert pg.viz.plot_front(front, front_axes, objectives=["treasure", "fuel"]) is front_axes
    assert front_axes.get_xlabel() == "treasure"
    results = pg.evaluate(front, make_whirlpool())
    assert pg.viz.plot_promises(results, evaluation_axes) is evaluation_axes

    curve = pg.viz.HypervolumeCurve(ref=[-6, 0])
    pg.NonStationaryLearner(make_whirlpool(odds=0), seed=0).learn(500, curve, every=250)
    assert pg.viz.plot_hypervolume(curve, curve_axes, label="default") is curve_axes
    assert math.isclose(curve_axes.lines[0].get_ydata()[-1], 9)


def test_history(tmp_path):
    learner = pg.NonStationaryLearner(None)
    with pg.viz.History(learner.graph) as history:
        slow = learner.observe("home", "walk", (1, -5), "work", True).front()[0]
        learner.observe("home", "cycle", (1, -2), "work", True).front()

    (change,) = history.what_dominated(slow)
    assert "walk" in str(change.entries())
    assert "cycle" in str(change.dominators())
    assert len(history.what_dominated(("home", "walk"))) == len(history.named("prune")) == 1
    assert len(history) == 3
    pg.viz.draw(change, tmp_path / "change.svg")
    assert "cycle" in (tmp_path / "change.svg").read_text()
