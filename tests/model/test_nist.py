"""NIST's Statistical Reference Datasets.

They are not shipped, so these tests skip unless they sit beside the checkout.
"""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import riskfit as rf

NIST = ROOT.parent / "shared" / "nist"
pytestmark = pytest.mark.skipif(not NIST.exists(), reason="NIST's files are absent")


def digits(found, expected):
    return -np.log10(np.abs(np.asarray(found) / expected - 1).max() + 1e-17)


def test_linear_sets():
    for name, case in json.loads((NIST / "linear" / "exact.json").read_text()).items():
        fit = rf.fit(case["formula"], rf.read(NIST / "linear" / f"{name}.csv"))
        expected = np.array(list(case["coef"].values()) if isinstance(case["coef"], dict) else case["coef"], float)
        assert digits(fit.coef, expected) >= {"filip": 6, "wampler5": 5}.get(name.lower(), 7), name


def nonlinear_runs():
    for path in sorted((NIST / "nonlinear").glob("*.dat")):
        text = path.read_text()
        model = re.search(r"^\s*((?:log\[y\]|y)\s*=.*?)\+\s*e\s*$", text[text.index("Model:") :], re.M | re.S)[1]
        formula = " ".join(model.replace("[", "(").replace("]", ")").replace("=", "~").split())
        values = {name: [*map(float, rest.split())] for name, rest in re.findall(r"^\s*(b\d+)\s*=(.*)$", text, re.M)}
        names, *rows = text[text.rindex("Data:") + 5 :].strip().splitlines()
        data = pd.DataFrame([row.split() for row in rows], columns=names.split()).astype(float)
        for start in (0, 1):
            curve = rf.nonlinear(formula, **{name: own[start] for name, own in values.items()})
            yield f"{path.stem} from start {start + 1}", curve, data, [own[2] for own in values.values()]


def test_nonlinear_sets_are_right_or_refused():
    right, refusals, wrong = [], [], []
    for name, curve, data, certified in nonlinear_runs():
        try:
            (right if digits(rf.fit(curve, data).coef, certified) >= 6 else wrong).append(name)
        except rf.RiskfitError:
            refusals.append(name)
    assert not wrong
    assert len(right) >= 52, refusals
