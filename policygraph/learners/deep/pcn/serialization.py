"""The saved state of PCN. Every key is a literal, so renaming an attribute changes no file."""

from typing import TYPE_CHECKING

import numpy as np

from policygraph.envs.discretization import ObservationGrid
from policygraph.learners.deep.common.episode_archive import EpisodeArchive, EpisodeCell
from policygraph.learners.deep.common.serialization import (
    COMMON_CODECS,
    State,
    TableCodec,
    TableReader,
    TableWriter,
    dump_observation_encoder,
    dump_optimizer,
    dump_weights,
    restore_optimizer,
    restore_weights,
)
from policygraph.learners.deep.pcn.actor import Actor
from policygraph.learners.deep.pcn.candidates import CommandCandidate
from policygraph.learners.deep.pcn.network import CommandNetwork
from policygraph.learners.deep.pcn.schedule import RoundSchedule
from policygraph.learners.deep.pcn.target_buffer import Target
from policygraph.learners.deep.settings import DeepSettings, WAESettings

if TYPE_CHECKING:
    from policygraph.learners.deep.pcn.base import CommandLearner


def dump_learner(learner: CommandLearner, writer: TableWriter) -> State:
    """Return the state of `learner`, adding its shared objects to `writer`."""
    buffer = learner.buffer
    archive = learner.archive
    return {
        "step_count": learner.steps,
        "settings": dump_settings(learner.settings),
        "objectives": learner.objectives,
        "max_length": learner.max_length,
        "gamma": learner.gamma,
        "copies": learner.copies,
        "declared_time_limit": learner.declared_time_limit,
        "time_limit_estimator": learner.time_limit_estimator.state_dict(),
        "rng": learner.rng.bit_generator.state,
        "observation_encoder": dump_observation_encoder(learner.observation_encoder),
        "action_encoder": writer.add("action_encoders", learner.action_encoder),
        "action_masks": [
            {"observation": np.frombuffer(observation), "is_allowed": mask}
            for observation, mask in learner.mask_cache.masks.items()
        ],
        "network": writer.add("policy_networks", learner.network),
        "optimizer": dump_optimizer(learner.optimizer) if learner.optimizer else None,
        "actor": writer.add("actors", learner.actor),
        "targets": writer.add_all("targets", buffer.targets),
        "nondominated_targets": writer.add_all("targets", buffer.nondominated_targets),
        "nondominated_returns": buffer.nondominated_returns,
        "cell_archive": _dump_cell_archive(learner.cells, writer),
        "constant_actions": learner.explorer.constant_actions,
        "pending_commands": learner.pending_commands,
        "is_stochastic": archive.is_stochastic,
        "race": archive.race_context.state_dict(),
        "candidates": writer.add_all("candidates", archive.candidates),
        "new_candidates": writer.add_all("candidates", archive.new_candidates),
        "schedule": _dump_schedule(learner.schedule, writer),
    }


def restore_learner(learner: CommandLearner, state: State, reader: TableReader) -> None:
    """Fill the untrained components of `learner` from what `dump_learner` returned."""
    learner.time_limit_estimator.load_state_dict(state["time_limit_estimator"])
    learner.mask_cache.masks = {
        row["observation"].tobytes(): row["is_allowed"] for row in state["action_masks"]
    }
    if state["network"] is not None:
        network: CommandNetwork = reader.get("policy_networks", state["network"])
        learner.network = network.requires_grad_()
        learner.optimizer = network.create_optimizer()
        restore_optimizer(learner.optimizer, state["optimizer"])
    learner.actor = reader.get("actors", state["actor"])
    learner.buffer.target_by_return = {
        tuple(target.episode_return.tolist()): target
        for target in reader.get_all("targets", state["targets"])
    }
    learner.buffer.nondominated_targets = reader.get_all("targets", state["nondominated_targets"])
    learner.buffer.nondominated_returns = state["nondominated_returns"]
    _restore_cell_archive(learner.cells, state["cell_archive"], reader)
    learner.explorer.constant_actions = state["constant_actions"]
    learner.pending_commands = state["pending_commands"]
    learner.archive.is_stochastic = state["is_stochastic"]
    learner.archive.race_context.load_state_dict(state["race"])
    learner.archive.candidates = reader.get_all("candidates", state["candidates"])
    learner.archive.new_candidates = reader.get_all("candidates", state["new_candidates"])
    _restore_schedule(learner.schedule, state["schedule"], reader)


