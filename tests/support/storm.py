"""Model checking of exported Markov chains and MDPs with Storm."""

import numpy as np
import stormpy


def read_model(path):
    return stormpy.build_model_from_drn(str(path))


def check_formula(model, formula):
    """Return the value of `formula` in the model's initial state."""
    (parsed_property,) = stormpy.parse_properties(formula)
    return stormpy.model_checking(model, parsed_property).get_value(model.initial_states[0])


def compute_value(chain, objective_count, path_formula):
    """Return each objective's expected reward, which the export splits into gain and cost."""

    def compute_reward(name):
        return check_formula(chain, f'R{{"{name}"}}=? [{path_formula}]')

    gains = [compute_reward(f"r{index}_gain") for index in range(objective_count)]
    costs = [compute_reward(f"r{index}_cost") for index in range(objective_count)]
    return np.subtract(gains, costs)
