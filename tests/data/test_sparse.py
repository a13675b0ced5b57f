"""Every operation of every kind of sparse design gives what the dense array gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from riskfit.data.sparse import Codes, SparseMatrix, sparse_block_rows
from riskfit.errors import RiskfitError
from riskfit.linalg import invert

N = 90


def coded(rng, intercept, *, n_dense, multiplied):
    """Two factors and some numbers, with their columns shuffled together."""
    places = rng.permutation(n_dense + 4 + 35) + intercept
    numbers = rng.normal(size=(N, n_dense))
    groups = [
        Codes(rng.integers(0, 5, N).astype(np.int8), np.r_[-1, places[:4]]),
        Codes(rng.integers(-1, 35, N), places[4:39], rng.normal(size=N) if multiplied else None),
    ]
    full = np.zeros((N, len(places) + intercept))
    full[:, : int(intercept)] = 1
    full[:, np.sort(places[39:])] = numbers
    for group in groups:
        for row, code in enumerate(group.codes):
            if code >= 0 and group.columns[code] >= 0:
                full[row, group.columns[code]] = 1 if group.multiplier is None else group.multiplier[row]
    return SparseMatrix.from_codes(numbers, groups, intercept=intercept), full


def compressed(rng, intercept):
    full = rng.normal(size=(N, 40)) * (rng.random((N, 40)) < 0.1)
    full[:, 3], full[:, 5] = 0, rng.uniform(1, 2, N)
    matrix = SparseMatrix.from_csr(sparse.csr_matrix(full), intercept=intercept)
    return matrix, np.c_[np.ones((N, int(intercept))), full]


BUILDERS = {
    "factors": lambda rng, intercept: coded(rng, intercept, n_dense=0, multiplied=False),
    "mixed": lambda rng, intercept: coded(rng, intercept, n_dense=3, multiplied=False),
    "slopes": lambda rng, intercept: coded(rng, intercept, n_dense=3, multiplied=True),
    "csr": compressed,
}


@pytest.fixture(params=[(kind, intercept) for kind in BUILDERS for intercept in (True, False)], ids=str)
def pair(request):
    kind, intercept = request.param
    return BUILDERS[kind](np.random.default_rng(0), intercept)


def assert_same(matrix, full):
    rng = np.random.default_rng(1)
    n, width = full.shape
    assert matrix.shape == full.shape
    assert_allclose(matrix.dense(), full, rtol=1e-15)
    for extra in [(), (3,)]:
        theta, values = rng.normal(size=(width, *extra)), rng.normal(size=(n, *extra))
        assert_allclose(matrix.dot(theta), full @ theta, atol=1e-12)
        assert_allclose(matrix.tdot(values), full.T @ values, atol=1e-12)
    assert_allclose(matrix.gram(), full.T @ full, atol=1e-12)
    for weights in [rng.random(n), rng.normal(size=n)]:
        assert_allclose(matrix.gram(weights), full.T @ (full * weights[:, None]), atol=1e-12)
        assert_allclose(matrix.squares(weights), weights @ full**2, atol=1e-12)
    hessian = full.T @ full + np.eye(width)
    assert_allclose(matrix.quad(invert(hessian)), np.diag(full @ np.linalg.solve(hessian, full.T)), atol=1e-12)
    if n:
        assert_allclose(matrix.ranges(), (full.min(axis=0), full.max(axis=0)), rtol=1e-15)


def test_every_product(pair):
    assert_same(*pair)


def test_rows(pair):
    matrix, full = pair
    ranges = [slice(7, 40), slice(80, 200), slice(5, 5), slice(9, 3), slice(None, None, 3)]
    for rows in [*ranges, np.array([8, 2, 2, -1]), np.arange(N) % 4 == 0, np.arange(0)]:
        assert_same(matrix.rows(rows), full[rows])


def test_columns(pair):
    matrix, full = pair
    every = np.arange(full.shape[1])
    for columns in [every[::2], every[1:], every[:1], every[:0]]:
        assert_same(matrix.columns(columns), full[:, columns])


def test_stack(pair):
    matrix, full = pair
    parts = [matrix.rows(slice(50, N)), matrix.rows(slice(0, 0)), matrix.rows(np.arange(50))]
    assert_same(SparseMatrix.stack(parts), np.r_[full[50:], full[:50]])


def test_rescaling_centres_only_dense_columns(pair):
    matrix, full = pair
    shift, scale = (
        full.mean(axis=0) * ((full < 0).any(axis=0) & (full != 0).all(axis=0)),
        np.linspace(1, 3, full.shape[1]),
    )
    assert_same(matrix.rescaled(shift, scale), (full - shift) / scale)
    assert_same(matrix.rescaled(shift, np.ones_like(scale)), full - shift)


def test_ranges_show_values_that_are_not_finite():
    low, high = SparseMatrix.from_csr(sparse.csr_array([[np.nan, 0, 1], [2, np.inf, 0]])).ranges()
    assert_array_equal(low, [np.nan, 0, 0])
    assert_array_equal(high, [np.nan, np.inf, 1])


def test_duplicates_are_summed_without_touching_the_input():
    given = sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert_same(SparseMatrix.from_csr(given), np.array([[2.0, 5.0], [0.0, 0.0]]))
    assert given.data.tolist() == [1, 2, 4]
    assert given.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("layout", ["csc", "coo", "lil"])
def test_other_layouts_and_types(layout):
    full = np.array([[0, 2], [3, 0], [0, 0]])
    assert_array_equal(SparseMatrix.from_csr(sparse.coo_array(full).asformat(layout)).dense(), full)


def test_csr_is_not_copied():
    given = sparse.csr_array(np.eye(4))
    matrix = SparseMatrix.from_csr(given, intercept=True)
    assert np.shares_memory(matrix.values, given.data)
    assert np.shares_memory(matrix.indices, given.indices)


def test_an_index_out_of_range_is_refused():
    with pytest.raises(RiskfitError, match="malformed"):
        SparseMatrix.from_csr(sparse.csr_array(([1.0], [7], [0, 1]), shape=(1, 2)))


def test_wide_blocks_are_long_but_bounded():
    assert sparse_block_rows(2000, stored=10) > sparse_block_rows(50, stored=10)
    assert sparse_block_rows(2000, stored=500) * 500 <= 4_000_000


def test_kernels_compile_where_no_cache_can_be_kept():
    from riskfit.data.compiling import compiled

    # Numba finds no cache folder for a function without a source file, just as when every folder is read-only.
    assert compiled(eval("lambda x: x + 1"))(1) == 2
