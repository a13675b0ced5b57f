"""Reading another library's fitted model as a loss, a penalty on riskfit's scale, and coefficients."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from riskfit import penalties
from riskfit.errors import RiskfitError
from riskfit.linalg import Array
from riskfit.losses import catalogue as losses
from riskfit.losses.base import Loss
from riskfit.penalties import Penalty


class Foreign(NamedTuple):
    loss: Loss | str
    coefficients: Array  # the intercept first, if there is one
    intercept: bool
    penalty: Penalty | None = None
    tuned: bool = False


def _penalty(l1: float, l2: float, *, standardize: bool = False) -> Penalty | None:
    if not l1 + l2:
        return None
    if l1 and l2:
        return penalties.elastic_net(l1 + l2, l1 / (l1 + l2), standardize=standardize)
    if l1:
        return penalties.lasso(l1, standardize=standardize)
    return penalties.ridge(l2, standardize=standardize)


def _unsupported(model: Any, what: str) -> RiskfitError:
    return RiskfitError(
        f"assess cannot read a {type(model).__name__} {what}. Fit the nearest model with rf.fit instead."
    )


def _setting(model: Any, *names: str) -> Any:
    """The first of these attributes that the model has. List the tuned one first."""
    return np.ravel(next(getattr(model, name) for name in names if hasattr(model, name)))[0]


def _coefficients(model: Any) -> Array:
    slopes = np.atleast_2d(model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_)
    both = np.column_stack([np.broadcast_to(model.intercept_, len(slopes)), slopes]) if model.fit_intercept else slopes
    if len(both) > 1 and not hasattr(model, "classes_"):
        raise _unsupported(model, "with several outcomes")
    if len(both) == 1:
        return both.ravel()
    return (both[1:] - both[0]).ravel()  # against the first class


def from_sklearn(model: Any, mass: float) -> Foreign:
    """`mass` is the sum of the sample weights, since some of scikit-learn's losses are sums."""
    name = type(model).__name__
    if not hasattr(model, "coef_"):
        raise RiskfitError(f"assess needs a fitted linear model, and this {name} has no coefficients.")
    if getattr(model, "positive", False) or getattr(model, "class_weight", None) is not None:
        raise _unsupported(model, "with positive=True or class weights")
    kind = name.removesuffix("CV")
    l1 = l2 = 0.0
    alpha = float(_setting(model, "alpha_", "alpha")) if hasattr(model, "alpha_") or hasattr(model, "alpha") else 0.0
    loss: Loss | str = "squared"
    if kind == "Ridge":
        l2 = 2 * alpha / mass
    elif kind in ("Lasso", "LassoLars", "ElasticNet"):
        share = float(_setting(model, "l1_ratio_", "l1_ratio")) if kind == "ElasticNet" else 1.0
        l1 = 2 * alpha * share
        l2 = 2 * alpha * (1 - share)
    elif kind == "LogisticRegression":
        loss, l1, l2 = _logistic(model, mass)
    elif kind in ("PoissonRegressor", "GammaRegressor", "TweedieRegressor"):
        power = {"PoissonRegressor": 1, "GammaRegressor": 2}.get(kind) or model.power
        if getattr(model, "link", "auto") not in ("auto", "log" if power else "identity"):
            raise _unsupported(model, f"with the {model.link} link")
        if power:
            loss = losses.tweedie(power)
            l2 = alpha
        else:
            l2 = 2 * alpha
    elif kind == "QuantileRegressor":
        loss = losses.quantile(model.quantile)
        l1 = alpha
    elif kind != "LinearRegression":
        raise _unsupported(model, "model")
    return Foreign(loss, _coefficients(model), model.fit_intercept, _penalty(l1, l2), name.endswith("CV"))


