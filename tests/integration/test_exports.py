"""Exports to Storm, GraphML, CSV and JSON."""

import csv
import itertools
import json

import networkx as nx
import pytest

import policygraph as pg
from tests.support import storm
from tests.support.learners import TABULAR_LEARNERS, TASK_CASES, get_fronts, train_learner
from tests.support.mdps import make_random_mdp

MARKUP_NAMES = [
    'say "hi"',
    "a:b",
    "back\\",
    "</script>",
    "=1+1",
    "größe ✓",
    "it's\n;",
    "'}) DELETE //",
]
EPISODE_FORMULA = 'F "end"'
LONG_RUN_FORMULA = "LRA"


@pytest.fixture(scope="module")
def markup_learner(tmp_path_factory):
    """Return a saved and loaded chain with `MARKUP_NAMES` as states, actions and objectives."""
    reward = range(len(MARKUP_NAMES))
    steps = [
        (name, name, reward, next_name, next_name == MARKUP_NAMES[-1])
        for name, next_name in itertools.pairwise(MARKUP_NAMES)
    ]
    path = tmp_path_factory.mktemp("markup") / "learner.pg"
    pg.NonStationaryLearner(None, objectives=MARKUP_NAMES).observe_all(steps).save(path)
    return pg.load(path)


def assert_storm_reproduces_values(policies, path_formula, directory):
    path = directory / "policy.drn"
    for policy in policies:
        policy.to_drn(path)
        value = storm.compute_value(storm.read_model(path), len(policy.value), path_formula)
        assert value == pytest.approx(policy.value, abs=1e-5)


@pytest.mark.parametrize("learner_class", TABULAR_LEARNERS)
@pytest.mark.parametrize("case_name", [name for name in TASK_CASES if name != "aggregated"])
def test_storm_reproduces_learned_values(learner_class, case_name, tmp_path):
    learner = train_learner(learner_class, case_name)
    path_formulas = [LONG_RUN_FORMULA if learner.continuing else EPISODE_FORMULA, EPISODE_FORMULA]
    for front, path_formula in zip(get_fronts(learner), path_formulas, strict=False):
        assert len(front) > 0
        assert_storm_reproduces_values(front, path_formula, tmp_path)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "kwargs", [{}, {"max_length": 3}, {"gamma": 0.7}, {"continuing": True}], ids=str
)
def test_storm_reproduces_values_with_cycles_and_start_distribution(kwargs, seed, tmp_path):
    mdp = make_random_mdp(
        seed, 4, max_outcome_count=2, termination_probability=0.3, reward_signs="negative"
    )
    learner = pg.NonStationaryLearner.from_table(mdp, {0: 0.3, 2: 0.7}, **kwargs)
    front = learner.front()
    path_formula = LONG_RUN_FORMULA if learner.continuing else EPISODE_FORMULA
    assert_storm_reproduces_values(front[:: 1 + len(front) // 20], path_formula, tmp_path)


def test_storm_optimum_of_exported_model_equals_front_maximum(tmp_path):
    learner = pg.NonStationaryLearner.from_table(
        make_random_mdp(0, 5, max_outcome_count=2), 0, max_length=4
    )
    learner.model.to_drn(tmp_path / "model.drn")
    model = storm.read_model(tmp_path / "model.drn")
    optimum = storm.check_formula(model, 'R{"r0_gain"}max=? [C<=4]')
    assert optimum == pytest.approx(learner.front().values[:, 0].max())


def test_to_drn_rejects_monte_carlo_policy():
    policy = train_learner(pg.NonStationaryLearner, "aggregated").front()[0]
    with pytest.raises(pg.InputError, match="evaluate"):
        policy.to_drn()


def test_graphml_round_trips_through_networkx(tmp_path):
    graph = train_learner(pg.StationaryLearner, "episodic").graph
    graph.write_graphml(tmp_path / "graph.graphml")
    parsed_graph = nx.read_graphml(tmp_path / "graph.graphml")
    labels = dict(parsed_graph.nodes(data="label"))
    assert list(labels.values()) == [repr(state) for state in graph]
    parsed_q_table = {
        (labels[node], edge["action"], edge["color"]): tuple(json.loads(edge["value"]))
        for node, _, edge in parsed_graph.edges(data=True)
    }
    assert parsed_q_table == {
        (repr(state), action, color): value
        for (state, action, color), value in graph.q_table().items()
    }


def test_csv_and_json_contain_front_values(tmp_path):
    front = train_learner(pg.NonStationaryLearner, "stochastic").front()
    values = front.values.tolist()
    rows = list(csv.DictReader(front.to_csv(tmp_path / "front.csv").splitlines()))
    assert [[float(row["fuel"]), float(row["treasure"])] for row in rows] == values
    assert float(rows[0]["treasure low"]) == front[0].interval.low[1]
    assert (tmp_path / "front.csv").read_bytes().decode() == front.to_csv()
    assert [policy["value"] for policy in json.loads(front.to_json())["policies"]] == values


def test_graphml_escapes_names(markup_learner, tmp_path):
    markup_learner.graph.write_graphml(tmp_path / "graph.graphml")
    parsed_graph = nx.read_graphml(tmp_path / "graph.graphml")
    assert [label for _, label in parsed_graph.nodes(data="label")] == MARKUP_NAMES
    assert [action for *_, action in parsed_graph.edges(data="action")] == MARKUP_NAMES[:-1]


def test_front_exports_escape_names(markup_learner, tmp_path):
    front = markup_learner.front()
    assert json.loads(front.to_json())["objectives"] == MARKUP_NAMES
    header = next(csv.reader(front.to_csv().splitlines(keepends=True)))
    assert header[:-1] == [f"'{name}" if name[0] == "=" else name for name in MARKUP_NAMES]
    assert_storm_reproduces_values(front, EPISODE_FORMULA, tmp_path)


def test_cypher_preserves_names(markup_learner):
    cypher = "MATCH (:State {name: $name})-[e]->(b) RETURN e.action AS action, b.name AS next_name"
    for name, next_name in itertools.pairwise(MARKUP_NAMES):
        rows = markup_learner.graph.query(cypher, {"name": name})
        assert rows == [{"action": name, "next_name": next_name}]
