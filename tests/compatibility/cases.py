"""The saved files in `formats/`, and how each was learned.

`python -m tests.compatibility.cases tests/compatibility/formats/VERSION` writes the files that
the directory lacks, each with a JSON summary. Released files are never rewritten.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import policygraph as pg
from tests.compatibility.environments import (
    COMMUTE_TABLE,
    Commute,
    Corridor,
    DictCorridor,
    MaskedCorridor,
    PowersOfTwo,
    Throttle,
)
from tests.compatibility.summaries import summarize_learner
lazy from policygraph.learners.deep import DeepSettings, WAESettings

FORMATS_DIRECTORY = Path(__file__).with_name("formats")

make_deep_sea = partial(pg.envs.make, "deep-sea-treasure-v0")
make_machine = partial(pg.envs.make, "policygraph/Machine-v0")
make_whirlpool = partial(pg.envs.make, "policygraph/Whirlpool-v0")
make_small_whirlpool = partial(make_whirlpool, layout=["S.W", "1#J"], jackpot=3, odds=0.8)


@dataclass(frozen=True)
class Case:
    """One saved learner.

    Attributes:
        make_env: Creates the environment that the policies run in.
        train: Returns the trained learner, given that environment.
        load_kwargs: Arguments of `pg.load` that a file cannot hold.
        is_offline: Whether the learner has no environment to resume with.
    """

    make_env: Callable
    train: Callable
    load_kwargs: dict = field(default_factory=dict)
    is_offline: bool = False

    def load(self, path, env=None):
        return pg.load(path, env, **self.load_kwargs)


def define_tabular_case(make_env, steps=1500, *, stationary=False, **kwargs):
    learner_class = pg.StationaryLearner if stationary else pg.NonStationaryLearner
    load_kwargs = {"abstraction": kwargs["abstraction"]} if "abstraction" in kwargs else {}
    return Case(
        make_env, lambda env: learner_class(env, seed=0, **kwargs).learn(steps), load_kwargs
    )


def define_deep_case(class_name, make_env, steps=700, *, paper=False, **kwargs):
    def train(env):
        if paper:
            wae = WAESettings.paper(bits=4, hidden=8)
            settings = DeepSettings.paper(warm_up=200, hidden=12, wae=wae)
        else:
            settings = DeepSettings(hidden=12, wae=WAESettings(bits=6, hidden=12))
        return getattr(pg, class_name)(env, seed=0, settings=settings, **kwargs).learn(steps)

    return Case(make_env, train)


def train_from_table(env):
    return pg.NonStationaryLearner.from_table(COMMUTE_TABLE, "home", max_length=4)


def train_from_log(env):
    """The log ends in the middle of an episode, at "station"."""
    return pg.NonStationaryLearner(None, objectives=["minutes", "money"]).observe_all(
        [
            ("home", "walk", (-30, 0), "work", True),
            ("home", "bus", (-5, -2), "station", False),
            ("station", "walk", (-10, 0), "work", True),
            ("home", "bus", (-5, -2), "station", False),
            ("station", "taxi", (-3, -6), "work", True),
            ("home", "bus", (-5, -2), "station", False),
        ]
    )


def train_until_checkpoint(env):
    """A checkpoint holds transitions that have not been backed up yet."""
    learner = pg.NonStationaryLearner(env, seed=0).learn(60)
    learner.front()
    return learner.learn(240)


TABULAR_CASES = {
    "episodic": define_tabular_case(make_deep_sea),
    "episodic-stationary": define_tabular_case(make_whirlpool, 30, stationary=True),
    "episodic-paper": define_tabular_case(Corridor, 200, settings=pg.Settings.paper()),
    "episodic-paper-stationary": define_tabular_case(
        partial(make_whirlpool, odds=0), stationary=True, settings=pg.Settings.paper(epsilon=0.8)
    ),
    "checkpoint": Case(make_deep_sea, train_until_checkpoint),
    "discounted": define_tabular_case(partial(make_whirlpool, odds=1), gamma=0.9),
    "finite-horizon": define_tabular_case(make_machine, 300, max_length=4),
    "epsilon-pruned": define_tabular_case(PowersOfTwo, 200, settings=pg.Settings(tolerance=0.2)),
    "action-mask": define_tabular_case(MaskedCorridor, 200),
    "multiple-starts": define_tabular_case(partial(Corridor, start_count=3), 200),
    "dict-observations": define_tabular_case(DictCorridor, 300),
    "action-grid": define_tabular_case(Throttle, 400),
    "stochastic": define_tabular_case(partial(make_whirlpool, odds=0.8)),
    "stochastic-stationary": define_tabular_case(
        partial(make_whirlpool, odds=0.8), stationary=True
    ),
    "stochastic-epsilon-pruned": define_tabular_case(
        partial(make_machine, mishap=0.3), max_length=6, settings=pg.Settings(tolerance=0.2)
    ),
    "continuing": define_tabular_case(make_machine, continuing=True, max_length=4),
    "continuing-stationary": define_tabular_case(
        make_machine, stationary=True, continuing=True, max_length=4
    ),
    "continuing-paper-stationary": define_tabular_case(
        make_machine, stationary=True, continuing=True, max_length=5, settings=pg.Settings.paper()
    ),
    "continuing-stochastic": define_tabular_case(
        partial(make_machine, mishap=0.3), continuing=True, max_length=2
    ),
    "observation-grid": define_tabular_case(partial(make_whirlpool, noise=0.05)),
    "abstraction": define_tabular_case(partial(make_whirlpool, noise=0.05), abstraction=np.rint),
    "abstraction-continuing": define_tabular_case(
        make_machine, 50_000, continuing=True, abstraction=lambda wear: wear // 2
    ),
    "from-table": Case(Commute, train_from_table, is_offline=True),
    "log": Case(Commute, train_from_log, is_offline=True),
}

DEEP_CASES = {
    "pcn": define_deep_case("PCN", make_small_whirlpool),
    "pcn-paper": define_deep_case("PCN", make_small_whirlpool, 1200, paper=True),
    "pcn-continuous-actions": define_deep_case("PCN", Throttle, 300),
    "pcn-action-mask": define_deep_case("PCN", MaskedCorridor, 400, copies=2, max_length=6),
    "pcn-dict-observations": define_deep_case("PCN", DictCorridor, 400),
    "wae-pcn": define_deep_case("WAEPCN", make_small_whirlpool),
    "wae-pcn-paper": define_deep_case("WAEPCN", make_small_whirlpool, 1200, paper=True),
    "wae-pcn-action-grid": define_deep_case("WAEPCN", Throttle, 400),
}


def list_files(cases):
    """Return the path of each case's file in every format version that has one."""
    return [path for name in cases for path in sorted(FORMATS_DIRECTORY.glob(f"*/{name}.pg"))]


def get_file_id(path):
    return f"{path.parent.name}-{path.stem}"


def write_missing_files(output_directory):
    for name, case in (TABULAR_CASES | DEEP_CASES).items():
        path = output_directory / f"{name}.pg"
        if not path.exists():
            learner = case.train(case.make_env())
            if name == "checkpoint":
                learner.learn(100, checkpoint=path)
            else:
                learner.save(path)
        if not path.with_suffix(".json").exists():
            summary = summarize_learner(case.load(path), case.make_env())
            path.with_suffix(".json").write_text(json.dumps(summary) + "\n")


if __name__ == "__main__":
    write_missing_files(Path(sys.argv[1]))