def dump_settings(settings: DeepSettings) -> State:
    """Return `settings` by the names of their constructor's arguments."""
    return {
        "exploration": settings.exploration,
        "warm_up": settings.warm_up,
        "archive": settings.archive,
        "latent": settings.latent,
        "dynamics": settings.dynamics,
        "check_values": settings.check_values,
        "holdout": settings.holdout,
        "max_policies": settings.max_policies,
        "buffer_size": settings.buffer_size,
        "hidden": settings.hidden,
        "batch_size": settings.batch_size,
        "learning_rate": settings.learning_rate,
        "wae": dump_wae_settings(settings.wae),
    }


def dump_wae_settings(settings: WAESettings) -> State:
    """Return `settings` by the names of their constructor's arguments."""
    return {
        "bits": settings.bits,
        "hidden": settings.hidden,
        "objective": settings.objective,
        "encoder_temperature": settings.encoder_temperature,
        "prior_temperature": settings.prior_temperature,
        "policy_temperature": settings.policy_temperature,
        "cooling": settings.cooling,
        "transition_weight": settings.transition_weight,
        "steady_state_weight": settings.steady_state_weight,
        "gradient_penalty": settings.gradient_penalty,
        "critic_updates": settings.critic_updates,
        "batch_size": settings.batch_size,
        "learning_rate": settings.learning_rate,
    }


def restore_settings(state: State) -> DeepSettings:
    """Invert `dump_settings`."""
    arguments: State = state | {"wae": WAESettings(**state["wae"])}
    return DeepSettings(**arguments)


def _dump_schedule(schedule: RoundSchedule, writer: TableWriter) -> State:
    return {
        "round_index": schedule.round_index,
        "is_exploring": schedule.is_exploring,
        "phase_end": schedule.phase_end,
        "pending_evaluations": writer.add_all("candidates", schedule.pending_evaluations),
        "max_front_size": schedule.max_front_size,
        "last_growth_step": schedule.last_growth_step,
        "step_limit": schedule.step_limit,
    }


def _restore_schedule(schedule: RoundSchedule, state: State, reader: TableReader) -> None:
    schedule.round_index = state["round_index"]
    schedule.is_exploring = state["is_exploring"]
    schedule.phase_end = state["phase_end"]
    schedule.pending_evaluations = reader.get_all("candidates", state["pending_evaluations"])
    schedule.max_front_size = state["max_front_size"]
    schedule.last_growth_step = state["last_growth_step"]
    schedule.step_limit = state["step_limit"]


def _dump_cell_archive(archive: EpisodeArchive, writer: TableWriter) -> State:
    cells = [
        {
            "episode": writer.add("episodes", cell.episode),
            "step": cell.step,
            "path": cell.path,
            "visit_count": cell.visit_count,
            "tried_actions": cell.tried_actions,
            "outcome_checksums": list(cell.outcome_checksums.items()),
        }
        for cell in archive.cells
    ]
    return {
        "low": archive.low,
        "high": archive.high,
        "widths": np.array(archive.grid.widths),
        "cells": cells,
    }


def _restore_cell_archive(archive: EpisodeArchive, state: State, reader: TableReader) -> None:
    archive.low = state["low"]
    archive.high = state["high"]
    archive.grid = ObservationGrid(tuple(state["widths"].tolist()))
    cells = [
        EpisodeCell(
            episode=reader.get("episodes", cell["episode"]),
            step=cell["step"],
            path=cell["path"],
            visit_count=cell["visit_count"],
            tried_actions=cell["tried_actions"],
            outcome_checksums=dict(cell["outcome_checksums"]),
        )
        for cell in state["cells"]
    ]
    archive.set_cells(cells)


