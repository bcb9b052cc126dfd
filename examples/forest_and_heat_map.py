"""Draw the TD paper's segment forest, and an inventory policy as a heat map and as likely paths.

Usage: python examples/forest_and_heat_map.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import mo_gymnasium as mo_gym
from scipy import stats

import policygraph as pg

CAPACITY = 10
MAX_ORDER = 5
DEMAND_PROBABILITIES = stats.binom.pmf(range(7), 6, 0.45)


def list_outcomes(stock, on_order, order):
    """Return one week's outcomes. An order arrives at the end of the following week."""
    outcomes = []
    for demand, probability in enumerate(DEMAND_PROBABILITIES):
        sold = min(stock, demand)
        profit = 5 * sold - 3 * order - 0.3 * (stock - sold)
        next_state = (min(stock - sold + on_order, CAPACITY), order)
        outcomes.append((probability, next_state, (profit, sold - demand), False))
    return outcomes


def main(output_directory="."):
    output_directory = Path(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)

    learner = pg.StationaryLearner(
        mo_gym.make("deep-sea-treasure-v0"),
        continuing=True,
        max_length=10,
        objectives=["treasure", "time"],
        settings=pg.Settings.paper(),
        seed=0,
    ).learn(3_000)
    pg.viz.draw_segment_forest(
        learner.graph,
        output_directory / "segment-forest.png",
        action_names=["up", "down", "left", "right"],
        max_segments=40,
    )

    table = {
        (stock, on_order): [list_outcomes(stock, on_order, order) for order in range(MAX_ORDER + 1)]
        for stock in range(CAPACITY + 1)
        for on_order in range(MAX_ORDER + 1)
    }
    inventory = pg.StationaryLearner.from_table(
        table, (4, 3), continuing=True, objectives=["profit", "lost sales"]
    )
    policy = inventory.front().select(weights=[1, 4])
    action_names = [f"order {quantity}" for quantity in range(MAX_ORDER + 1)]
    ax = pg.viz.plot_policy(policy, component_names=["stock", "on order"])
    ax.figure.savefig(output_directory / "inventory-heat-map.png", dpi=144)
    pg.viz.draw(
        policy, output_directory / "inventory-paths.png", action_names=action_names, max_edges=16
    )
    print(policy.to_frame().nlargest(3, "visits").to_string(index=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
