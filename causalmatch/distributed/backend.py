"""A Dask client, as the rest of the package sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalmatch.contracts import BoolArray, Matrix
from causalmatch.data.cohort import Constraints
from causalmatch.data.covariates import Covariates
from causalmatch.data.formulas import FormulaSource
from causalmatch.data.frames import is_lazy
from causalmatch.data.sources import Source, as_source
from causalmatch.distributed.pools import encode_pools_on
from causalmatch.distributed.sources import (
    DaskArraySource,
    DaskFormulaSource,
    DaskFrameSource,
    encode_on_workers,
    is_frame,
)
from causalmatch.distributed.workers import Workers
from causalmatch.exceptions import DataError
from causalmatch.methods.encoding import Encoder
from causalmatch.methods.pools import Pool


@dataclass(frozen=True)
class DaskBackend:
    """The `Backend` of a Dask client. Covariates in memory are read in memory, and only their codes live on it."""

    workers: Workers

    def source(self, exog: Any) -> Source:
        if not is_lazy(exog):
            return as_source(exog)
        return (DaskFrameSource if is_frame(exog) else DaskArraySource)(self.workers, exog)

    def formula_source(self, formula: str, data: Any, namespace: Mapping[str, Any], **roles: Any) -> Source:
        if not is_lazy(data):
            return FormulaSource(formula, data, namespace, **roles)
        if not isinstance(data._meta, pd.DataFrame):
            raise DataError(
                "A formula needs named columns, so data must be a Dask frame, not an array or a series."
            )
        return DaskFormulaSource(self.workers, data, FormulaSource(formula, data._meta, namespace, **roles))

    def encode_rows(self, fitted: Covariates, exog: Any) -> Matrix:
        return encode_on_workers(self.workers, fitted, exog) if is_lazy(exog) else fitted.encode(exog)

    def encode_pools(
        self, encoder: Encoder, matrix: Matrix, treatment: BoolArray, constraints: Constraints
    ) -> tuple[Pool, Pool]:
        return encode_pools_on(
            self.workers, encoder, matrix, treatment, constraints.strata, constraints.caliper_values
        )
