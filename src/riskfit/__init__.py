"""Fit any loss once, and get intervals, new-data risk, model size and the value of more data."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riskfit import lab
    from riskfit.api import compare, fit, load, minimize, select
    from riskfit.data.sources import read, stream
    from riskfit.errors import Diagnostic, NoOptimumError, RiskfitError, RiskfitWarning
    from riskfit.interop.assess import assess
    from riskfit.intervals import Estimate
    from riskfit.losses.base import Loss
    from riskfit.losses.catalogue import expectile, huber, loss, negative_binomial, newsvendor, quantile, tweedie
    from riskfit.penalties import elastic_net, l1_ball, l2_ball, lasso, ridge
    from riskfit.result.comparison import Comparison
    from riskfit.result.fit import Fit
    from riskfit.terms.nonlinear import nonlinear

__version__ = "0.1.0"

# Each name is imported on first use, so that the command's --help need not wait for NumPy.
_HOMES = {
    "api": "compare fit load minimize select",
    "data.sources": "read stream",
    "errors": "Diagnostic NoOptimumError RiskfitError RiskfitWarning",
    "intervals": "Estimate",
    "interop.assess": "assess",
    "losses.base": "Loss",
    "losses.catalogue": "expectile huber loss negative_binomial newsvendor quantile tweedie",
    "penalties": "elastic_net l1_ball l2_ball lasso ridge",
    "result.comparison": "Comparison",
    "result.fit": "Fit",
    "terms.nonlinear": "nonlinear",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}

__all__ = [
    "Comparison",
    "Diagnostic",
    "Estimate",
    "Fit",
    "Loss",
    "NoOptimumError",
    "RiskfitError",
    "RiskfitWarning",
    "assess",
    "compare",
    "elastic_net",
    "expectile",
    "fit",
    "huber",
    "l1_ball",
    "l2_ball",
    "lab",
    "lasso",
    "load",
    "loss",
    "minimize",
    "negative_binomial",
    "newsvendor",
    "nonlinear",
    "quantile",
    "read",
    "ridge",
    "select",
    "stream",
    "tweedie",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'riskfit' has no attribute {name!r}")
    globals()[name] = (
        import_module("riskfit.lab") if name == "lab" else getattr(import_module(f"riskfit.{_HOME_OF[name]}"), name)
    )
    return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
