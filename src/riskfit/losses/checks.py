"""A user's own loss is checked before it is fitted, since a wrong derivative gives wrong intervals and no sign."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.losses.base import Link, Loss

# Of a typical residual, or of η. The loss's own scale is unknown, so the best step counts.
STEPS = np.geomspace(1e-2, 1e-7, 6)
NEGLIGIBLE = 1e-5  # of the function over that size, which lets a curvature of 0 be given as a tiny floor
AGREES = 1e-3  # relative; far above a good step's error, and far below a slip in the algebra
MOST_WRONG = 0.02  # of the rows, since a few may sit where the curvature jumps or overflows
JITTER = 0.3  # of that size: moves the rows off the start, where a wrong term can happen to vanish


def check_declared(loss: Loss) -> None:
    """What the class says of itself."""
    kind, link = type(loss).__name__, loss.link
    for attribute in ("name", "title"):
        if not isinstance(getattr(loss, attribute, None), str):
            raise RiskfitError(f"{kind} needs a `{attribute}`, as text.")
    if not isinstance(link, Link):
        raise RiskfitError(f"{kind}'s link must be a Link from riskfit.losses.base, such as LOG, not {link!r}.")
    if loss.outputs is not None:
        return
    means = np.array([0.2, 0.5, 0.7])  # in the range of a probability, a rate and a plain number alike
    eta = link.of(means)
    if not np.allclose(link.mean(eta), means):
        raise RiskfitError(f"In {kind}'s link, `of` must be the inverse of `mean`.")
    if _disagreeing(link.mean, link.derivative(eta), eta, 1.0).any():
        raise RiskfitError(f"In {kind}'s link, `derivative` is not that of `mean`.")
    if (link.derivative(eta) <= 0).any():
        raise RiskfitError(f"{kind}'s link must rise with η. Write the loss and the link in −η, such as −1 / η.")


def check_derivatives(loss: Loss, y: Array, start: Array) -> None:
    """Against finite differences, for some outcomes and their η at the solver's start."""
    kind = type(loss).__name__
    has_residuals = loss.link.has_units and y.ndim == 1 and not loss.outcome.is_class
    size = np.median(np.abs(y - start if has_residuals else start)) or 1.0
    eta = start + JITTER * size * np.random.default_rng(0).uniform(-1, 1, len(start))
    given = eta.copy()
    parts = (loss.value(y, given), *loss.expand(y, given))
    if len(parts) != 4 or any(np.shape(part) != eta.shape for part in parts):
        raise RiskfitError(f"{kind}'s `expand` must give three arrays, and `value` one, with a number for each row.")
    if (given != eta).any():
        raise RiskfitError(f"{kind} changes η in place. Write `eta - y`, not `eta -= y`.")
    value, expanded, gradient, curvature = parts
    if not np.allclose(expanded, value, AGREES, 0.0, equal_nan=True):
        raise RiskfitError(f"{kind}'s `value` differs from the first part of its `expand`.")
    for order, function, claimed in (
        ("first", lambda at: loss.value(y, at), gradient),
        ("second", lambda at: loss.expand(y, at)[1], curvature),
    ):
        wrong = _disagreeing(function, claimed, eta, size)
        if wrong.mean() > MOST_WRONG:
            at = int(np.argmax(wrong))
            raise RiskfitError(
                f"{kind}'s {order} derivative is wrong: it gives {claimed[at]:.4g} at y = {y[at]}, η = {eta[at]:.4g}. "
                "Correct `expand`, or have the derivatives worked out by rf.loss."
            )


def _disagreeing(function: Callable[[Array], Array], claimed: Array, eta: Array, size: float) -> Array:
    """The rows at which no step's central difference is near the claimed derivative, as far as rounding can show."""
    agrees = np.zeros(len(eta), bool)
    judged = np.zeros(len(eta), bool)
    tolerance = AGREES * np.abs(claimed) + NEGLIGIBLE * np.abs(function(eta)) / size
    for step in STEPS * size:
        above, below = function(eta + step), function(eta - step)
        difference = (above - below) / (2 * step)
        rounding = np.spacing(np.abs(above)) / step
        judged |= rounding < AGREES * np.maximum(np.abs(claimed), np.abs(difference))
        agrees |= np.abs(difference - claimed) <= tolerance
    return judged & ~agrees
