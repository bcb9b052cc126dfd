"""The saved state that WAE-PCN has in addition to PCN's."""

from typing import TYPE_CHECKING

from policygraph.learners.deep.common.layered_chain import ChainEstimate, build_node_mdp
from policygraph.learners.deep.common.serialization import (
    State,
    TableCodec,
    TableReader,
    TableWriter,
    dump_optimizer,
    dump_weights,
    restore_optimizer,
    restore_rng,
    restore_weights,
)
from policygraph.learners.deep.pcn.serialization import PCN_CODECS, dump_wae_settings
from policygraph.learners.deep.settings import WAESettings
from policygraph.learners.deep.wae.augmented_mdp import Transitions
from policygraph.learners.deep.wae.encoder import LatentEncoder
from policygraph.learners.deep.wae.latent_mdp import LatentChain
from policygraph.learners.deep.wae.model import WAEMDP
from policygraph.learners.deep.wae.replay_buffer import ReplayBuffer

if TYPE_CHECKING:
    from policygraph.learners.deep.wae.learner import WAEPCN


def dump_learner(learner: WAEPCN, writer: TableWriter) -> State:
    """Return the state of the WAE-MDP and its buffer, adding shared objects to `writer`."""
    model = learner.model
    buffer = learner.replay_buffer
    return {
        "model": writer.add("latent_models", model),
        "optimizers": [] if model is None else list(map(dump_optimizer, model.optimizers)),
        "state_encoder": writer.add("state_encoders", learner.state_encoder),
        "fitted_step_count": learner.fitted_step_count,
        "fitted_cell_count": learner.fitted_cell_count,
        "transitions": writer.add("transitions", buffer.transitions),
        "pending_episodes": [
            {"episode": writer.add("episodes", episode), "command": command}
            for episode, command in buffer.pending_episodes
        ],
        "start_observations": buffer.start_observations,
        "return_bounds": buffer.return_bounds,
    }


def restore_learner(learner: WAEPCN, state: State, reader: TableReader) -> None:
    """Fill `learner` from what `dump_learner` returned."""
    if state["model"] is not None:
        model: WAEMDP = reader.get("latent_models", state["model"])
        learner.model = model.requires_grad_()
        for optimizer, optimizer_state in zip(model.optimizers, state["optimizers"], strict=False):
            restore_optimizer(optimizer, optimizer_state)
    learner.state_encoder = reader.get("state_encoders", state["state_encoder"])
    learner.fitted_step_count = state["fitted_step_count"]
    learner.fitted_cell_count = state["fitted_cell_count"]
    learner.replay_buffer = ReplayBuffer(
        transitions=reader.get("transitions", state["transitions"]),
        pending_episodes=[
            (reader.get("episodes", row["episode"]), row["command"])
            for row in state["pending_episodes"]
        ],
        start_observations=state["start_observations"],
        return_bounds=state["return_bounds"],
    )


def _dump_transitions(transitions: Transitions, _: TableWriter) -> State:
    return {
        "inputs": transitions.inputs,
        "labels": transitions.labels,
        "actions": transitions.actions,
        "rewards": transitions.rewards,
        "next_inputs": transitions.next_inputs,
        "next_labels": transitions.next_labels,
        "ambiguous_termination": transitions.ambiguous_termination,
    }


def _restore_transitions(state: State, _: TableReader) -> Transitions:
    return Transitions(
        inputs=state["inputs"],
        labels=state["labels"],
        actions=state["actions"],
        rewards=state["rewards"],
        next_inputs=state["next_inputs"],
        next_labels=state["next_labels"],
        ambiguous_termination=state["ambiguous_termination"],
    )


def _dump_model(model: WAEMDP, _: TableWriter) -> State:
    return {
        "input_size": model.input_size,
        "action_count": model.action_count,
        "objective_count": model.objective_count,
        "settings": dump_wae_settings(model.settings),
        "rng": model.rng.bit_generator.state,
        "update_count": model.update_count,
        "weights": dump_weights(model),
    }


