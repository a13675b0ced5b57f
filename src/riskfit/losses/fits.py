"""What a loss may ask of the model that it is part of, in order to learn a setting or to correct a covariance."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from riskfit.data.blocks import Block, Dataset
from riskfit.linalg import Array

OwnLoss = TypeVar("OwnLoss", contravariant=True)


class Fitted(Protocol):
    """A solution, with its rows in the coordinates of θ."""

    @property
    def data(self) -> Dataset: ...

    @property
    def n(self) -> float:
        """The rows' summed mass."""

    @property
    def theta(self) -> Array: ...

    @property
    def sums(self) -> Any:
        """The summed loss, gradient and Hessian, without the penalty."""

    @property
    def hessian(self) -> Any:
        """The factorised Hessian, with the penalty's."""

    @property
    def is_penalised(self) -> bool: ...

    def penalised(self, hessian: Array) -> Array:
        """A Hessian with the penalty's added."""

    def fitted(self, block: Block) -> Array:
        """η for some of `data`."""

    def local(self, block: Block) -> Any:
        """The losses and their derivatives for some of `data`."""


class Sampling(NamedTuple):
    """How a fit would vary from sample to sample."""

    covariance: Array  # of θ, by the default sandwich
    unit_of: Callable[[Block], Array] | None  # each row's cluster or period, if the rows are not independent
    refit: Callable[[Any], Fitted]  # the same model under another loss


class Trial(Protocol[OwnLoss]):
    """A model that can be fitted under one setting of its loss after another."""

    @property
    def data(self) -> Dataset: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def mean_outcome(self) -> float: ...

    @property
    def chooses_strengths(self) -> bool:
        """Whether some penalty's strength is still to be chosen."""

    def fit(self, loss: OwnLoss, *, afresh: bool) -> Fitted:
        """With `afresh`, strengths are chosen. Otherwise the last fit's are kept, and it is the start."""
