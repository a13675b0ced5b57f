"""The saved model: versioned JSON, with no code and no training rows."""

from __future__ import annotations

import hashlib
import json
import math
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskfit import expressions
from riskfit.data.files.writing import atomic_path
from riskfit.data.summing import Span
from riskfit.errors import Diagnostic, RiskfitError
from riskfit.fitting.coordinates import Coordinates
from riskfit.fitting.problem import model_of
from riskfit.inference.covariance import Covariance
from riskfit.inference.estimates import Spread
from riskfit.inference.estimator import Estimator
from riskfit.inference.noise import Noise
from riskfit.losses import loss_from_json
from riskfit.penalties import Penalty
from riskfit.regret.estimation import EstimationError
from riskfit.regret.slope import SlopeForecast
from riskfit.selection.recipe import Candidate, Recipe
from riskfit.state import SUMMARIES, Facts, State
from riskfit.strategies.arrays import ArrayDesign
from riskfit.strategies.binding import Request
from riskfit.strategies.design import Design
from riskfit.strategies.formula.design import FormulaDesign
from riskfit.strategies.nonlinear import ColumnsDesign, Nonlinear

FORMAT, VERSION = "riskfit model", 2

_DESIGNS: dict[str, type[Design]] = {kind.kind: kind for kind in (FormulaDesign, ArrayDesign, ColumnsDesign)}
_SUMMARY_TYPES: dict[str, Any] = {
    "covariance": Covariance,
    "risk": Spread,
    "estimation": EstimationError,
    "noise": Noise,
    "slope": SlopeForecast,
}


def save(state: State, path: str | os.PathLike[str]) -> None:
    text = to_text(state)
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def load(path: str | os.PathLike[str]) -> State:
    try:
        return from_text(Path(path).expanduser().read_bytes(), str(path))
    except OSError as error:
        raise RiskfitError(f"Cannot read {path}: {error.strerror}.") from None


def to_text(state: State) -> str:
    if state.is_pipeline:
        raise RiskfitError(
            "A pipeline's earlier steps are code, which a saved model cannot hold. Assess its last step alone."
        )
    for name in SUMMARIES:
        state.optional(name)
    estimator = state.estimator
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "design": _design_json(estimator.design),
        "loss": {"name": estimator.model.loss.name, "settings": estimator.model.loss.settings()},
        "coordinates": estimator.coordinates,
        "theta": estimator.theta,
        "aside": estimator.aside,
        "selected": estimator.selected,
        "facts": state.facts,
        "path": None if state.path is None else state.path.to_dict("list"),
        "summaries": {
            name: {"refused": str(own)} if isinstance(own, RiskfitError) else own
            for name, own in state.summaries.items()
        },
        "recipe": _recipe_json(state.recipe),
    }
    text = json.dumps(_plain(saved), allow_nan=False)
    return f'{text[:-1]}, "sha256": "{_digest(text)}"}}\n'