def _logistic(model: Any, mass: float) -> tuple[Loss | str, float, float]:
    named = getattr(model, "penalty", "deprecated")
    share = {"l2": 0.0, "l1": 1.0}.get(named)
    if share is None:
        share = float(_setting(model, "l1_ratio_", "l1_ratio") or 0.0)
    strength = 0.0 if named in (None, "none") else 1 / (float(_setting(model, "C_", "C")) * mass)
    loss = "logistic" if len(model.classes_) == 2 else "multinomial"
    return loss, strength * share, strength * (1 - share)


def from_glum(model: Any) -> Foreign:
    if not hasattr(model, "coef_"):
        raise RiskfitError("assess needs a fitted model. Call its fit method first.")
    special = [name for name in ("P1", "P2") if not isinstance(getattr(model, name), str | None)]
    special += [
        name for name in ("lower_bounds", "upper_bounds", "A_ineq", "formula") if getattr(model, name, None) is not None
    ]
    if special:
        raise _unsupported(model, f"with {special[0]}")
    family = model.family_instance
    link = model.link_instance
    loss = _family_loss(
        model,
        type(family).__name__.removesuffix("Distribution"),
        type(link).__name__.removesuffix("Link"),
        getattr(family, "power", None),
        getattr(family, "theta", None),
    )
    if hasattr(model, "alpha_"):
        alpha = model.alpha_
    elif model.alpha_search:
        alpha = np.ravel(model._alphas)[-1]
    else:
        alpha = model.alpha
    strength = float(alpha or 0.0)
    if loss == "squared":  # glum halves the squared error
        strength *= 2
    share = float(_setting(model, "l1_ratio_", "l1_ratio"))
    penalty = _penalty(strength * share, strength * (1 - share), standardize=model.scale_predictors)
    return Foreign(loss, _coefficients(model), model.fit_intercept, penalty, hasattr(model, "alpha_"))


def _family_loss(model: Any, family: str, link: str, power: float | None, overdispersion: float | None) -> Loss | str:
    match family, link.casefold():
        case (("Gaussian" | "Normal"), "identity"):
            return "squared"
        case "Binomial", "logit":
            return "logistic"
        case "Binomial", "probit":
            return "probit"
        case (("Poisson" | "Gamma"), "log"):
            return family.casefold()
        case "Tweedie", "log" if power:
            return losses.tweedie(power)
        case "NegativeBinomial", "log" if overdispersion:
            return losses.negative_binomial(1 / overdispersion)
    raise _unsupported(model, f"of the {family} family with the {link} link")


def from_statsmodels(result: Any) -> tuple[Foreign, dict[str, Any]]:
    """Also the weights, counts and offset that the model holds. The intercept is left among the columns."""
    model = result.model
    values = np.asarray(result.params, dtype=np.float64)
    name = type(model).__name__
    options = {}
    plain = {
        "OLS": "squared",
        "WLS": "squared",
        "Logit": "logistic",
        "Probit": "probit",
        "Poisson": "poisson",
        "MNLogit": "multinomial",
    }
    if name == "GLM":
        family = model.family
        loss = _family_loss(
            model,
            type(family).__name__,
            type(family.link).__name__,
            getattr(family, "var_power", None),
            getattr(family, "alpha", None),
        )
        options = {"weights": model.var_weights, "counts": model.freq_weights * model.n_trials}
        if loss in ("logistic", "probit") and (model.endog * (1 - model.endog)).any():
            options = {"counts": options["counts"] * model.var_weights}
    elif name == "QuantReg":
        loss = losses.quantile(result.q)
    elif name == "NegativeBinomial" and model.loglike_method == "nb2":
        loss = losses.negative_binomial()
        values = values[:-1]  # the last is the overdispersion
    elif name in plain:
        loss = plain[name]
        if name == "WLS":
            options = {"weights": model.weights}
    else:
        raise _unsupported(model, "model")
    options = {role: own for role, own in options.items() if (np.asarray(own) != 1).any()}
    offsets = [getattr(model, role) for role in ("offset", "exposure") if getattr(model, role, None) is not None]
    if offsets:
        options["offset"] = sum(map(np.asarray, offsets))  # statsmodels keeps the logarithm of an exposure
    return Foreign(loss, values.T.ravel(), False), options
