"""A saved model of an earlier format version, as today's would hold it."""

from __future__ import annotations

from typing import Any

import numpy as np

from riskfit.evaluation.learning_curve import EstimationError
from riskfit.intervals import MeanEstimate
from riskfit.learners.slope import SlopeForecast
from riskfit.model.coordinates import Coordinates


def migrated(saved: dict[str, Any]) -> dict[str, Any]:
    """A saved model of any version, through each later one in turn."""
    for step in (_from_version_1, _from_version_2)[int(saved["version"]) - 1 :]:
        saved = step(saved)
    return saved


def _from_version_2(saved: dict[str, Any]) -> dict[str, Any]:
    summaries = saved["summaries"]
    for covariance in (summaries["covariance"], summaries.get("unshrunk", {}).get("covariance")):
        if covariance is not None:
            covariance["non_estimable"] = covariance.pop("blind")
    own = saved["design"]["own"]
    if "atoms" in own:
        own["interactions"], own["terms"] = own["terms"], [_term(atom) for atom in own.pop("atoms")]
    return saved


def _term(atom: dict[str, Any]) -> dict[str, Any]:
    """One record served every kind of term, which its fields told apart."""
    own = atom["basis"] or {"kind": "number", "fields": {}}
    if atom["levels"]:
        own = {"kind": "factor", "fields": {"order": atom["levels"], "shares": atom["shares"]}}
    return own | {"label": atom["label"], "trees": atom["trees"]}


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """What needs the rows, such as a penalised fit's unshrunk coefficients, is left for `load(data=)` to add."""
    summaries, facts = saved["summaries"], saved["facts"]
    separated = any(note["code"] == "separation" for note in facts["diagnostics"])
    covariance = summaries["covariance"] | {
        "separated": summaries["covariance"]["blind"].shape[1] if separated else 0,
        "concentration": _concentration(saved),
    }
    formulas = {str(candidate["model"]) for candidate in saved["recipe"]["candidates"]}
    return saved | {
        "null": None,
        "empty_cells": None,
        "summaries": summaries | {"covariance": covariance, "slope": _slope(summaries)},
        "facts": facts | {"searched": len(formulas)},
    }


def _concentration(saved: dict[str, Any]) -> dict[str, Any] | None:
    """With clusters, a contrast took the harmonic mean of its coefficients' df, weighted by their variances."""
    covariance = saved["summaries"]["covariance"]
    if not covariance["df"].ndim:
        return None
    gradients = Coordinates(**saved["coordinates"]).coefficients(np.eye(len(saved["theta"])))
    known, to_coefficients = np.isfinite(covariance["df"]), np.linalg.pinv(gradients, rcond=1e-300)
    variances = np.vecdot(gradients @ covariance["matrix"], gradients) * known
    return {
        "variance": to_coefficients * variances @ to_coefficients.T,
        "crowded": to_coefficients * np.where(known, variances / covariance["df"], 0.0) @ to_coefficients.T,
        "diffuse": 0.0,
        "lost": 0.0,
        "most": float(saved["facts"]["clusters"]),
    }


def _slope(summaries: dict[str, Any]) -> dict[str, Any]:
    parts = [summaries[name] for name in ("estimation", "risk", "constant")]
    for part in parts:
        if isinstance(part, dict) and "refused" in part:
            return part
    error, risk, constant = parts
    return SlopeForecast.from_risks(EstimationError(**error), MeanEstimate(**risk), constant)._asdict()
