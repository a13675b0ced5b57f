"""The real data sets that are checked against R. `reference/make.py` writes them out for `reference/make.R`."""

import numpy as np
from helpers import dataset


def frames():
    insurance = dataset("MASS", "Insurance")
    grunfeld = dataset("AER", "Grunfeld")
    grunfeld = grunfeld[np.arange(len(grunfeld)) % 7 != 3].assign(w=lambda d: 1 + (d.year % 4) + d.capital / 500)
    return {
        "airquality": dataset("datasets", "airquality"),
        "birthwt": dataset("MASS", "birthwt"),
        "insurance": insurance.assign(rate=insurance.Claims / insurance.Holders),
        "mcycle": dataset("MASS", "mcycle"),
        "penguins": dataset("palmerpenguins", "penguins"),
        "quine": dataset("MASS", "quine"),
        "grunfeld": grunfeld,
        "elecdaily": dataset("fpp2", "elecdaily").assign(day=lambda d: np.arange(len(d))),
        "indo": dataset("medicaldata", "indo_rct")[["outcome", "rx", "age", "site"]],
        "engel": dataset("quantreg", "engel"),
        "housing": dataset("MASS", "housing"),
        "boston": dataset("MASS", "Boston"),
        "puromycin": dataset("datasets", "Puromycin"),
    }


# name -> (data, riskfit's formula, its options). make.R fits the same models under the same names.
MODELS = {
    "missing": ("airquality", "log(Ozone) ~ Solar.R + Wind + I(Wind^2) + C(Month)", {}),
    "interactions": ("penguins", "body_mass_g ~ species * sex + flipper_length_mm + species:flipper_length_mm", {}),
    "spline": ("mcycle", "accel ~ spline(times, df=7)", {}),
    "weighted": ("insurance", "rate ~ C(District) + Group + Age", {"weights": "Holders"}),
    "logistic": ("birthwt", "low ~ poly(age, 2) + log(lwt) + C(race) + smoke", {"loss": "logistic"}),
    "weighted_logistic": ("birthwt", "low ~ lwt + C(race) + smoke", {"loss": "logistic", "weights": "age"}),
    "offset": ("insurance", "Claims ~ C(District) + Group + Age + offset(log(Holders))", {"loss": "poisson"}),
    "poisson": ("quine", "Days ~ Eth * Sex + Age + Lrn", {"loss": "poisson"}),
}
