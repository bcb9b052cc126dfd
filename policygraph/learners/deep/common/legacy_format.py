"""The migration of format-1 files of PCN and WAE-PCN.

Those files are a dump of Python objects, with their class and attribute names. This module reads
the dump as plain data and rewrites it in the current schema. It builds none of the named classes.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from policygraph.learners.deep.common.serialization import (
    DOCUMENT_NAME,
    State,
    pack_state,
    read_pooled_array,
)
from policygraph.storage.checkpoint import Checkpoint
from policygraph.storage.json_codec import encode_value

_TENSOR_NAME_PARTS = {
    "hands": "time_frequencies",
    "state_scale": "state_scaler",
    "command_scale": "command_scaler",
    "input_scale": "input_scaler",
    "reward_scale": "reward_scaler",
    "state_layer": "state_embedding",
    "command_layer": "command_embedding",
    "unit": "asinh_unit",
    "middle": "center",
    "reads": "input_mask",
    "writes": "output_mask",
    "condition": "condition_network",
    "earlier": "input_layer",
    "output": "output_layer",
}


def upgrade_deep_checkpoint(checkpoint: Checkpoint) -> None:
    """Rewrite a format-1 checkpoint of PCN or WAE-PCN in the current schema, in place.

    Raises:
        KeyError: The dump lacks an attribute.
    """
    dump = _Dump(checkpoint)
    learner = dump.read(checkpoint.documents[DOCUMENT_NAME]["state"])
    state = _convert_learner(learner, dump)
    # Files with the default settings go on with held-out values, and others as published.
    use_holdout = learner["settings"]["check_values"]
    state["settings"] = learner["settings"] | {"holdout": use_holdout}
    state["step_count"] = checkpoint.documents["learner"]["steps"]
    if "_experience" in learner:
        state["wae"] = _convert_wae_learner(learner, dump)
    upgraded = pack_state(state | {"tables": dump.tables})
    checkpoint.documents |= upgraded.documents
    checkpoint.arrays = upgraded.arrays


class _Dump:
    """Reads each dumped object as the dict of its attributes, and fills the new tables."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.tables: dict[str, list[State]] = defaultdict(list)
        self._checkpoint = checkpoint
        self._attributes_by_index: dict[int, State] = {}
        self._table_index_by_id: dict[int, int] = {}

    def read(self, value: Any) -> Any:
        match value:
            case ["array", dtype, offset, shape]:
                return read_pooled_array(self._checkpoint, dtype, offset, shape)
            case ["tensor", array]:
                return self.read(array)
            case ["bytes", array]:
                return self.read(array).tobytes()
            case ["list", *items]:
                return [self.read(item) for item in items]
            case ["tuple", *items]:
                return tuple([self.read(item) for item in items])
            case ["dict", *items]:
                return {self.read(key): self.read(item) for key, item in items}
            case ["object", index]:
                if index not in self._attributes_by_index:
                    _, attributes = self._checkpoint.documents[DOCUMENT_NAME]["objects"][index]
                    self._attributes_by_index[index] = self.read(attributes)
                return self._attributes_by_index[index]
        return value

    def add(self, table_name: str, attributes: State | None) -> int | None:
        if attributes is None:
            return None
        if id(attributes) not in self._table_index_by_id:
            state = _CONVERTERS[table_name](attributes, self)
            self._table_index_by_id[id(attributes)] = len(self.tables[table_name])
            self.tables[table_name].append(state)
        return self._table_index_by_id[id(attributes)]

    def add_all(self, table_name: str, objects: Any) -> list[int | None]:
        return [self.add(table_name, attributes) for attributes in objects]


