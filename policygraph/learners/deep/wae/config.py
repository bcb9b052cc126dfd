"""Constants of the WAE-MDP and of WAE-PCN. Those with no stated origin are empirical."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelConfig:
    """Constants of the WAE-MDP's networks and training.

    Attributes:
        frequency_count: The Fourier frequencies for each component of an input.
        label_prior_size: The hidden width of the prior over the label bits.
        encoder_gain: Scales the encoder's logits, so that its bits start out distinct.
        logit_noise: The standard deviation of the noise on those logits in training, which moves
            the boundaries between latent states away from the data.
        saturation_weight: The penalty on logits beyond 1 in magnitude, which get no gradient.
        warm_up_fraction: The transition loss is phased in over this fraction of a fit. One latent
            state for all inputs is the easiest to predict, so inputs are first distinguished.
        decay_fraction: The learning rate decays linearly over this last fraction of a fit.
        min_temperature: The temperatures do not decrease below this.
        adversarial_beta1: Adam's first-moment decay with critics, as the WAE-MDP paper uses.
        beam_width: The most successors of a latent state and action.
        min_probability_ratio: Successors this much less likely than the best are dropped.
    """

    frequency_count: int = 2
    label_prior_size: int = 8
    encoder_gain: float = 3
    logit_noise: float = 0.4
    saturation_weight: float = 0.1
    warm_up_fraction: float = 0.75
    decay_fraction: float = 0.4
    min_temperature: float = 1e-3
    adversarial_beta1: float = 0.5
    beam_width: int = 16
    min_probability_ratio: float = 1e-3


@dataclass(frozen=True)
class LatentConfig:
    """Constants of policy evaluation in the latent MDP.

    Attributes:
        max_node_count: The approximate size limit of an unrolled chain.
        min_layer_size: A time step may always have this many nodes.
        min_node_probability: Less likely nodes are not expanded.
        fallback_beam_width: The most successors of a pair that has no counts, if others have.
        ambiguous_weight: The count of a step that the time limit may have terminated, so that it
            matters only where nothing else is known.
        min_outcome_probability: Counted outcomes below this consist of such steps, and are dropped.
        min_horizon: A policy is unrolled for at least this many steps, or twice its command's.
    """

    max_node_count: int = 20_000
    min_layer_size: int = 64
    min_node_probability: float = 1e-6
    fallback_beam_width: int = 2
    ambiguous_weight: float = 1e-12
    min_outcome_probability: float = 1e-7
    min_horizon: int = 50


@dataclass(frozen=True)
class RefitConfig:
    """When and on what WAE-PCN trains its WAE-MDP, and when it recomputes latent values.

    Attributes:
        max_transition_count: The capacity of the replay buffer.
        max_input_count: Its capacity in input components, for wide observations.
        start_sample_size: The latest first observations that stand for the start distribution.
        base_update_count: A fit has this many updates plus one for `steps_per_update` steps.
        max_update_count: The most updates of a fit.
        round_update_count: The updates in each later round, without the archive.
        max_rows_per_cell: With counted dynamics, the most transitions of one cell and action.
        exact_merging: The `merging` of a fit to integer observations, which have no noise.
        early_step_count: An encoder that was fitted before this step is provisional.
        cell_growth: So is one whose number of cells has since grown by this factor.
        provisional_growth: A provisional encoder is refitted once the steps grow by this factor.
        inconsistent_growth: Any other is refitted after this growth, if a latent value is wrong.
        consistency_rtol: A latent value is wrong beyond its sampling error plus this fraction.
        stochastic_sample_growth: A latent value is recomputed once the policy's episodes have
            grown by this factor; `deterministic_sample_growth` is for deterministic tasks.
    """

    max_transition_count: int = 200_000
    max_input_count: int = 20_000_000
    start_sample_size: int = 256
    base_update_count: int = 50
    steps_per_update: int = 4
    max_update_count: int = 400
    round_update_count: int = 40
    max_rows_per_cell: int = 20
    exact_merging: float = 0.05
    early_step_count: int = 1_400
    cell_growth: float = 1.5
    provisional_growth: float = 3
    inconsistent_growth: float = 2
    consistency_rtol: float = 0.01
    stochastic_sample_growth: float = 1.05
    deterministic_sample_growth: float = 4


@dataclass(frozen=True)
class CertificationConfig:
    """Defaults of `WAEPCN.certify`.

    Attributes:
        step_count: The approximate total length of its episodes.
        min_episode_count: The least episodes; `max_episode_count` is the most.
        horizon_factor: With no time limit, episodes are truncated at this multiple of the latent
            chain's length, and at `min_horizon` at the earliest.
    """

    step_count: int = 50_000
    min_episode_count: int = 100
    max_episode_count: int = 20_000
    horizon_factor: int = 4
    min_horizon: int = 100


MODEL_CONFIG = ModelConfig()
LATENT_CONFIG = LatentConfig()
REFIT_CONFIG = RefitConfig()
CERTIFICATION_CONFIG = CertificationConfig()
