"""The types of the arguments that public calls share. Importing this module loads no other library."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping, Sequence

    import pandas as pd
    from narwhals.typing import IntoFrame
    from numpy.typing import ArrayLike, NDArray
    from pyarrow.dataset import Dataset
    from scipy.sparse import sparray, spmatrix


class Stream(Protocol):
    """Data that is read in pieces, as `rf.stream` returns."""

    def tables(self, *args: Any, **kwargs: Any) -> Any: ...


class Estimator(Protocol):
    """An estimator with scikit-learn's interface, which glum's have too."""

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...


class StatsmodelsResult(Protocol):
    """What the `fit` method of a statsmodels model returns."""

    model: Any
    params: Any


FilePath: TypeAlias = "str | os.PathLike[str]"

# A table with named columns: a data frame, a dict of columns, a list of records, or files.
Data: TypeAlias = (
    "pd.DataFrame | IntoFrame | Mapping[str, ArrayLike] | list[dict[str, Any]] | FilePath | Dataset | Stream"
)

# The X of fit(X, y).
Predictors: TypeAlias = "ArrayLike | sparray | spmatrix | pd.DataFrame | IntoFrame"

# Rows with their outcomes: a table for a formula, or else the pair (X, y).
LabelledData: TypeAlias = "Data | tuple[Predictors, ArrayLike]"

# A column's name, or one value for each row.
Column: TypeAlias = "str | ArrayLike"

# One column, or two for two-way clustering.
Clusters: TypeAlias = "Column | Sequence[Column] | pd.DataFrame"

# A metric's name, or a function of the outcomes and the predictions.
Metric: TypeAlias = "str | Callable[[NDArray[Any], NDArray[Any]], ArrayLike]"