def _convert_learner(old: State, dump: _Dump) -> State:
    buffer = old["_buffer"]
    explorer = old["_explorer"]
    progress = old["_progress"]
    observations = old["_observations"]
    max_episode_length, max_truncated_length = old["clock"]
    return {
        "objectives": old["objectives"],
        "max_length": old["max_length"],
        "gamma": 1.0,
        "copies": old["copies"],
        "declared_time_limit": old["_time_limit"],
        "time_limit_estimator": {
            "longest_episode": max_episode_length,
            "longest_truncated": max_truncated_length,
            "plain_truncations": [],
            "has_ended": bool(buffer["leaders"]),
        },
        "rng": old["_rng"],
        "observation_encoder": {
            "layout": encode_value(observations["_layout"]),
            "is_integer": observations["whole"],
        },
        "action_encoder": dump.add("action_encoders", old["_actions"]),
        "action_masks": [
            {"observation": np.frombuffer(observation), "is_allowed": ~is_forbidden}
            for observation, is_forbidden in old["_actions"]["masks"].items()
        ],
        "network": dump.add("policy_networks", old["network"]),
        "optimizer": _convert_optimizers(old["network"])[0] if old["network"] else None,
        "actor": dump.add("actors", progress["actor"]),
        "targets": dump.add_all("targets", buffer["_targets"].values()),
        "nondominated_targets": dump.add_all("targets", buffer["leaders"]),
        "nondominated_returns": buffer["_leading"],
        "cell_archive": _convert_cell_archive(explorer["cells"], dump),
        "constant_actions": explorer["_unheld"],
        "pending_commands": explorer["_commands"],
        "is_stochastic": progress["random"],
        "race": {"base_seed": None, "bounds": None, "is_rounded": None},
        "candidates": dump.add_all("candidates", progress["pool"]),
        "new_candidates": dump.add_all("candidates", progress["newcomers"]),
        "schedule": {
            "round_index": progress["round"],
            "is_exploring": progress["exploring"],
            "phase_end": progress["phase_end"],
            "pending_evaluations": dump.add_all("candidates", progress["trials"]),
            "max_front_size": progress["largest_front"],
            "last_growth_step": progress["last_discovery"],
            "step_limit": progress["step_limit"],
        },
    }


def _convert_wae_learner(old: State, dump: _Dump) -> State:
    experience = old["_experience"]
    return {
        "model": dump.add("latent_models", old["model"]),
        "optimizers": _convert_optimizers(old["model"]) if old["model"] else [],
        "state_encoder": dump.add("state_encoders", experience["encoder"]),
        "fitted_step_count": experience["fitted_at"],
        "fitted_cell_count": experience["cells_then"],
        "transitions": dump.add("transitions", experience["stored"]),
        "pending_episodes": [
            {"episode": dump.add("episodes", episode), "command": command}
            for episode, command in experience["fresh"]
        ],
        "start_observations": experience["starts"],
        "return_bounds": experience["returns"],
    }


def _convert_cell_archive(old: State, dump: _Dump) -> State:
    cells = [
        {
            "episode": dump.add("episodes", cell["episode"]),
            "step": cell["step"],
            "path": cell["way"],
            "visit_count": cell["visits"],
            "tried_actions": cell["tried"],
            "outcome_checksums": list(cell["outcomes"].items()),
        }
        for cell in old["_listed"]
    ]
    return {"low": old["_low"], "high": old["_high"], "widths": old["width"], "cells": cells}


def _convert_weights(network: State) -> State:
    return {
        ".".join(_TENSOR_NAME_PARTS.get(part, part) for part in name.split(".")): array
        for name, array in network["state"]["weights"].items()
    }


def _convert_optimizers(network: State) -> list[State]:
    """Split each optimizer's flat moments, which follow the order of the saved weights."""
    weights = _convert_weights(network)
    keys = [key for key in weights if key.endswith((".weight", ".bias"))]
    critic_keys = [key for key in keys if key.startswith("critics.")]
    key_groups = [[key for key in keys if key not in critic_keys], critic_keys]
    optimizers = []
    for group, (moments, step_count) in zip(key_groups, network["state"]["adam"], strict=False):
        offsets = np.cumsum([weights[key].size for key in group])[:-1]
        optimizers.append(
            {
                "step_count": step_count,
                "first_moments": dict(zip(group, np.split(moments[0], offsets), strict=True)),
                "second_moments": dict(zip(group, np.split(moments[1], offsets), strict=True)),
            }
        )
    return optimizers


def _convert_action_encoder(old: State, _: _Dump) -> State:
    if old["continuous"]:
        return {"low": old["_low"], "high": old["_high"]}
    return {"actions": [encode_value(action) for action in old["_members"]], "layout": None}


def _convert_episode(old: State, _: _Dump) -> State:
    return {
        "observations": old["observations"],
        "actions": old["choices"],
        "rewards": old["rewards"],
        "terminated": old["terminated"],
        "truncated": old["truncated"],
        "gamma": 1.0,
    }


def _convert_network(old: State, _: _Dump) -> State:
    arguments = old["arguments"]
    return {
        "state_size": arguments["n_inputs"],
        "command_size": arguments["n_commands"],
        "output_size": arguments["n_outputs"],
        "hidden_size": arguments["hidden"],
        "has_binary_states": arguments["state_octaves"] == 0,
        "weights": _convert_weights(old),
    }


