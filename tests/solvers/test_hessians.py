"""One contract over every Hessian, against the matrix written out."""

import numpy as np
import pytest
from helpers import close

from riskfit.data.blocks import Block
from riskfit.data.matrix import DenseMatrix
from riskfit.losses.catalogue import as_loss
from riskfit.solvers.hessians import ActiveSetHessian, ContrastHessian, DenseHessian, Hessian, SubspaceHessian
from riskfit.solvers.model import Model

RNG = np.random.default_rng(0)
SIZE = 6
HALF = RNG.normal(size=(20, SIZE))
MATRIX = HALF.T @ HALF


def along(basis, matrix=MATRIX):
    """The inverse, and the log determinant, among the directions that `basis` spans."""
    inner = basis.T @ matrix @ basis
    return basis @ np.linalg.inv(inner) @ basis.T, np.linalg.slogdet(inner)[1]


def contrasted():
    """Three classes with three coefficients each, of which θ has the last two classes less the first."""
    half = RNG.normal(size=(30, 9))
    matrix, to_theta = half.T @ half, np.kron([[-1, 1, 0], [-1, 0, 1]], np.eye(3))
    inverse = to_theta @ np.linalg.inv(matrix) @ to_theta.T
    return ContrastHessian(DenseHessian.of(matrix), 2), inverse, np.linalg.slogdet(matrix)[1]


BASIS, ACTIVE, DIAGONAL = RNG.normal(size=(SIZE, 4)), np.array([0, 2, 5]), np.diag(np.arange(1.0, SIZE + 1))
CASES = {
    "dense": (DenseHessian.of(MATRIX), *along(np.eye(SIZE))),
    "diagonal": (DenseHessian.of(DIAGONAL), *along(np.eye(SIZE), DIAGONAL)),
    "subspace": (SubspaceHessian.of(MATRIX, BASIS), *along(BASIS)),
    "active set": (ActiveSetHessian.of(MATRIX, ACTIVE), *along(np.eye(SIZE)[:, ACTIVE])),
    "contrasts": contrasted(),
}


def test_the_contract_covers_every_hessian():
    assert {type(hessian) for hessian, *_ in CASES.values()} == set(Hessian.__subclasses__())


@pytest.mark.parametrize("name", CASES)
def test_each_operation_equals_the_written_out_matrix(name):
    hessian, inverse, log_determinant = CASES[name]
    rows = np.random.default_rng(1).normal(size=(9, SIZE))
    close(hessian.inverse, inverse, 1e-9)
    close(hessian.root @ hessian.root.T, inverse, 1e-9)
    close(hessian.solve(rows[0]), inverse @ rows[0], 1e-9)
    close(hessian.solve(rows.T), inverse @ rows.T, 1e-9)
    close(hessian.covariance(rows[:2]), rows[:2] @ inverse @ rows[:2].T, 1e-9)
    close(hessian.log_determinant, log_determinant, 1e-9)
    block = Block(DenseMatrix(rows, False), np.zeros(9), np.arange(9))
    local = Model(as_loss("squared")).local(block, np.zeros(SIZE))
    close(hessian.quadratic_form(local), np.diag(rows @ inverse @ rows.T), 1e-9)


def test_a_matrix_that_is_not_positive_definite_has_none():
    assert DenseHessian.of(-MATRIX) is None and SubspaceHessian.of(-MATRIX, BASIS) is None


def test_of_copied_columns_only_the_first_is_active():
    columns = HALF[:, [0, 1, 0]]
    close(ActiveSetHessian.of(columns.T @ columns, np.arange(3)).inverse, np.pad(np.linalg.inv(MATRIX[:2, :2]), (0, 1)))
