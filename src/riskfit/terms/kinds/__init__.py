"""riskfit's own terms. Importing one registers it."""

from riskfit.terms.kinds.factor import Factor
from riskfit.terms.kinds.fourier import Fourier
from riskfit.terms.kinds.numeric import Numeric
from riskfit.terms.kinds.polynomial import Polynomial
from riskfit.terms.kinds.splines import Smooth, Spline

__all__ = ["Factor", "Fourier", "Numeric", "Polynomial", "Smooth", "Spline"]
