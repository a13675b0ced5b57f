"""The saved model: versioned JSON, with no code and no training rows."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from riskfit import expressions
from riskfit.data.files.writing import atomic_path
from riskfit.data.summing import Span
from riskfit.errors import Diagnostic, RiskfitError
from riskfit.evaluation.learning_curve import EstimationError
from riskfit.evaluation.noise import Noise
from riskfit.expressions.evaluation import check
from riskfit.expressions.parsing import read
from riskfit.inference.coefficients import Coefficients
from riskfit.inference.covariance import Covariance
from riskfit.inference.degrees import Concentration, ContrastDf, SandwichMoments
from riskfit.intervals import MeanEstimate
from riskfit.learners.fitted import SUMMARIES, Fitted, Unshrunk
from riskfit.learners.slope import SlopeForecast
from riskfit.learners.specification import Specification
from riskfit.losses import catalogue as catalogue  # registers riskfit's own losses
from riskfit.losses.base import Loss
from riskfit.losses.outcomes import Outcome
from riskfit.model.coordinates import Coordinates
from riskfit.model.problem import model_of
from riskfit.penalties import Penalty
from riskfit.saving.migration import migrated
from riskfit.solvers.model import Model
from riskfit.terms.arrays import ArrayDesign
from riskfit.terms.binding import Request
from riskfit.terms.design import Design
from riskfit.terms.formula import FormulaDesign
from riskfit.terms.nonlinear import ColumnsDesign, Nonlinear

FORMAT = "riskfit model"
VERSION = 3

_FACTS = (
    *("n", "n_rows", "n_given", "df", "roles", "clusters", "new", "tuned", "penalty", "strength", "smoothing"),
    *("choice", "diagnostics", "fingerprint", "searched"),
)
_DESIGNS: dict[str, type[Design]] = {kind.kind: kind for kind in (FormulaDesign, ArrayDesign, ColumnsDesign)}


def save(state: Fitted, path: str | os.PathLike[str]) -> None:
    text = to_text(state)
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def load(path: str | os.PathLike[str]) -> Fitted:
    try:
        return from_text(Path(path).expanduser().read_bytes(), str(path))
    except OSError as error:
        raise RiskfitError(f"Cannot read {path}: {error.strerror}.") from None


def to_text(state: Fitted) -> str:
    if state.is_pipeline:
        raise RiskfitError(
            "A pipeline's earlier steps are code, which a saved model cannot hold. Assess its last step alone."
        )
    if state.attached is not None:
        for name in SUMMARIES:
            state.optional(name)
    coefficients, summaries = state.coefficients, dict(state.summaries)
    if isinstance(summaries.get("unshrunk"), Unshrunk):
        twin, covariance = summaries["unshrunk"]
        summaries["unshrunk"] = _solution_json(twin) | {"covariance": covariance}
    saved = {
        "format": FORMAT,
        "version": VERSION,
        "design": _design_json(coefficients.design),
        "loss": coefficients.model.loss.to_json(),
        **_solution_json(coefficients),
        "facts": {name: getattr(state, name) for name in _FACTS},
        "path": None if state.path is None else state.path.to_dict("list"),
        "summaries": {
            name: {"refused": str(own)} if isinstance(own, RiskfitError) else own for name, own in summaries.items()
        },
        "recipe": _recipe_json(state),
    }
    text = json.dumps(_plain(saved), allow_nan=False)
    return f'{text[:-1]}, "sha256": "{_digest(text)}"}}\n'


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever goes wrong inside is put down to the saved model."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        AssertionError,
        StopIteration,
    ) as error:
        cause = f"it is damaged or incomplete ({type(error).__name__}: {error})"
        if isinstance(error, RiskfitError):
            cause = str(error).rstrip(".")
        raise RiskfitError(f"Cannot load {name} as a model: {cause}.") from None


def from_text(text: str | bytes, name: str) -> Fitted:
    with reading(name):
        saved = json.loads(text, object_hook=_revived)
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise RiskfitError("it was not written by riskfit's save")
        if saved["version"] not in range(1, VERSION + 1):
            raise RiskfitError(
                f"it has format version {saved['version']!r}, and this release reads up to {VERSION}. Upgrade riskfit"
            )
        if saved["sha256"] != _digest(text):
            raise RiskfitError("it has been changed since it was saved")
        return _state(migrated(saved))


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
        names = getattr(value, "_fields", None) or [own.name for own in fields(value)]
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, dict):  # a user's own name may start with $ too
        return {f"${key}" if str(key).startswith("$") else str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(own) for own in value]
    return value if value is None or isinstance(value, str | int) else str(value)


def _revived(found: dict[str, Any]) -> Any:
    if "$array" in found:
        return np.array(found["$array"], np.int64 if found["whole"] else np.float64).reshape(found["shape"])
    if "$number" in found:
        return float(found["$number"])
    return {key.removeprefix("$"): own for key, own in found.items()}


def _optional(reader: Callable[[Any], Any], saved: Any) -> Any:
    """A field that is null or empty stays as it is."""
    return reader(saved) if saved else saved


def _solution_json(coefficients: Coefficients) -> dict[str, Any]:
    return {
        name: getattr(coefficients, name)
        for name in ("coordinates", "theta", "aside", "selected", "null", "empty_cells")
    }


def _coefficients(saved: dict[str, Any], design: Design, model: Model) -> Coefficients:
    found = Coefficients(
        design, model, Coordinates(**saved["coordinates"]), saved["theta"], saved["aside"], bool(saved["selected"])
    )
    return replace(found, null=saved["null"], empty_cells=_optional(tuple, saved["empty_cells"]))


def _covariance(saved: dict[str, Any]) -> Covariance:
    bound = _optional(lambda own: Concentration(**own), saved["concentration"])
    return replace(Covariance(**saved), concentration=bound)


def _summary(name: str, saved: Any, coefficients: Coefficients) -> Any:
    if isinstance(saved, dict) and "refused" in saved:
        return RiskfitError(str(saved["refused"]))
    readers: dict[str, Callable[[], Any]] = {
        "covariance": lambda: _covariance(saved),
        "unshrunk": lambda: Unshrunk(
            _coefficients(saved, coefficients.design, coefficients.model), _covariance(saved["covariance"])
        ),
        "contrast_df": lambda: ContrastDf(
            _optional(lambda own: SandwichMoments(**own), saved["moments"]), dict(saved["terms"])
        ),
        "risk": lambda: MeanEstimate(**saved),
        "estimation": lambda: EstimationError(**saved),
        "slope": lambda: SlopeForecast(**saved),
        "criteria": lambda: {criterion: float(saved[criterion]) for criterion in ("aic", "bic", "tic")},
        "noise": lambda: Noise(**saved),
        "typical": lambda: saved.reshape(len(coefficients.design.numeric)),
    }
    return readers[name]() if name in readers else float(saved)


def _design_json(design: Design) -> dict[str, Any]:
    common = {own.name: getattr(design, own.name) for own in fields(Design)}
    common["response"] = expressions.render(design.response, exact=True)
    common["offsets"] = [expressions.render(tree, exact=True) for tree in design.offsets]
    return {"kind": design.kind, "common": common, "own": design.own_json()}


def _design(saved: dict[str, Any], outcome: Outcome) -> Design:
    kind, common = _DESIGNS[saved["kind"]], dict(saved["common"])
    common |= {name: tuple(map(str, common[name])) for name in ("numeric", "labelled", "dates")}
    common |= {
        "description": str(common["description"]),
        "intercept": bool(common["intercept"]),
        "response": _response(common["response"], outcome),
        "offsets": tuple(map(expressions.parse, common["offsets"])),
        "classes": _optional(tuple, common["classes"]),
        "fills": dict(common["fills"]),
        "orders": {name: tuple(map(str, order)) for name, order in common.get("orders", {}).items()},
        "seen": Span(*(common["seen"][end].reshape(len(common["numeric"])) for end in ("low", "high"))),
    }
    return kind(**common, **kind.own_fields(saved["own"]))


def _response(text: str, outcome: Outcome) -> expressions.Node:
    response = read(text)
    for part in outcome.parts(response):
        check(part)
    return response


def _recipe_json(state: Fitted) -> dict[str, Any]:
    """Enough to fit again, when `load` is given the data."""
    candidates = [
        {
            "model": None if isinstance(own.model, Design) else own.model,
            "penalty": own.penalty,
            "choice": dict(own.choice),
        }
        for own in state.candidates
    ]
    common = state.candidates[0]
    return {
        "candidates": candidates,
        "loss": common.loss.to_json(),
        "missing": common.request.missing,
        "shared": common.request.shared,
        "options": {"intercept": common.intercept, "lag": common.lag, "seed": common.seed, "rule": state.rule},
    }


def _penalty(saved: dict[str, Any]) -> Penalty:
    arguments: dict[str, Any] = saved | {"free": tuple(saved["free"])}
    return Penalty(**arguments)


def _candidates(saved: dict[str, Any]) -> list[Specification]:
    loss, options = Loss.from_json(saved["loss"]), saved["options"]
    request = Request(missing=saved["missing"], shared=tuple(saved["shared"]))
    common = Specification(None, loss, None, request, options["intercept"], options["lag"], options["seed"])
    return [
        replace(
            common,
            model=Nonlinear(**own["model"]) if isinstance(own["model"], dict) else own["model"],
            penalty=_optional(_penalty, own["penalty"]),
            choice=own["choice"],
        )
        for own in saved["candidates"]
    ]


def _state(saved: dict[str, Any]) -> Fitted:
    loss = Loss.from_json(saved["loss"])
    design = _design(saved["design"], loss.outcome)
    model = model_of(loss, design)
    coefficients = _coefficients(saved, design, model)
    facts = {name: saved["facts"][name] for name in _FACTS}
    facts["diagnostics"] = tuple(Diagnostic(str(own["code"]), str(own["message"])) for own in facts["diagnostics"])
    summaries = {
        name: _summary(name, own, coefficients) for name, own in saved["summaries"].items() if name in SUMMARIES
    }
    path = None if saved["path"] is None else pd.DataFrame(saved["path"])
    candidates, rule = _candidates(saved["recipe"]), saved["recipe"]["options"]["rule"]
    return Fitted(candidates=candidates, rule=rule, coefficients=coefficients, path=path, summaries=summaries, **facts)


def _digest(text: str | bytes) -> str:
    """Of the content, however the file has since been laid out."""
    content = {key: own for key, own in json.loads(text, parse_int=float).items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
