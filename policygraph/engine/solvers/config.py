"""The constants that decide how complete a front is, and which solver computes it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SolverConfig:
    """Budgets and thresholds of the solvers. None affects the accuracy of a policy's value.

    Gaps are fractions of each objective's range over the front.

    Attributes:
        max_small_size: The most state-action pairs of a *small* model, whose graph has entries for
            every state. Empirical: above it, solving every state takes over a few tenths of a
            second.
        exact_gap: The convex gap that counts as none. Derived: the rounding of float32 rewards.
        exact_solve_count: The weighted solves that linear support spends on reaching `exact_gap`.
            Empirical: enough for a front of about 30 vertices.
        convex_gap: The gap at which it stops after that. Half of Storm's default precision.
        relaxed_gap: The gap at which it stops once `solve_budget` is spent. Derived: below 0.1%.
        solve_budget: The outcomes that backward induction visits before `relaxed_gap` applies.
            Empirical: about half a CPU second.
        stationary_solve_budget: The product of weighted solves and outcomes after which it applies
            with no horizon. Empirical: about twenty CPU seconds.
        max_vertex_count: The vertices at which linear support stops in any case. Empirical.
        max_deterministic_vertex_count: The same in a deterministic end component. Empirical.
        max_component_count: The most end components of a large deterministic model whose vertices
            are found one component at a time. Empirical: a few CPU seconds.
        interpolation_gap: The least distance between two vertices for which non-convex points are
            sought between them on a large model. Empirical.
        min_interpolation_count: The least number of tables evaluated for that. Empirical.
        comparison_budget: The approximate number of candidates that Pareto value iteration
            compares. Empirical: about one CPU second.
        default_epsilon: The finest cell of epsilon-pruning. Empirical: finer than a plot resolves.
        min_set_size: The smallest Pareto set that the budget must allow for Pareto value iteration
            to be tried. Empirical: with two objectives, both extremes and two points between.
        min_pruned_set_size: The smallest such set for which it continues once it has to prune.
            Empirical: sparser sets add little to the vertices.
        cyclic_sweep_count: The sweeps over a cyclic model with no horizon, once sets are pruned.
            Empirical.
        local_search_budget: The product of states and policy tables that Pareto local search
            evaluates. Empirical: well under one CPU second.
        max_local_search_size: The largest Pareto set that local search keeps. Empirical.
        max_projection_count: The non-stationary policies that seed local search. Empirical.
        selection_gap: The distance from the constrained optimum at which `select` stops improving
            a deterministic policy. Derived: a tenth of the documented 1%.
        max_selection_steps: The most steps of each search that `select` runs. Empirical.
        max_branch_count: The most nodes of its branch and bound. Empirical: about a CPU second.
        max_supplement_size: The largest product of state-action pairs and horizon for which an
            incomplete deterministic front is supplemented by a second solver. Empirical.
        max_incumbent_count: The known returns that branch and bound compares with. Empirical.
        min_dive_size: The number of state-action pairs above which branch and bound starts with
            a beam search. Empirical: below it the beam search costs more than it saves.
        ablation_step_size: The step size of reward estimates under `average_rewards=False`.
            Empirical: a customary learning rate of tabular Q-learning.
    """

    max_small_size: int = 3_000
    exact_gap: float = 1e-7
    exact_solve_count: int = 64
    convex_gap: float = 5e-5
    relaxed_gap: float = 9e-4
    solve_budget: float = 3e8
    stationary_solve_budget: float = 5e7
    max_vertex_count: int = 400
    max_deterministic_vertex_count: int = 2_000
    max_component_count: int = 2_000
    interpolation_gap: float = 0.05
    min_interpolation_count: int = 4
    comparison_budget: float = 3e6
    default_epsilon: float = 0.002
    min_set_size: int = 4
    min_pruned_set_size: int = 12
    cyclic_sweep_count: int = 12
    local_search_budget: int = 60_000
    max_local_search_size: int = 500
    max_projection_count: int = 128
    selection_gap: float = 1e-3
    max_selection_steps: int = 60
    max_branch_count: int = 24
    max_supplement_size: int = 5_000_000
    max_incumbent_count: int = 32
    min_dive_size: int = 2_000
    ablation_step_size: float = 0.1


DEFAULT_CONFIG = SolverConfig()

ESTIMATED_CONFIG = SolverConfig(convex_gap=9e-4, exact_solve_count=24, max_vertex_count=64)
"""The budget for a learned stochastic model, whose closer vertices differ by sampling error."""

DRAFT_CONFIG = SolverConfig(
    exact_solve_count=0,
    convex_gap=0.01,
    relaxed_gap=0.01,
    max_vertex_count=16,
    comparison_budget=1e5,
    local_search_budget=10_000,
    max_projection_count=16,
)
"""The budget of the approximate fronts that a learner reads repeatedly while it explores."""
