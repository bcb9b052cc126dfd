import numpy as np
import pytest
from scipy import sparse

from policygraph.mdp.linear_systems import solve_fixed_point
from policygraph.mdp.markov_chain import MarkovChain


def make_chain(matrix):
    matrix = np.array(matrix, float)
    source, target = matrix.nonzero()
    return MarkovChain(len(matrix), source, target, matrix[source, target])


# Node 0 is transient, node 1 is absorbing, and nodes 2 and 3 form a class.
MULTICHAIN = make_chain([[0.5, 0.125, 0.375, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0.25, 0.75]])


def test_total_reward_and_visits():
    chain = make_chain([[0.5, 0.25], [0, 0]])
    rewards = np.array([[1.0], [8.0]])
    assert chain.solve_total_reward(rewards).ravel() == pytest.approx([6, 8])
    assert chain.solve_total_reward(rewards, 0.5).ravel() == pytest.approx([8 / 3, 8])
    assert chain.solve_expected_visits(np.array([1.0, 0.0])) == pytest.approx([2, 0.5])


def test_total_reward_of_a_path():
    chain = make_chain(np.eye(5, k=1))
    assert chain.solve_total_reward(np.ones((5, 1))).ravel().tolist() == [5, 4, 3, 2, 1]


def test_reachability():
    assert MULTICHAIN.find_reachable(np.array([2])).tolist() == [False, False, True, True]
    assert MULTICHAIN.find_reachable(np.array([1]), backward=True).tolist() == [1, 1, 0, 0]
    leaky_chain = make_chain([[0, 0.5, 0], [0, 1, 0], [0, 0, 0.5]])
    assert leaky_chain.find_nonterminating().tolist() == [True, True, False]


def test_long_run_behavior_of_a_multichain():
    classes = MULTICHAIN.recurrent_class
    assert classes[0] == -1
    assert classes[1] != classes[2] == classes[3]
    assert MULTICHAIN.solve_stationary_distribution() == pytest.approx([0, 1, 0.2, 0.8])
    visits = MULTICHAIN.solve_transient_visits(np.array([1.0, 0, 0, 0]))
    assert visits == pytest.approx([2, 0.25, 0.75, 0])
    evaluation = MULTICHAIN.solve_average_reward(np.array([[9.0], [4.0], [10.0], [0.0]]))
    assert evaluation.gain.ravel() == pytest.approx([2.5, 4, 2, 2])
    assert evaluation.bias[2] - evaluation.bias[3] == pytest.approx(8)


def test_stationary_distribution_of_a_slowly_mixing_chain():
    chain = make_chain([[1 - 1e-6, 1e-6], [3e-6, 1 - 3e-6]])
    assert chain.solve_stationary_distribution() == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("structure", ["acyclic", "small blocks", "band", "random"])
def test_each_linear_solver_matches_a_dense_solve(structure):
    rng = np.random.default_rng(0)
    size = 900
    rows = np.arange(size).repeat(4)
    columns = {
        "acyclic": rows + rng.integers(1, 50, len(rows)),
        "small blocks": rows // 10 * 10 + rng.integers(0, 15, len(rows)),
        "band": (rows + np.tile([-1, 1, -2, 2], size)).clip(0),
        "random": rng.integers(size, size=len(rows)),
    }[structure]
    names = rng.permutation(size)
    is_inside = columns < size
    cells = (names[rows[is_inside]], names[columns[is_inside]])
    matrix = sparse.csr_array((np.full(is_inside.sum(), 0.2499), cells), (size, size))
    constants = np.column_stack([rng.random(size), np.eye(size)[0], np.zeros(size)])
    expected = np.linalg.solve(np.eye(size) - matrix.toarray(), constants)
    np.testing.assert_allclose(solve_fixed_point(matrix, constants), expected, 1e-8, 1e-9)
