"""Small helper regressions, each with a ridge penalty chosen by leaving out rows or clusters."""

from __future__ import annotations

import numpy as np

from riskfit.data.blocks import Block, Dataset
from riskfit.errors import NoOptimumError
from riskfit.linalg import Array
from riskfit.losses.base import Loss
from riskfit.solvers.hessians import Hessian
from riskfit.solvers.local import Local
from riskfit.solvers.model import Model
from riskfit.solvers.newton import newton
from riskfit.solvers.objective import Objective
from riskfit.solvers.runs import run_alone

# In rows' worth of curvature, for features between −1 and 1: from one that leaves little to one that hardly acts.
STRENGTHS = (300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03)
INTERCEPT_ONLY = 1e6  # a strength, for each row, at which the other coefficients are all but 0
TOLERANCE = 1e-14  # near rounding, since these fits are small
JITTER = 1e-10  # keeps a cluster's step solvable where it holds every row


def fit_ridged(loss: Loss, rows: Block, intercept: float) -> tuple[Array, Array]:
    """The coefficients at the best strength, and each row's η when it is left out, with its cluster if it has one.

    `intercept` is the start. The first strength that is tried leaves the intercept alone.
    """
    model, size, n = Model(loss), rows.X.shape[1], rows.masses.sum()
    theta = np.eye(size)[0] * intercept
    best = np.inf, theta, model.eta(rows, theta)
    for strength in (INTERCEPT_ONLY * n, *STRENGTHS):
        objective = Objective(model, Dataset.of(rows), n, size, l2=strength * np.sign(np.arange(size)))
        try:
            theta, _, hessian, *_ = run_alone(objective, newton(objective, theta, tolerance=TOLERANCE))
        except NoOptimumError:
            break
        assert hessian is not None
        left_out = _left_out(model.local(rows, theta), hessian)
        risk = rows.total(loss.value(rows.y, left_out))
        if risk < best[0]:
            best = risk, theta, left_out
    return best[1:]


def _left_out(local: Local, hessian: Hessian) -> Array:
    """By one Newton step."""
    rows = local.block
    if rows.cluster is None:
        quadratic_form = hessian.quadratic_form(local)
        return local.eta + quadratic_form * local.corrected(
            local.gradient * rows.masses / rows.counts, quadratic_form, -1
        )
    whitened, eta = rows.X.dot(hessian.root), local.eta.copy()
    for code in np.unique(rows.cluster):
        inside = np.flatnonzero(rows.cluster[:, 0] == code)
        own, mass = whitened[inside], rows.masses[inside]
        rest = (1 + JITTER) * np.eye(own.shape[1]) - (own.T * (mass * local.curvature[inside])) @ own
        eta[inside] += own @ np.linalg.solve(rest, own.T @ (mass * local.gradient[inside]))
    return eta