def from_text(text: str | bytes, name: str) -> State:
    try:
        saved = json.loads(text, object_hook=_revived)
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise RiskfitError("it was not written by riskfit's save")
        if saved["version"] not in (1, VERSION):
            raise RiskfitError(
                f"it has format version {saved['version']!r}, and this release reads up to {VERSION}. Upgrade riskfit"
            )
        if saved["sha256"] != _digest(text):
            raise RiskfitError("it has been changed since it was saved")
        return _state(_from_version_1(saved) if saved["version"] == 1 else saved)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        AssertionError,
    ) as error:
        cause = (
            str(error).rstrip(".")
            if isinstance(error, RiskfitError)
            else f"it is damaged or incomplete ({type(error).__name__}: {error})"
        )
        raise RiskfitError(f"Cannot load {name} as a model: {cause}.") from None


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 2 adds summaries."""
    summaries = dict(saved["summaries"])
    parts = [summaries[name] for name in ("estimation", "risk", "constant")]
    refusals = [own for own in parts if isinstance(own, dict) and "refused" in own]
    if refusals:
        summaries["slope"] = refusals[0]
    else:
        error, risk, constant = parts
        summaries["slope"] = SlopeForecast.from_risks(EstimationError(**error), Spread(**risk), constant)._asdict()
    return saved | {"summaries": summaries}


def _plain(value: Any) -> Any:
    """Strict JSON: arrays, and numbers that are not finite, are tagged objects."""
    if isinstance(value, np.ndarray):
        flat = value.ravel().tolist()
        return {
            "$array": flat if np.isfinite(value).all() else _plain(flat),
            "shape": list(value.shape),
            "whole": value.dtype.kind in "iu",
        }
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$number": repr(value)}
    if hasattr(value, "__dataclass_fields__") or hasattr(value, "_fields"):
        value = {
            name: getattr(value, name)
            for name in getattr(value, "_fields", None) or [own.name for own in fields(value)]
        }
    if isinstance(value, dict):  # a user's own name may start with $ too
        return {f"${key}" if str(key).startswith("$") else str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    return value if value is None or isinstance(value, str | int) else str(value)


def _revived(found: dict[str, Any]) -> Any:
    if "$array" in found:
        return np.array(found["$array"], np.int64 if found["whole"] else np.float64).reshape(found["shape"])
    return float(found["$number"]) if "$number" in found else {key.removeprefix("$"): own for key, own in found.items()}


def _design_json(design: Design) -> dict[str, Any]:
    common = {own.name: getattr(design, own.name) for own in fields(Design)}
    common["response"] = expressions.render(design.response, exact=True)
    common["offsets"] = [expressions.render(tree, exact=True) for tree in design.offsets]
    return {"kind": design.kind, "common": common, "own": design.own_json()}


def _design(saved: dict[str, Any]) -> Design:
    kind, common = _DESIGNS[saved["kind"]], dict(saved["common"])
    common |= {name: tuple(map(str, common[name])) for name in ("numeric", "labelled", "dates")}
    common |= {
        "description": str(common["description"]),
        "intercept": bool(common["intercept"]),
        "response": expressions.parse(common["response"]),
        "offsets": tuple(map(expressions.parse, common["offsets"])),
        "classes": common["classes"] and tuple(common["classes"]),
        "fills": dict(common["fills"]),
        "seen": Span(*(common["seen"][end].reshape(len(common["numeric"])) for end in ("low", "high"))),
    }
    return kind(**common, **kind.own_fields(saved["own"]))


def _recipe_json(recipe: Recipe) -> dict[str, Any]:
    """Enough to fit again, when `load` is given the data."""
    candidates = [
        {
            "model": None if isinstance(own.model, Design) else own.model,
            "penalty": own.penalty,
            "choice": dict(own.choice),
        }
        for own in recipe.candidates
    ]
    loss = {"name": recipe.loss.name, "settings": recipe.loss.settings()}
    options = {name: getattr(recipe, name) for name in ("intercept", "lag", "seed", "rule")}
    return {
        "candidates": candidates,
        "loss": loss,
        "missing": recipe.request.missing,
        "shared": recipe.request.shared,
        "options": options,
    }


def _recipe(saved: dict[str, Any]) -> Recipe:
    candidates = [
        Candidate(
            Nonlinear(**own["model"]) if isinstance(own["model"], dict) else own["model"],
            own["penalty"] and Penalty(**own["penalty"] | {"free": tuple(own["penalty"]["free"])}),
            own["choice"],
        )
        for own in saved["candidates"]
    ]
    request = Request(missing=saved["missing"], shared=tuple(saved["shared"]))
    return Recipe(candidates, loss_from_json(**saved["loss"]), request, **saved["options"])


def _state(saved: dict[str, Any]) -> State:
    design = _design(saved["design"])
    model = model_of(loss_from_json(**saved["loss"]), design)
    estimator = Estimator(
        design, model, Coordinates(**saved["coordinates"]), saved["theta"], saved["aside"], bool(saved["selected"])
    )
    facts = Facts(**saved["facts"])
    facts = replace(
        facts,
        diagnostics=tuple(Diagnostic(str(own["code"]), str(own["message"])) for own in saved["facts"]["diagnostics"]),
    )
    summaries: dict[str, Any] = {}
    for name in SUMMARIES:
        own = saved["summaries"][name]
        if isinstance(own, dict) and "refused" in own:
            summaries[name] = RiskfitError(str(own["refused"]))
        elif name == "criteria":
            summaries[name] = {criterion: float(own[criterion]) for criterion in ("aic", "bic", "tic")}
        else:
            summaries[name] = _SUMMARY_TYPES[name](**own) if name in _SUMMARY_TYPES else float(own)
    path = None if saved["path"] is None else pd.DataFrame(saved["path"])
    return State(_recipe(saved["recipe"]), estimator, facts, path, summaries)


def _digest(text: str | bytes) -> str:
    """Of the content, however the file has since been laid out."""
    content = {key: own for key, own in json.loads(text, parse_int=float).items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
