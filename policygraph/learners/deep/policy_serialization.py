"""The files of the deep learners' policies. They hold only the networks that select actions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from policygraph.engine.policies.base import PolicyContext
from policygraph.engine.policies.saved_policy import Behavior
from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ActionEncoder
from policygraph.learners.deep.common.networks import resolve_device, seed_initialization
from policygraph.learners.deep.common.rollouts import ActionMaskCache
from policygraph.learners.deep.common.serialization import (
    COMMON_CODECS,
    State,
    TableCodec,
    TableReader,
    TableWriter,
    dump_observation_encoder,
    dump_weights,
    pack_state,
    restore_observation_encoder,
    restore_weights,
    unpack_state,
)
from policygraph.learners.deep.pcn.behavior import CommandBehavior, MeanRewards
from policygraph.learners.deep.pcn.serialization import dump_wae_settings
from policygraph.learners.deep.td.actor import Actor
from policygraph.learners.deep.td.behavior import ActorBehavior
from policygraph.learners.deep.td.color_networks import ColorActor
from policygraph.learners.deep.td.networks import FeatureNetwork
from policygraph.learners.deep.td.observations import dump_encoder, restore_encoder
from policygraph.learners.deep.td.return_networks import ReturnActor
from policygraph.learners.deep.wae.model import WAEMDP
from policygraph.learners.deep.wae.serialization import WAE_PCN_CODECS, create_untrained_model
from policygraph.storage.checkpoint import Checkpoint

_ACTOR_TYPE_NAMES: dict[type[Actor], str] = {ColorActor: "color", ReturnActor: "return"}
_ENCODER_WEIGHT_PREFIXES = ("input_scaler.", "encoder.")


def dump_command_behavior(behavior: CommandBehavior) -> Checkpoint:
    """Return what a policy of PCN or WAE-PCN needs to act."""
    writer = TableWriter(_COMMAND_CODECS)
    masks = behavior.mask_cache.masks
    state = {
        "actor": writer.add("actors", behavior.actor),
        "observation_encoder": dump_observation_encoder(behavior.observation_encoder),
        "command": behavior.command,
        "masked_observations": np.array([np.frombuffer(key) for key in masks]),
        "action_masks": np.array(list(masks.values()), bool),
        "mean_rewards": [
            {
                "default": step[None],
                "observations": np.array([np.frombuffer(key) for key in step if key is not None]),
                "rewards": np.array([row for key, row in step.items() if key is not None]),
            }
            for step in behavior.mean_rewards
        ],
        "step_limit": behavior.step_limit,
    }
    return _pack_behavior("command", state, writer)


def dump_actor_behavior(
    behavior: ActorBehavior, *, hidden_size: int, has_feature_extractor: bool
) -> Checkpoint:
    """Return what a policy of a TD learner needs to act.

    Raises:
        InputError: The actor's class is not built in.
    """
    actor_class = type(behavior.actor)
    if actor_class not in _ACTOR_TYPE_NAMES:
        raise InputError(
            f"A policy of a {actor_class.__name__} cannot be saved alone, since a file stores no "
            "code. Use learner.save(path), and pg.load(path).front()."
        )
    writer = TableWriter(COMMON_CODECS)
    state = {
        "actor_type": _ACTOR_TYPE_NAMES[actor_class],
        "hidden_size": hidden_size,
        "has_feature_extractor": has_feature_extractor,
        "weights": dump_weights(behavior.actor),
        "observation_encoder": dump_encoder(behavior.observation_encoder),
        "action_encoder": writer.add("action_encoders", behavior.action_encoder),
        "condition": behavior.condition,
        "terminal_step": behavior.terminal_step,
        "terminal_summary": behavior.terminal_summary,
    }
    return _pack_behavior("actor", state, writer)


def restore_network_behavior(
    checkpoint: Checkpoint, context: PolicyContext, arguments: Mapping[str, Any]
) -> Behavior:
    """Invert either function above, given the `device` and `feature_extractor` in `arguments`."""
    state = unpack_state(checkpoint)
    device = resolve_device(arguments.get("device", "cpu"))
    reader = TableReader(state["tables"], _COMMAND_CODECS, device)
    # Creating a network draws random weights, which must not advance torch's global generator.
    with seed_initialization(np.random.default_rng(0)):
        if checkpoint.documents["behavior"]["kind"] == "command":
            return _restore_command_behavior(state, reader, context)
        return _restore_actor_behavior(state, reader, context, arguments.get("feature_extractor"))


def _pack_behavior(kind: str, state: State, writer: TableWriter) -> Checkpoint:
    tables = {name: rows for name, rows in writer.tables.items() if rows}
    checkpoint = pack_state(state | {"tables": tables})
    checkpoint.documents["behavior"] = {"kind": kind}
    return checkpoint


def _restore_command_behavior(
    state: State, reader: TableReader, context: PolicyContext
) -> CommandBehavior:
    def index_by_bytes(observations: Any, rows: Any) -> dict[Any, Any]:
        return {key.tobytes(): row for key, row in zip(observations, rows, strict=True)}

    mean_rewards: MeanRewards = [
        index_by_bytes(step["observations"], step["rewards"]) | {None: step["default"]}
        for step in state["mean_rewards"]
    ]
    masks = index_by_bytes(state["masked_observations"], state["action_masks"])
    return CommandBehavior(
        context=context,
        actor=reader.get("actors", state["actor"]),
        observation_encoder=restore_observation_encoder(state["observation_encoder"]),
        command=state["command"],
        mask_cache=ActionMaskCache(masks),
        mean_rewards=mean_rewards,
        step_limit=state["step_limit"],
    )


def _restore_actor_behavior(
    state: State, reader: TableReader, context: PolicyContext, extractor: Any
) -> ActorBehavior:
    if not isinstance(extractor, nn.Module if state["has_feature_extractor"] else type(None)):
        raise InputError(
            "A file holds weights but no code. Pass pg.load_policy a feature_extractor of the same "
            f"architecture if and only if the learner had one; got {extractor!r}."
        )
    observation_encoder = restore_encoder(state["observation_encoder"])
    action_encoder = reader.get("action_encoders", state["action_encoder"])
    features = FeatureNetwork(observation_encoder, extractor)
    actor = _create_actor(state, features, action_encoder, len(context.objectives))
    shapes = {key: tuple(tensor.shape) for key, tensor in actor.get_named_tensors().items()}
    saved_shapes = {key: array.shape for key, array in state["weights"].items()}
    if extractor is not None and shapes != saved_shapes:
        key, _ = min(shapes.items() ^ saved_shapes.items())
        raise InputError(
            f"feature_extractor does not match the saved weights: {key} has the shape "
            f"{shapes.get(key)}, not {saved_shapes.get(key)}. Pass the same architecture."
        )
    restore_weights(actor, state["weights"])
    return ActorBehavior(
        context=context,
        actor=actor.to(reader.device).requires_grad_(False),
        observation_encoder=observation_encoder,
        action_encoder=action_encoder,
        condition=state["condition"],
        terminal_step=state["terminal_step"],
        terminal_summary=state["terminal_summary"],
    )


def _create_actor(
    state: State, features: FeatureNetwork, action_encoder: ActionEncoder, objective_count: int
) -> Actor:
    sizes = {"objective_count": objective_count, "hidden_size": state["hidden_size"]}
    factories: dict[str, Callable[[], Actor]] = {
        "color": lambda: ColorActor(
            features,
            action_size=action_encoder.size,
            is_continuous=action_encoder.is_continuous,
            **sizes,
        ),
        "return": lambda: ReturnActor(features, action_encoder, **sizes),
    }
    return factories[state["actor_type"]]()


def _dump_latent_encoder(model: WAEMDP, _: TableWriter) -> State:
    weights = dump_weights(model)
    return {
        "input_size": model.input_size,
        "action_count": model.action_count,
        "objective_count": model.objective_count,
        "settings": dump_wae_settings(model.settings),
        "weights": {
            key: weights[key] for key in weights if key.startswith(_ENCODER_WEIGHT_PREFIXES)
        },
    }


def _restore_latent_encoder(state: State, reader: TableReader) -> WAEMDP:
    """Return a model of which only `encode` and `unpack_bits` are meaningful."""
    model = create_untrained_model(state, reader)
    for key, tensor in model.get_named_tensors().items():
        if key.startswith(_ENCODER_WEIGHT_PREFIXES):
            tensor.detach().copy_(torch.from_numpy(state["weights"][key]))
    return model.requires_grad_(False)


_COMMAND_CODECS = WAE_PCN_CODECS | {
    "latent_models": TableCodec(_dump_latent_encoder, _restore_latent_encoder)
}
