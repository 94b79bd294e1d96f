"""The data that the checks run on: the caller's own, or a small study with a known effect."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special, stats

from causalmatch.contracts import BoolArray, FloatArray
from causalmatch.data.blocks import dense_whole
from causalmatch.data.cohort import Cohort
from causalmatch.data.rows import Rows
from causalmatch.data.sources import as_source
from causalmatch.options import DesignOptions
from causalmatch.representations.pca import PCA
from causalmatch.testing.runner import require

N_ROWS = 600
EFFECT = 2.0


@dataclass(frozen=True)
class CheckData:
    """Covariates as given and as an array, with a treatment and an outcome.

    `simulated` holds a second treatment and outcome for the same rows. They are confounded along the first
    principal component, and their effect is `EFFECT` for everyone.
    """

    source: Any
    exog: FloatArray
    treatment: BoolArray
    endog: FloatArray
    simulated: tuple[BoolArray, FloatArray]

    @classmethod
    def read(cls, exog: Any, treatment: Any, endog: Any = None, *, base_logit: float = 0.0) -> Self:
        """Simulate whatever the caller didn't give."""
        rng = np.random.default_rng(20_240_101)
        source = _covariates(rng) if exog is None else exog
        n_rows = source.shape[0]
        arms = rng.permutation(n_rows) % 2 if treatment is None else treatment
        cohort = Cohort.read(Rows.of(as_source(source), arms), arms, DesignOptions())
        matrix = dense_whole(cohort.covariates.matrix, "the conformance checks")
        leading = PCA(n_components=1).fit(matrix, cohort.treatment, rng=rng).transform(matrix)[:, 0]
        confounder = np.sqrt(12) * (stats.rankdata(leading) / (n_rows + 1) - 0.5)
        treated = rng.random(n_rows) < special.expit(confounder + base_logit)
        outcome = EFFECT * treated + 2 * confounder + rng.normal(0, 0.3, n_rows)
        return cls(
            source,
            matrix,
            treated if treatment is None else cohort.treatment,
            outcome if endog is None else np.asarray(endog, np.float64),
            (treated, outcome),
        )

    def source_rows(self, rows: np.ndarray) -> Any:
        """Some rows of the covariates, in the container that they came in."""
        return self.source.iloc[rows] if isinstance(self.source, pd.DataFrame) else self.source[rows]

    def require_recovery(self, estimate: Callable[[BoolArray, FloatArray], float]) -> None:
        """Fail unless `estimate(treatment, endog)` removes at least half of the confounding."""
        treated, outcome = self.simulated
        naive = outcome[treated].mean() - outcome[~treated].mean()
        found = estimate(treated, outcome)
        require(
            abs(found - EFFECT) < abs(naive - EFFECT) / 2,
            f"The estimate is {found:.2f} where the effect is {EFFECT:g} and the unadjusted difference is "
            f"{naive:.2f}, so less than half of the bias was removed.",
        )


def _covariates(rng: np.random.Generator) -> pd.DataFrame:
    """Four measurements, a count and a flag, which all reflect one trait."""
    readings = rng.normal(size=(N_ROWS, 1)) + rng.normal(0, 0.4, (N_ROWS, 6))
    readings[:, 4], readings[:, 5] = np.floor(np.exp(readings[:, 4] / 1.5)), readings[:, 5] > 0
    return pd.DataFrame(readings).add_prefix("x")
