"""The tracking callbacks log the front's metrics at each call."""

import pytest
import wandb
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.util.tensor_util import make_ndarray

import policygraph as pg
from policygraph.tracking import TensorBoardCallback, WandbCallback, compute_front_metrics
from tests.support.environments import CHAIN_FRONT, ChainEnv

REFERENCES = {"reference_point": [0, -5], "reference_front": CHAIN_FRONT}
EXPECTED_METRICS = {
    "eval/cardinality": 4,
    "eval/hypervolume": 10,
    "eval/eum": 0.75,
    "eval/sparsity": 2,
    "eval/igd": 0,
    "eval/mul": 0,
}


def test_tensorboard_event_file_holds_the_metrics(tmp_path):
    with TensorBoardCallback(tmp_path, **REFERENCES) as callback:
        pg.NonStationaryLearner(ChainEnv(), seed=0).learn(200, callback, every=100)
    (event_path,) = tmp_path.iterdir()
    metrics_by_step = {}
    for event in EventFileLoader(str(event_path)).Load():
        for value in event.summary.value:
            metrics_by_step.setdefault(event.step, {})[value.tag] = make_ndarray(
                value.tensor
            ).item()
    assert list(metrics_by_step) == [100, 200]
    assert metrics_by_step[200] == pytest.approx(EXPECTED_METRICS, abs=0.005)


def test_wandb_run_receives_the_metrics(tmp_path):
    with wandb.init(mode="disabled", dir=tmp_path) as run:
        callback = WandbCallback(run, **REFERENCES)
        pg.NonStationaryLearner(ChainEnv(), seed=0).learn(200, callback, every=100)
        summary = dict(run.summary)
    assert summary == pytest.approx(EXPECTED_METRICS | {"global_step": 200}, abs=0.005)


def test_empty_front_has_only_defined_metrics():
    front = pg.NonStationaryLearner(ChainEnv()).front()
    assert compute_front_metrics(front, **REFERENCES) == {
        "eval/cardinality": 0,
        "eval/hypervolume": 0,
    }


def test_wandb_callback_requires_a_run():
    with pytest.raises(pg.InputError, match=r"wandb\.init"):
        WandbCallback("my-project")
