"""Risk differences, risk ratios and odds ratios, by the delta method on the two arms' risks."""

import numpy as np
import pandas as pd
from scipy import special

from causalmatch.contracts import FloatArray
from causalmatch.inference.estimates import Estimates
from causalmatch.inference.variance import ARMS


def effect_measures(estimates: Estimates, alpha: float) -> pd.DataFrame:
    """The three measures with their intervals. A ratio is NaN unless both risks lie inside its range."""
    means = estimates.select(*ARMS)
    risks = means.values
    rows = {"risk difference": _difference(means, alpha)}
    rows["risk ratio"] = rows["odds ratio"] = np.full(4, np.nan)
    # Rounding leaves an arm with no events a risk near zero, not at it.
    if (risks > 1e-12).all():
        rows["risk ratio"] = _difference(means.transform(np.log, 1 / risks), alpha)
        if (risks < 1 - 1e-12).all():
            rows["odds ratio"] = _difference(means.transform(special.logit, 1 / (risks * (1 - risks))), alpha)
    table = pd.DataFrame.from_dict(
        rows, orient="index", columns=["estimate", "ci_lower", "ci_upper", "pvalue"]
    )
    table.iloc[1:, :3] = np.exp(table.iloc[1:, :3])
    return table


def _difference(means: Estimates, alpha: float) -> FloatArray:
    difference = means.contrast([-1.0, 1.0], ["difference"])
    return np.r_[difference.values, difference.limits(alpha)[0], difference.pvalues]
