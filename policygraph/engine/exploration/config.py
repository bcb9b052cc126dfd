"""The constants of the default exploration."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExplorationConfig:
    """The constants of `LeastTriedExplorer` and its parts. All are empirical unless stated.

    Attributes:
        max_target_increment: The most by which a round raises the target visit count.
        base_stochastic_steps: The steps that a round may spend on paths that can fail.
        stochastic_steps_per_visit: The further such steps allowed for each pending visit made.
        termination_penalty: Orders a state's actions: each terminating outcome of an action delays
            it by this much, divided by the number of state-action pairs.
        large_model_states: The number of states from which searches on a stochastic model, which
            must be repeated after most steps, are limited by `search_states_per_step`.
        search_states_per_step: The states that those searches may find, per step of the round.
            The searches of `ReservedPaths` have the same budget.
        min_restart_steps: The smallest budget of `learn` for which cached paths are discarded.
        repeat_probe_count: How often the first step is repeated if observations are continuous.
        max_start_samples: The most resets per round that only sample the start distribution.
        max_ambiguous_retries: The most ambiguous outcomes that are retried per round.
        max_conflict_count: The most conflicting outcomes in a deterministic model.
        replays_per_conflict: How often a conflicting outcome is replayed. A second successor with
            probability 0.1 is then missed in 0.9 ** 30, or 4%, of cases.
        time_limit_probe_steps: The step budget that the search for a time limit may use even after
            a short round, if that is at most a quarter of all steps.
        min_on_policy_steps: The step count from which the front's policies are run between rounds.
        front_refresh_factor: The growth of the step count after which that front is solved again.
        continuing_episode_steps: The length of an on-policy episode that has no horizon.
        posterior_step_ratio: On a stochastic task, the steps of posterior sampling for each step of
            a round.
        posterior_noise_scale: The noise on a Q-value, in standard errors. Above 1, because the aim
            is to identify the best action and not to earn while learning.
        posterior_weight_count: The random weightings whose Q-values are computed together.
        posterior_lookahead: The most steps of backward induction behind those Q-values.
        posterior_refresh_fraction: The relative growth of the step count after which they are
            computed again.
        go_explore_min_pairs: The number of state-action pairs from which Go-Explore runs.
        go_explore_growth: The growth factor of the model at which its archive is rebuilt.
        go_explore_pause_divisor: Between two phases the model must gain its size over this.
        go_explore_min_pause: The fewest pairs that the model must gain between two phases.
        go_explore_min_steps: The fewest exploratory steps after returning to a state.
        max_repeat_probability: The upper bound of the probability of repeating a random action.
            Go-Explore repeats actions too (with probability 0.95 on Atari).
        best_episode_replays: How many non-dominated episodes each phase replays.
        draws_per_cell: How many states of a cell are drawn; the one nearest the start is used.
        return_bin_count: The bins per objective, where cells are defined by accumulated return.
        observation_bin_counts: The choices of bins per axis, where cells are defined by position.
    """

    max_target_increment: int = 32
    base_stochastic_steps: int = 100
    stochastic_steps_per_visit: int = 2
    termination_penalty: float = 100
    large_model_states: int = 2_000
    search_states_per_step: int = 10
    min_restart_steps: int = 200

    repeat_probe_count: int = 10
    max_start_samples: int = 64
    max_ambiguous_retries: int = 100
    max_conflict_count: int = 20
    replays_per_conflict: int = 30
    time_limit_probe_steps: int = 2_000

    min_on_policy_steps: int = 1_000
    front_refresh_factor: float = 3
    continuing_episode_steps: int = 500

    posterior_step_ratio: float = 3
    posterior_noise_scale: float = 2
    posterior_weight_count: int = 8
    posterior_lookahead: int = 50
    posterior_refresh_fraction: float = 0.1

    go_explore_min_pairs: int = 3_000
    go_explore_growth: float = 1.1
    go_explore_pause_divisor: int = 50
    go_explore_min_pause: int = 300
    go_explore_min_steps: int = 30
    max_repeat_probability: float = 0.9
    best_episode_replays: int = 8
    draws_per_cell: int = 3
    return_bin_count: int = 32
    observation_bin_counts: tuple[int, ...] = (1, 4, 8, 16)
