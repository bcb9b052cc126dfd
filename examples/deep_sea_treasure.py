"""Draw Deep Sea Treasure's best policies, plot its front, and write an interactive HTML page.

Usage: python examples/deep_sea_treasure.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import mo_gymnasium as mo_gym

import policygraph as pg

ACTION_NAMES = ["up", "down", "left", "right"]


def main(output_directory="."):
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    env = mo_gym.make("deep-sea-treasure-v0")
    learner = pg.NonStationaryLearner(env, objectives=["treasure", "time"], seed=0).learn(500)
    front = learner.front()

    pg.viz.draw(front, output_directory / "deep-sea-treasure.png", action_names=ACTION_NAMES)
    pg.viz.plot_promises(pg.evaluate(front, env)).figure.savefig(output_directory / "promises.png")
    page_path = pg.viz.explore(
        learner, output_directory / "deep-sea-treasure.html", action_names=ACTION_NAMES
    )
    print(f"Wrote two images and {page_path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
