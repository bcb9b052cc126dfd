"""`ReturnActorCritic`: the return-conditioned actor and generative critic of the TD paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from policygraph.errors import InputError
from policygraph.learners.deep.common.encoding import ActionEncoder, DiscreteActionEncoder
from policygraph.learners.deep.common.networks import to_float_array, use_one_thread
from policygraph.learners.deep.common.serialization import State
from policygraph.learners.deep.common.training import GuardedAdam
from policygraph.learners.deep.td.actor import Actor, ActorInput, Decision
from policygraph.learners.deep.td.distinct_transitions import DistinctTransitions, count_transitions
from policygraph.learners.deep.td.learner import TDLearner
from policygraph.learners.deep.td.replay import Batch
from policygraph.learners.deep.td.return_iteration import FittedIteration
from policygraph.learners.deep.td.return_networks import ReturnActor
from policygraph.pareto.crowding import select_farthest_points
from policygraph.pareto.dominance import find_nondominated
from policygraph.utils.arrays import FloatArray, IntArray
from policygraph.utils.keys import make_key

MAX_ACTION_COUNT = 128
_FLOAT32_BITS = 24
_NO_KEYS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class ReturnConfig:
    """Constants of `ReturnActorCritic`. All are empirical.

    Attributes:
        batches_per_iteration: An iteration backs up at most this many batches of transitions.
        recount_fraction: Transitions are counted again when the buffer has gained this fraction.
        retry_fraction: The same if they could not be counted.
        sample_weight: The weight of a transition if they are sampled. It damps sampling error.
        limit_factor: Particles are clipped to this multiple of the largest observed return.
        recent_step_count: The last steps, whose rate of termination decides the discount.
        continuing_discount: The training discount of a continuing task.
        distinct_distance: Particles that are nearer in normalized units are one proposal.
        start_count: The start observations over which proposed heads are valued.
        prefix_probability: If discrete actions are sampled, the probability that an exploring
            episode first returns to a rare state.
    """

    batches_per_iteration: int = 16
    recount_fraction: float = 0.02
    retry_fraction: float = 0.1
    sample_weight: float = 1e-5
    limit_factor: float = 1.2
    recent_step_count: int = 5_000
    continuing_discount: float = 0.95
    distinct_distance: float = 0.01
    start_count: int = 16
    prefix_probability: float = 0.8


_CONFIG = ReturnConfig()


class ReturnActorCritic(TDLearner[ReturnActor]):
    """A return-conditioned actor, and a critic that generates the non-dominated expected returns.

    The critic G(s, a, z) emits one expected return for each head z. Each head has a utility, by
    which it selects its TD target among r + gamma * G(s', a', z'). Chebyshev utilities reach
    concave parts of a front, and regression on the mean over outcomes ignores lucky returns. The
    actor pi(a | s, g) learns the action that attains a generated return g. Training is neural
    fitted Q-iteration (Riedmiller, 2005) on these sets. See docs/return-actor-critic.md.

    It takes the arguments of `ColorActorCritic`, except `stationary`.

    Raises:
        InputError: An argument is invalid, a space is unsupported, or there are more than
            `MAX_ACTION_COUNT` discrete actions.
    """

    updates_per_iteration = 16
    _next_count_step = 0.0
    _is_converged = False
    _distinct: DistinctTransitions | None = None
    _fitted_keys: IntArray = _NO_KEYS
    _counted_batch: Batch
    _counted_masks: Tensor | None

    def initialize_components(self, **components: Any) -> None:
        super().initialize_components(**components)
        if not self.action_encoder.is_continuous and self.action_encoder.size > MAX_ACTION_COUNT:
            raise InputError(
                f"The environment has {self.action_encoder.size:,} actions, and ReturnActorCritic "
                f"generates a set for each of at most {MAX_ACTION_COUNT}. Use ColorActorCritic."
            )

    def create_networks(self) -> ReturnActor:
        return ReturnActor(
            self.create_feature_network(),
            self.action_encoder,
            objective_count=len(self.objectives),
            hidden_size=self.settings.hidden,
        )

    def create_optimizers(self) -> dict[str, GuardedAdam]:
        names = {"features": "critic", "policy": "actor"}
        groups: dict[str, dict[str, Tensor]] = {}
        for key, parameter in self.networks.get_named_parameters().items():
            part = key.partition(".")[0]
            if parameter.requires_grad:
                groups.setdefault(names.get(part, part), {})[key] = parameter
        return {name: GuardedAdam(name, parameters) for name, parameters in groups.items()}

    def get_actor(self) -> Actor:
        return self.networks

    @property
    def discount(self) -> float:
        """The discount factor of training. It is 1 while episodes are short and `gamma` is 1."""
        if self.task.continuing:
            return _CONFIG.continuing_discount
        if self.task.gamma < 1:
            return self.task.gamma
        is_discounted = self.has_networks and self.networks.discount < 1
        return self.settings.discount if is_discounted else 1.0

    def predict_returns(self, observation: Any, action: Any = None) -> FloatArray:
        """Return the critic's non-dominated expected returns, with shape (n, objectives).

        They are predictions under `discount`, whereas the values of `front()` are measured.

        Args:
            observation: An observation of the environment.
            action: The first action; by default the best one for each return.

        Raises:
            InputError: An argument does not match its space, or no update has been made yet.
        """
        if not self.has_networks:
            raise InputError(f"The critic is untrained after {self.steps} steps. Call learn first.")
        networks = self.networks
        vector = self.observation_encoder.encode(observation)
        with use_one_thread(), torch.no_grad():
            features = networks.compute_features(vector[None])
            if action is None:
                particles = networks.generate_state_sets(features)
            else:
                actions = networks.to_tensor(
                    np.array([_encode_action(self.action_encoder, action)])
                )
                particles, _ = networks.generate_action_sets(features, actions)
            indices = self._select_distinct_heads(particles[0], networks.utilities.head_count)
        returns = np.unique(to_float_array(particles[0, indices, :-1]), axis=0)
        return returns[find_nondominated(returns)]

    # Training

    def update_networks(self, learning_rate: float) -> None:
        self._update_counts()
        if not self._is_converged:
            with torch.no_grad():
                self._is_converged = self._run_iteration(learning_rate)

    def _update_counts(self) -> None:
        """Recount at geometrically growing intervals, so that the total time is nearly linear."""
        if self.action_encoder.is_continuous or self.buffer.added_count < self._next_count_step:
            return
        distinct = count_transitions(
            self.buffer,
            self.action_encoder.size,
            max_count=_CONFIG.batches_per_iteration * self.settings.batch_size,
            can_cluster=self.networks.quantizer.size > 0,
        )
        if distinct and self._distinct:
            distinct.copy_selection_counts(self._distinct)
        self._distinct = distinct
        self._is_converged = False
        growth = _CONFIG.recount_fraction if distinct else _CONFIG.retry_fraction
        self._next_count_step = self.buffer.added_count + growth * len(self.buffer)
        if distinct:
            # The ring buffer may overwrite these rows before the next count.
            self._counted_batch = self._get_counted_batch(distinct)
            self._counted_masks = self._get_masks(distinct.rows)

    def _get_recent_rows(self) -> IntArray:
        buffer = self.buffer
        recent_count = min(len(buffer), _CONFIG.recent_step_count)
        return (buffer.added_count - 1 - np.arange(recent_count)) % len(buffer)

    def _run_iteration(self, learning_rate: float) -> bool:
        """Fit the critic and the actor, and return whether only new counts could change them."""
        networks = self.networks
        distinct = self._distinct
        termination_rate = self._update_limits()
        if distinct is None:
            rows = self._sample_rows()
            batch = self.buffer.get_batch(rows, self.discount, self.device)
            masks = self._get_masks(rows)
            weights = np.full(len(rows), _CONFIG.sample_weight)
            is_complete = False
        else:
            batch = self._mask_unfitted_actions(distinct)
            masks = self._counted_masks
            weights = distinct.compute_weights()
            is_complete = bool(np.isin(distinct.get_tried_keys(), self._fitted_keys).all())
        iteration = FittedIteration(
            networks=networks,
            optimizers=self.optimizers,
            rng=self.rng,
            batch=batch,
            weights=networks.to_tensor(weights).float(),
            batch_size=self.settings.batch_size,
            learning_rate=learning_rate,
        )
        is_stable = iteration.fit_critic(
            termination_rate if self.discount == 1 else 0.0,
            is_sampled=distinct is None,
        )
        networks.quantizer.set_clusters(distinct.clusters if distinct else None)
        self._fitted_keys = distinct.get_tried_keys() if distinct else _NO_KEYS
        is_greedy = iteration.fit_actor(masks)
        return is_complete and is_stable and is_greedy

    def _sample_rows(self) -> IntArray:
        size = min(_CONFIG.batches_per_iteration * self.settings.batch_size, len(self.buffer))
        rows = self.rng.integers(len(self.buffer), size=size)
        if not self.action_encoder.is_continuous:
            rows[::2] = self.rare_states.sample_rows(self.rng, len(rows[::2]))
        return rows

    def _get_counted_batch(self, distinct: DistinctTransitions) -> Batch:
        """Return the distinct transitions, undiscounted and without noise."""
        to_tensor = self.networks.to_tensor
        batch = self.buffer.get_batch(distinct.rows, 1.0, self.device)
        batch = batch._replace(rewards=to_tensor(distinct.rewards).float())
        if distinct.clusters is None:
            return batch
        return batch._replace(
            observations=to_tensor(distinct.clusters.prototypes[distinct.states]),
            next_observations=to_tensor(distinct.clusters.prototypes[distinct.next_states]),
        )

    def _mask_unfitted_actions(self, distinct: DistinctTransitions) -> Batch:
        """Return the discounted batch, in which a state is worth 0 until an action is fitted.

        The particles of an unfitted action are arbitrary, and a cycle would preserve them.
        """
        batch = self._counted_batch
        masks = self.networks.to_tensor(distinct.find_next_actions(self._fitted_keys))
        if batch.next_masks is not None:
            masks &= batch.next_masks
        discounts = self.discount * batch.discounts * masks.any(1)
        return batch._replace(next_masks=masks, discounts=discounts)

    def _get_masks(self, rows: IntArray) -> Tensor | None:
        """Return the actions that were allowed in `rows`, or None if none was ever masked."""
        buffer = self.buffer
        if "next_forbidden" not in buffer.columns:
            return None
        masks = ~buffer.columns["next_forbidden"][(rows - 1) % len(buffer)]
        # The buffer has no mask of a first step, so the actions that were taken stand for it.
        is_first = buffer.get_column("step") == 0
        first_actions = buffer.get_column("action")[is_first]
        masks[is_first[rows]] = np.isin(np.arange(masks.shape[1]), first_actions)
        masks[np.arange(len(rows)), buffer.columns["action"][rows]] = True
        return self.networks.to_tensor(masks)

    def _update_limits(self) -> float:
        """Set the discount and the bounds of particles, and return the terminations per step."""
        networks = self.networks
        buffer = self.buffer
        recent_rows = self._get_recent_rows()
        termination_rate = float(buffer.columns["terminated"][recent_rows].mean())
        discount = self.discount
        if self.task.gamma == 1 and not self.task.continuing:
            # Returns stay bounded if terminations end them at least as soon as the discount would.
            is_short = termination_rate > 1 - self.settings.discount
            discount = 1.0 if is_short else self.settings.discount
        networks.discount.fill_(discount)
        rewards = buffer.columns["reward"][recent_rows]
        magnitude = _CONFIG.limit_factor * self.max_return
        if self.task.continuing:
            magnitude = np.maximum(magnitude, abs(rewards).max(axis=0) / (1 - discount))
        low, high = to_float_array(networks.limits[:, :-1])
        low = np.where((low < 0) | (rewards < 0).any(axis=0), -magnitude, 0)
        high = np.where((high > 0) | (rewards > 0).any(axis=0), magnitude, 0)
        networks.limits.copy_(networks.to_tensor(np.array([[*low, 1], [*high, np.inf]])))
        return termination_rate

    # Acting

    def sample_condition(self) -> FloatArray:
        return self.networks.create_memory(
            int(self.rng.integers(self.networks.utilities.head_count))
        )

    def select_prefix(self) -> Sequence[Any]:
        if self._distinct:
            path = self._distinct.select_uncertain_path(self.rng)
        elif self.action_encoder.is_continuous or self.rng.random() >= _CONFIG.prefix_probability:
            return ()
        else:
            (row,) = self.rare_states.sample_frontier_rows(self.rng, 1)
            path = self.buffer.get_path(row).tolist()
        return self.random_actions.extend_path(path)

    def explore(self, inputs: ActorInput) -> Decision:
        action = self.random_actions.select_scheduled_action(self.steps, inputs.mask)
        if action is not None:
            return Decision(action, self.networks.create_memory(int(inputs.memory[0])))
        return self.random_actions.add_noise(self.networks.decide(inputs))

    def propose_conditions(self, actor: Actor, count: int) -> Sequence[FloatArray]:
        networks = self.networks
        start_rows = np.flatnonzero(self.buffer.get_column("step") == 0)
        rows = self.rng.choice(start_rows if len(start_rows) else [0], _CONFIG.start_count)
        features = networks.compute_features(self.buffer.columns["observation"][rows])
        particles = networks.generate_state_sets(features, self._get_masks(rows)).mean(0)
        return [
            networks.create_memory(head) for head in self._select_distinct_heads(particles, count)
        ]

    def _select_distinct_heads(self, particles: Tensor, max_count: int) -> list[int]:
        """Return heads whose particles differ, in farthest-first order."""
        points = np.nan_to_num(to_float_array(self.networks.utilities.normalize(particles)))
        heads: list[int] = []
        for head in select_farthest_points(points, max_count, first_indices=[0]):
            distances = np.linalg.norm(points[heads] - points[head], axis=1)
            if (distances < _CONFIG.distinct_distance).any():
                break
            heads.append(head)
        return heads

    def dump_options(self) -> State:
        return {"fitted_keys": self._fitted_keys}

    def restore_options(self, state: State) -> None:
        self._fitted_keys = state["fitted_keys"]


def _encode_action(encoder: ActionEncoder, action: Any) -> Any:
    """Invert `encoder.decode`; for a `Box` by bisection, since it increases along each axis."""
    error = InputError(f"action must be in the environment's action space, got {action!r}.")
    if isinstance(encoder, DiscreteActionEncoder):
        keys = [make_key(known_action) for known_action in encoder.actions]
        if make_key(action) not in keys:
            raise error
        return keys.index(make_key(action))
    try:
        values = np.asarray(action, encoder.low.dtype).reshape(encoder.low.shape)
    except TypeError, ValueError:
        raise error from None
    if not ((encoder.low <= values) & (values <= encoder.high)).all():
        raise error
    encoded = np.zeros(encoder.size)
    for bit in range(1, _FLOAT32_BITS):
        encoded += np.sign(values - encoder.decode(encoded)).ravel() / 2**bit
    return encoded.astype(np.float32)