def create_untrained_model(state: State, reader: TableReader) -> WAEMDP:
    """Return a model with the sizes and settings of a saved one, on the device of `reader`."""
    return WAEMDP(
        n_inputs=state["input_size"],
        n_actions=state["action_count"],
        n_objectives=state["objective_count"],
        settings=WAESettings(**state["settings"]),
        device=reader.device,
    )


def _restore_model(state: State, reader: TableReader) -> WAEMDP:
    model = create_untrained_model(state, reader)
    model.rng = restore_rng(state["rng"])
    model.update_count = state["update_count"]
    restore_weights(model, state["weights"])
    return model.requires_grad_(False)


def _dump_encoder(encoder: LatentEncoder, writer: TableWriter) -> State:
    return {
        "model": writer.add("latent_models", encoder.model),
        "is_augmented": encoder.is_augmented,
        "version": encoder.version,
        "is_injective": encoder.is_injective,
    }


def _restore_encoder(state: State, reader: TableReader) -> LatentEncoder:
    return LatentEncoder(
        model=reader.get("latent_models", state["model"]),
        is_augmented=state["is_augmented"],
        version=state["version"],
        is_injective=state["is_injective"],
    )


def _dump_chain(chain: LatentChain, _: TableWriter) -> State:
    return {
        "states": chain.mdp.state,
        "actions": chain.mdp.action,
        "source_nodes": chain.mdp.state_action,
        "next_states": chain.mdp.next_state,
        "terminated": chain.mdp.terminated,
        "probabilities": chain.mdp.probability,
        "rewards": chain.mdp.reward,
        "state_keys": chain.state_keys,
        "encoded_actions": chain.encoded_actions,
        "successors": chain.successors,
        "is_goal": chain.is_goal,
        "layer_offsets": chain.layer_offsets,
        "node_keys": chain.node_keys,
        "codes": chain.codes,
        "command_tolerance": chain.command_tolerance,
    }


def _restore_chain(state: State, _: TableReader) -> LatentChain:
    mdp = build_node_mdp(
        states=state["states"],
        actions=state["actions"],
        source_nodes=state["source_nodes"],
        next_states=state["next_states"],
        terminated=state["terminated"],
        probabilities=state["probabilities"],
        rewards=state["rewards"],
    )
    return LatentChain(
        mdp=mdp,
        state_keys=state["state_keys"],
        encoded_actions=state["encoded_actions"],
        successors=state["successors"],
        is_goal=state["is_goal"],
        layer_offsets=state["layer_offsets"],
        node_keys=state["node_keys"],
        codes=state["codes"],
        command_tolerance=state["command_tolerance"],
    )


def _dump_estimate(estimate: ChainEstimate, writer: TableWriter) -> State:
    return {
        "chain": writer.add("latent_chains", estimate.chain),
        "start_nodes": estimate.start_nodes,
        "start_probabilities": estimate.start_probabilities,
        "value": estimate.value,
        "length": estimate.length,
        "goal_probability": estimate.goal_probability,
    }


def _restore_estimate(state: State, reader: TableReader) -> ChainEstimate:
    return ChainEstimate(
        chain=reader.get("latent_chains", state["chain"]),
        start_nodes=state["start_nodes"],
        start_probabilities=state["start_probabilities"],
        value=state["value"],
        length=state["length"],
        goal_probability=state["goal_probability"],
    )


WAE_PCN_CODECS = PCN_CODECS | {
    "transitions": TableCodec(_dump_transitions, _restore_transitions),
    "latent_models": TableCodec(_dump_model, _restore_model),
    "state_encoders": TableCodec(_dump_encoder, _restore_encoder),
    "latent_chains": TableCodec(_dump_chain, _restore_chain),
    "latent_estimates": TableCodec(_dump_estimate, _restore_estimate),
}
