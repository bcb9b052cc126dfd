"""Constants of PCN that change its results. Those with no stated origin are empirical."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScheduleConfig:
    """How steps are divided into rounds, and a round between exploration and evaluation.

    Attributes:
        min_round_length: The steps of the first rounds, which give an early front.
        usual_round_length: Rounds grow to this length by `early_growth_divisor`.
        early_growth_divisor: An early round takes the steps so far divided by this.
        late_growth_divisor: A round takes at least the steps so far divided by this.
        paper_round_length: The steps of every round without the archive.
        deterministic_evaluation_fraction: The part of a round that evaluates policies.
        stochastic_evaluation_fraction: The same on a stochastic task.
        stalled_evaluation_fraction: The same once the front has stopped growing.
        stalled_challenger_fraction: Replaces `RacingConfig.challenger_fraction` at that point.
        stall_factor: The front has stopped growing after this multiple of the step count at its
            last growth, plus `stall_offset` steps.
        batches_per_round: The candidates are ranked at least this often in a round.
        base_update_count: The gradient updates in each round, plus one for `steps_per_update`.
        initial_step_limit: With no time limit, the first episodes are abandoned at this step.
        max_step_limit: Episodes are abandoned at this step even if the time limit is longer.
    """

    min_round_length: int = 100
    usual_round_length: int = 2_000
    early_growth_divisor: int = 3
    late_growth_divisor: int = 40
    paper_round_length: int = 1_000
    deterministic_evaluation_fraction: float = 0.05
    stochastic_evaluation_fraction: float = 0.5
    stalled_evaluation_fraction: float = 0.75
    stalled_challenger_fraction: float = 1 / 6
    stall_factor: int = 3
    stall_offset: int = 10_000
    batches_per_round: int = 4
    base_update_count: int = 60
    steps_per_update: int = 15
    initial_step_limit: int = 250
    max_step_limit: int = 100_000


@dataclass(frozen=True)
class TrainingConfig:
    """Constants of the supervised updates.

    Attributes:
        updates_per_check: The updates between two checks of which steps the network reproduces.
        max_cross_entropy: A discrete step is learned below this loss: a probability of 0.7.
        max_squared_error: A continuous step is learned below this loss.
        error_emphasis: At each check, a step that is not learned gets this factor more weight.
        permuted_fraction: Under observation noise, this part of a batch gets another step's state.
        dominated_weight_divisor: Together, the dominated targets have at most the weight of the
            non-dominated ones divided by this.
        action_tolerance: An action is reproduced if its encoding differs by less than this.
    """

    updates_per_check: int = 15
    max_cross_entropy: float = 0.35
    max_squared_error: float = 0.02**2
    error_emphasis: float = 1.5
    permuted_fraction: float = 0.25
    dominated_weight_divisor: int = 4
    action_tolerance: float = 0.1


@dataclass(frozen=True)
class BufferConfig:
    """Constants of the target buffer.

    Attributes:
        max_example_count: The most example episodes of one target.
        max_example_step_count: The most steps in those episodes.
        max_action_sequence_count: The most action sequences that are tried for one return.
        unreliable_rtol: A target is unreliable if its value is this far below its return.
        crowding_threshold: PCN doubles the distance of a return whose crowding is at most this.
        distance_offset: PCN adds this to the distance of every dominated return.
    """

    max_example_count: int = 48
    max_example_step_count: int = 600
    max_action_sequence_count: int = 8
    unreliable_rtol: float = 0.02
    crowding_threshold: float = 0.2
    distance_offset: float = 1e-5


@dataclass(frozen=True)
class CandidateConfig:
    """Constants of the candidates and their archive.

    Attributes:
        max_stored_step_count: A candidate gets no more episodes once its distinct ones are this
            long in total.
        mixture_episode_count: The recent episodes that show whether it mixes other policies.
        mixture_fraction: It does if this fraction of them is weakly dominated.
        max_challenger_count: The most challengers that are kept after a round.
        training_round_count: A discrete target that the network cannot reproduce is evaluated
            anyway after this many rounds.
        deterministic_episode_cost: The episodes that a new candidate is assumed to cost.
        stochastic_episode_cost: The same on a stochastic task.
    """

    max_stored_step_count: int = 200_000
    mixture_episode_count: int = 60
    mixture_fraction: float = 0.95
    max_challenger_count: int = 32
    training_round_count: int = 3
    deterministic_episode_cost: float = 0.5
    stochastic_episode_cost: float = 8


@dataclass(frozen=True)
class ExplorationConfig:
    """Constants of exploration.

    Attributes:
        episodes_per_command: The episodes that PCN samples for each optimistic command.
        horizon_decrement: PCN's optimistic command asks for this many fewer steps.
        strategy_probabilities: The probability of each strategy of `BranchingExplorer`.
        min_step_limit: An exploring episode may always take this many steps.
        step_limit_factor: Beyond that, it is abandoned at this multiple of its target's length.
        unlimited_probability: The probability that it is not abandoned.
        probe_probability: The probability that an untried action of an exact cell is followed by
            only `probe_step_count` steps.
        long_episode_length: Once a target is this long, each constant action is tried once.
        max_constant_action_count: The most actions that are tried so.
        perturbation_probability: The probability of mutating continuous actions by noise.
        noise_log10_range: The range of the base-10 logarithm of its standard deviation.
        last_edit_probability: The probability that an edit of a sequence is the last.
        insertion_zipf_exponent: The exponent of the Zipf distribution of an insertion's length.
        repeat_zipf_exponent: The same of the number of steps that a random action is held.
    """

    episodes_per_command: int = 10
    horizon_decrement: int = 2
    strategy_probabilities: tuple[tuple[str, float], ...] = (
        ("optimistic_command", 0.06),
        ("go_explore", 0.35),
        ("mutation", 0.33),
        ("shortcut", 0.15),
        ("replay", 0.09),
        ("constant_action", 0.02),
    )
    min_step_limit: int = 20
    step_limit_factor: int = 2
    unlimited_probability: float = 0.05
    probe_probability: float = 0.8
    probe_step_count: int = 3
    long_episode_length: int = 50
    max_constant_action_count: int = 8
    perturbation_probability: float = 0.5
    noise_log10_range: tuple[float, float] = (-1.7, -0.3)
    last_edit_probability: float = 0.6
    insertion_zipf_exponent: float = 2
    repeat_zipf_exponent: float = 2.5


SCHEDULE_CONFIG = ScheduleConfig()
TRAINING_CONFIG = TrainingConfig()
BUFFER_CONFIG = BufferConfig()
CANDIDATE_CONFIG = CandidateConfig()
EXPLORATION_CONFIG = ExplorationConfig()
