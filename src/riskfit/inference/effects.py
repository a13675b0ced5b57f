"""Rows that vary one input and hold the others at typical values, for drawing each input's effect."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from riskfit.expressions import Name
from riskfit.strategies.design import Design

POINTS = 80
MOST_LEVELS = 20


def effect_grids(design: Design) -> Iterator[tuple[str, pd.DataFrame]]:
    """Numbers are held at the middle of their range, a 0/1 column at 0, and factors at their commonest level."""
    assert design.seen is not None
    spans = dict(zip(design.numeric, zip(design.seen.low, design.seen.high, strict=True), strict=True))
    typical: dict[str, Any] = {
        name: 0.0 if (low, high) == (0, 1) else low / 2 + high / 2 for name, (low, high) in spans.items()
    }
    grids: dict[str, Any] = {name: np.linspace(low, high, POINTS) for name, (low, high) in spans.items()}
    for atom in getattr(design, "atoms", ()):
        if atom.is_factor and isinstance(tree := atom.trees[0], Name):
            commonest = np.argsort(-atom.shares, kind="stable")[:MOST_LEVELS]
            typical[tree.name], grids[tree.name] = (
                atom.levels[commonest[0]],
                [atom.levels[at] for at in np.sort(commonest)],
            )
    typical |= {name: "" for name in design.labelled if name not in typical}  # only compared with some text
    for name in design.predictors:
        if name in grids:
            yield name, pd.DataFrame(typical | {name: grids[name]})