def _dump_network(network: CommandNetwork, _: TableWriter) -> State:
    return {
        "state_size": network.state_size,
        "command_size": network.command_size,
        "output_size": network.output_size,
        "hidden_size": network.hidden_size,
        "has_binary_states": network.has_binary_states,
        "weights": dump_weights(network),
    }


def _restore_network(state: State, reader: TableReader) -> CommandNetwork:
    network = CommandNetwork(
        state_size=state["state_size"],
        command_size=state["command_size"],
        output_size=state["output_size"],
        hidden_size=state["hidden_size"],
        has_binary_states=state["has_binary_states"],
    )
    restore_weights(network, state["weights"])
    return network.to(reader.device).requires_grad_(False)


def _dump_actor(actor: Actor, writer: TableWriter) -> State:
    return {
        "network": writer.add("policy_networks", actor.network),
        "action_encoder": writer.add("action_encoders", actor.action_encoder),
        "state_encoder": writer.add("state_encoders", actor.state_encoder),
    }


def _restore_actor(state: State, reader: TableReader) -> Actor:
    return Actor(
        network=reader.get("policy_networks", state["network"]),
        action_encoder=reader.get("action_encoders", state["action_encoder"]),
        state_encoder=reader.get("state_encoders", state["state_encoder"]),
    )


def _dump_candidate(candidate: CommandCandidate, writer: TableWriter) -> State:
    return {
        "actor": writer.add("actors", candidate.policy),
        "command": candidate.command,
        "reference": writer.add("episodes", candidate.reference),
        "checks_estimate": candidate.checks_estimate,
        "statistics": candidate.state_dict(),
        "episodes": writer.add_all("episodes", list(candidate.episodes.values())),
        "episode_counts": list(candidate.episode_counts.values()),
        "latent_estimate": writer.add("latent_estimates", candidate.latent_estimate),
        "estimated_at": candidate.estimated_at,
    }


def _restore_candidate(state: State, reader: TableReader) -> CommandCandidate:
    candidate = CommandCandidate(
        reader.get("actors", state["actor"]),
        state["command"],
        reader.get("episodes", state["reference"]),
        reader.shared_objects["race_context"],
        checks_estimate=state["checks_estimate"],
    )
    candidate.load_state_dict(state["statistics"])
    for index, count in zip(state["episodes"], state["episode_counts"], strict=True):
        candidate.store_episode(reader.get("episodes", index), count)
    candidate.latent_estimate = reader.get("latent_estimates", state["latent_estimate"])
    candidate.estimated_at = state["estimated_at"]
    return candidate


def _dump_target(target: Target, writer: TableWriter) -> State:
    return {
        "examples": writer.add_all("episodes", target.examples),
        "episode_return": target.episode_return,
        "estimated_return": target.estimated_return,
        "action_sequences": [np.frombuffer(data, np.uint8) for data in target.action_sequences],
        "candidate": writer.add("candidates", target.candidate),
        "has_new_examples": target.has_new_examples,
        "is_converged": target.is_converged,
        "attempt_count": target.attempt_count,
        "next_attempt_round": target.next_attempt_round,
    }


def _restore_target(state: State, reader: TableReader) -> Target:
    return Target(
        examples=reader.get_all("episodes", state["examples"]),
        episode_return=state["episode_return"],
        estimated_return=state["estimated_return"],
        action_sequences=[data.tobytes() for data in state["action_sequences"]],
        candidate=reader.get("candidates", state["candidate"]),
        has_new_examples=state["has_new_examples"],
        is_converged=state["is_converged"],
        attempt_count=state["attempt_count"],
        next_attempt_round=state["next_attempt_round"],
    )


PCN_CODECS = COMMON_CODECS | {
    "policy_networks": TableCodec(_dump_network, _restore_network),
    "actors": TableCodec(_dump_actor, _restore_actor),
    "candidates": TableCodec(_dump_candidate, _restore_candidate),
    "targets": TableCodec(_dump_target, _restore_target),
}
