"""The MDP whose state is (observation, step), for a task that depends on the step index."""

from dataclasses import replace

import numpy as np

from policygraph.engine.estimation.folds import Cells, FoldedMDP
from policygraph.engine.estimation.time_dependence import TimeStructure
from policygraph.mdp.indexing import KeyIndex, StateActionIndex
from policygraph.mdp.tabular_mdp import TabularMDP
from policygraph.utils.arrays import IntArray, sort_unique
from policygraph.utils.keys import StepKey


def expand_index(index: StateActionIndex, state_count: int, max_step: int) -> StateActionIndex:
    """Return the index in which state s at step t has the index s * (max_step + 1) + t."""
    keys = index.states.keys[:state_count]
    return index.replace_states(
        KeyIndex(StepKey((key, step)) for key in keys for step in range(max_step + 1)), max_step
    )


def expand_cells(
    cells: Cells,
    time_structure: TimeStructure,
    start_states: IntArray,
    max_step: int,
    *,
    is_horizon: bool,
) -> FoldedMDP:
    """Return the pairs that an episode can reach, over the states of `expand_index`.

    Args:
        cells: The estimates for each phase.
        time_structure: The phases.
        start_states: The states in which an episode can start, without the step.
        max_step: The largest step in a state.
        is_horizon: Whether episodes end at `max_step`. Otherwise it stands for all later steps too.
    """
    base = cells.mdp.pooled
    pair_states = base.state[: cells.pair_count]
    phases = time_structure.get_phases(np.arange(max_step + 1))
    layers = []
    states = start_states
    for step in range(max_step):
        pairs = np.flatnonzero(np.isin(pair_states, states))
        layers.append(cells.cell_by_phase[pairs, phases[step]])
        outcomes, _ = base.get_outcomes(layers[-1])
        states = sort_unique(base.next_state[outcomes[~base.terminated[outcomes]]])
    if not is_horizon:
        layers.append(cells.cell_by_phase[:, phases[max_step]])
    steps = np.arange(len(layers)).repeat([len(layer) for layer in layers])
    selected = cells.mdp.select(np.concatenate(layers))

    def expand(mdp: TabularMDP) -> TabularMDP:
        next_steps = np.minimum(steps[mdp.state_action] + 1, max_step)
        expanded = replace(
            mdp,
            state_count=mdp.state_count * (max_step + 1),
            state=mdp.state * (max_step + 1) + steps,
            next_state=mdp.next_state * (max_step + 1) + next_steps,
        )
        if not is_horizon:
            return expanded
        terminated = mdp.terminated | (next_steps == max_step)
        if not mdp.terminated[next_steps == max_step].any():
            return replace(expanded, terminated=terminated)
        outcomes = np.arange(len(terminated))
        return expanded.redirect_outcomes(
            outcomes, expanded.next_state, terminated, mdp.probability
        )

    parameter = selected.parameter
    if is_horizon:
        # The last step merges outcomes, so its pairs no longer match their copies at other steps.
        parameter = parameter + (steps == max_step - 1) * len(cells.mdp.parameter)
    return selected._replace(
        training=expand(selected.training),
        held_out=expand(selected.held_out),
        pooled=expand(selected.pooled),
        parameter=parameter,
    )
