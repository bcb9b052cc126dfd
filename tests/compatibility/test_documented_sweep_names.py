"""Every name that the manual of release 0.1 shows for sweeps and studies still works."""

import inspect

import pytest

import policygraph as pg
from policygraph import reproduce
from policygraph.sweeps import Environment, FailedRunsWarning, grid

WHIRLPOOL = Environment(
    id="policygraph/Whirlpool-v0",
    arguments={"odds": 0},
    ref=(-6, 0),
    reference_front=[[-5, 3], [-3, 2], [-1, 1]],
)
COLUMNS = {
    "env",
    "learner",
    "settings",
    "seed",
    "steps",
    "cpu_seconds",
    "policies",
    "hypervolume",
    "expected_utility",
    "distance",
    "realized_hypervolume",
    "realized_expected_utility",
    "realized_distance",
    "evaluated",
    "promises_kept",
}


def test_sweep_arguments_and_results(tmp_path):
    results = pg.sweep(
        envs={"whirlpool": WHIRLPOOL},
        learners={"class": pg.NonStationaryLearner, "short": {"learner": "stationary", "gamma": 1}},
        settings=grid(max_length=[10], tolerance=[0.01]),
        seeds=[3, 4],
        steps=600,
        every=300,
        evaluate="last",
        episodes=2,
        run_length=10,
        most_evaluated=2,
        metrics={"states": lambda learner: len(learner.model)},
        out=tmp_path,
        jobs=1,
        cluster=None,
        progress=False,
    )
    assert COLUMNS | {"states"} <= set(results.table.columns)
    scores = results.final[["policies", "hypervolume", "distance", "evaluated", "promises_kept"]]
    assert scores.to_numpy().tolist() == [[3, 9, 0, 2, 2]] * 4
    assert len(results.policies()) == 12
    assert len(results.policies(over_time=True)) == 24
    assert len(results.curves("expected_utility")) == 4
    assert results.plot("hypervolume").figure.axes
    assert results.failures.empty
    (reference,) = results.yardsticks.values()
    assert list(reference.ref) == [-6, 0]
    assert len(reference.reference_front) == 3
    for name in ["sweep.json", "runs/00000.json", "results.csv", "policies.csv", "failures.csv"]:
        assert (tmp_path / name).exists()
    assert "reference_front" in (tmp_path / "references.json").read_text()


def test_sweep_specific_settings():
    settings = {
        "paper": True,
        "continuing": True,
        "max_length": 1,
        "front": "trajectory_front",
        "evaluate": "never",
    }
    results = pg.sweep(
        "policygraph.envs:Machine", settings={"paper": settings}, seeds=1, steps=200, jobs=1
    )
    (row,) = results.final.itertuples()
    assert row.policies == 3
    assert results.final["realized_hypervolume"].isna().all()


def test_deep_sweep_settings():
    pytest.importorskip("torch")
    settings = grid(front=["policies"], archive=[True])
    results = pg.sweep(WHIRLPOOL, ["pcn", "wae-pcn"], settings, 1, steps=300, every=300, jobs=1)
    assert (results.final["policies"] > 0).tolist() == [True, True]


def test_failed_runs_warning():
    metrics = {"broken": lambda learner: 1 / 0}
    with pytest.warns(FailedRunsWarning):
        results = pg.sweep(WHIRLPOOL, seeds=1, steps=10, metrics=metrics, jobs=1)
    assert "ZeroDivisionError" in results.failures.to_csv()


@pytest.mark.parametrize("name", ["ablations", "whirlpool"])
def test_study_signatures(name):
    signature = inspect.signature(getattr(reproduce, name))
    signature.bind()
    signature.bind(seeds=1, steps=10, out="study", jobs=1, cluster=None)
