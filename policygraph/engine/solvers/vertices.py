"""Running linear support on a weighted-sum solver, within the budgets."""

from policygraph.engine.settings import Settings
from policygraph.engine.solvers.backup import check_memory
from policygraph.engine.solvers.config import SolverConfig
from policygraph.engine.solvers.scalarized.base import ScalarizedSolver, TablePolicy
from policygraph.pareto.linear_support import ConvexCoverageSet, compute_convex_coverage_set

# The tables exist twice, as ranks and as actions, and the model needs memory too.
_TABLE_MEMORY_FRACTION = 0.25
# The model, its layout, and the arrays of one solve.
_BYTES_PER_OUTCOME = 120


def compute_vertices(
    solver: ScalarizedSolver, config: SolverConfig, settings: Settings
) -> ConvexCoverageSet[TablePolicy]:
    """Return the vertices of the convex front, as many as the budgets and the memory limit allow.

    Raises:
        MemoryLimitError: Not even one table for each objective fits in `settings.memory_limit`.
    """
    mdp = solver.mdp
    table_bytes = solver.row_count * mdp.state_count * mdp.action_rank.itemsize
    min_bytes = (mdp.objective_count + 1) * table_bytes / _TABLE_MEMORY_FRACTION
    check_memory(
        max(min_bytes, len(mdp.next_state) * _BYTES_PER_OUTCOME),
        settings,
        "Lower max_length, or raise the limit.",
    )
    affordable_count = int(_TABLE_MEMORY_FRACTION * settings.memory_limit / table_bytes)

    def get_target_gap(solve_count: int) -> float:
        is_exhausted = solve_count * solver.cost > config.solve_budget
        if solver.row_count == 1:
            is_exhausted = solve_count > max(
                config.stationary_solve_budget / solver.cost, config.exact_solve_count / 2
            )
        if is_exhausted:
            return max(config.relaxed_gap, config.convex_gap)
        return config.exact_gap if solve_count < config.exact_solve_count else config.convex_gap

    return compute_convex_coverage_set(
        solver.solve,
        mdp.objective_count,
        get_target_gap,
        min(config.max_vertex_count, affordable_count),
    )
