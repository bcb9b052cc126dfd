"""Select an average reward between the vertices of the front, and reach it by time-sharing.

Usage: python examples/machine.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import policygraph as pg


def main(output_directory="."):
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    env = pg.envs.Machine()
    front = pg.NonStationaryLearner(env, continuing=True, seed=0).learn(500).front()
    print(front)

    swirl = front.select(target={"output": 4, "upkeep": -2.25})
    print(f"\n{swirl}\n\n{pg.evaluate(swirl, env, steps=100_000)}")

    pg.viz.draw(front, output_directory / "machine.png", action_names=env.action_names)
    pg.viz.draw(swirl, output_directory / "swirl.png", action_names=env.action_names)


if __name__ == "__main__":
    main(*sys.argv[1:])
