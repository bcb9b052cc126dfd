"""The constants of sample splitting and validation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EstimationConfig:
    """How samples are split, and when an estimate from the model is trusted.

    Attributes:
        held_out_fraction: The fraction of each pair's samples that is held out. Empirical: most
            held-out samples come from validation episodes, and this covers the other pairs.
        log_held_out_fraction: The same while there has been no validation, as for a log.
        min_split_samples: The fewest samples that are split. Empirical: below it neither part
            would support an estimate.
        prior_weight: The weight, in samples, of the training estimate in a held-out estimate. It
            keeps every observed outcome possible, and causes a bias of order weight / samples.
        max_unexplored_probability: The largest probability of reaching an unexplored state for
            which a model's estimate is used. It equals the project's bound on the overpromise.
        max_dependent_fraction: The largest fraction of a policy's steps that may lack held-out
            samples. Empirical.
        noisy_pair_fraction: If at least this fraction of the repeated pairs vary, a pair with one
            sample is not offered beside better sampled ones. Empirical.
        test_level: The significance level of the tests for dependence on the step index and on the
            previous step: half of the project's bound of 1% on false detections.
        max_tested_step: Later steps count as this one in that test. It bounds the test's cost.
        max_expanded_outcomes: The largest model that has the step index in its state. It takes
            about 1 GiB.
    """

    held_out_fraction: float = 0.125
    log_held_out_fraction: float = 1 / 3
    min_split_samples: int = 32
    prior_weight: float = 0.1
    max_unexplored_probability: float = 0.01
    max_dependent_fraction: float = 0.05
    noisy_pair_fraction: float = 0.5
    test_level: float = 0.005
    max_tested_step: int = 1_023
    max_expanded_outcomes: int = 5_000_000


@dataclass(frozen=True)
class ValidationConfig:
    """When the front's policies are run, and how their returns are compared with the model.

    Attributes:
        step_fraction: The fraction of all steps so far that a validation phase takes. Empirical.
        contradicted_step_fraction: The same once values are measured. Empirical.
        phase_spacing: The ratio of the steps at which consecutive phases end. Empirical: earlier
            phases together then cost a third of the last one.
        min_growth: The growth of the step count since the last phase that justifies another. With
            `step_fraction`, it leaves at least half of the new steps to exploration.
        min_phase_steps: The shortest phase that is not the last of its call. Empirical.
        min_episodes: The episodes per policy that a phase aims for. Empirical.
        min_measured_episodes: The same if values are likely to be measured. Empirical: enough for
            Student's interval to be about right.
        episodes_per_rival: If measured returns vary, a policy's episodes divided by the number of
            policies. Empirical.
        review_fraction: The fraction of a phase after which it decides whether to measure.
        min_promise_episodes: The fewest episodes whose mean is promised. Empirical.
        min_policy_count: A short phase runs this many policies, if each gets
            `min_promise_episodes`. Empirical.
        max_policy_count: The most policies that a phase runs. Empirical.
        test_level: The significance level of the comparison. A false alarm costs only policies.
        assumed_skewness: The skewness of a return that the comparison allows for, if a policy has
            fewer than `min_episodes`. Empirical: that of a Poisson count with a mean of 4.
        test_rtol: Differences below this fraction of an objective's scale are ignored: a quarter of
            the project's bound on the mean overpromise.
        discount_cutoff: A discounted episode is cut at this weight, which is below `test_rtol`.
        max_episode_steps: An undiscounted episode that exceeds ten times its expected length by
            this many steps counts as endless. Empirical.
        continuing_steps: The shortest and longest run of a continuing policy. Empirical.
        burn_in_fraction: The first part of such a run, which its mean leaves out. Empirical.
    """

    step_fraction: float = 0.2
    contradicted_step_fraction: float = 0.4
    phase_spacing: float = 4.0
    min_growth: float = 5 / 3
    min_phase_steps: int = 200
    min_episodes: int = 8
    min_measured_episodes: int = 30
    episodes_per_rival: int = 8
    review_fraction: float = 0.3
    min_promise_episodes: int = 3
    min_policy_count: int = 8
    max_policy_count: int = 64
    test_level: float = 0.01
    assumed_skewness: float = 0.5
    test_rtol: float = 0.0025
    discount_cutoff: float = 1e-3
    max_episode_steps: int = 1_000
    continuing_steps: tuple[int, int] = (100, 1_000)
    burn_in_fraction: float = 0.2