def _convert_actor(old: State, dump: _Dump) -> State:
    return {
        "network": dump.add("policy_networks", old["network"]),
        "action_encoder": dump.add("action_encoders", old["actions"]),
        "state_encoder": dump.add("state_encoders", old["encoder"]),
    }


def _convert_candidate(old: State, dump: _Dump) -> State:
    empty_sample = {"episode_count": 0, "objective_count": len(old["mean"])}
    sample = {
        "episode_count": old["runs"],
        "step_count": old["steps"],
        "mean": old["mean"],
        "squared_deviations": old["_squares"],
        "minimum": old["_lowest"],
        "maximum": old["_highest"],
    }
    return {
        "actor": dump.add("actors", old["actor"]),
        "command": old["command"],
        "reference": dump.add("episodes", old["reference"]),
        "checks_estimate": old["check_values"],
        "statistics": {
            "selection": sample if old["runs"] else empty_sample,
            "validation": empty_sample,
            "is_leading": False,
            "is_nonterminating": old["endless"],
            "is_exempt": True,
            "started_counts": [0, 0],
        },
        "episodes": dump.add_all("episodes", old["episodes"].values()),
        "episode_counts": list(old["counts"].values()),
        "latent_estimate": dump.add("latent_estimates", old["forecast"]),
        "estimated_at": old["forecast_runs"],
    }


def _convert_target(old: State, dump: _Dump) -> State:
    return {
        "examples": dump.add_all("episodes", old["examples"]),
        "episode_return": old["earned"],
        "estimated_return": old["worth"],
        "action_sequences": [np.frombuffer(data, np.uint8) for data in old["routes"]],
        "candidate": dump.add("candidates", old["candidate"]),
        "has_new_examples": old["unchecked"],
        "is_converged": old["settled"],
        "attempt_count": old["attempts"],
        "next_attempt_round": old["due"],
    }


def _convert_transitions(old: State, _: _Dump) -> State:
    names = ["inputs", "labels", "actions", "rewards", "next_inputs", "next_labels"]
    return {name: old[name] for name in names} | {"ambiguous_termination": old["unsure"]}


def _convert_model(old: State, _: _Dump) -> State:
    arguments = old["arguments"]
    return {
        "input_size": arguments["n_inputs"],
        "action_count": arguments["n_actions"],
        "objective_count": arguments["n_objectives"],
        "settings": arguments["settings"],
        "rng": old["state"]["rng"],
        "update_count": old["state"]["updates"],
        "weights": _convert_weights(old),
    }


def _convert_encoder(old: State, dump: _Dump) -> State:
    return {
        "model": dump.add("latent_models", old["model"]),
        "is_augmented": old["augmented"],
        "version": old["version"],
        "is_injective": old["lossless"],
    }


def _convert_chain(old: State, _: _Dump) -> State:
    table = old["table"]
    return {
        "states": table["state"],
        "actions": table["action"],
        "source_nodes": np.arange(len(table["fanout"])).repeat(table["fanout"]),
        "next_states": table["target"],
        "terminated": table["terminated"],
        "probabilities": table["probability"],
        "rewards": table["reward"],
        "state_keys": old["states"],
        "encoded_actions": old["choices"],
        "successors": old["successor"],
        "is_goal": old["goal"],
        "layer_offsets": old["layers"],
        "node_keys": old["keys"],
        "codes": old["codes"],
        "command_tolerance": old["tolerance"],
    }


def _convert_estimate(old: State, dump: _Dump) -> State:
    return {
        "chain": dump.add("latent_chains", old["chain"]),
        "start_nodes": old["starts"],
        "start_probabilities": old["chances"],
        "value": old["value"],
        "length": old["length"],
        "goal_probability": old["reach"],
    }


_CONVERTERS: dict[str, Callable[[State, _Dump], State]] = {
    "action_encoders": _convert_action_encoder,
    "episodes": _convert_episode,
    "policy_networks": _convert_network,
    "actors": _convert_actor,
    "candidates": _convert_candidate,
    "targets": _convert_target,
    "transitions": _convert_transitions,
    "latent_models": _convert_model,
    "state_encoders": _convert_encoder,
    "latent_chains": _convert_chain,
    "latent_estimates": _convert_estimate,
}
