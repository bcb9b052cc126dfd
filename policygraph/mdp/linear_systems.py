"""Solving x = b + Px for a sparse substochastic matrix P, by the method that suits its graph."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from policygraph.utils.arrays import FloatArray, IntArray

# These thresholds are empirical. They affect the time of a solve, not its result.
_MAX_DENSE_SIZE = 96
_MAX_BLOCK_SIZE = 256
_MIN_ITERATION_COUNT = 30
_MAX_ITERATION_COUNT = 6_000
_FIRST_CHUNK_SIZE = 60

_RESIDUAL_RTOL = 1e-13


def solve_fixed_point(
    matrix: Any, constants: FloatArray, guess: FloatArray | None = None
) -> FloatArray:
    """Return the x with `x = constants + matrix @ x`.

    If all strongly connected components are small, the system is block triangular in their
    topological order, and LU factorization causes little fill-in. Otherwise a system of small
    bandwidth is factorized, and any other is solved by BiCGSTAB (van der Vorst, 1992).

    Args:
        matrix: A sparse matrix with shape (n, n) and a spectral radius below 1.
        constants: An array with shape (n, columns).
        guess: A starting point for iteration, with the shape of `constants`.
    """
    size = len(constants)
    constants = np.asarray(constants, float)
    if size <= _MAX_DENSE_SIZE:
        return np.asarray(np.linalg.solve(np.eye(size) - matrix.toarray(), constants))
    system = sparse.eye_array(size, format="csr") - sparse.csr_array(matrix)
    system.sum_duplicates()
    component_count, labels = csgraph.connected_components(system, connection="strong")
    if np.bincount(labels).max() <= _MAX_BLOCK_SIZE:
        order = np.argsort(labels, kind="stable")
        solution = np.empty_like(constants)
        solution[order] = _solve_block_triangular(
            system[order][:, order], constants[order], is_acyclic=component_count == size
        )
        return solution
    iteration_count = _estimate_factorization_cost(system, labels)
    if iteration_count >= _MIN_ITERATION_COUNT:
        iterate = _solve_iteratively(system, constants, guess, iteration_count)
        if iterate is not None:
            return iterate
    return np.asarray(linalg.splu(system.tocsc(), panel_size=4, relax=1).solve(constants))


def _solve_block_triangular(system: Any, constants: FloatArray, *, is_acyclic: bool) -> FloatArray:
    # SciPy labels components in reverse topological order, but does not document it.
    rows = np.arange(len(constants)).repeat(np.diff(system.indptr))
    if is_acyclic and (system.indices <= rows).all():
        return np.asarray(linalg.spsolve_triangular(system, constants, overwrite_A=True))
    factors = linalg.splu(
        system.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0, panel_size=1, relax=1
    )
    return np.asarray(factors.solve(constants))


def _estimate_factorization_cost(system: Any, labels: IntArray) -> int:
    """Return the cost of a banded LU factorization, in units of one BiCGSTAB iteration.

    The band is that of the largest component in breadth-first order, as in Cuthill-McKee.
    """
    root = int((labels == np.bincount(labels).argmax()).argmax())
    order = csgraph.breadth_first_order(system, root, return_predecessors=False)
    size = len(order)
    positions = np.zeros(system.shape[0], np.intp)
    positions[order] = np.arange(size)
    system = system[order]
    offsets = np.arange(size).repeat(np.diff(system.indptr)) - positions[system.indices]
    operation_count = 4 * size * np.square(offsets, dtype=float).mean()
    return int(min(operation_count / (40 * system.nnz + 200 * size), _MAX_ITERATION_COUNT))


def _solve_iteratively(
    system: Any, constants: FloatArray, guess: FloatArray | None, iteration_count: int
) -> FloatArray | None:
    """Run BiCGSTAB on all columns as one system. Returns None if it does not converge."""
    scale = abs(constants).max(axis=0)
    scale[scale == 0] = 1
    scaled = (constants / scale).ravel()
    operator = linalg.LinearOperator(
        (constants.size, constants.size),
        matvec=lambda vector: (system @ vector.reshape(constants.shape)).ravel(),
        dtype=np.float64,
    )
    # From a zero guess, the method breaks down on constants that are nearly all zero.
    noise = np.cos(np.arange(constants.size)) * abs(scaled).mean()
    vector = noise if guess is None else (guess / scale).ravel()
    residual = abs(operator @ vector - scaled).max()
    chunk_size = _FIRST_CHUNK_SIZE
    with np.errstate(all="ignore"):
        while True:
            result, _ = linalg.bicgstab(
                operator, scaled, vector, rtol=_RESIDUAL_RTOL, maxiter=chunk_size
            )
            new_residual = abs(operator @ result - scaled).max()
            target = 10 * _RESIDUAL_RTOL * abs(result).max()
            if new_residual <= target:
                return np.asarray(result.reshape(constants.shape) * scale * constants.any(axis=0))
            iteration_count -= chunk_size
            if new_residual < residual:
                # Give up early if the observed rate of convergence would exhaust the budget.
                needed = (
                    chunk_size * np.log(target / new_residual) / np.log(new_residual / residual)
                )
                if needed > 2 * iteration_count:
                    return None
                vector = result
                residual = new_residual
            elif iteration_count <= 0:
                return None
            else:
                vector = vector + noise * residual
            chunk_size *= 2
