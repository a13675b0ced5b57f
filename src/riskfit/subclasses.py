"""A user's own loss or term, on its way into a saved model and out again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np

from riskfit.errors import RiskfitError
from riskfit.linalg import Array

# Values of every size and both signs, and no round ones, at which a class's answers are saved beside its fields.
PROBES = np.concatenate([-np.geomspace(1.37e9, 1.37e-3, 25), np.geomspace(1.37e-3, 1.37e9, 25)])
SAME_ANSWER = 1e-6  # relative; loose enough for another machine's sine of a large angle


def is_ours(kind: type) -> bool:
    """Whether a class is part of riskfit, and so is checked by its tests."""
    return kind.__module__.startswith("riskfit.")


def undeclared(own: Any) -> dict[str, Any]:
    """The attributes of a dataclass's instance that are neither fields nor cached results."""
    declared = {field.name for field in fields(own)}
    return {
        name: value
        for name, value in vars(own).items()
        if name not in declared and not isinstance(getattr(type(own), name, None), cached_property)
    }


def check_saveable(own: Any, saved: Mapping[str, Any]) -> None:
    """Refuse what would come back from JSON as something else, or not at all."""
    kind = type(own).__name__
    if lost := list(undeclared(own)):
        raise RiskfitError(
            f"{kind} keeps {lost[0]!r} outside its fields, so it cannot be saved. "
            "Put @dataclass(frozen=True) on the class, and declare it as a field."
        )
    for name, value in saved.items():
        if not _is_plain(value):
            raise RiskfitError(
                f"The field {name!r} of {kind} cannot be saved, as it is {value!r:.40}. "
                "Use numbers, text, arrays of numbers, and tuples of those."
            )


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    if type(value) is np.ndarray:
        return value.dtype.kind in "iuf"
    return isinstance(value, str | int | float | np.integer | np.floating | np.bool_ | None)


def as_fields(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Saved fields, with the tuples that JSON made lists of."""

    def restored(value: Any) -> Any:
        return tuple(map(restored, value)) if isinstance(value, list) else value

    return {name: restored(value) for name, value in saved.items()}


def probed(answer: Callable[[float], Any]) -> list[Array]:
    """A function's answer at each probe, which is empty where it refuses the value."""
    answers = []
    for probe in PROBES:
        try:
            with np.errstate(all="ignore"):
                answers.append(np.asarray(answer(probe), np.float64))
        except (ValueError, ArithmeticError, IndexError):
            answers.append(np.empty(0))
    return answers


def check_unchanged(own: Any, found: list[Array], saved: list[Array]) -> None:
    """The class that is imported must answer as the one that was saved did."""
    for now, then in zip(found, saved, strict=True):
        rounding = SAME_ANSWER * np.abs(then[np.isfinite(then)]).max(initial=0.0)
        if now.shape != then.shape or not np.allclose(now, then, SAME_ANSWER, rounding, equal_nan=True):
            raise RiskfitError(
                f"{type(own).__name__} no longer gives the values that it gave when this was saved. "
                "Import the class as it was then, or fit again"
            )
