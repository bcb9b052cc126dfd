"""The controller that runs an automaton on observations and environment actions."""

from collections.abc import Collection
from typing import Any

import numpy as np

from policygraph.engine.policies.automaton import Automaton
from policygraph.engine.policies.base import Controller
from policygraph.engine.policies.snapshot import PolicyStep
from policygraph.errors import InputError, UnknownStateError

UNKNOWN_STATE = -1
"""The state index of an observation that was never observed."""


class TabularController(Controller):
    """Maps observations to states, applies masks, and takes the fallback action where needed.

    The fallback action is the first allowed one of `PolicySnapshot.fallback_actions`, preferring
    those that were tried in the state.

    Attributes:
        previous_step: The last step taken, or None at the start.
        previous_state: The state index in which it was taken.
    """

    def __init__(self, automaton: Automaton, horizon: int | None) -> None:
        super().__init__(horizon)
        self._snapshot = automaton.snapshot
        self._index = automaton.snapshot.state_action_index
        self._selector = automaton.start_episode()
        self.previous_step: PolicyStep | None = None
        self.previous_state = UNKNOWN_STATE

    def select_action(self, observation: Any, reward: Any, action_mask: Any) -> Any:
        allowed_actions = None
        if action_mask is not None:
            allowed_actions = self._index.parse_current_mask(action_mask)
        if reward is not None and self.step_count:
            reward = self._index.reward_validator.validate(reward)
        state = self._find_state(observation, allowed_actions)
        return self._index.get_action(self._select_step(state, reward, allowed_actions).action)

    def advance_by_index(
        self, state: int, allowed_actions: Collection[int] | None = None, reward: Any = None
    ) -> int:
        """Like `advance`, on state and action indices."""
        action = self._select_step(state, reward, allowed_actions).action
        self.step_count += 1
        return action

    def sample_allowed_action(self, action_mask: Any, rng: np.random.Generator) -> Any:
        """Return a uniformly random one of the policy's actions that `action_mask` allows."""
        return self._index.get_action(int(rng.choice(self._index.parse_current_mask(action_mask))))

    def is_terminal(self, observation: Any) -> bool:
        previous = self.previous_step
        if previous is None or not previous.terminal_states:
            return False
        state = self._find_state(observation)
        if state in previous.successors:
            return False
        if self._snapshot.is_stochastic:
            return state in previous.terminal_states and self._snapshot.is_always_terminal[state]
        is_restart = not previous.successors and state in self._snapshot.start.states
        return state in previous.terminal_states or is_restart

    def _find_state(self, observation: Any, allowed_actions: Collection[int] | None = None) -> int:
        expected_states = self.previous_step.successors if self.previous_step else ()
        try:
            return self._index.find_state(
                observation,
                expected_states,
                self.step_count,
                allowed_actions=allowed_actions,
                state_count=self._snapshot.mdp.state_count,
            )
        except UnknownStateError:
            if not self._snapshot.is_stochastic:
                raise
        self._index.validate_state_key(self._index.make_state_key(observation))
        return UNKNOWN_STATE

    def _select_step(
        self, state: int, reward: Any, allowed_actions: Collection[int] | None
    ) -> PolicyStep:
        previous = self.previous_step
        step = self._selector.select_step(state, reward, previous, self.step_count)
        if step is None or (allowed_actions is not None and step.action not in allowed_actions):
            step = self._select_fallback_step(state, allowed_actions)
            self.fallback_count += 1
        if state not in (previous.successors if previous else self._snapshot.start.states):
            self.unseen_outcomes += 1
        self.previous_step = step
        self.previous_state = state
        return step

    def _select_fallback_step(
        self, state: int, allowed_actions: Collection[int] | None
    ) -> PolicyStep:
        snapshot = self._snapshot
        tried_actions = snapshot.mdp.action[snapshot.get_state_actions(state)]
        if not len(tried_actions) and not snapshot.is_stochastic:
            raise UnknownStateError(
                f"No action was tried in the state {self._index.states.keys[state]!r}. If the "
                "episode ended there, call policy.reset(); otherwise learn for more steps."
            )
        actions = np.array(snapshot.fallback_actions)
        if allowed_actions is not None:
            actions = actions[np.isin(actions, list(allowed_actions))]
        if not len(actions):
            raise InputError(
                "action_mask allows none of the policy's actions. Allow at least one action, or "
                "end the episode."
            )
        action = int(actions[np.isin(actions, tried_actions).argmax()])
        return snapshot.get_action_step(state, action) or PolicyStep(action, {}, {}, frozenset())
